// The scales, and then levels of 4 bits. Each 32 bytes hold 64 weights, the first 32 in the low nibbles.

constexpr unsigned BLOCK_WEIGHTS = 256, BLOCK_BYTES = 144;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    const Bytes levels = bytes_at<16>(block + 16 + 32 * (part / 4) + 16 * (part % 2));
    return with_k_scales(block, part / 2, levels.field(2 * (part & 2), 4));
}
