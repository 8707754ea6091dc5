// Floats of 16 bits, which only the experts read as blocks.

constexpr unsigned BLOCK_WEIGHTS = PART, BLOCK_BYTES = 2 * PART;

__device__ inline Part unpack(const unsigned char *block, unsigned) {
    const auto bits = load<PART>(reinterpret_cast<const unsigned short *>(block));
    Part part;
#pragma unroll
    for (unsigned i = 0; i < PART; i++) part.at[i] = half_to_float(bits.at[i]);
    return part;
}
