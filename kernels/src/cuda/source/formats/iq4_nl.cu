// An f16 scale, and 16 bytes whose low nibbles are the first half of the indices.

constexpr unsigned BLOCK_WEIGHTS = 32, BLOCK_BYTES = 18;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    return looked_up(bytes_at<2>(block + 2).field(4 * part, 4), half_at(block));
}
