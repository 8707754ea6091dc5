// Undoes the values' Hadamard transform on attention's output. A block takes a row, and a warp a run.
extern "C" __global__ void restore_outputs(Rows out) {
    constexpr unsigned WIDTH = QUERY_HEADS * HEAD_SIZE, COUNT = VALUE_HADAMARD / WARP;
    for (unsigned run = threadIdx.x / WARP; run < WIDTH / VALUE_HADAMARD; run += blockDim.x / WARP) {
        const size_t first = size_t(blockIdx.x) * WIDTH + run * VALUE_HADAMARD + threadIdx.x % WARP;
        float values[COUNT];
#pragma unroll
        for (unsigned i = 0; i < COUNT; i++) values[i] = out.get(first + i * WARP);
        hadamard<VALUE_HADAMARD>(values);
#pragma unroll
        for (unsigned i = 0; i < COUNT; i++) out.set(first + i * WARP, values[i]);
    }
}
