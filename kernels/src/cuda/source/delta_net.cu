// Gated DeltaNet over the prefix tree, in f32. KEY_SIZE is defined before this point, and
// `delta_net.rs` writes the links and the scans.
//
// A kept state is `state_size` values: each value head's matrix, column by column, and then the
// convolution's inputs, from the newest token's.

struct DeltaHeads {
    unsigned key, value, value_size, taps;

    __device__ unsigned key_width() const { return key * KEY_SIZE; }
    __device__ unsigned value_width() const { return value * value_size; }
    __device__ unsigned channels() const { return 2 * key_width() + value_width(); }
    __device__ unsigned input_width() const { return channels() + 2 * value; }
    __device__ unsigned matrices_size() const { return KEY_SIZE * value_width(); }
};

// A row follows a `parent` in the batch, or a `kept` state, or neither. Each field may be NONE.
struct Link {
    unsigned parent, kept, keep;
};

// Does all that needs no scan. `mixed` is laid out as `x` is, and gets the finished queries, keys and
// values, each head's rate of learning, and its decay. A warp takes one head of one row.
extern "C" __global__ void convolve(const float *__restrict__ x, DeltaHeads heads,
                                    const float *__restrict__ weights, const float *__restrict__ decay_rates,
                                    const float *__restrict__ time_biases, float epsilon,
                                    const Link *__restrict__ links, float *states, unsigned state_size,
                                    float *__restrict__ mixed) {
    const unsigned row = blockIdx.x, head = (blockIdx.y * blockDim.x + threadIdx.x) / WARP;
    const unsigned lane = threadIdx.x % WARP, channels = heads.channels(), keep = links[row].keep;
    const size_t width = heads.input_width();
    if (head >= 2 * heads.key + heads.value) return;
    const bool is_value = head >= 2 * heads.key;
    const unsigned value_head = head - 2 * heads.key;
    const unsigned begin = is_value ? 2 * heads.key_width() + value_head * heads.value_size : head * KEY_SIZE;
    const unsigned end = begin + (is_value ? heads.value_size : KEY_SIZE);
    const auto kept_inputs = [&](size_t slot) { return states + slot * state_size + heads.matrices_size(); };

    float *out = mixed + row * width, squares = 0;
    for (unsigned channel = begin + lane; channel < end; channel += WARP) {
        float sum = 0;
        const float *kept = nullptr;
        for (unsigned tap = 0, from = row; tap < heads.taps; tap++) {
            float input = 0;
            if (from != NONE) {
                input = x[from * width + channel];
                if (links[from].kept != NONE) kept = kept_inputs(links[from].kept);
                from = links[from].parent;
            } else if (kept) {
                input = kept[channel], kept += channels;
            }
            if (keep != NONE) kept_inputs(keep)[tap * channels + channel] = input;
            sum += weights[tap * channels + channel] * input;
        }
        const float activated = sum / (1 + expf(-sum));
        out[channel] = activated, squares += activated * activated;
    }
    if (!is_value) {
        const float scale = 1 / sqrtf((warp_sum(squares) + epsilon) * (head < heads.key ? KEY_SIZE : 1));
        for (unsigned channel = begin + lane; channel < end; channel += WARP) out[channel] *= scale;
    } else if (lane == 0) {
        const unsigned b = channels + value_head, a = b + heads.value;
        const float time = x[row * width + a] + time_biases[value_head];
        out[b] = 1 / (1 + expf(-x[row * width + b]));
        out[a] = expf(decay_rates[value_head] * (fmaxf(time, 0) + log1pf(expf(-fabsf(time)))));
    }
}

// These are the `Scan` and the `ScanStep` of `states.rs`.
struct Scan {
    unsigned start, begin, end;
};
struct Step {
    unsigned row, level, forks, keep;
};

constexpr unsigned SCAN_WARPS = 4, COLUMN_LANES = 8, BLOCK_COLUMNS = SCAN_WARPS * WARP / COLUMN_LANES;
constexpr unsigned STAGED_TOKENS = 16;

// A lane has so many RUNS of a column's entries. A column is padded with zeros to fill them.
constexpr unsigned RUN = KEY_SIZE % 4 == 0 ? 4 : 1;
constexpr unsigned RUNS = (KEY_SIZE + COLUMN_LANES * RUN - 1) / (COLUMN_LANES * RUN);
constexpr unsigned PADDED_SIZE = RUNS * COLUMN_LANES * RUN;

// What a block needs of one row.
struct alignas(16) Token {
    float query[PADDED_SIZE], key[PADDED_SIZE], values[BLOCK_COLUMNS];
    float rate, decay;
    Step step;
};

// A lane's share of one column of a head's matrix. No column depends on another.
struct Column {
    Pack<float, RUN> runs[RUNS];

    __device__ static unsigned start_of(unsigned run) { return (run * COLUMN_LANES + threadIdx.x % COLUMN_LANES) * RUN; }

