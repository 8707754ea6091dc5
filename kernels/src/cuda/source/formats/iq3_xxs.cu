// An f16 factor, an index for each 4 weights, and for each 32 a word of their signs and their scale.

constexpr unsigned BLOCK_WEIGHTS = 256, BLOCK_BYTES = 98;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    const unsigned signs = word_at(block + 66 + part / 2 * 4);
    return part_of_octets(part, half_at(block) * (0.5f + (signs >> 28)) * 0.5f, [&](unsigned octet) {
        const unsigned char *indices = block + 2 + 2 * octet;
        return Octet{TABLE[indices[0]], TABLE[indices[1]], even_signs(signs >> 7 * (octet % 4)), 0};
    });
}
