// Normalizes and rotates queries and keys, and writes keys and values to their slots.
//
// A warp takes one head of one row. `angles` holds each row's cosines and then its sines, `pairs`
// of each. It is null where `pairs` is 0, as are the norms' weights where there are none.

extern "C" __global__ void rotary(const float *__restrict__ qkv, const unsigned *__restrict__ slots,
                                  const float *__restrict__ angles, unsigned pairs,
                                  const float *__restrict__ query_norm, float query_epsilon,
                                  const float *__restrict__ key_norm, float key_epsilon,
                                  float *__restrict__ queries, Stored *__restrict__ entries) {
    constexpr unsigned HEADS = QUERY_HEADS + 2 * KV_HEADS;
    const size_t row = blockIdx.x;
    const unsigned lane = threadIdx.x % WARP;
    const unsigned head = (blockIdx.y * blockDim.x + threadIdx.x) / WARP;
    if (head >= HEADS) return;

    const bool is_query = head < QUERY_HEADS, is_value = head >= QUERY_HEADS + KV_HEADS;
    const float *x = qkv + (row * HEADS + head) * HEAD_SIZE;
    const float *norm = is_query ? query_norm : is_value ? nullptr : key_norm;
    float scale = 1;
    if (norm) {
        float squares = 0;
        for (unsigned i = lane; i < HEAD_SIZE; i += WARP) squares += x[i] * x[i];
        scale = 1 / sqrtf(warp_sum(squares) / HEAD_SIZE + (is_query ? query_epsilon : key_epsilon));
    }

    for (unsigned i = lane; i < HEAD_SIZE; i += WARP) {
        float value = norm ? x[i] * scale * norm[i] : x[i];
        if (!is_value && i < 2 * pairs) {
            const bool low = i < pairs;
            const unsigned other = low ? i + pairs : i - pairs;
            const float partner = norm ? x[other] * scale * norm[other] : x[other];
            const float *angle = angles + row * 2 * pairs + (low ? i : other);
            value = value * angle[0] + (low ? -partner : partner) * angle[pairs];
        }
        if (is_query) {
            queries[(row * QUERY_HEADS + head) * HEAD_SIZE + i] = value;
        } else {
            const size_t slot = slots[row];
            entries[slot * SLOT_WIDTH + (head - QUERY_HEADS) * HEAD_SIZE + i] = narrow(value);
        }
    }
}
