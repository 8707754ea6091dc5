// Normalizes and rotates queries and keys, and writes keys and values to their slots.
//
// A warp takes one head of one row at a time. A row has so many `heads`, which are its queries alone
// where the keys are reused. `angles` holds each position's cosines and then its sines, `pairs` of
// each. It is null where `pairs` is 0, as is the bias where there is none. For a quantized cache,
// `interleaved` pairs of each query and key are put side by side.

// An RMSNorm that spans one head or all of its kind. Its length is 0 where there is none.
struct HeadNorm {
    const float *weight;
    unsigned length;
    float epsilon;

    __device__ float scale(float squares) const { return 1 / sqrtf(squares / length + epsilon); }
};

extern "C" __global__ void rotary(const float *__restrict__ qkv, const float *__restrict__ bias,
                                  unsigned heads, const unsigned *__restrict__ slots,
                                  const unsigned *__restrict__ positions,
                                  const float *__restrict__ angles, unsigned pairs, HeadNorm query_norm,
                                  HeadNorm key_norm, HeadNorm value_norm, float beta, unsigned period,
                                  unsigned interleaved, Stored *__restrict__ queries, Cell *__restrict__ entries) {
    constexpr unsigned FIRST_KEY = QUERY_HEADS, FIRST_VALUE = QUERY_HEADS + KV_HEADS;
    const size_t row = blockIdx.x;
    const unsigned lane = threadIdx.x % WARP, warps = blockDim.x / WARP;
    const auto x = [&](unsigned head, unsigned i) {
        return qkv[(row * heads + head) * HEAD_SIZE + i] + (bias ? bias[head * HEAD_SIZE + i] : 0);
    };
    const auto scale_of_all = [&](HeadNorm norm, unsigned head) {
        if (norm.length <= HEAD_SIZE) return 1.0f;
        float squares = 0;
        for (unsigned i = threadIdx.x; i < norm.length; i += blockDim.x) squares += x(head, i) * x(head, i);
        return norm.scale(block_sum(squares));
    };
    const float query_scale = scale_of_all(query_norm, 0), key_scale = scale_of_all(key_norm, FIRST_KEY);
    const float value_scale = scale_of_all(value_norm, FIRST_VALUE);
    const float growth = beta != 0 ? 1 + beta * log1pf(positions[row] / period) : 1;
    const size_t first_angle = size_t(positions[row]) * 2 * pairs;

    for (unsigned head = blockIdx.y * warps + threadIdx.x / WARP; head < heads; head += gridDim.y * warps) {
        const bool is_query = head < FIRST_KEY, is_value = head >= FIRST_VALUE;
        HeadNorm norm = key_norm;
        float scale = key_scale;
        unsigned first_head = FIRST_KEY;
        if (is_query) norm = query_norm, scale = query_scale, first_head = 0;
        if (is_value) norm = value_norm, scale = value_scale, first_head = FIRST_VALUE;
        if (norm.length == HEAD_SIZE) {
            float squares = 0;
            for (unsigned i = lane; i < HEAD_SIZE; i += WARP) squares += x(head, i) * x(head, i);
            scale = norm.scale(warp_sum(squares)), first_head = head;
        }
        const auto normed = [&](unsigned i) {
            return norm.length ? x(head, i) * scale * norm.weight[(head - first_head) * HEAD_SIZE + i] : x(head, i);
        };

        const auto rotated = [&](unsigned i) {
            if (KV_BITS < 16 && !is_value && i < 2 * interleaved) i = i / 2 + i % 2 * interleaved;
            float value = normed(i);
            if (!is_value && i < 2 * pairs) {
                const bool low = i < pairs;
                const float partner = normed(low ? i + pairs : i - pairs);
                const float *angle = angles + first_angle + (low ? i : i - pairs);
                value = value * angle[0] + (low ? -partner : partner) * angle[pairs];
            }
            return is_query ? value * growth : value;
        };
        store_head(rotated, head, queries + row * QUERY_HEADS * HEAD_SIZE, entries + size_t(slots[row]) * SLOT_CELLS);
    }
}
