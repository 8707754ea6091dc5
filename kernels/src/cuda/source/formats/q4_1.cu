// An f16 scale and offset, and 16 bytes whose low nibbles are the first half of the levels.

constexpr unsigned BLOCK_WEIGHTS = 32, BLOCK_BYTES = 20;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    return bytes_at<4>(block + 4).field(4 * part, 4).weights(half_at(block), 0, half_at(block + 2));
}
