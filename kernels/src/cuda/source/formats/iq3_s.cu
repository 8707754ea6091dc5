// An f16 factor, the low byte of an index for each 4 weights, their ninth bits, the signs, and the scales.

constexpr unsigned BLOCK_WEIGHTS = 256, BLOCK_BYTES = 110;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    const unsigned scale = block[106 + part / 4] >> 4 * (part / 2 % 2) & 15, ninth_bits = block[66 + part / 2];
    const auto levels = [&](unsigned run) { return TABLE[block[2 + run] | (ninth_bits >> run % 8 & 1) << 8]; };
    return part_of_octets(part, half_at(block) * (1 + 2 * scale), [&](unsigned octet) {
        return Octet{levels(2 * octet), levels(2 * octet + 1), block[74 + octet], 0};
    });
}
