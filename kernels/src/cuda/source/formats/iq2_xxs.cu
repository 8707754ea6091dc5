// An f16 factor, and for each 32 weights four indices and a word of their signs and their scale.

constexpr unsigned BLOCK_WEIGHTS = 256, BLOCK_BYTES = 66;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    const unsigned char *group = block + 2 + part / 2 * 8;
    const unsigned signs = word_at(group + 4);
    return part_of_octets(part, half_at(block) * (0.5f + (signs >> 28)) * 0.25f, [&](unsigned octet) {
        return octet_at(group[octet % 4], even_signs(signs >> 7 * (octet % 4)));
    });
}
