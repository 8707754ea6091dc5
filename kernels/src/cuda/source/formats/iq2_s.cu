// An f16 factor, the low byte of each index, the signs, two more bits of each index, and the scales.

constexpr unsigned BLOCK_WEIGHTS = 256, BLOCK_BYTES = 82;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    const unsigned scale = block[74 + part / 2] >> 4 * (part % 2) & 15;
    return part_of_octets(part, half_at(block) * (0.5f + scale) * 0.25f, [&](unsigned octet) {
        const unsigned high = block[66 + octet / 4] >> 2 * (octet % 4) & 3;
        return octet_at(block[2 + octet] | high << 8, block[34 + octet]);
    });
}
