// Floats, which only the experts read as blocks.

constexpr unsigned BLOCK_WEIGHTS = PART, BLOCK_BYTES = 4 * PART;

__device__ inline Part unpack(const unsigned char *block, unsigned) {
    return load<PART>(reinterpret_cast<const float *>(block));
}
