// A KV cache of Q8_0 or Q4_0. A block is 32 values, so a warp makes one with a value in each lane.
//
// A slot holds all its blocks' levels and then their scales, which keeps the levels aligned to 4 bytes.
// KEY_HADAMARD and VALUE_HADAMARD are the sizes of the transforms, or 1 where there are none.

using Cell = unsigned char;
constexpr unsigned BLOCK_LEVELS = WARP * KV_BITS / 8, SLOT_LEVELS = SLOT_WIDTH / WARP * BLOCK_LEVELS;
constexpr unsigned SLOT_CELLS = SLOT_LEVELS + SLOT_WIDTH / WARP * 2;

// Returns N values of the head at `start` in a slot, from a column that N divides. N is 2 or 8.
template <unsigned N>
__device__ inline Pack<float, N> read_slot(const Cell *slot, unsigned start, unsigned column) {
    const unsigned block = (start + column) / WARP, first = block * BLOCK_LEVELS + column % BLOCK_LEVELS;
    const float scale = half_to_float(reinterpret_cast<const unsigned short *>(slot + SLOT_LEVELS)[block]);
    const unsigned *words = reinterpret_cast<const unsigned *>(slot) + first / 4;
    // Q4_0 keeps a block's second half in the high bits of the first half's bytes.
    const unsigned shift = (N < 4 ? first % 4 * 8 : 0) + column % WARP / BLOCK_LEVELS * 4;
    Pack<float, N> values;
#pragma unroll
    for (unsigned i = 0; i < N; i++) {
        const unsigned bits = words[i / 4] >> shift >> i % 4 * 8;
        values.at[i] = scale * (KV_BITS == 8 ? static_cast<signed char>(bits) : int(bits & 15) - 8);
    }
    return values;
}

// Transforms each run of SIZE values. The warp holds value i in `values[i / 32]` of lane i % 32.
template <unsigned SIZE, unsigned COUNT> __device__ inline void hadamard(float (&values)[COUNT]) {
    if constexpr (SIZE > 1) {
#pragma unroll
        for (unsigned i = 0; i < COUNT; i++) {
#pragma unroll
            for (unsigned step = 1; step < WARP; step *= 2) {
                const float partner = __shfl_xor_sync(ALL_LANES, values[i], step);
                values[i] = threadIdx.x & step ? partner - values[i] : partner + values[i];
            }
            values[i] *= 1 / sqrtf(SIZE);
        }
#pragma unroll
        for (unsigned step = 1; step < SIZE / WARP; step *= 2) {
#pragma unroll
            for (unsigned i = 0; i < COUNT; i++) {
                if (i & step) continue;
                const float low = values[i], high = values[i | step];
                values[i] = low + high, values[i | step] = low - high;
            }
        }
    }
}

__device__ inline float round_to_q8_0(float value) {
    // This bound keeps the quotient finite.
    const float scale = fmaxf(warp_max(fabsf(value)), 1e-30f) / 127;
    return rintf(value / scale) * half_to_float(float_to_half(scale));
}

__device__ inline void store_block(float value, Cell *slot, unsigned block) {
    const unsigned lane = threadIdx.x % WARP;
    const float largest = warp_max(fabsf(value));
    float scale = largest / 127;
    if (KV_BITS == 4) {
        // The first of the largest values takes the level -8.
        const unsigned lanes = __ballot_sync(ALL_LANES, fabsf(value) == largest);
        scale = (lanes & (~lanes + 1) & __ballot_sync(ALL_LANES, value < 0) ? largest : -largest) / 8;
    }
    const float scaled = scale != 0 ? value * (1 / scale) : 0;
    unsigned level;
    if (KV_BITS == 8) {
        level = int(fminf(fmaxf(roundf(scaled), -127), 127));
    } else {
        level = fminf(fmaxf(scaled + 8.5f, 0), 15);
        level |= __shfl_xor_sync(ALL_LANES, level, WARP / 2) << 4;
    }
    if (lane < BLOCK_LEVELS) slot[block * BLOCK_LEVELS + lane] = level;
    // Rounding would turn a NaN into a number, and so hide an overflow.
    constexpr unsigned short HALF_NAN = 0x7e00;
    const bool has_nan = __ballot_sync(ALL_LANES, value != value);
    unsigned short *scales = reinterpret_cast<unsigned short *>(slot + SLOT_LEVELS);
    if (lane == 0) scales[block] = has_nan ? HALF_NAN : float_to_half(scale);
}

// A warp writes one head of a row: to the row's queries, or past those to its slot.
template <class Values>
__device__ inline void store_head(Values value, unsigned head, Stored *queries, Cell *slot) {
    constexpr unsigned BLOCKS = HEAD_SIZE / WARP;
    const unsigned lane = threadIdx.x % WARP;
    float values[BLOCKS];
#pragma unroll
    for (unsigned block = 0; block < BLOCKS; block++) values[block] = value(block * WARP + lane);
    if (head < QUERY_HEADS + KV_HEADS) {
        hadamard<KEY_HADAMARD>(values);
    } else {
        hadamard<VALUE_HADAMARD>(values);
    }
#pragma unroll
    for (unsigned block = 0; block < BLOCKS; block++) {
        if (head < QUERY_HEADS) {
            queries[head * HEAD_SIZE + block * WARP + lane] = narrow(round_to_q8_0(values[block]));
        } else {
            store_block(values[block], slot, (head - QUERY_HEADS) * BLOCKS + block);
        }
    }
}
