// Attention over the prefix tree on tensor cores, with f16 inputs and f32 sums.
//
// Each warp holds 16 of the job's queries in registers. The block copies a tile of keys and values
// into shared memory while its warps work on the tile before, each with a running softmax. Where
// several blocks share out one group's keys, the last to end merges their sums.

constexpr unsigned MAX_WARPS = 8, WARP_QUERIES = 16;

// Two tiles must fit the 48 KiB of shared memory that every GPU gives a block.
constexpr unsigned TILE_KEYS = HEAD_SIZE <= 64 ? 64 : HEAD_SIZE <= 128 ? 32 : 16;

// The padding puts the 8 rows of one load in different banks.
using TileRow = Stored[HEAD_SIZE + 8];

struct alignas(16) Tile {
    TileRow keys[TILE_KEYS], values[TILE_KEYS];
    unsigned positions[TILE_KEYS], seen_by[TILE_KEYS];
};

// One query's sums over the keys of one split.
struct alignas(16) Partial {
    float sums[HEAD_SIZE];
    float max, mass;
};

// Copies 8 values of a head to a row of a tile. Quantized ones pass through registers, to be expanded.
__device__ inline void copy_to_tile(TileRow &row, const Cell *slot, unsigned start, unsigned column) {
#if KV_BITS == 16
    copy_async(&row[column], slot + start + column);
#else
    Rows{row, F16}.set(column, read_slot<8>(slot, start, column));
#endif
}

// Neighbouring threads share the copying of one key and its value.
__device__ inline void fetch(Tile &tile, const Cell *entries, Key key) {
    const unsigned sharers = blockDim.x / TILE_KEYS, index = threadIdx.x / sharers;
    const Cell *slot = entries + size_t(key.slot) * SLOT_CELLS;
    for (unsigned column = threadIdx.x % sharers * 8; column < HEAD_SIZE; column += sharers * 8) {
        copy_to_tile(tile.keys[index], slot, blockIdx.y * HEAD_SIZE, column);
        copy_to_tile(tile.values[index], slot, (KV_HEADS + blockIdx.y) * HEAD_SIZE, column);
    }
    if (threadIdx.x % sharers == 0) {
        tile.positions[index] = key.position;
        tile.seen_by[index] = key.seen_by;
    }
}

// A lane's share of one warp's queries, and of their softmax so far.
struct Running {
    Query queries[2];
    unsigned vectors[HEAD_SIZE / 16][4];
    float sums[HEAD_SIZE / 8][4];
    float max[2], mass[2];

    using Scores = float[TILE_KEYS / 8][4];

    __device__ void score(const Tile &tile, Scores &scores) const {
        const unsigned lane = threadIdx.x % WARP;
#pragma unroll
        for (unsigned step = 0; step < HEAD_SIZE / 16; step++) {
#pragma unroll
            for (unsigned n = 0; n < TILE_KEYS / 8; n += 2) {
                unsigned keys[4];
                ldmatrix(keys, &tile.keys[8 * (n + lane / 16) + lane % 8][16 * step + (lane & 8)]);
                mma(scores[n], vectors[step], keys[0], keys[1]);
                mma(scores[n + 1], vectors[step], keys[2], keys[3]);
            }
        }
    }

    // Turns the scores into weights, and brings the sums to the same scale.
    __device__ void weigh(const Tile &tile, Scores &scores, float scale, float cap, bool has_slopes,
                          unsigned window) {
#pragma unroll
        for (unsigned half = 0; half < 2; half++) {
            const Query &query = queries[half];
            float highest = max[half];
#pragma unroll
            for (unsigned i = 0; i < TILE_KEYS / 4; i++) {
                const unsigned key = 8 * (i / 2) + 2 * (threadIdx.x % QUAD) + i % 2;
                float &score = scores[i / 2][2 * half + i % 2];
                score = soft_cap(score * scale, cap);
                if (has_slopes) score -= query.slope * (query.position - tile.positions[key]);
                if (!query.sees(tile.positions[key], tile.seen_by[key], window)) score = LOWEST;
                highest = fmaxf(highest, score);
            }
            highest = warp_max(highest, QUAD);
            const float factor = __expf(max[half] - highest);
            max[half] = highest;
            mass[half] *= factor;
#pragma unroll
            for (unsigned i = 0; i < HEAD_SIZE / 4; i++) sums[i / 2][2 * half + i % 2] *= factor;
#pragma unroll
            for (unsigned i = 0; i < TILE_KEYS / 4; i++) {
                float &score = scores[i / 2][2 * half + i % 2];
                score = __expf(score - highest);
                mass[half] += score;
            }
        }
    }

    __device__ void add_values(const Tile &tile, const Scores &weights) {
        const unsigned lane = threadIdx.x % WARP;
#pragma unroll
        for (unsigned step = 0; step < TILE_KEYS / 16; step++) {
            unsigned halves[4];
#pragma unroll
            for (unsigned i = 0; i < 4; i++) {
                const float *pair = &weights[2 * step + i / 2][2 * (i % 2)];
                halves[i] = pack_halves(pair[0], pair[1]);
            }
#pragma unroll
            for (unsigned n = 0; n < HEAD_SIZE / 8; n += 2) {
                unsigned values[4];
                ldmatrix_transposed(values, &tile.values[16 * step + lane % 16][8 * (n + lane / 16)]);
                mma(sums[n], halves, values[0], values[1]);
                mma(sums[n + 1], halves, values[2], values[3]);
            }
        }
    }
};

