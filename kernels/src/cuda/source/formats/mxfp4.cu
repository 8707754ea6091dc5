// The exponent of a scale, and indices as in IQ4_NL. The table is doubled, so the scale is halved.

constexpr unsigned BLOCK_WEIGHTS = 32, BLOCK_BYTES = 17;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    const unsigned exponent = block[0];
    const float scale = __uint_as_float(exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23);
    return looked_up(bytes_at<1>(block + 1).field(4 * part, 4), scale);
}
