// An f16 factor, the high and the low bits of a scale for each 32 weights, and indices as in IQ4_NL.

constexpr unsigned BLOCK_WEIGHTS = 256, BLOCK_BYTES = 136;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    const unsigned group = part / 2, header = short_at(block + 2);
    const int scale = (block[4 + group / 2] >> 4 * (group % 2) & 15) | (header >> 2 * group & 3) << 4;
    return looked_up(bytes_at<4>(block + 8 + 16 * group).field(4 * (part % 2), 4), half_at(block) * (scale - 32));
}
