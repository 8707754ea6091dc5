//! The register tile (the microkernel) that every product is built from: up to 6 rows by up to 4
//! vectors of outputs.
//!
//! Each lane is one output, which sums its terms one by one in a fixed order. So neither the
//! tile's shape nor its place in the batch changes a bit of the result.

use super::simd::{Features, LANES, Line, Simd};

pub const TILE_ROWS: usize = 6;

/// The number of panels in a strip. A panel is one vector of 16 outputs.
pub const PANELS: usize = 4;

/// The number of outputs in a strip.
pub const STRIP: usize = PANELS * LANES;

/// One row's sums for one strip.
pub type Sums = [Line; PANELS];

/// An inner loop, for any tile shape.
pub trait Tile {
    /// The number of vectors of sums that the loop can keep in registers.
    const ACCUMULATORS: usize;

    fn features(&self) -> impl Features;

    /// Adds to the sums of `ROWS` rows, in the `WIDTH` panels from `first`.
    fn add<const ROWS: usize, const WIDTH: usize>(&self, first: usize, sums: &mut [Sums; ROWS]);
}

/// Runs `tile` over 1 to [`TILE_ROWS`] rows of a strip, as many panels at once as registers allow.
#[inline(always)]
pub fn add_tile<T: Tile>(tile: &T, sums: &mut [Sums]) {
    match sums.len() {
        1 => add_rows::<T, 1>(tile, sums),
        2 => add_rows::<T, 2>(tile, sums),
        3 => add_rows::<T, 3>(tile, sums),
        4 => add_rows::<T, 4>(tile, sums),
        5 => add_rows::<T, 5>(tile, sums),
        _ => add_rows::<T, TILE_ROWS>(tile, sums),
    }
}

#[inline(always)]
fn add_rows<T: Tile, const ROWS: usize>(tile: &T, sums: &mut [Sums]) {
    let sums: &mut [Sums; ROWS] = sums.try_into().expect("a tile has 1 to 6 rows");
    // As a function of its own, the loop has all the registers to itself.
    tile.features().enable(
        #[inline(always)]
        || {
            if const { ROWS * 4 <= T::ACCUMULATORS } {
                tile.add::<ROWS, 4>(0, sums);
            } else if const { ROWS * 2 <= T::ACCUMULATORS } {
                for pair in 0..PANELS / 2 {
                    tile.add::<ROWS, 2>(2 * pair, sums);
                }
            } else {
                for panel in 0..PANELS {
                    tile.add::<ROWS, 1>(panel, sums);
                }
            }
        },
    );
}

/// The sums of a tile, in registers.
pub struct Registers<S: Simd, const ROWS: usize, const WIDTH: usize>(pub [[S::F32; WIDTH]; ROWS]);

impl<S: Simd, const ROWS: usize, const WIDTH: usize> Registers<S, ROWS, WIDTH> {
    #[inline(always)]
    pub fn load(simd: S, sums: &[Sums; ROWS], first: usize) -> Self {
        let mut registers = [[simd.splat(0.0); WIDTH]; ROWS];
        for row in 0..ROWS {
            for panel in 0..WIDTH {
                registers[row][panel] = simd.load(&sums[row][first + panel]);
            }
        }
        Self(registers)
    }

    /// Adds `input · weights` to one row.
    #[inline(always)]
    pub fn add(&mut self, simd: S, row: usize, input: f32, weights: &[S::F32; WIDTH]) {
        let input = simd.splat(input);
        for (sum, &weights) in self.0[row].iter_mut().zip(weights) {
            *sum = simd.mul_add(input, weights, *sum);
        }
    }

    #[inline(always)]
    pub fn store(self, simd: S, sums: &mut [Sums; ROWS], first: usize) {
        for row in 0..ROWS {
            for panel in 0..WIDTH {
                sums[row][first + panel] = simd.store(self.0[row][panel]);
            }
        }
    }
}
