// The instructions that a warp runs together.

#include <bit>

#include "fragments.h"
#include "shim.h"

namespace shim {

template <class T> static T &of(void *const *operands, unsigned lane) {
    return *static_cast<T *>(operands[lane]);
}

void shuffle(void *const *operands) {
    unsigned words[LANES];
    for (unsigned lane = 0; lane < LANES; lane++) words[lane] = of<Shuffle>(operands, lane).word;
    for (unsigned lane = 0; lane < LANES; lane++) {
        of<Shuffle>(operands, lane).word = words[lane ^ of<Shuffle>(operands, lane).flip];
    }
}

void ballot(void *const *operands) {
    unsigned votes = 0;
    for (unsigned lane = 0; lane < LANES; lane++) votes |= of<unsigned>(operands, lane) << lane;
    for (unsigned lane = 0; lane < LANES; lane++) of<unsigned>(operands, lane) = votes;
}

template <bool BFLOAT> static void multiply(void *const *operands) {
    const auto half_of = [](const unsigned *registers, unsigned value) {
        const unsigned short bits = registers[value / 2] >> 16 * (value % 2);
        return BFLOAT ? std::bit_cast<float>(unsigned(bits) << 16) : float(std::bit_cast<_Float16>(bits));
    };
    float a[16][16], b[16][8];
    for (unsigned lane = 0; lane < LANES; lane++) {
        const Mma &own = of<Mma>(operands, lane);
        for (unsigned i = 0; i < 8; i++) a[in_a(lane, i).row][in_a(lane, i).column] = half_of(own.a, i);
        for (unsigned i = 0; i < 4; i++) b[in_b(lane, i).row][in_b(lane, i).column] = half_of(own.b, i);
    }
    for (unsigned lane = 0; lane < LANES; lane++) {
        for (unsigned i = 0; i < 4; i++) {
            const auto [row, column] = in_sums(lane, i);
            float sum = of<Mma>(operands, lane).sums[i];
            for (unsigned k = 0; k < 16; k++) sum += a[row][k] * b[k][column];
            of<Mma>(operands, lane).sums[i] = sum;
        }
    }
}

void mma(void *const *operands) { multiply<false>(operands); }
void mma_bfloat(void *const *operands) { multiply<true>(operands); }

static void load(void *const *operands, bool transposed) {
    for (unsigned lane = 0; lane < LANES; lane++) {
        const auto half = [=](unsigned value) -> unsigned {
            const auto [row, column] = loaded(lane, value, transposed);
            return of<MatrixLoad>(operands, row).row[column];
        };
        for (unsigned i = 0; i < 4; i++) of<MatrixLoad>(operands, lane).to[i] = half(2 * i) | half(2 * i + 1) << 16;
    }
}

void load_matrices(void *const *operands) { load(operands, false); }
void load_transposed_matrices(void *const *operands) { load(operands, true); }

}  // namespace shim
