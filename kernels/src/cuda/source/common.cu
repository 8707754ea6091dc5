// What all kernels share. They include no header, so NVRTC needs none at run time.

// Where a kernel's launch bounds ask for only 1 block, that keeps the compiler from spilling registers
// to fit more.

constexpr unsigned WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

// An index that is absent.
constexpr unsigned NONE = 0xffffffff;

// This is below any score or logit, yet finite, so that a difference of two is never NaN.
constexpr float LOWEST = -1e30f;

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

// Rounds to the nearest, and a tie to the even. The sum would turn some NaNs into numbers.
__device__ inline unsigned short float_to_bfloat(float value) {
    const unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Neighbouring values, aligned so that they move in as few instructions as can be.
template <class T, unsigned N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T at[N];
};

template <unsigned N, class T> __device__ inline Pack<T, N> load(const T *first) {
    return *reinterpret_cast<const Pack<T, N> *>(first);
}

enum Float : unsigned { F32, F16, BF16 };

// Activations in any of those types. A kernel writes the type that the next product reads, so no
// launch is spent on a cast.
struct Rows {
    void *data;
    Float type;

    __device__ float get(size_t index) const {
        if (type == F32) return static_cast<const float *>(data)[index];
        const unsigned short bits = static_cast<const unsigned short *>(data)[index];
        return type == F16 ? half_to_float(bits) : __uint_as_float(unsigned(bits) << 16);
    }

    // The index must be a multiple of N.
    template <unsigned N> __device__ void set(size_t index, const Pack<float, N> &values) const {
        if (type == F32) {
            static_cast<Pack<float, N> *>(data)[index / N] = values;
            return;
        }
        Pack<unsigned short, N> narrow;
#pragma unroll
        for (unsigned i = 0; i < N; i++) {
            narrow.at[i] = type == F16 ? float_to_half(values.at[i]) : float_to_bfloat(values.at[i]);
        }
        static_cast<Pack<unsigned short, N> *>(data)[index / N] = narrow;
    }

    __device__ void set(size_t index, float value) const { set(index, Pack<float, 1>{{value}}); }
};

// Every lane gets the result of its group of `lanes` neighbours.
template <class T> __device__ inline T warp_sum(T value, unsigned lanes = WARP) {
#pragma unroll
    for (unsigned step = lanes / 2; step > 0; step /= 2) {
        value += __shfl_xor_sync(ALL_LANES, value, step);
    }
    return value;
}

__device__ inline float warp_max(float value, unsigned lanes = WARP) {
#pragma unroll
    for (unsigned step = lanes / 2; step > 0; step /= 2) {
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, step));
    }
    return value;
}

// Every thread of the block calls this, and gets the sum.
__device__ inline float block_sum(float value) {
    __shared__ float sums[WARP];
    const unsigned lane = threadIdx.x % WARP;
    value = warp_sum(value);
    if (lane == 0) sums[threadIdx.x / WARP] = value;
    __syncthreads();
    value = warp_sum(lane < blockDim.x / WARP ? sums[lane] : 0);
    // The next call writes the same sums.
    __syncthreads();
    return value;
}

// A cap of 0 is none.
__device__ inline float soft_cap(float value, float cap) {
    return cap > 0 ? cap * tanhf(value / cap) : value;
}
