// Reduces each row of logits to its best token and its log-sum-exp. A block takes one row.

struct Best {
    float logit;
    unsigned token;

    // The lowest token wins a tie.
    __device__ void consider(Best other) {
        if (other.logit > logit || (other.logit == logit && other.token < token)) *this = other;
    }
};

extern "C" __global__ void logprobs(const float *__restrict__ logits, unsigned vocabulary,
                                    float *__restrict__ summaries) {
    __shared__ Best bests[WARP];
    __shared__ float masses[WARP];
    const float *row = logits + size_t(blockIdx.x) * vocabulary;
    const unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;

    Best best{LOWEST, 0};
#pragma unroll 4
    for (unsigned token = threadIdx.x; token < vocabulary; token += blockDim.x) {
        best.consider(Best{row[token], token});
    }
    for (unsigned step = WARP / 2; step > 0; step /= 2) {
        best.consider(Best{__shfl_xor_sync(ALL_LANES, best.logit, step),
                           __shfl_xor_sync(ALL_LANES, best.token, step)});
    }
    if (lane == 0) bests[warp] = best;
    __syncthreads();
    for (unsigned w = 0; w < warps; w++) best.consider(bests[w]);

    // A NaN or an infinity among the logits makes the mass NaN.
    float mass = 0;
#pragma unroll 4
    for (unsigned token = threadIdx.x; token < vocabulary; token += blockDim.x) {
        mass += expf(row[token] - best.logit);
    }
    mass = warp_sum(mass);
    if (lane == 0) masses[warp] = mass;
    __syncthreads();
    mass = warp_sum(lane < warps ? masses[lane] : 0);
    if (threadIdx.x == 0) {
        summaries[2 * blockIdx.x] = best.token;
        summaries[2 * blockIdx.x + 1] = best.logit + logf(mass);
    }
}
