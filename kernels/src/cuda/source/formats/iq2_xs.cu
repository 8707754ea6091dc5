// An f16 factor, an index of 9 bits and seven signs for each 8 weights, and a nibble of scale for each part.

constexpr unsigned BLOCK_WEIGHTS = 256, BLOCK_BYTES = 74;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    const unsigned scale = block[66 + part / 2] >> 4 * (part % 2) & 15;
    return part_of_octets(part, half_at(block) * (0.5f + scale) * 0.25f, [&](unsigned octet) {
        const unsigned both = short_at(block + 2 + 2 * octet);
        return octet_at(both & 511, even_signs(both >> 9));
    });
}