__device__ inline size_t partial_index(const Job &job, unsigned split, unsigned query) {
    return size_t(job.partial + split * job.queries + query) * KV_HEADS + blockIdx.y;
}

// Tells whether all the other splits have written their sums. The counter is left at 0 again.
__device__ inline bool is_last_split(const Job &job, unsigned *counters) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        unsigned *counter = &counters[(blockIdx.x - job.split) * KV_HEADS + blockIdx.y];
        is_last = atomicInc(counter, job.splits - 1) == job.splits - 1;
        __threadfence();
    }
    __syncthreads();
    return is_last;
}

// A warp takes a query. A lane is first a split, of which there are at most 32, and then 4 columns.
__device__ inline void merge(const Job &job, const Partial *partials, const unsigned *positions,
                             Rows out) {
    __shared__ float shares[MAX_WARPS][WARP];
    const unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    for (unsigned query = warp; query < job.queries; query += blockDim.x / WARP) {
        const Partial &own = partials[partial_index(job, min(lane, job.splits - 1), query)];
        const float max = warp_max(own.max), factor = lane < job.splits ? __expf(own.max - max) : 0;
        shares[warp][lane] = factor / warp_sum(factor * own.mass);
        __syncwarp();
        for (unsigned column = 4 * lane; column < HEAD_SIZE; column += 4 * WARP) {
            Pack<float, 4> total = {};
#pragma unroll 8
            for (unsigned split = 0; split < job.splits; split++) {
                const auto sums = load<4>(partials[partial_index(job, split, query)].sums + column);
#pragma unroll
                for (unsigned i = 0; i < 4; i++) total.at[i] += shares[warp][split] * sums.at[i];
            }
            out.set(job.query(query, positions, nullptr).offset + column, total);
        }
        __syncwarp();
    }
}

// A block has 4 or 8 warps. Those without queries only help to copy.
extern "C" __global__ void __launch_bounds__(MAX_WARPS * WARP, 1)
tensor_attention(const Stored *__restrict__ inputs, const Cell *__restrict__ entries,
                 const Job *__restrict__ jobs, const unsigned *__restrict__ lists,
                 const unsigned *__restrict__ positions, const float *__restrict__ slopes,
                 const float *__restrict__ sinks, float scale, float cap, unsigned window, Rows out,
                 Partial *partials, unsigned *counters) {
    __shared__ Tile tiles[2];
    const Job &job = jobs[blockIdx.x];
    const unsigned lane = threadIdx.x % WARP, first_query = threadIdx.x / WARP * WARP_QUERIES;
    const unsigned own_key = threadIdx.x / (blockDim.x / TILE_KEYS), own_column = 2 * (lane % QUAD);
    const unsigned begin = job.first_key(window), end = job.end;

    if (begin < end) fetch(tiles[0], entries, job.key(lists, begin + own_key));
    // A slot is read a whole tile before its copy starts, so no warp waits for it.
    Key next = job.key(lists, begin + TILE_KEYS + own_key);

    Running running = {};
#pragma unroll
    for (unsigned half = 0; half < 2; half++) {
        running.queries[half] = job.query(first_query + 8 * half + lane / QUAD, positions, slopes);
        // This is far above a hidden key's score, so such a key weighs nothing even on its own.
        running.max[half] = LOWEST / 2;
        // A sink is a first key that has no value, so only the first split counts it.
        if (sinks && job.split == 0) {
            running.max[half] = sinks[running.queries[half].head()];
            running.mass[half] = lane % QUAD == 0;
        }
        const Stored *vector = inputs + running.queries[half].offset + own_column;
#pragma unroll
        for (unsigned i = 0; i < HEAD_SIZE / 8; i++) {
            running.vectors[i / 2][2 * (i % 2) + half] = *reinterpret_cast<const unsigned *>(vector + 8 * i);
        }
    }

    for (unsigned first = begin, stage = 0; first < end; first += TILE_KEYS, stage ^= 1) {
        wait_for_copies();
        __syncthreads();
        if (first + TILE_KEYS < end) {
            fetch(tiles[stage ^ 1], entries, next);
            next = job.key(lists, first + 2 * TILE_KEYS + own_key);
        }
        if (first_query >= job.queries) continue;
        Running::Scores scores = {};
        running.score(tiles[stage], scores);
        running.weigh(tiles[stage], scores, scale, cap, slopes != nullptr, window);
        running.add_values(tiles[stage], scores);
    }

#pragma unroll
    for (unsigned half = 0; half < 2; half++) {
        const unsigned query = first_query + 8 * half + lane / QUAD;
        const float mass = warp_sum(running.mass[half], QUAD);
        if (query >= job.queries) continue;
        Rows to = out;
        size_t first = running.queries[half].offset;
        float factor = 1 / mass;
        if (job.splits > 1) {
            Partial &partial = partials[partial_index(job, job.split, query)];
            if (lane % QUAD == 0) partial.max = running.max[half], partial.mass = mass;
            to = Rows{partial.sums, F32}, first = 0, factor = 1;
        }
#pragma unroll
        for (unsigned n = 0; n < HEAD_SIZE / 8; n++) {
            const float *pair = &running.sums[n][2 * half];
            to.set(first + 8 * n + own_column, Pack<float, 2>{{pair[0] * factor, pair[1] * factor}});
        }
    }
    if (job.splits > 1 && is_last_split(job, counters)) merge(job, partials, positions, out);
}
