// Normalizes and rotates queries and keys, and writes keys and values to their slots.
//
// A warp takes one head of one row. `angles` holds each position's cosines and then its sines, `pairs`
// of each. It is null where `pairs` is 0, as are the bias and the norms' weights where there are none.

extern "C" __global__ void rotary(const float *__restrict__ qkv, const float *__restrict__ bias,
                                  const unsigned *__restrict__ slots,
                                  const unsigned *__restrict__ positions,
                                  const float *__restrict__ angles, unsigned pairs,
                                  const float *__restrict__ query_norm, float query_epsilon,
                                  const float *__restrict__ key_norm, float key_epsilon,
                                  Stored *__restrict__ queries, Stored *__restrict__ entries) {
    constexpr unsigned HEADS = QUERY_HEADS + 2 * KV_HEADS;
    const size_t row = blockIdx.x;
    const unsigned lane = threadIdx.x % WARP;
    const unsigned head = (blockIdx.y * blockDim.x + threadIdx.x) / WARP;
    if (head >= HEADS) return;

    const bool is_query = head < QUERY_HEADS, is_value = head >= QUERY_HEADS + KV_HEADS;
    const auto x = [&](unsigned i) {
        return qkv[(row * HEADS + head) * HEAD_SIZE + i] + (bias ? bias[head * HEAD_SIZE + i] : 0);
    };
    const float *norm = is_query ? query_norm : is_value ? nullptr : key_norm;
    float scale = 1;
    if (norm) {
        float squares = 0;
        for (unsigned i = lane; i < HEAD_SIZE; i += WARP) squares += x(i) * x(i);
        scale = 1 / sqrtf(warp_sum(squares) / HEAD_SIZE + (is_query ? query_epsilon : key_epsilon));
    }
    const auto normed = [&](unsigned i) { return norm ? x(i) * scale * norm[i] : x(i); };

    Stored *out = is_query ? queries + (row * QUERY_HEADS + head) * HEAD_SIZE
                           : entries + size_t(slots[row]) * SLOT_WIDTH + (head - QUERY_HEADS) * HEAD_SIZE;
    const size_t first_angle = size_t(positions[row]) * 2 * pairs;
#pragma unroll
    for (unsigned first = 0; first < HEAD_SIZE; first += WARP) {
        const unsigned i = first + lane;
        if (i >= HEAD_SIZE) break;
        float value = normed(i);
        if (!is_value && i < 2 * pairs) {
            const bool low = i < pairs;
            const float partner = normed(low ? i + pairs : i - pairs);
            const float *angle = angles + first_angle + (low ? i : i - pairs);
            value = value * angle[0] + (low ? -partner : partner) * angle[pairs];
        }
        out[i] = narrow(value);
    }
}
