// An unsigned E4M3 scale for each part, and then for each 8 bytes of indices. The table is as in MXFP4.

constexpr unsigned BLOCK_WEIGHTS = 64, BLOCK_BYTES = 36;

__device__ inline Part unpack(const unsigned char *block, unsigned part) {
    const unsigned code = block[part], exponent = code >> 3 & 15, fraction = code & 7;
    const unsigned steps = code == 0x7f ? 0 : exponent ? (8 + fraction) << (exponent - 1) : fraction;
    const auto *words = reinterpret_cast<const unsigned *>(block + 4 + 8 * part);
    return looked_up({{words[0], words[1], words[0] >> 4, words[1] >> 4}}, steps * (1.0f / 1024));
}
