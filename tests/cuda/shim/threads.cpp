// Runs a grid on the CPU. Each thread of a block is a fiber.
//
// A warp runs as far as it can before the next one starts, and a lane before the next lane, so a
// missing barrier gives a wrong answer. Every other block runs them in reverse. A barrier or a
// warp's instruction that only some threads reach is an error.

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "shim.h"

Index threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

void require(bool condition, const char *complaint) {
    if (condition) return;
    std::fprintf(stderr, "shim: %s\n", complaint);
    std::_Exit(1);
}

namespace {

enum class State { Ready, AtWarpBarrier, AtBlockBarrier, Done };

// A buffer for the compiler's own setjmp, which is far faster than swapcontext.
using Place = void *[5];

struct Copy {
    void *to;
    char bytes[16];
};

struct Fiber {
    Place place;
    bool started;
    State state;
    Collective instruction;
    void *operands;
    std::vector<Copy> copies;
};

constexpr unsigned MAX_THREADS = 1024, STACK_BYTES = 64 << 10;
std::array<Fiber, MAX_THREADS> fibers;
Place scheduler;
const Kernel *running;
void **running_arguments;

[[gnu::noipa]] void jump(Place place) { __builtin_longjmp(place, 1); }

[[gnu::noipa]] void wait(State state) {
    fibers[threadIdx.x].state = state;
    if (!__builtin_setjmp(fibers[threadIdx.x].place)) jump(scheduler);
}

void serve() {
    for (;;) {
        running->run(running_arguments);
        require(fibers[threadIdx.x].copies.empty(), "a thread ended with a copy under way");
        wait(State::Done);
    }
}

[[gnu::noipa]] void resume(Fiber &fiber) {
    if (__builtin_setjmp(scheduler)) return;
    if (fiber.started) jump(fiber.place);
    fiber.started = true;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {std::malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&context, serve, 0);
    setcontext(&context);
}

// Tells whether `count` threads are at this barrier, and so may go on.
bool have_reached(Fiber *first, unsigned count, State barrier) {
    const auto waits = [=](const Fiber &fiber) { return fiber.state == barrier; };
    if (std::none_of(first, first + count, waits)) return false;
    require(std::all_of(first, first + count, waits), "only some threads reached a barrier");
    return true;
}

bool step_warp(Fiber *warp) {
    if (!have_reached(warp, LANES, State::AtWarpBarrier)) return false;
    void *operands[LANES];
    for (unsigned lane = 0; lane < LANES; lane++) {
        require(warp[lane].instruction == warp->instruction, "a warp's lanes went different ways");
        operands[lane] = warp[lane].operands;
    }
    if (warp->instruction) warp->instruction(operands);
    return true;
}

void run_block(bool reversed) {
    const auto nth = [=](unsigned i, unsigned count) { return reversed ? count - 1 - i : i; };
    const unsigned warps = blockDim.x / LANES;
    do {
        for (unsigned warp = 0; warp < warps; warp++) {
            const unsigned first = nth(warp, warps) * LANES;
            do {
                for (unsigned lane = 0; lane < LANES; lane++) {
                    threadIdx.x = first + nth(lane, LANES);
                    resume(fibers[threadIdx.x]);
                }
            } while (step_warp(&fibers[first]));
        }
    } while (have_reached(fibers.data(), blockDim.x, State::AtBlockBarrier));
}

}  // namespace

void warp_barrier(Collective instruction, void *operands) {
    fibers[threadIdx.x].instruction = instruction;
    fibers[threadIdx.x].operands = operands;
    wait(State::AtWarpBarrier);
}

void block_barrier() { wait(State::AtBlockBarrier); }

void start_copy(void *to, const void *sixteen_bytes) {
    Copy &copy = fibers[threadIdx.x].copies.emplace_back(to);
    std::memcpy(copy.bytes, sixteen_bytes, sizeof copy.bytes);
}

void finish_copies() {
    for (const Copy &copy : fibers[threadIdx.x].copies) std::memcpy(copy.to, copy.bytes, sizeof copy.bytes);
    fibers[threadIdx.x].copies.clear();
}

void run_grid(const Kernel &kernel, void **arguments) {
    require(blockDim.x > 0 && blockDim.x <= MAX_THREADS && blockDim.x % LANES == 0, "bad block");
    require(gridDim.x > 0 && gridDim.y > 0 && gridDim.y <= 65535, "bad grid");
    running = &kernel, running_arguments = arguments;
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++) {
        for (unsigned nth = 0; nth < gridDim.x; nth++) {
            // A GPU starts blocks in any order.
            blockIdx.x = blockIdx.y % 2 ? nth : gridDim.x - 1 - nth;
            run_block(blockIdx.x % 2);
        }
    }
}

}  // namespace shim
