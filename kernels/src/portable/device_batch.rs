//! A batch's rows on a device.

use anyhow::Result;
use candle_core::Tensor;

use crate::upload::Section;

pub struct DeviceBatch {
    /// The uploaded buffer, which every [`Section`] of this batch indexes.
    pub words: Tensor,
    /// The number of rows.
    pub rows: usize,
    pub tokens: Section,
    pub positions: Section,
    /// The slot of each row. No two are the same.
    pub slots: Section,
    /// One more than the highest slot that is written or read.
    pub slots_needed: usize,
    /// The cosines and the sines for each rotary table, as `[rows, frequencies]`.
    pub angles: Vec<[Tensor; 2]>,
}

impl DeviceBatch {
    /// Returns a view of one array, without a copy.
    pub fn get(&self, section: &Section) -> Result<Tensor> {
        Ok(self.words.narrow(0, section.start, section.length)?)
    }
}
