// Activates each row's first half, with SiLU or GELU's tanh form, and multiplies by its second
// half.

extern "C" __global__ void gate(const float *__restrict__ inputs, unsigned width, unsigned silu,
                                float *__restrict__ outputs) {
    constexpr float SQRT_8_OVER_PI = 1.5957691216f;
    const size_t row = blockIdx.x;
    const float *input = inputs + 2 * row * width;
    const unsigned stride = gridDim.y * blockDim.x;
#pragma unroll 4
    for (unsigned i = blockIdx.y * blockDim.x + threadIdx.x; i < width; i += stride) {
        const float x = input[i];
        const float gate_input = silu ? x : SQRT_8_OVER_PI * x * (1 + 0.044715f * x * x);
        outputs[row * width + i] = x / (1 + expf(-gate_input)) * input[width + i];
    }
}
