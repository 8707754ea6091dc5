// The experts' weights, in any format, and their product with a few rows.
//
// In each product, so many `sharers` among the choices have one row of `x`, and a row of `out` is
// `stride` wide. The bias is null, or has a value for each row of the weights.

// Equal projections, such as the gate and the up projection, one after another. Each holds the first
// expert's rows, then the second's, and so on.
struct Stack {
    unsigned experts;
    unsigned height;   // The outputs of one expert in one projection.
    unsigned outputs;  // Those of one expert in all.
    unsigned parts;

    // An output past the end repeats the last.
    __device__ unsigned row(unsigned expert, unsigned output) const {
        output = min(output, outputs - 1);
        return (output / height * experts + expert) * height + output % height;
    }
};

constexpr unsigned WARP_OUTPUTS = 4;

// A warp takes 4 outputs of one choice, and its lanes share out the parts. All is in f32.
extern "C" __global__ void multiply_choices(const unsigned char *__restrict__ matrix,
                                            const float *__restrict__ bias, Stack stack,
                                            const float *__restrict__ x, unsigned sharers,
                                            float *__restrict__ out, unsigned stride,
                                            const unsigned *__restrict__ chosen) {
    const unsigned choice = blockIdx.y, lane = threadIdx.x % WARP;
    const unsigned first_output = (blockIdx.x * blockDim.x + threadIdx.x) / WARP * WARP_OUTPUTS;
    unsigned rows[WARP_OUTPUTS];
#pragma unroll
    for (unsigned output = 0; output < WARP_OUTPUTS; output++) {
        rows[output] = stack.row(chosen[choice], first_output + output);
    }
    float sums[WARP_OUTPUTS] = {};
    for (unsigned part = lane; part < stack.parts; part += WARP) {
        const Part inputs = load<PART>(x + (size_t(choice / sharers) * stack.parts + part) * PART);
#pragma unroll
        for (unsigned output = 0; output < WARP_OUTPUTS; output++) {
            const Part weights = part_of(matrix, rows[output], stack.parts, part);
#pragma unroll
            for (unsigned i = 0; i < PART; i++) sums[output] += weights.at[i] * inputs.at[i];
        }
    }
#pragma unroll
    for (unsigned output = 0; output < WARP_OUTPUTS; output++) {
        const float sum = warp_sum(sums[output]);
        if (lane != output || first_output + output >= stack.outputs) continue;
        out[size_t(choice) * stride + first_output + output] = sum + (bias ? bias[rows[output]] : 0);
    }
}
