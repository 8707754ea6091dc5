//! Products with bf16 weights on `vdpbf16ps`, at twice the rate of f32. Activations are rounded to
//! bf16 too; sums stay in f32.

use half::bf16;

use super::driver::{Kernel, RowTile, STEP};
use super::float::{Bf16Block, Operands, accumulate};
use super::prefetch::WeightStream;
use crate::cpu::simd::{Features, INPUTS_AHEAD, Line, PairDot, Simd, prefetch_all};
use crate::cpu::tile::{PANELS, Registers, Sums, Tile};

pub struct Bf16Kernel<D>(pub D);

impl<D: PairDot> Kernel for Bf16Kernel<D> {
    type Features = D;
    type Block = Bf16Block;
    type Input = Line<[bf16; 2]>;

    fn features(&self) -> D {
        self.0
    }

    #[inline(always)]
    fn pack(&self, row: &[[f32; STEP]], out: &mut [Self::Input], stride: usize) {
        for (step, values) in row.iter().enumerate() {
            out[step * stride] = self.0.round(values);
        }
    }

    #[inline(always)]
    fn accumulate(
        &self,
        strip: [&[Bf16Block]; PANELS],
        stream: WeightStream,
        tiles: &mut [RowTile<Self::Input>],
    ) {
        accumulate(self, strip, stream, tiles);
    }
}

impl<D: PairDot> Tile for Operands<'_, Bf16Kernel<D>> {
    const ACCUMULATORS: usize = D::Simd::ACCUMULATORS;

    fn features(&self) -> impl Features {
        self.kernel.0
    }

    #[inline(always)]
    fn add<const ROWS: usize, const WIDTH: usize>(&self, first: usize, sums: &mut [Sums; ROWS]) {
        let dot = self.kernel.0;
        let (steps, panels) = self.shaped::<ROWS, WIDTH>(first);
        let mut registers = Registers::<_, ROWS, WIDTH>::load(dot.simd(), sums, first);
        for (step, inputs) in steps.iter().enumerate() {
            prefetch_all(inputs, INPUTS_AHEAD);
            let fetch = self.prefetcher.at::<WIDTH>(step, first);
            for pair in 0..STEP / 2 {
                fetch.part(pair, STEP / 2);
                let mut weights = [dot.splat_pair([bf16::ZERO; 2]); WIDTH];
                for panel in 0..WIDTH {
                    weights[panel] = dot.load_pairs(&panels[panel][step].0[pair]);
                }
                for row in 0..ROWS {
                    let input = dot.splat_pair(inputs[row][pair]);
                    for (sum, &weights) in registers.0[row].iter_mut().zip(&weights) {
                        *sum = dot.dot(weights, input, *sum);
                    }
                }
            }
        }
        registers.store(dot.simd(), sums, first);
    }
}
