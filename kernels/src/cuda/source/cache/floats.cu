// A KV cache of f32 or f16. A slot is SLOT_CELLS of them.

using Cell = Stored;
constexpr unsigned SLOT_CELLS = SLOT_WIDTH;

// Returns N values of the head at `start` in a slot, from a column that N divides.
template <unsigned N>
__device__ inline Pack<float, N> read_slot(const Cell *slot, unsigned start, unsigned column) {
    const Pack<Stored, N> stored = load<N>(slot + start + column);
    Pack<float, N> values;
#pragma unroll
    for (unsigned i = 0; i < N; i++) values.at[i] = widen(stored.at[i]);
    return values;
}

// A warp writes one head of a row: to the row's queries, or past those to its slot.
template <class Values>
__device__ inline void store_head(Values value, unsigned head, Stored *queries, Cell *slot) {
    Stored *out = head < QUERY_HEADS ? queries + head * HEAD_SIZE : slot + (head - QUERY_HEADS) * HEAD_SIZE;
#pragma unroll 4
    for (unsigned i = threadIdx.x % WARP; i < HEAD_SIZE; i += WARP) out[i] = narrow(value(i));
}
