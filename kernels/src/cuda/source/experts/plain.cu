// Each expert's dense product in f32, for any GPU.
//
// A block takes a tile of choices and 128 outputs, and stages one part of each at a time. Its threads
// are a square of 16 by 16, in which each has every 16th choice and every 16th output.

constexpr unsigned SIDE = 16, OWN = TILE_OUTPUTS / SIDE;

// The padding puts neighbouring rows in different banks.
struct StagedPart {
    Part values;
    float padding[4];
};

extern "C" __global__ void __launch_bounds__(TILE_THREADS, 1)
multiply_tiles(const unsigned char *__restrict__ matrix, const float *__restrict__ bias, Stack stack,
               const float *__restrict__ x, unsigned sharers, float *__restrict__ out, unsigned stride,
               const unsigned *__restrict__ order, const Tile *__restrict__ tiles) {
    __shared__ StagedPart inputs[TILE_CHOICES], weights[TILE_OUTPUTS];
    const Tile tile = tiles[blockIdx.y];
    if (tile.choices == 0) return;
    const unsigned first_output = blockIdx.x * TILE_OUTPUTS;
    const unsigned across = threadIdx.x % SIDE, down = threadIdx.x / SIDE;

    // Half of the threads stage the weights, and half the inputs.
    const bool stages_weights = threadIdx.x < TILE_OUTPUTS;
    const unsigned staged = threadIdx.x % TILE_OUTPUTS;
    const size_t row = stages_weights ? stack.row(tile.expert, first_output + staged)
                                      : order[tile.first + min(staged, tile.choices - 1)] / sharers;
    float sums[OWN][OWN] = {};
    for (unsigned part = 0; part < stack.parts; part++) {
        if (stages_weights) weights[staged].values = part_of(matrix, row, stack.parts, part);
        else inputs[staged].values = load<PART>(x + (row * stack.parts + part) * PART);
        __syncthreads();
#pragma unroll 1
        for (unsigned column = 0; column < PART; column += 4) {
            Pack<float, 4> factors[OWN];
#pragma unroll
            for (unsigned n = 0; n < OWN; n++) factors[n] = load<4>(weights[SIDE * n + across].values.at + column);
#pragma unroll
            for (unsigned m = 0; m < OWN; m++) {
                if (SIDE * m + down >= tile.choices) continue;
                const auto input = load<4>(inputs[SIDE * m + down].values.at + column);
#pragma unroll
                for (unsigned i = 0; i < 4 * OWN; i++) sums[m][i % OWN] += input.at[i / OWN] * factors[i % OWN].at[i / OWN];
            }
        }
        __syncthreads();
    }
#pragma unroll
    for (unsigned n = 0; n < OWN; n++) {
        const unsigned output = first_output + SIDE * n + across;
        const float offset = bias ? bias[stack.row(tile.expert, output)] : 0;
#pragma unroll
        for (unsigned m = 0; m < OWN; m++) {
            if (SIDE * m + down >= tile.choices || output >= stack.outputs) continue;
            out[size_t(order[tile.first + SIDE * m + down]) * stride + output] = sums[m][n] + offset;
        }
    }
}
