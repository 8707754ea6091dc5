// What the kernels share. They include no header, so that NVRTC needs no toolkit at run time.
// QUERY_HEADS, KV_HEADS, HEAD_SIZE and HALF_KV are defined before this point.

constexpr unsigned WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

// This is below any score or logit, yet finite, so that a difference of two is never NaN.
constexpr float LOWEST = -1e30f;

// A slot holds its key heads and then its value heads.
constexpr unsigned SLOT_WIDTH = 2 * KV_HEADS * HEAD_SIZE;

#ifdef __CUDACC_RTC__
__device__ inline float half_to_float(unsigned short half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

__device__ inline unsigned short float_to_half(float value) {
    unsigned short half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}
#endif

#if HALF_KV
using Stored = unsigned short;
__device__ inline float widen(Stored stored) { return half_to_float(stored); }
__device__ inline Stored narrow(float value) { return float_to_half(value); }
#else
using Stored = float;
__device__ inline float widen(Stored stored) { return stored; }
__device__ inline Stored narrow(float value) { return value; }
#endif

// Neighbouring values, aligned so that they move in as few instructions as can be.
template <class T, unsigned N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T at[N];
};

template <unsigned N, class T> __device__ inline Pack<T, N> load(const T *first) {
    return *reinterpret_cast<const Pack<T, N> *>(first);
}

__device__ inline float warp_sum(float value) {
    for (unsigned step = WARP / 2; step > 0; step /= 2) {
        value += __shfl_xor_sync(ALL_LANES, value, step);
    }
    return value;
}

__device__ inline float warp_max(float value) {
    for (unsigned step = WARP / 2; step > 0; step /= 2) {
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, step));
    }
    return value;
}
