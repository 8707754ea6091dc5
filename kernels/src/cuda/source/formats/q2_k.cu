// A scale and a minimum of 4 bits for each part, levels of 2 bits, and two f16 factors. Each 32 bytes
// of levels hold 128 weights, 32 at each pair of bits.

constexpr unsigned BLOCK_WEIGHTS = 256, BLOCK_BYTES = 84;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    const Bytes levels = bytes_at<4>(block + 16 + 32 * (part / 8) + 16 * (part % 2)).field(part & 6, 2);
    const float scale = half_at(block + 80) * (block[part] & 15);
    return levels.weights(scale, 0, -half_at(block + 82) * (block[part] >> 4));
}
