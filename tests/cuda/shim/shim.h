// What the stand-in driver and the kernels that it compiles have in common.
#pragma once

struct Index {
    unsigned x, y;
};
extern Index threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

constexpr unsigned LANES = 32;

// Ends the process, as a fault on a GPU ends its context.
void require(bool condition, const char *complaint);

// An instruction of a whole warp, which gets the operands of each lane.
using Collective = void (*)(void *const *operands);

// Waits for the other lanes, which must come with the same instruction. Null is a plain barrier.
void warp_barrier(Collective instruction, void *operands);
void block_barrier();

struct Shuffle {
    unsigned word, flip;
};
struct Mma {
    float *sums;
    const unsigned *a;
    unsigned b[2];
};
struct MatrixLoad {
    unsigned *to;
    unsigned short row[8];
};
void shuffle(void *const *operands);
void ballot(void *const *operands);
void mma(void *const *operands);
void mma_bfloat(void *const *operands);
void load_matrices(void *const *operands);
void load_transposed_matrices(void *const *operands);

// The destination holds NaN from the start of a copy until its thread waits for it.
void start_copy(void *to, const void *sixteen_bytes);
void finish_copies();

struct Kernel {
    const char *name;
    void (*run)(void **arguments);
    // The alignment of each parameter, and then 0. One that is aligned as a pointer starts with one.
    const unsigned *alignments;
};

void run_grid(const Kernel &kernel, void **arguments);

}  // namespace shim
