// Reads a matrix in the format that precedes this file. A row has so many `parts`.

__device__ inline Part part_of(const unsigned char *matrix, size_t row, unsigned parts, unsigned part) {
    constexpr unsigned BLOCK_PARTS = BLOCK_WEIGHTS / PART;
    const size_t block = row * (parts / BLOCK_PARTS) + part / BLOCK_PARTS;
    return unpack(matrix + block * BLOCK_BYTES, part % BLOCK_PARTS);
}
