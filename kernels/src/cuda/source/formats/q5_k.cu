// The scales, each level's fifth bit, and nibbles as in Q4_K.

constexpr unsigned BLOCK_WEIGHTS = 256, BLOCK_BYTES = 176;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    const Bytes low = bytes_at<16>(block + 48 + 32 * (part / 4) + 16 * (part % 2));
    const Bytes high = bytes_at<16>(block + 16 + 16 * (part % 2)).field(part / 2, 1);
    return with_k_scales(block, part / 2, low.field(2 * (part & 2), 4).below(high, 4));
}
