// What the formats share whose blocks hold indices into their TABLE, which is given as words.

// Replaces each byte with that signed byte of the table.
__device__ inline Part looked_up(Bytes indices, float scale) {
    const auto *levels = reinterpret_cast<const signed char *>(TABLE);
    Part part;
#pragma unroll
    for (unsigned i = 0; i < PART; i++) part.at[i] = scale * levels[indices.words[i / 4] >> 8 * (i % 4) & 15];
    return part;
}

// Eight signed levels of a grid, and a bit for each that is to be negated.
struct Octet {
    unsigned low, high, signs;
    float shift;
};

__device__ inline Octet octet_at(unsigned index, unsigned signs, float shift = 0) {
    return {TABLE[2 * index], TABLE[2 * index + 1], signs, shift};
}

// Takes seven signs from the lowest bits. The eighth makes the number of negative levels even.
__device__ inline unsigned even_signs(unsigned bits) {
    const unsigned seven = bits & 127;
    return seven | (0x6996 >> ((seven ^ seven >> 4) & 15) & 1) << 7;
}

// Returns a part, given each of its block's 32 octets by number.
template <class F> __device__ inline Part part_of_octets(unsigned index, float scale, F octet_of) {
    Part part;
#pragma unroll
    for (unsigned half = 0; half < 2; half++) {
        const Octet octet = octet_of(2 * index + half);
#pragma unroll
        for (unsigned i = 0; i < 8; i++) {
            const float level = static_cast<signed char>((i < 4 ? octet.low : octet.high) >> 8 * (i % 4));
            part.at[8 * half + i] = (octet.signs >> i & 1 ? -scale : scale) * (level + octet.shift);
        }
    }
    return part;
}
