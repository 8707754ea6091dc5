// An f16 scale, and 32 signed bytes.

constexpr unsigned BLOCK_WEIGHTS = 32, BLOCK_BYTES = 34;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    return bytes_at<2>(block + 2 + PART * part).biased().weights(half_at(block), 128);
}
