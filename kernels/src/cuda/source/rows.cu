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

// Applies SiLU or GELU's tanh form. If `gated`, a row of `x` is twice as wide, and its second half
// multiplies the result.
extern "C" __global__ void activate(const float *__restrict__ x, const float *__restrict__ bias,
                                    unsigned width, unsigned gated, unsigned silu, Rows out) {
    constexpr float SQRT_8_OVER_PI = 1.5957691216f;
    const size_t first = size_t(blockIdx.x) * width;
    const float *row = x + (gated ? 2 * first : first);
#pragma unroll 4
    for (unsigned i = blockIdx.y * blockDim.x + threadIdx.x; i < width; i += gridDim.y * blockDim.x) {
        const float gate = row[i] + (bias ? bias[i] : 0);
        const float up = gated ? row[width + i] + (bias ? bias[width + i] : 0) : 1;
        const float logit = silu ? gate : SQRT_8_OVER_PI * gate * (1 + 0.044715f * gate * gate);
        out.set(first + i, gate / (1 + expf(-logit)) * up);
    }
}

// Writes `scale · x[ids] + bias + residual`, which serves to look up, to add and to cast.
extern "C" __global__ void copy_rows(Rows x, const unsigned *__restrict__ ids, unsigned width,
                                     float scale, const float *__restrict__ bias,
                                     const float *__restrict__ residual, Rows out) {
    const size_t from = size_t(ids ? ids[blockIdx.x] : blockIdx.x) * width;
    const size_t to = size_t(blockIdx.x) * width;
#pragma unroll 4
    for (unsigned i = blockIdx.y * blockDim.x + threadIdx.x; i < width; i += gridDim.y * blockDim.x) {
        const float value = scale * x.get(from + i) + (bias ? bias[i] : 0);
        out.set(to + i, value + (residual ? residual[to + i] : 0));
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
