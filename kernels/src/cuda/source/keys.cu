// The KV cache, and the keys that each query sees. `keys.rs` writes the jobs and their lists.
// QUERY_HEADS, KV_HEADS, HEAD_SIZE and KV_BITS are defined before this point. A file of `cache/`
// follows, which reads and writes a slot.

constexpr unsigned PER_KV = QUERY_HEADS / KV_HEADS;

// A slot holds its key heads and then its value heads.
constexpr unsigned SLOT_WIDTH = 2 * KV_HEADS * HEAD_SIZE;

// Queries have this type, as do keys and values that are not quantized.
#if KV_BITS < 32
using Stored = unsigned short;
__device__ inline float widen(Stored stored) { return half_to_float(stored); }
__device__ inline Stored narrow(float value) { return float_to_half(value); }
#else
using Stored = float;
__device__ inline float widen(Stored stored) { return stored; }
__device__ inline Stored narrow(float value) { return value; }
#endif

struct Key {
    unsigned slot;
    unsigned position;
    unsigned seen_by;  // The mask, with a bit for each row of the group.
};

// A query is one head of one row.
struct Query {
    size_t offset;  // The query's place in the inputs and the outputs.
    unsigned row_bit;
    unsigned position;
    float slope;

    __device__ unsigned head() const { return offset / HEAD_SIZE % QUERY_HEADS; }

    __device__ bool sees(unsigned key_position, unsigned seen_by, unsigned window) const {
        return (seen_by & row_bit) && position - key_position < window;
    }
};

// A block takes one job and one KV head: some queries of a group of rows, and a range of its keys.
struct Job {
    unsigned first_row;    // The group's first row in the batch.
    unsigned first_query;  // The index within the group, which has PER_KV queries for each row.
    unsigned queries;
    // The group's keys are the slots of a prefix that all its rows see, and then the branches.
    unsigned prefix, prefix_keys, branches;
    unsigned begin, end;
    // The jobs that share out one group's keys are neighbours, and keep their sums from `partial` on.
    unsigned split, splits, partial;

    // Every row lies at or past the prefix's last key, so this skips only keys outside every window.
    __device__ unsigned first_key(unsigned window) const {
        return prefix_keys > window && prefix_keys - window > begin ? prefix_keys - window : begin;
    }

    // An index past the end repeats the last key, unseen.
    __device__ Key key(const unsigned *lists, unsigned index) const {
        const unsigned at = min(index, end - 1);
        Key key = at < prefix_keys ? Key{lists[prefix + at], at, ALL_LANES}
                                   : reinterpret_cast<const Key *>(lists + branches)[at - prefix_keys];
        if (index >= end) key.seen_by = 0;
        return key;
    }

    // An index past the end repeats the last query. `slopes` is null without ALiBi.
    __device__ Query query(unsigned index, const unsigned *positions, const float *slopes) const {
        const unsigned at = first_query + min(index, queries - 1);
        const unsigned head = blockIdx.y * PER_KV + at % PER_KV;
        const size_t row = first_row + at / PER_KV;
        return Query{(row * QUERY_HEADS + head) * HEAD_SIZE, 1u << at / PER_KV, positions[row],
                     slopes ? slopes[head] : 0};
    }
};
