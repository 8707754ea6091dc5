// Attention over the prefix tree in f32, for any GPU and any even head size.
//
// A job has up to 8 queries and all of its group's keys. The block's warps share those out, 32 at a
// time, each with a running softmax of its own, and merge at the end. For scores a lane is a key;
// for outputs it is a few of the columns.

constexpr unsigned JOB_QUERIES = 8;
constexpr unsigned MAX_WARPS = 8;
constexpr unsigned LOAD_WIDTH = HEAD_SIZE % 8 == 0 ? 8 : 2;

// A lane's columns are this many pairs, a warp's worth of pairs apart.
constexpr unsigned LANE_PAIRS = (HEAD_SIZE + 2 * WARP - 1) / (2 * WARP);

// Unpacking the blocks of more large values at once would spill registers.
constexpr unsigned VALUES_AT_ONCE = KV_BITS < 16 && HEAD_SIZE > 256 ? 2 : 8;

// One warp's softmax so far. `max` is the same in every lane, and `mass` is the lane's share.
struct Running {
    float max;
    float mass;
    float sums[LANE_PAIRS][2];

    __device__ void scale(float factor) {
        mass *= factor;
#pragma unroll
        for (unsigned pair = 0; pair < LANE_PAIRS; pair++) {
            sums[pair][0] *= factor;
            sums[pair][1] *= factor;
        }
    }
};

__device__ inline void score(const Cell *slot, const float (*queries)[HEAD_SIZE], float *scores) {
#pragma unroll 4
    for (unsigned column = 0; column < HEAD_SIZE; column += LOAD_WIDTH) {
        const auto key = read_slot<LOAD_WIDTH>(slot, blockIdx.y * HEAD_SIZE, column);
#pragma unroll
        for (unsigned q = 0; q < JOB_QUERIES; q++) {
            const auto query = load<LOAD_WIDTH>(&queries[q][column]);
#pragma unroll
            for (unsigned i = 0; i < LOAD_WIDTH; i++) scores[q] += query.at[i] * key.at[i];
        }
    }
}

__device__ inline void add_value(const Cell *slot, const Pack<float, JOB_QUERIES> weights,
                                 Running *running) {
#pragma unroll
    for (unsigned pair = 0; pair < LANE_PAIRS; pair++) {
        const unsigned column = 2 * (pair * WARP + threadIdx.x % WARP);
        // A lane past the head's end repeats the last pair, and its sums go unused.
        const auto value = read_slot<2>(slot, (KV_HEADS + blockIdx.y) * HEAD_SIZE, min(column, HEAD_SIZE - 2u));
#pragma unroll
        for (unsigned q = 0; q < JOB_QUERIES; q++) {
            running[q].sums[pair][0] += weights.at[q] * value.at[0];
            running[q].sums[pair][1] += weights.at[q] * value.at[1];
        }
    }
}

// Adds the warps' weighted sums to `totals`, in the warps' order.
__device__ inline void merge(Running *running, float (*totals)[HEAD_SIZE]) {
    __shared__ float maxima[MAX_WARPS][JOB_QUERIES], masses[MAX_WARPS][JOB_QUERIES];
    const unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
#pragma unroll
    for (unsigned q = 0; q < JOB_QUERIES; q++) {
        const float mass = warp_sum(running[q].mass);
        if (lane == 0) {
            maxima[warp][q] = running[q].max;
            masses[warp][q] = mass;
        }
    }
    __syncthreads();
#pragma unroll
    for (unsigned q = 0; q < JOB_QUERIES; q++) {
        float max = LOWEST, mass = 0;
        for (unsigned w = 0; w < warps; w++) max = fmaxf(max, maxima[w][q]);
        for (unsigned w = 0; w < warps; w++) mass += masses[w][q] * expf(maxima[w][q] - max);
        running[q].scale(expf(running[q].max - max) / mass);
    }
    for (unsigned turn = 0; turn < warps; turn++) {
#pragma unroll
        for (unsigned pair = 0; pair < LANE_PAIRS; pair++) {
            const unsigned column = 2 * (pair * WARP + lane);
            if (warp != turn || column >= HEAD_SIZE) continue;
#pragma unroll
            for (unsigned q = 0; q < JOB_QUERIES; q++) {
                float *total = &totals[q][column];
                total[0] = (turn ? total[0] : 0) + running[q].sums[pair][0];
                total[1] = (turn ? total[1] : 0) + running[q].sums[pair][1];
            }
        }
        __syncthreads();
    }
}

