// Holds the shim's fragment layouts against the tables of NVIDIA's CuTe.

#include <cstdio>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

#include "fragments.h"

unsigned checked, wrong;

// A layout takes a lane and a value to an index, of which `index_of` gives the shim's.
template <class Layout, class IndexOf> void check(const char *name, IndexOf index_of) {
    for (unsigned lane = 0; lane < 32; lane++) {
        for (unsigned value = 0; value < cute::size<1>(Layout{}); value++, checked++) {
            if (unsigned(Layout{}(lane, value)) == index_of(lane, value)) continue;
            std::printf("%s differs in value %u of lane %u\n", name, value, lane);
            wrong++;
        }
    }
}

// The layouts of a copy count bits, and that of its source says where each lane's row lies.
template <class Instruction> void check_load(const char *name, bool transposed) {
    using Traits = cute::Copy_Traits<Instruction>;
    check<typename Traits::DstLayout>(name, [=](unsigned lane, unsigned bit) {
        const auto [row, column] = shim::loaded(lane, bit / 16, transposed);
        return unsigned(typename Traits::SrcLayout{}(row, 16 * column + bit % 16));
    });
}

// CuTe indexes by columns, and takes B as its transpose.
template <class Instruction> void check_product() {
    using Mma = cute::MMA_Traits<Instruction>;
    const auto by_columns = [](shim::Element element) { return element.row + 16 * element.column; };
    check<typename Mma::ALayout>("A", [=](unsigned lane, unsigned value) { return by_columns(shim::in_a(lane, value)); });
    check<typename Mma::CLayout>("C", [=](unsigned lane, unsigned value) { return by_columns(shim::in_sums(lane, value)); });
    check<typename Mma::BLayout>("B", [](unsigned lane, unsigned value) {
        const auto [row, column] = shim::in_b(lane, value);
        return column + 8 * row;
    });
}

int main() {
    check_product<cute::SM80_16x8x16_F32F16F16F32_TN>();
    check_product<cute::SM80_16x8x16_F32BF16BF16F32_TN>();
    check_load<cute::SM75_U32x4_LDSM_N>("ldmatrix", false);
    check_load<cute::SM75_U16x8_LDSM_T>("ldmatrix.trans", true);
    std::printf("%u of %u places differ from CuTe's\n", wrong, checked);
    return wrong > 0;
}
