// An f16 scale and offset, each level's fifth bit, and nibbles as in Q4_0.

constexpr unsigned BLOCK_WEIGHTS = 32, BLOCK_BYTES = 24;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    const Bytes low = bytes_at<4>(block + 8).field(4 * part, 4);
    return low.below(bits_at(block + 4 + 2 * part), 4).weights(half_at(block), 0, half_at(block + 2));
}
