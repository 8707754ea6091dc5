//! Scales that each cover a rectangle of a matrix: all of it, a row, a group or a block.

use anyhow::Result;

use crate::checkpoint::packed::RawTensor;

/// A height and a width. Either may exceed the matrix's.
pub type Tile = [usize; 2];

pub const WHOLE: usize = usize::MAX;
pub const BY_TENSOR: Tile = [WHOLE, WHOLE];
pub const BY_ROW: Tile = [1, WHOLE];

/// The tiles of a matrix, or of each of a stack of experts. Those at the edges may be partial.
#[derive(Clone, Copy)]
pub struct Tiles {
    matrices: usize,
    /// The rows of one matrix.
    rows: usize,
    height: usize,
    pub width: usize,
    across: usize,
}

impl Tiles {
    /// The tensor of `levels` has the matrix's rows, but perhaps several of its `columns` to an element.
    pub fn new(levels: &RawTensor, columns: usize, [height, width]: Tile) -> Result<Self> {
        let [all_rows, _] = levels.matrix_shape()?;
        let (rows, width) = (levels.shape[levels.shape.len() - 2], width.min(columns));
        Ok(Self { matrices: all_rows / rows, rows, height, width, across: columns.div_ceil(width) })
    }

    /// Returns the shape of a tensor with a value for each tile.
    pub fn shape(self) -> [usize; 3] {
        [self.matrices, self.rows.div_ceil(self.height), self.across]
    }

    /// Returns the place of a weight's tile in such a tensor.
    pub fn index(self, row: usize, column: usize) -> usize {
        let [_, down, across] = self.shape();
        (row / self.rows * down + row % self.rows / self.height) * across + column / self.width
    }
}
