// What the files in `formats/` share. Each of those defines BLOCK_WEIGHTS and BLOCK_BYTES, and
// `unpack(block, part)`, which returns the exact values of the block's weights from 16 · part on.

constexpr unsigned PART = 16;
using Part = Pack<float, PART>;

// Sixteen bytes, whose operators act on each of them.
struct Bytes {
    unsigned words[4];

    // Returns so many `bits` of each, from the `lowest` up.
    __device__ Bytes field(unsigned lowest, unsigned bits) const {
        const unsigned mask = 0x01010101 * ((1 << bits) - 1);
        return {{words[0] >> lowest & mask, words[1] >> lowest & mask, words[2] >> lowest & mask,
                 words[3] >> lowest & mask}};
    }

    // Puts the `high` bits above so many `bits` of its own.
    __device__ Bytes below(Bytes high, unsigned bits) const {
        return {{words[0] | high.words[0] << bits, words[1] | high.words[1] << bits,
                 words[2] | high.words[2] << bits, words[3] | high.words[3] << bits}};
    }

    // Adds 128 to signed bytes.
    __device__ Bytes biased() const {
        constexpr unsigned SIGNS = 0x80808080;
        return {{words[0] ^ SIGNS, words[1] ^ SIGNS, words[2] ^ SIGNS, words[3] ^ SIGNS}};
    }

    // Returns `scale · (level - zero) + offset` for each. A byte in the low bits of 2^23 is a float
    // already, which costs less than a conversion.
    __device__ Part weights(float scale, float zero, float offset = 0) const {
        Part part;
#pragma unroll
        for (unsigned i = 0; i < PART; i++) {
            const float level = __uint_as_float(0x4b000000 | (words[i / 4] >> 8 * (i % 4) & 0xff));
            part.at[i] = scale * (level - (8388608 + zero)) + offset;
        }
        return part;
    }
};

// Blocks lie back to back, so a format says how far its bytes are aligned: 16, 4, 2 or 1.
template <unsigned ALIGNMENT> __device__ inline Bytes bytes_at(const unsigned char *first) {
    Bytes bytes;
    if constexpr (ALIGNMENT == 16) {
        const auto words = load<4>(reinterpret_cast<const unsigned *>(first));
        bytes = {{words.at[0], words.at[1], words.at[2], words.at[3]}};
    } else if constexpr (ALIGNMENT == 1) {
        bytes = {};
#pragma unroll
        for (unsigned i = 0; i < 16; i++) bytes.words[i / 4] |= unsigned(first[i]) << 8 * (i % 4);
    } else {
        const auto *pairs = reinterpret_cast<const unsigned short *>(first);
#pragma unroll
        for (unsigned i = 0; i < 4; i++) {
            bytes.words[i] = ALIGNMENT == 4 ? reinterpret_cast<const unsigned *>(first)[i]
                                            : pairs[2 * i] | unsigned(pairs[2 * i + 1]) << 16;
        }
    }
    return bytes;
}

__device__ inline unsigned short_at(const unsigned char *first) {
    return *reinterpret_cast<const unsigned short *>(first);
}

__device__ inline unsigned word_at(const unsigned char *first) {
    return short_at(first) | short_at(first + 2) << 16;
}

// Spreads 16 bits over as many bytes.
__device__ inline Bytes bits_at(const unsigned char *first) {
    const unsigned bits = short_at(first);
    const auto spread = [](unsigned four) { return (four & 15) * 0x00204081 & 0x01010101; };
    return {{spread(bits), spread(bits >> 4), spread(bits >> 8), spread(bits >> 12)}};
}

__device__ inline float half_at(const unsigned char *first) {
    return half_to_float(short_at(first));
}

// Q4_K and Q5_K open with two f16 factors, and a scale and a minimum of 6 bits for each 32 weights.
__device__ inline Part with_k_scales(const unsigned char *block, unsigned group, Bytes levels) {
    const Bytes header = bytes_at<16>(block);
    const auto six_bits = [&](unsigned word, unsigned nibble) {
        const unsigned own = word >> 8 * (group % 4), shared = header.words[3] >> 8 * (group % 4);
        return float(group < 4 ? own & 63 : (shared >> 4 * nibble & 15) | (own >> 2 & 48));
    };
    const float scale = half_to_float(header.words[0]) * six_bits(header.words[1], 0);
    return levels.weights(scale, 0, -half_to_float(header.words[0] >> 16) * six_bits(header.words[2], 1));
}
