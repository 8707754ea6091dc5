// The low byte of each index, a nibble with its high bits and the way that its levels move, and a scale
// of 3 bits for each part. The nibbles between the scales make an f16 factor.

constexpr unsigned BLOCK_WEIGHTS = 256, BLOCK_BYTES = 56;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    unsigned factor = 0;
#pragma unroll
    for (unsigned i = 0; i < 4; i++) factor |= short_at(block + 48 + 2 * i) >> 12 << 4 * i;
    const unsigned scale = short_at(block + 48 + part / 4 * 2) >> 3 * (part % 4) & 7;
    return part_of_octets(part, half_to_float(factor) * (1 + 2 * scale), [&](unsigned octet) {
        const unsigned high = block[32 + part] >> 4 * (octet % 2);
        return octet_at(block[octet] | (high & 7) << 8, 0, high & 8 ? -0.125f : 0.125f);
    });
}
