// The steps between the products. A block takes one row, or a part of one. An array that a step
// does without is null.

// Writes `residual` plus the norm of `x`: RMSNorm, or LayerNorm if it is `centred`.
extern "C" __global__ void normalize(const float *__restrict__ x, unsigned width,
                                     const float *__restrict__ weight,
                                     const float *__restrict__ bias, unsigned centred, float epsilon,
                                     const float *__restrict__ residual, Rows out) {
    const size_t first = size_t(blockIdx.x) * width;
    float mean = 0, squares = 0;
    if (centred) {
        for (unsigned i = threadIdx.x; i < width; i += blockDim.x) mean += x[first + i];
        mean = block_sum(mean) / width;
    }
#pragma unroll 8
    for (unsigned i = threadIdx.x; i < width; i += blockDim.x) {
        squares += (x[first + i] - mean) * (x[first + i] - mean);
    }
    const float scale = 1 / sqrtf(block_sum(squares) / width + epsilon);
#pragma unroll 8
    for (unsigned i = threadIdx.x; i < width; i += blockDim.x) {
        const float value = (x[first + i] - mean) * scale * weight[i] + (bias ? bias[i] : 0);
        out.set(first + i, value + (residual ? residual[first + i] : 0));
    }
}

struct Activation {
    enum : unsigned { SILU, GELU_TANH, SIGMOID, CLAMPED_SWIGLU } kind;
    float alpha, limit;

    // The comparisons pass NaN on, as fminf would not.
    __device__ float of(float x) const {
        constexpr float SQRT_8_OVER_PI = 1.5957691216f;
        float logit = x;
        if (kind == GELU_TANH) logit = SQRT_8_OVER_PI * x * (1 + 0.044715f * x * x);
        if (kind == CLAMPED_SWIGLU) x = x > limit ? limit : x, logit = alpha * x;
        return (kind == SIGMOID ? 1 : x) / (1 + expf(-logit));
    }

    __device__ float factor_of(float up) const {
        return kind == CLAMPED_SWIGLU ? (up > limit ? limit : up < -limit ? -limit : up) + 1 : up;
    }
};

// If `gated`, a row of `x` is twice as wide, and its second half multiplies the result.
extern "C" __global__ void activate(const float *__restrict__ x, const float *__restrict__ bias,
                                    unsigned width, unsigned gated, Activation activation, Rows out) {
    const size_t first = size_t(blockIdx.x) * width;
    const float *row = x + (gated ? 2 * first : first);
#pragma unroll 4
    for (unsigned i = blockIdx.y * blockDim.x + threadIdx.x; i < width; i += gridDim.y * blockDim.x) {
        const float gate = row[i] + (bias ? bias[i] : 0);
        const float up = gated ? activation.factor_of(row[width + i] + (bias ? bias[width + i] : 0)) : 1;
        out.set(first + i, activation.of(gate) * up);
    }
}

// Multiplies `x` by the activated `gates`, of which a row has one for each value or one for all.
extern "C" __global__ void gate(Rows x, unsigned width, const float *__restrict__ gates,
                                unsigned one_for_all, Activation activation, Rows out) {
    const size_t first = size_t(blockIdx.x) * width;
#pragma unroll 4
    for (unsigned i = blockIdx.y * blockDim.x + threadIdx.x; i < width; i += gridDim.y * blockDim.x) {
        out.set(first + i, x.get(first + i) * activation.of(gates[one_for_all ? blockIdx.x : first + i]));
    }
}

// Writes `scale · (x[ids] + bias) + residual`, which serves to look up, to add, to scale and to cast.
// The rows of `x` are `stride` apart.
extern "C" __global__ void copy_rows(Rows x, unsigned stride, const unsigned *__restrict__ ids,
                                     unsigned width, float scale, const float *__restrict__ bias,
                                     const float *__restrict__ residual, Rows out) {
    const size_t from = size_t(ids ? ids[blockIdx.x] : blockIdx.x) * stride;
    const size_t to = size_t(blockIdx.x) * width;
#pragma unroll 4
    for (unsigned i = blockIdx.y * blockDim.x + threadIdx.x; i < width; i += gridDim.y * blockDim.x) {
        const float value = scale * (x.get(from + i) + (bias ? bias[i] : 0));
        out.set(to + i, value + (residual ? residual[to + i] : 0));
    }
}

// Writes `x` in the order that some weights have their columns in. Where experts are `chosen`, each has
// its own order, and so many `sharers` among the rows of `out` have one row of `x`.
extern "C" __global__ void reorder_columns(Rows x, unsigned sharers, const unsigned *__restrict__ orders,
                                           const unsigned *__restrict__ chosen, unsigned width, Rows out) {
    const unsigned *order = orders + size_t(chosen ? chosen[blockIdx.x] : 0) * width;
    const size_t from = size_t(blockIdx.x / sharers) * width, to = size_t(blockIdx.x) * width;
    for (unsigned i = blockIdx.y * blockDim.x + threadIdx.x; i < width; i += gridDim.y * blockDim.x) {
        out.set(to + i, x.get(from + order[i]));
    }
}

// Makes random weights, each row of which is a slice of one short `run`. It counts pairs of bytes.
extern "C" __global__ void copy_slices(const unsigned short *__restrict__ run,
                                       const unsigned *__restrict__ starts, unsigned width,
                                       unsigned short *__restrict__ out) {
    for (unsigned i = blockIdx.y * blockDim.x + threadIdx.x; i < width; i += gridDim.y * blockDim.x) {
        out[size_t(blockIdx.x) * width + i] = run[starts[blockIdx.x] + i];
    }
}
