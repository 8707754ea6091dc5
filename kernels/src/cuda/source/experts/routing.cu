// Chooses each row's experts, groups the choices by expert, and sums their results.

// A warp takes a row, and finds its experts from the likeliest down. Logits that are not finite give
// weights that are not, so the fault reaches the answer.
extern "C" __global__ void route(const float *__restrict__ logits, const float *__restrict__ bias,
                                 unsigned rows, unsigned experts, unsigned active, unsigned renormalize,
                                 const float *__restrict__ scales, unsigned *__restrict__ chosen,
                                 float *__restrict__ weights) {
    const size_t row = blockIdx.x * (blockDim.x / WARP) + threadIdx.x / WARP;
    const unsigned lane = threadIdx.x % WARP;
    if (row >= rows) return;
    const float infinity = __uint_as_float(0x7f800000);
    const auto given = [&](unsigned expert) { return logits[row * experts + expert] + (bias ? bias[expert] : 0); };
    bool is_finite = true;
    for (unsigned expert = lane; expert < experts; expert += WARP) is_finite &= fabsf(given(expert)) < infinity;
    is_finite = !__ballot_sync(ALL_LANES, !is_finite);
    const auto logit = [&](unsigned expert) { return is_finite ? given(expert) : 0; };

    struct Candidate {
        float logit;
        unsigned expert;

        __device__ bool beats(Candidate other) const {
            return logit > other.logit || (logit == other.logit && expert < other.expert);
        }
    };
    Candidate last{infinity, 0};
    float highest = 0, total = 0;
    for (unsigned rank = 0; rank < active; rank++) {
        Candidate best{-infinity, NONE};
        for (unsigned expert = lane; expert < experts; expert += WARP) {
            const Candidate own{logit(expert), expert};
            if (last.beats(own) && own.beats(best)) best = own;
        }
#pragma unroll
        for (unsigned step = WARP / 2; step > 0; step /= 2) {
            const Candidate other{__shfl_xor_sync(ALL_LANES, best.logit, step),
                                  __shfl_xor_sync(ALL_LANES, best.expert, step)};
            if (other.beats(best)) best = other;
        }
        if (rank == 0) highest = best.logit;
        const float share = expf(best.logit - highest);
        total += share, last = best;
        if (lane == rank % WARP) chosen[row * active + rank] = best.expert, weights[row * active + rank] = share;
    }
    if (!renormalize) {
        total = 0;
        for (unsigned expert = lane; expert < experts; expert += WARP) total += expf(logit(expert) - highest);
        total = warp_sum(total);
    }
    if (!is_finite) total = __uint_as_float(0x7fffffff);
    for (size_t choice = row * active + lane; choice < (row + 1) * active; choice += WARP) {
        weights[choice] = weights[choice] / total * scales[chosen[choice]];
    }
}

// A block takes an expert, and writes its part of the order and its tiles. Those start at
// `start / TILE_CHOICES + expert`, which leaves room for every expert before it without a wait for
// their blocks. So there are `choices / TILE_CHOICES + experts` tiles, and some are empty.
extern "C" __global__ void group(const unsigned *__restrict__ chosen, unsigned choices,
                                 unsigned *__restrict__ order, Tile *__restrict__ tiles) {
    __shared__ unsigned of_lower[WARP], of_own[WARP];
    const unsigned expert = blockIdx.x, lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const unsigned span = (choices + blockDim.x - 1) / blockDim.x * WARP;
    const unsigned begin = warp * span, end = min(begin + span, choices);
    unsigned lower = 0, own = 0;
#pragma unroll 8
    for (unsigned choice = begin + lane; choice < end; choice += WARP) {
        lower += chosen[choice] < expert, own += chosen[choice] == expert;
    }
    lower = warp_sum(lower), own = warp_sum(own);
    if (lane == 0) of_lower[warp] = lower, of_own[warp] = own;
    __syncthreads();

    unsigned start = 0, count = 0, listed = 0;
    for (unsigned other = 0; other < blockDim.x / WARP; other++) {
        start += of_lower[other], count += of_own[other], listed += other < warp ? of_own[other] : 0;
    }
    for (unsigned choice = begin + lane; choice - lane < end; choice += WARP) {
        const bool is_own = choice < end && chosen[choice] == expert;
        const unsigned votes = __ballot_sync(ALL_LANES, is_own);
        if (is_own) order[start + listed + __popc(votes & ((1u << lane) - 1))] = choice;
        listed += __popc(votes);
    }
    const unsigned first_tile = start / TILE_CHOICES + expert, last_tile = (start + count) / TILE_CHOICES + expert;
    for (unsigned tile = first_tile + threadIdx.x; tile <= last_tile; tile += blockDim.x) {
        const unsigned done = min((tile - first_tile) * TILE_CHOICES, count);
        tiles[tile] = Tile{expert, start + done, min(count - done, TILE_CHOICES)};
    }
}

// Sums a row's results from its likeliest expert down.
extern "C" __global__ void combine(const float *__restrict__ results, const float *__restrict__ weights,
                                   unsigned active, unsigned width, float *__restrict__ out) {
    const size_t row = blockIdx.x;
    for (unsigned i = blockIdx.y * blockDim.x + threadIdx.x; i < width; i += gridDim.y * blockDim.x) {
        float sum = 0;
#pragma unroll 4
        for (size_t choice = row * active; choice < (row + 1) * active; choice++) {
            sum += weights[choice] * results[choice * width + i];
        }
        out[row * width + i] = sum;
    }
}
