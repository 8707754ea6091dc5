// As much of CUDA C++ as our kernels use. It precedes their source, and so is under the sanitizers too.

#include <math.h>
#include <stddef.h>

#include <bit>
#include <utility>

#include "shim.h"

#define __global__
#define __device__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)
#define __expf expf

inline unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
inline unsigned __popc(unsigned bits) { return std::popcount(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float half_to_float(unsigned short half) { return std::bit_cast<_Float16>(half); }
inline unsigned short float_to_half(float value) { return std::bit_cast<unsigned short>(_Float16(value)); }
inline unsigned pack_halves(float low, float high) {
    return float_to_half(low) | unsigned(float_to_half(high)) << 16;
}

// Rounds to the nearest, and a tie to the even.
inline unsigned pack_bfloats(float low, float high) {
    const auto rounded = [](float value) {
        const unsigned bits = __float_as_uint(value);
        return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return rounded(low) | rounded(high) << 16;
}

inline void __syncthreads() { shim::block_barrier(); }
inline void __syncwarp() { shim::warp_barrier(nullptr, nullptr); }

// Blocks run one after another, so a missing fence cannot show.
inline void __threadfence() {}

inline unsigned atomicInc(unsigned *counter, unsigned limit) {
    return std::exchange(*counter, *counter >= limit ? 0 : *counter + 1);
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, unsigned flip) {
    shim::require(mask == 0xffffffff, "the shim has only whole warps");
    shim::Shuffle operands{std::bit_cast<unsigned>(value), flip};
    shim::warp_barrier(shim::shuffle, &operands);
    return std::bit_cast<T>(operands.word);
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
    shim::require(mask == 0xffffffff, "the shim has only whole warps");
    unsigned votes = vote;
    shim::warp_barrier(shim::ballot, &votes);
    return votes;
}

inline void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    shim::Mma operands{sums, a, {b0, b1}};
    shim::warp_barrier(shim::mma, &operands);
}

inline void mma_bfloat(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    shim::Mma operands{sums, a, {b0, b1}};
    shim::warp_barrier(shim::mma_bfloat, &operands);
}

namespace shim {

// The sanitizers check the bounds and the alignment of each of these that is read or written.
struct alignas(16) Sixteen {
    unsigned long words[2];
};

inline void load_row(Collective instruction, unsigned *to, const unsigned short *row) {
    const Sixteen bytes = *reinterpret_cast<const Sixteen *>(row);
    MatrixLoad operands{to};
    __builtin_memcpy(operands.row, &bytes, sizeof bytes);
    warp_barrier(instruction, &operands);
}

template <auto function> struct Entry;

// The driver reads as many bytes of each argument as its parameter has.
template <class... Parameters, void (*function)(Parameters...)> struct Entry<function> {
    static constexpr unsigned ALIGNMENTS[] = {alignof(Parameters)..., 0};

    static void run(void **arguments) {
        [=]<size_t... I>(std::index_sequence<I...>) {
            function(*static_cast<Parameters *>(arguments[I])...);
        }(std::index_sequence_for<Parameters...>{});
    }
};

}  // namespace shim

inline void ldmatrix(unsigned (&to)[4], const unsigned short *row) {
    shim::load_row(shim::load_matrices, to, row);
}

inline void ldmatrix_transposed(unsigned (&to)[4], const unsigned short *row) {
    shim::load_row(shim::load_transposed_matrices, to, row);
}

inline void copy_async(void *to, const void *from) {
    const shim::Sixteen bytes = *static_cast<const shim::Sixteen *>(from);
    *static_cast<shim::Sixteen *>(to) = {{~0ul, ~0ul}};
    shim::start_copy(to, &bytes);
}

inline void wait_for_copies() { shim::finish_copies(); }

#define SHIM_KERNEL(name) \
    extern "C" const shim::Kernel shim_##name{#name, shim::Entry<name>::run, shim::Entry<name>::ALIGNMENTS};