    // Null stands for zeros.
    __device__ void read(const float *column) {
#pragma unroll
        for (unsigned run = 0; run < RUNS; run++) {
            runs[run] = column && start_of(run) < KEY_SIZE ? load<RUN>(column + start_of(run)) : Pack<float, RUN>{};
        }
    }

    __device__ void write(float *column) const {
#pragma unroll
        for (unsigned run = 0; run < RUNS; run++) {
            if (!column || start_of(run) >= KEY_SIZE) continue;
            *reinterpret_cast<Pack<float, RUN> *>(column + start_of(run)) = runs[run];
        }
    }

    __device__ float dot(const float *vector) const {
        float sums[RUN] = {}, sum = 0;
#pragma unroll
        for (unsigned run = 0; run < RUNS; run++) {
            const auto factors = load<RUN>(vector + start_of(run));
#pragma unroll
            for (unsigned i = 0; i < RUN; i++) sums[i] += runs[run].at[i] * factors.at[i];
        }
#pragma unroll
        for (unsigned i = 0; i < RUN; i++) sum += sums[i];
        return warp_sum(sum, COLUMN_LANES);
    }

    // Takes in the token, and returns the column's output.
    __device__ float advance(const Token &token) {
        const float delta = token.rate * (token.values[threadIdx.x / COLUMN_LANES] - token.decay * dot(token.key));
#pragma unroll
        for (unsigned run = 0; run < RUNS; run++) {
            const auto key = load<RUN>(token.key + start_of(run));
#pragma unroll
            for (unsigned i = 0; i < RUN; i++) runs[run].at[i] = token.decay * runs[run].at[i] + key.at[i] * delta;
        }
        return dot(token.query);
    }
};

// A block takes 16 columns of one value head through the scans of one worker, which is its row of the
// grid. The top of a scan's stack is in registers, and the worker has `levels` below it in `stacks`.
extern "C" __global__ void __launch_bounds__(SCAN_WARPS * WARP, 1)
scan(const float *__restrict__ mixed, DeltaHeads heads, unsigned cycles_key_heads,
     const Scan *__restrict__ scans, unsigned count, const Step *__restrict__ steps, float *states,
     unsigned state_size, float *stacks, unsigned levels, float *__restrict__ out) {
    __shared__ Token tokens[STAGED_TOKENS];
    const unsigned head = blockIdx.x % heads.value, first_column = blockIdx.x / heads.value * BLOCK_COLUMNS;
    const unsigned key_head = cycles_key_heads ? head % heads.key : head / (heads.value / heads.key);
    const unsigned lane = threadIdx.x % WARP, own_column = first_column + threadIdx.x / COLUMN_LANES;
    const size_t output = head * heads.value_size + own_column;

    // A lane past the head's last column only takes part in the sums.
    const bool has_column = own_column < heads.value_size;
    const auto kept = [&](size_t slot) {
        return has_column && slot != NONE ? states + slot * state_size + output * KEY_SIZE : nullptr;
    };
    const auto stacked = [&](size_t level) {
        return has_column ? stacks + (blockIdx.y * levels + level) * heads.matrices_size() + output * KEY_SIZE : nullptr;
    };
    const auto stage = [&](Token &token, Step step) {
        const float *row = mixed + size_t(step.row) * heads.input_width(), *query = row + key_head * KEY_SIZE;
#pragma unroll
        for (unsigned i = lane; i < PADDED_SIZE; i += WARP) {
            token.query[i] = i < KEY_SIZE ? query[i] : 0;
            token.key[i] = i < KEY_SIZE ? query[heads.key_width() + i] : 0;
        }
        const unsigned value = head * heads.value_size + min(first_column + lane, heads.value_size - 1);
        if (lane < BLOCK_COLUMNS) token.values[lane] = row[2 * heads.key_width() + value];
        const float *gates = row + heads.channels() + head;
        if (lane == 0) token.rate = gates[0], token.decay = gates[heads.value], token.step = step;
    };

    for (unsigned index = blockIdx.y; index < count; index += gridDim.y) {
        const Scan own = scans[index];
        Column column;
        column.read(kept(own.start));
        for (unsigned first = own.begin, level = 0; first < own.end; first += STAGED_TOKENS) {
            const unsigned staged = min(own.end - first, STAGED_TOKENS);
            for (unsigned i = threadIdx.x / WARP; i < staged; i += SCAN_WARPS) stage(tokens[i], steps[first + i]);
            __syncthreads();
            for (unsigned i = 0; i < staged; i++) {
                const Step step = tokens[i].step;
                // The registers hold the parent's state, unless a sibling's subtree has just ended.
                if (step.level - step.forks != level) column.read(stacked(step.level - step.forks));
                else if (step.forks) column.write(stacked(level));
                level = step.level;
                const float result = column.advance(tokens[i]);
                if (has_column && lane % COLUMN_LANES == 0) out[size_t(step.row) * heads.value_width() + output] = result;
                if (step.keep != NONE) column.write(kept(step.keep));
            }
            __syncthreads();
        }
    }
}