extern "C" __global__ void __launch_bounds__(MAX_WARPS * WARP, 1)
plain_attention(const Stored *__restrict__ inputs, const Cell *__restrict__ entries,
                const Job *__restrict__ jobs, const unsigned *__restrict__ lists,
                const unsigned *__restrict__ positions, const float *__restrict__ slopes,
                const float *__restrict__ sinks, float scale, float cap, unsigned window, Rows out) {
    __shared__ Query queries[JOB_QUERIES];
    // The queries' values, and at the end their outputs.
    __shared__ __align__(16) float vectors[JOB_QUERIES][HEAD_SIZE];
    __shared__ Pack<float, JOB_QUERIES> weights[MAX_WARPS][WARP];
    __shared__ unsigned slots[MAX_WARPS][WARP];

    const Job job = jobs[blockIdx.x];
    const unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    if (threadIdx.x < JOB_QUERIES) queries[threadIdx.x] = job.query(threadIdx.x, positions, slopes);
    __syncthreads();
    for (unsigned i = threadIdx.x; i < JOB_QUERIES * HEAD_SIZE; i += blockDim.x) {
        const unsigned q = i / HEAD_SIZE, column = i % HEAD_SIZE;
        vectors[q][column] = widen(inputs[queries[q].offset + column]) * scale;
    }
    __syncthreads();

    Running running[JOB_QUERIES] = {};
#pragma unroll
    for (unsigned q = 0; q < JOB_QUERIES; q++) {
        // A sink is a first key that has no value.
        const bool has_sink = sinks && warp == 0;
        running[q].max = has_sink ? sinks[queries[q].head()] : LOWEST;
        running[q].mass = has_sink && lane == 0;
    }

    for (unsigned first = job.first_key(window) + warp * WARP; first < job.end; first += blockDim.x) {
        const Key key = job.key(lists, first + lane);
        unsigned visible = 0;
#pragma unroll
        for (unsigned q = 0; q < JOB_QUERIES; q++) {
            if (queries[q].sees(key.position, key.seen_by, window)) visible |= 1u << q;
        }
        if (!__ballot_sync(ALL_LANES, visible)) continue;

        float scores[JOB_QUERIES] = {};
        score(entries + size_t(key.slot) * SLOT_CELLS, vectors, scores);
        Pack<float, JOB_QUERIES> own;
#pragma unroll
        for (unsigned q = 0; q < JOB_QUERIES; q++) {
            const bool seen = visible >> q & 1;
            const float capped = soft_cap(scores[q], cap);
            const float biased = capped - queries[q].slope * (queries[q].position - key.position);
            const float max = fmaxf(running[q].max, warp_max(seen ? biased : LOWEST));
            running[q].scale(expf(running[q].max - max));
            running[q].max = max;
            own.at[q] = seen ? expf(biased - max) : 0;
            running[q].mass += own.at[q];
        }
        weights[warp][lane] = own;
        slots[warp][lane] = key.slot;
        __syncwarp();
#pragma unroll VALUES_AT_ONCE
        for (unsigned k = 0; k < WARP; k++) {
            add_value(entries + size_t(slots[warp][k]) * SLOT_CELLS, weights[warp][k], running);
        }
        __syncwarp();
    }

    merge(running, vectors);
    for (unsigned i = threadIdx.x; i < job.queries * HEAD_SIZE; i += blockDim.x) {
        const unsigned q = i / HEAD_SIZE, column = i % HEAD_SIZE;
        out.set(queries[q].offset + column, vectors[q][column]);
    }
}
