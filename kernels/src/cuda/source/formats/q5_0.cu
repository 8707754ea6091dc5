// An f16 scale, each level's fifth bit, and nibbles as in Q4_0.

constexpr unsigned BLOCK_WEIGHTS = 32, BLOCK_BYTES = 22;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    const Bytes low = bytes_at<2>(block + 6).field(4 * part, 4);
    return low.below(bits_at(block + 2 + 2 * part), 4).weights(half_at(block), 16);
}
