// Reduces rows of logits to the answers of their requests.

struct Summary {
    unsigned best;
    // Both are after the soft cap.
    float max;
    float log_total;
};

struct Best {
    float logit;
    unsigned token;

    // The lowest token wins a tie.
    __device__ void consider(Best other) {
        if (other.logit > logit || (other.logit == logit && other.token < token)) *this = other;
    }
};

// A block takes one row, whose targets are those from its start up to the next row's.
extern "C" __global__ void __launch_bounds__(WARP * WARP, 1)
log_softmax(const float *__restrict__ logits, unsigned vocabulary, float cap,
            const unsigned *__restrict__ starts, const unsigned *__restrict__ targets,
            Summary *__restrict__ summaries, float *__restrict__ logprobs) {
    __shared__ Best bests[WARP];
    const float *row = logits + size_t(blockIdx.x) * vocabulary;

    Best best{LOWEST, 0};
#pragma unroll 8
    for (unsigned token = threadIdx.x; token < vocabulary; token += blockDim.x) {
        best.consider(Best{row[token], token});
    }
    for (unsigned step = WARP / 2; step > 0; step /= 2) {
        best.consider(Best{__shfl_xor_sync(ALL_LANES, best.logit, step),
                           __shfl_xor_sync(ALL_LANES, best.token, step)});
    }
    if (threadIdx.x % WARP == 0) bests[threadIdx.x / WARP] = best;
    __syncthreads();
    for (unsigned warp = 0; warp < blockDim.x / WARP; warp++) best.consider(bests[warp]);

    // A NaN or an infinity among the logits makes the mass NaN.
    const float max = soft_cap(best.logit, cap);
    float mass = 0;
#pragma unroll 8
    for (unsigned token = threadIdx.x; token < vocabulary; token += blockDim.x) {
        mass += expf(soft_cap(row[token], cap) - max);
    }
    const float log_total = max + logf(block_sum(mass));
    if (threadIdx.x == 0) summaries[blockIdx.x] = Summary{best.token, max, log_total};
    for (unsigned i = starts[blockIdx.x] + threadIdx.x; i < starts[blockIdx.x + 1]; i += blockDim.x) {
        logprobs[i] = soft_cap(row[targets[i]], cap) - log_total;
    }
}

struct Draw {
    unsigned row;
    float temperature;
    float strip_uniform;
    float token_uniform;
};

// Returns the first index at which the running sum reaches `goal`, which it lowers by all before.
template <class Mass>
__device__ inline unsigned reach(unsigned first, unsigned end, double &goal, Mass mass_of) {
    unsigned index = first;
    for (; index + 1 < end; index++) {
        const double mass = mass_of(index);
        if (mass >= goal) break;
        goal -= mass;
    }
    return index;
}

constexpr unsigned DRAW_THREADS = 256;

// A block makes one draw, as `draw.rs` describes it. Each thread sums a run of strips.
extern "C" __global__ void __launch_bounds__(DRAW_THREADS, 1)
sample(const float *__restrict__ logits, unsigned vocabulary, float cap,
       const Summary *__restrict__ summaries, const Draw *__restrict__ draws,
       unsigned *__restrict__ drawn) {
    constexpr unsigned STRIP = 64;
    __shared__ double runs[DRAW_THREADS];
    const Draw draw = draws[blockIdx.x];
    const float *row = logits + size_t(draw.row) * vocabulary, max = summaries[draw.row].max;
    const unsigned strips = (vocabulary + STRIP - 1) / STRIP;
    const unsigned run_strips = (strips + DRAW_THREADS - 1) / DRAW_THREADS;

    const auto strip_end = [&](unsigned strip) { return min((strip + 1) * STRIP, vocabulary); };
    const auto run_end = [&](unsigned run) { return min((run + 1) * run_strips, strips); };
    const auto token_mass = [&](unsigned token) {
        return expf((soft_cap(row[token], cap) - max) / draw.temperature);
    };
    const auto strip_mass = [&](unsigned strip) {
        float mass = 0;
        for (unsigned token = strip * STRIP; token < strip_end(strip); token++) mass += token_mass(token);
        return mass;
    };

    double own = 0;
    for (unsigned strip = threadIdx.x * run_strips; strip < run_end(threadIdx.x); strip++) {
        own += strip_mass(strip);
    }
    runs[threadIdx.x] = own;
    __syncthreads();
    if (threadIdx.x > 0) return;

    const unsigned count = (strips + run_strips - 1) / run_strips;
    double goal = 0;
    for (unsigned run = 0; run < count; run++) goal += runs[run];
    goal *= draw.strip_uniform;
    const unsigned run = reach(0, count, goal, [&](unsigned index) { return runs[index]; });
    const unsigned strip = reach(run * run_strips, run_end(run), goal, strip_mass);
    goal = double(strip_mass(strip)) * draw.token_uniform;
    drawn[blockIdx.x] = reach(strip * STRIP, strip_end(strip), goal, token_mass);
}
