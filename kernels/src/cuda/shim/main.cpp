// Runs one launch of the kernel named on the command line. It follows the kernels' source.
//
// Standard input holds 32-bit words: the blocks in x and y, the threads, and for each argument its
// kind and then its value, or its size and its bytes. Each array is an allocation of exactly its
// size, which AddressSanitizer guards. Those that may be written go to standard output afterwards.

#include <cstring>
#include <tuple>
#include <vector>

namespace shim {

enum Kind : unsigned { Null, Integer, Float, Integers, Floats, Halves };

std::vector<std::pair<void *, size_t>> written;

void read(void *to, size_t bytes) {
    require(std::fread(to, 1, bytes, stdin) == bytes, "too few arguments");
}

template <class T = unsigned> T word() {
    T value;
    read(&value, sizeof value);
    return value;
}

template <class T> T argument() {
    const unsigned kind = word();
    if constexpr (std::is_pointer_v<T>) {
        using Element = std::remove_pointer_t<T>;
        if (kind == Null) return nullptr;
        const Kind expected = std::is_floating_point_v<Element> ? Floats
                              : sizeof(Element) == 2            ? Halves
                                                                : Integers;
        require(kind == expected, "an array has the wrong type");
        require(word() == !std::is_const_v<Element>, "an array has the wrong access");
        const size_t bytes = word();
        void *array = std::malloc(bytes);
        read(array, bytes);
        if (!std::is_const_v<Element>) written.emplace_back(array, bytes);
        return static_cast<T>(array);
    } else {
        require(kind == (std::is_same_v<T, float> ? Float : Integer), "a number has the wrong type");
        return word<T>();
    }
}

template <class... Parameters> void bind(void (*function)(Parameters...)) {
    // Braces evaluate in order.
    const std::tuple<Parameters...> arguments{argument<Parameters>()...};
    require(std::getchar() == EOF, "too many arguments");
    kernel = [=] { std::apply(function, arguments); };
}

}  // namespace shim

int main(int, char **names) {
    gridDim = {shim::word(), shim::word()};
    blockDim = {shim::word(), 1};
    if (!std::strcmp(names[1], "rotary")) shim::bind(rotary);
    if (!std::strcmp(names[1], "attention")) shim::bind(attention);
    if (!std::strcmp(names[1], "logprobs")) shim::bind(logprobs);
    if (!std::strcmp(names[1], "gate")) shim::bind(gate);
    shim::run_grid();
    for (const auto &[array, bytes] : shim::written) std::fwrite(array, 1, bytes, stdout);
    std::fflush(stdout);
    // The arrays and the fibers' stacks are never freed.
    std::_Exit(0);
}
