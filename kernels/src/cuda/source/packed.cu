// The products of any quantized format in `formats/`. A row has so many `parts`.

// Writes rows of the matrix times `scale`: those of `ids`, or all if that is null.
extern "C" __global__ void expand(const unsigned char *__restrict__ matrix,
                                  const unsigned *__restrict__ ids, unsigned parts, float scale,
                                  Rows out) {
    const unsigned row = ids ? ids[blockIdx.x] : blockIdx.x;
    for (unsigned part = threadIdx.x; part < parts; part += blockDim.x) {
        Part weights = part_of(matrix, row, parts, part);
#pragma unroll
        for (unsigned i = 0; i < PART; i++) weights.at[i] *= scale;
        out.set((size_t(blockIdx.x) * parts + part) * PART, weights);
    }
}

constexpr unsigned PRODUCT_WARPS = 4, BLOCK_OUTPUTS = 4;

// Multiplies a few rows of `x` by the weights as they are unpacked, all in f32. A block takes 4
// outputs of so many ROWS, and its threads share out the parts. A row of `out` is `stride` wide.
template <unsigned ROWS>
__device__ inline void multiply(const unsigned char *__restrict__ matrix, unsigned outputs,
                                unsigned parts, const float *__restrict__ x, unsigned rows, float *out,
                                unsigned stride, unsigned accumulate) {
    __shared__ float shares[PRODUCT_WARPS][ROWS * BLOCK_OUTPUTS];
    const unsigned first_output = blockIdx.x * BLOCK_OUTPUTS, first_row = blockIdx.y * ROWS;
    float sums[ROWS * BLOCK_OUTPUTS] = {};
    for (unsigned part = threadIdx.x; part < parts; part += blockDim.x) {
        // Past the last output or row, the last is computed again and not written.
        Part weights[BLOCK_OUTPUTS];
#pragma unroll
        for (unsigned output = 0; output < BLOCK_OUTPUTS; output++) {
            weights[output] = part_of(matrix, min(first_output + output, outputs - 1), parts, part);
        }
#pragma unroll
        for (unsigned row = 0; row < ROWS; row++) {
            const Part inputs = load<PART>(x + (size_t(min(first_row + row, rows - 1)) * parts + part) * PART);
#pragma unroll
            for (unsigned i = 0; i < PART * BLOCK_OUTPUTS; i++) {
                const unsigned output = i % BLOCK_OUTPUTS, column = i / BLOCK_OUTPUTS;
                sums[row * BLOCK_OUTPUTS + output] += weights[output].at[column] * inputs.at[column];
            }
        }
    }
#pragma unroll
    for (unsigned i = 0; i < ROWS * BLOCK_OUTPUTS; i++) {
        const float sum = warp_sum(sums[i]);
        if (threadIdx.x % WARP == 0) shares[threadIdx.x / WARP][i] = sum;
    }
    __syncthreads();
    const unsigned row = first_row + threadIdx.x / BLOCK_OUTPUTS;
    const unsigned output = first_output + threadIdx.x % BLOCK_OUTPUTS;
    if (threadIdx.x >= ROWS * BLOCK_OUTPUTS || row >= rows || output >= outputs) return;
    float total = accumulate ? out[size_t(row) * stride + output] : 0;
    for (unsigned warp = 0; warp < blockDim.x / WARP; warp++) total += shares[warp][threadIdx.x];
    out[size_t(row) * stride + output] = total;
}

extern "C" __global__ void __launch_bounds__(PRODUCT_WARPS * WARP)
multiply_one(const unsigned char *__restrict__ matrix, unsigned outputs, unsigned parts,
             const float *__restrict__ x, unsigned rows, float *out, unsigned stride, unsigned accumulate) {
    multiply<1>(matrix, outputs, parts, x, rows, out, stride, accumulate);
}

extern "C" __global__ void __launch_bounds__(PRODUCT_WARPS * WARP)
multiply_four(const unsigned char *__restrict__ matrix, unsigned outputs, unsigned parts,
              const float *__restrict__ x, unsigned rows, float *out, unsigned stride, unsigned accumulate) {
    multiply<4>(matrix, outputs, parts, x, rows, out, stride, accumulate);
}
