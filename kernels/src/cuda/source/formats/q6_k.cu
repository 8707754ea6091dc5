// The levels' low nibbles, their high bits as in Q2_K, a signed scale for each part, and an f16 factor.
// Each 64 bytes of nibbles hold 128 weights, the first 64 in the low ones.

constexpr unsigned BLOCK_WEIGHTS = 256, BLOCK_BYTES = 210;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    const Bytes low = bytes_at<2>(block + 64 * (part / 8) + 16 * (part % 4)).field(part & 4, 4);
    const Bytes high = bytes_at<2>(block + 128 + 32 * (part / 8) + 16 * (part % 2)).field(part & 6, 2);
    const float scale = half_at(block + 208) * static_cast<signed char>(block[192 + part]);
    return low.below(high, 4).weights(scale, 32);
}
