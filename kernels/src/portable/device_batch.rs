//! A batch's rows on a device.
//!
//! Every index array of a batch goes into one buffer of 32-bit words, so a batch needs one upload.

use std::ops::Range;

use anyhow::Result;
use candle_core::Tensor;

/// The buffer of index arrays, while it is being filled on the host.
#[derive(Default)]
pub struct Upload(Vec<u32>);

/// The place of one array in that buffer.
pub struct Section(Range<usize>);

impl Upload {
    pub fn add(&mut self, words: impl IntoIterator<Item = u32>) -> Section {
        let start = self.0.len();
        self.0.extend(words);
        Section(start..self.0.len())
    }

    /// Copies the buffer to the device.
    pub fn finish(self, device: &candle_core::Device) -> Result<Tensor> {
        Ok(Tensor::new(self.0, device)?)
    }
}

impl Section {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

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
    pub fn get(&self, Section(range): &Section) -> Result<Tensor> {
        Ok(self.words.narrow(0, range.start, range.len())?)
    }
}
