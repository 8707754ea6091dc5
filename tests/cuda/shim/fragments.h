// Which element of a matrix each lane holds. `layouts.cpp` holds these against NVIDIA's own tables.
#pragma once

namespace shim {

struct Element {
    unsigned row, column;
};

// These are the operands of mma.m16n8k16. Two 16-bit values share a register, the first in its low half.
constexpr Element in_a(unsigned lane, unsigned value) {
    return {lane / 4 + 8 * (value / 2 % 2), 2 * (lane % 4) + value % 2 + 8 * (value / 4)};
}

constexpr Element in_b(unsigned lane, unsigned value) {
    return {2 * (lane % 4) + value % 2 + 8 * (value / 2), lane / 4};
}

constexpr Element in_sums(unsigned lane, unsigned value) {
    return {lane / 4 + 8 * (value / 2), 2 * (lane % 4) + value % 2};
}

// This is what ldmatrix.x4 loads. The row is the lane that named it.
constexpr Element loaded(unsigned lane, unsigned value, bool transposed) {
    const unsigned matrix = value / 2, across = lane / 4, along = 2 * (lane % 4) + value % 2;
    return transposed ? Element{8 * matrix + along, across} : Element{8 * matrix + across, along};
}

}  // namespace shim
