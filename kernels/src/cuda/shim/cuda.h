// As much of CUDA as our kernels use, for a CPU. Each thread of a block is a fiber.
//
// A warp runs as far as it can before the next one starts, and a lane before the next lane, so a
// missing barrier gives a wrong answer. Every other block runs them in reverse. A barrier or a
// shuffle that only some threads reach is an error.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <ucontext.h>

#define __global__
#define __device__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(threads)

struct Index {
    unsigned x, y;
};
inline Index threadIdx, blockIdx, blockDim, gridDim;

inline unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
inline float half_to_float(unsigned short half) { return std::bit_cast<_Float16>(half); }
inline unsigned short float_to_half(float value) {
    return std::bit_cast<unsigned short>(_Float16(value));
}

namespace shim {

inline void require(bool condition, const char *complaint) {
    if (!condition) {
        std::fprintf(stderr, "%s\n", complaint);
        std::_Exit(1);
    }
}

enum class State { Ready, AtWarpBarrier, AtBlockBarrier, Done };

// A buffer for the compiler's own setjmp, which is far faster than swapcontext under
// AddressSanitizer.
using Place = void *[5];

struct Fiber {
    Place place;
    bool started;
    State state;
    // Exchanges alternate between two mailboxes, so that one barrier is enough for each.
    unsigned exchanges, mail[2];
};

constexpr unsigned LANES = 32, MAX_THREADS = 1024, STACK_BYTES = 64 << 10;
inline std::array<Fiber, MAX_THREADS> fibers;
inline Place scheduler;
inline std::function<void()> kernel;

[[gnu::noipa, gnu::no_sanitize_address]] inline void jump(Place place) {
    __builtin_longjmp(place, 1);
}

[[gnu::noipa, gnu::no_sanitize_address]] inline void wait(State state) {
    fibers[threadIdx.x].state = state;
    if (!__builtin_setjmp(fibers[threadIdx.x].place)) jump(scheduler);
}

inline void serve() {
    for (;;) {
        kernel();
        wait(State::Done);
    }
}

[[gnu::noipa, gnu::no_sanitize_address]] inline void resume(Fiber &fiber) {
    if (__builtin_setjmp(scheduler)) return;
    if (fiber.started) jump(fiber.place);
    fiber.started = true;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {std::malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&context, serve, 0);
    setcontext(&context);
}

// Lets `count` threads go on, if they are at this barrier.
inline bool release(Fiber *first, unsigned count, State barrier) {
    const auto waits = [=](const Fiber &fiber) { return fiber.state == barrier; };
    if (std::none_of(first, first + count, waits)) return false;
    require(std::all_of(first, first + count, waits), "only some threads reached a barrier");
    std::for_each(first, first + count, [](Fiber &fiber) { fiber.state = State::Ready; });
    return true;
}

inline void run_block(bool reversed) {
    const auto nth = [=](unsigned i, unsigned count) { return reversed ? count - 1 - i : i; };
    const unsigned warps = blockDim.x / LANES;
    for (Fiber &fiber : fibers) fiber.exchanges = 0;
    do {
        for (unsigned warp = 0; warp < warps; warp++) {
            const unsigned first = nth(warp, warps) * LANES;
            do {
                for (unsigned lane = 0; lane < LANES; lane++) {
                    threadIdx.x = first + nth(lane, LANES);
                    resume(fibers[threadIdx.x]);
                }
            } while (release(&fibers[first], LANES, State::AtWarpBarrier));
        }
    } while (release(fibers.data(), blockDim.x, State::AtBlockBarrier));
}

inline void run_grid() {
    require(blockDim.x > 0 && blockDim.x <= MAX_THREADS && blockDim.x % LANES == 0, "bad block");
    require(gridDim.x > 0 && gridDim.y > 0 && gridDim.y <= 65535, "bad grid");
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++) {
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) run_block(blockIdx.x % 2);
    }
}

// Posts a word to the warp, and returns a reader of every lane's.
inline auto exchange(unsigned mask, unsigned word) {
    require(mask == 0xffffffff, "the shim has only whole warps");
    Fiber &fiber = fibers[threadIdx.x];
    const unsigned box = fiber.exchanges++ % 2, first = threadIdx.x / LANES * LANES;
    fiber.mail[box] = word;
    wait(State::AtWarpBarrier);
    return [=](unsigned lane) { return fibers[first + lane].mail[box]; };
}

}  // namespace shim

inline void __syncthreads() { shim::wait(shim::State::AtBlockBarrier); }
inline void __syncwarp() { shim::wait(shim::State::AtWarpBarrier); }

template <class T> T __shfl_xor_sync(unsigned mask, T value, unsigned flip) {
    const auto word_of = shim::exchange(mask, std::bit_cast<unsigned>(value));
    return std::bit_cast<T>(word_of((threadIdx.x % shim::LANES) ^ flip));
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
    const auto word_of = shim::exchange(mask, vote);
    unsigned votes = 0;
    for (unsigned lane = 0; lane < shim::LANES; lane++) votes |= word_of(lane) << lane;
    return votes;
}
