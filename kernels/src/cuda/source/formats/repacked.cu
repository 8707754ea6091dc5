// The blocks of `formats/repacked.rs`: a header that opens with an f32 scale, and then the levels.
// GRID is the place of the block's grid in this list, and NF4_VALUES has that grid's values.

enum Grid { INT4, INT8, AFFINE4, AFFINE8, FP8, NF4, NVFP4 };

constexpr unsigned BLOCK_WEIGHTS = REPACKED_WEIGHTS, BLOCK_BYTES = REPACKED_BYTES;
constexpr unsigned BITS = GRID == INT8 || GRID == AFFINE8 || GRID == FP8 ? 8 : 4;
constexpr unsigned HEADER_BYTES = BLOCK_BYTES - BLOCK_WEIGHTS * BITS / 8;

// An E4M3 is the upper bits of an f16 that is 256 times smaller. No weight that loads is NaN.
__device__ inline float from_e4m3(unsigned code) {
    return 256 * half_to_float((code & 0x80) << 8 | (code & 0x7f) << 7);
}

// An E2M1 is likewise that of an f16 that is 2^14 times smaller.
__device__ inline float from_e2m1(unsigned code) {
    return 16384 * half_to_float((code & 8) << 12 | (code & 7) << 9);
}

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    constexpr unsigned ALIGNMENT = HEADER_BYTES % 4 ? 2 : 4;
    Bytes levels = bytes_at<ALIGNMENT>(block + HEADER_BYTES + PART * (part * BITS / 8));
    if constexpr (BITS == 4) levels = levels.field(4 * (part % 2), 4);
    float scale = __uint_as_float(word_at(block));
    if constexpr (GRID == INT4 || GRID == INT8) {
        return levels.weights(scale, block[4]);
    } else if constexpr (GRID == AFFINE4 || GRID == AFFINE8) {
        return levels.weights(scale, 0, __uint_as_float(word_at(block + 4)));
    } else {
        if constexpr (GRID == NVFP4) {
            const float own = from_e4m3(block[4 + part]);
            scale = scale < 0 ? own / -scale : own * scale;
        }
        Part weights;
#pragma unroll
        for (unsigned i = 0; i < PART; i++) {
            const unsigned code = levels.words[i / 4] >> 8 * (i % 4) & 0xff;
            const float value = GRID == FP8 ? from_e4m3(code) : GRID == NF4 ? NF4_VALUES[code] : from_e2m1(code);
            weights.at[i] = scale * value;
        }
        return weights;
    }
}
