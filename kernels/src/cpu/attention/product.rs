//! The small matrix product that attention is made of.

use super::arithmetic::Arithmetic;
use crate::cpu::simd::{Features, Simd};
use crate::cpu::tile::{Registers, Sums, TILE_ROWS, Tile, add_tile};

/// Rows of words, times a strip with one line of words in each panel for each depth.
#[derive(Clone, Copy)]
pub struct Product<'a, A> {
    pub arithmetic: A,
    pub left: &'a [f32],
    /// The distance between two rows of `left`.
    pub stride: usize,
    pub right: &'a [Sums],
    /// The number of panels that are wanted.
    pub panels: usize,
    /// Whether the totals go on from what they hold. If not, they start from zero.
    pub continues: bool,
}

impl<A: Arithmetic> Product<'_, A> {
    #[inline(always)]
    pub fn write(self, totals: &mut [Sums]) {
        for (tile, totals) in totals.chunks_mut(TILE_ROWS).enumerate() {
            add_tile(&Self { left: &self.left[tile * TILE_ROWS * self.stride..], ..self }, totals);
        }
    }

    #[inline(always)]
    fn add_panels<const ROWS: usize, const WIDTH: usize>(
        &self,
        first: usize,
        totals: &mut [Sums; ROWS],
    ) {
        let (Self { arithmetic, right, .. }, simd) = (*self, self.arithmetic.simd());
        let mut left = [self.left; ROWS];
        for row in 0..ROWS {
            left[row] = &self.left[row * self.stride..][..right.len()];
        }
        let mut registers = match self.continues {
            true => Registers::<_, ROWS, WIDTH>::load(simd, totals, first),
            false => Registers([[simd.splat(0.0); WIDTH]; ROWS]),
        };
        for depth in 0..right.len() {
            let mut vectors = [simd.splat(0.0); WIDTH];
            for panel in 0..WIDTH {
                vectors[panel] = simd.load(&right[depth][first + panel]);
            }
            for row in 0..ROWS {
                let word = simd.splat(left[row][depth]);
                for (total, &vector) in registers.0[row].iter_mut().zip(&vectors) {
                    *total = arithmetic.add(*total, word, vector);
                }
            }
        }
        registers.store(simd, totals, first);
    }
}

impl<A: Arithmetic> Tile for Product<'_, A> {
    const ACCUMULATORS: usize = A::Simd::ACCUMULATORS;

    fn features(&self) -> impl Features {
        self.arithmetic.features()
    }

    #[inline(always)]
    fn add<const ROWS: usize, const WIDTH: usize>(&self, first: usize, sums: &mut [Sums; ROWS]) {
        match self.panels.saturating_sub(first) {
            0 => {}
            1 => self.add_panels::<ROWS, 1>(first, sums),
            2 if WIDTH > 2 => self.add_panels::<ROWS, 2>(first, sums),
            3 if WIDTH > 3 => self.add_panels::<ROWS, 3>(first, sums),
            _ => self.add_panels::<ROWS, WIDTH>(first, sums),
        }
    }
}
