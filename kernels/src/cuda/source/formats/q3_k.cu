// Each level's third bit, its low bits as in Q2_K, a scale of 6 bits for each part, and an f16 factor.

constexpr unsigned BLOCK_WEIGHTS = 256, BLOCK_BYTES = 110;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    const Bytes low = bytes_at<2>(block + 32 + 32 * (part / 8) + 16 * (part % 2)).field(part & 6, 2);
    const Bytes high = bytes_at<2>(block + 16 * (part % 2)).field(part / 2, 1);
    const unsigned char *scales = block + 96;
    const int scale = (scales[part % 8] >> 4 * (part / 8) & 15) | (scales[8 + part % 4] >> 2 * (part / 4) & 3) << 4;
    return low.below(high, 2).weights(half_at(block + 108) * (scale - 32), 4);
}
