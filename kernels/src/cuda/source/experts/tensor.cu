// Each expert's dense product on tensor cores, with f32 sums. The inputs and the weights are in bf16
// where BFLOAT is 1, and otherwise in f16.
//
// A block takes a tile of choices and 128 outputs. It stages two parts of each in shared memory while
// its warps work on the two before, and quantized weights are unpacked on the way there. A warp has 32
// outputs of every other band of 16 choices, so an expert with few rows does little arithmetic.

constexpr unsigned STAGE_PARTS = 2, BAND = 16, WARP_BANDS = 4, WARP_COLUMNS = 32;

// The padding puts the 8 rows of one load in different banks.
using StageRow = unsigned short[STAGE_PARTS * PART + 8];

struct alignas(16) Stage {
    StageRow inputs[TILE_CHOICES], weights[TILE_OUTPUTS];
};

__device__ inline void copy_part(unsigned short *to, const unsigned short *from) {
    copy_async(to, from);
    copy_async(to + 8, from + 8);
}

__device__ inline void stage_weights(unsigned short *to, const unsigned char *matrix, size_t row,
                                     unsigned parts, unsigned part) {
    if constexpr (BLOCK_BYTES == 2 * BLOCK_WEIGHTS) {
        copy_part(to, reinterpret_cast<const unsigned short *>(matrix) + (row * parts + part) * PART);
    } else {
        const Part weights = part_of(matrix, row, parts, part);
        Pack<unsigned, PART / 2> pairs;
#pragma unroll
        for (unsigned i = 0; i < PART / 2; i++) pairs.at[i] = pack_bfloats(weights.at[2 * i], weights.at[2 * i + 1]);
        *reinterpret_cast<Pack<unsigned, PART / 2> *>(to) = pairs;
    }
}

// One warp's share of a tile.
struct Sums {
    float at[WARP_BANDS][WARP_COLUMNS / 8][4];

    __device__ static unsigned first_output() { return threadIdx.x / WARP % 4 * WARP_COLUMNS; }
    __device__ static unsigned first_choice(unsigned band) { return (2 * band + threadIdx.x / WARP / 4) * BAND; }

    __device__ void add(const Stage &stage, unsigned column, unsigned choices) {
        const unsigned lane = threadIdx.x % WARP;
        if (first_choice(0) >= choices) return;
        unsigned weights[WARP_COLUMNS / 16][4];
#pragma unroll
        for (unsigned n = 0; n < WARP_COLUMNS / 16; n++) {
            const unsigned output = first_output() + 16 * n + 8 * (lane / 16) + lane % 8;
            ldmatrix(weights[n], &stage.weights[output][column + (lane & 8)]);
        }
#pragma unroll
        for (unsigned band = 0; band < WARP_BANDS; band++) {
            if (first_choice(band) >= choices) continue;
            unsigned inputs[4];
            ldmatrix(inputs, &stage.inputs[first_choice(band) + lane % 16][column + 8 * (lane / 16)]);
#pragma unroll
            for (unsigned n = 0; n < WARP_COLUMNS / 8; n++) {
                const unsigned low = weights[n / 2][2 * (n % 2)], high = weights[n / 2][2 * (n % 2) + 1];
                BFLOAT ? mma_bfloat(at[band][n], inputs, low, high) : mma(at[band][n], inputs, low, high);
            }
        }
    }
};

extern "C" __global__ void __launch_bounds__(TILE_THREADS, 2)
multiply_tiles(const unsigned char *__restrict__ matrix, const float *__restrict__ bias, Stack stack,
               const unsigned short *__restrict__ x, unsigned sharers, float *__restrict__ out,
               unsigned stride, const unsigned *__restrict__ order, const Tile *__restrict__ tiles) {
    __shared__ Stage stages[2];
    const Tile tile = tiles[blockIdx.y];
    if (tile.choices == 0) return;
    const unsigned lane = threadIdx.x % WARP, first_output = blockIdx.x * TILE_OUTPUTS;

    // Each thread stages one part of one choice and of one output. The last choice fills up its band.
    const unsigned staged = threadIdx.x / STAGE_PARTS, own_part = threadIdx.x % STAGE_PARTS;
    const unsigned weight_row = stack.row(tile.expert, first_output + staged);
    const unsigned input_row = order[tile.first + min(staged, tile.choices - 1)] / sharers;
    const auto fetch = [&](Stage &stage, unsigned part) {
        if (part >= stack.parts) return;
        if (staged / BAND * BAND < tile.choices) {
            copy_part(&stage.inputs[staged][own_part * PART], x + (size_t(input_row) * stack.parts + part) * PART);
        }
        stage_weights(&stage.weights[staged][own_part * PART], matrix, weight_row, stack.parts, part);
    };

    Sums sums = {};
    fetch(stages[0], own_part);
    for (unsigned first = 0, stage = 0; first < stack.parts; first += STAGE_PARTS, stage ^= 1) {
        wait_for_copies();
        __syncthreads();
        fetch(stages[stage ^ 1], first + STAGE_PARTS + own_part);
#pragma unroll
        for (unsigned part = 0; part < STAGE_PARTS; part++) {
            if (first + part < stack.parts) sums.add(stages[stage], part * PART, tile.choices);
        }
    }

#pragma unroll
    for (unsigned i = 0; i < WARP_COLUMNS / QUAD; i++) {
        const unsigned output = first_output + Sums::first_output() + 8 * (i / 2) + 2 * (lane % QUAD) + i % 2;
        const float offset = bias ? bias[stack.row(tile.expert, output)] : 0;
#pragma unroll
        for (unsigned half = 0; half < 2 * WARP_BANDS; half++) {
            const unsigned index = Sums::first_choice(half / 2) + 8 * (half % 2) + lane / QUAD;
            if (index >= tile.choices || output >= stack.outputs) continue;
            const float sum = sums.at[half / 2][i / 2][2 * (half % 2) + i % 2];
            out[size_t(order[tile.first + index]) * stride + output] = sum + offset;
        }
    }
}
