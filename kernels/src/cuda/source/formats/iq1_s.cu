// An f16 factor, the low byte of each index, and for each 32 weights their high bits, a scale and the
// way that the levels move.

constexpr unsigned BLOCK_WEIGHTS = 256, BLOCK_BYTES = 50;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    const unsigned group = short_at(block + 34 + part / 2 * 2);
    return part_of_octets(part, half_at(block) * (1 + 2 * (group >> 12 & 7)), [&](unsigned octet) {
        const unsigned index = block[2 + octet] | (group >> 3 * (octet % 4) & 7) << 8;
        return octet_at(index, 0, group >> 15 ? -0.125f : 0.125f);
    });
}
