//! What the CUDA backend works out once for a batch. All its arrays go to the GPU in one upload.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::Cuda;
use super::attention::Jobs;
use super::gpu::{Address, Buffer};
use super::head::Requests;
use crate::{Batch, Geometry, Row};

/// The buffer of 32-bit words, while it is being filled on the host.
#[derive(Default)]
pub struct Upload(pub Vec<u32>);

/// The place of one array in that buffer.
#[derive(Clone, Copy, Default)]
pub struct Section(usize);

impl Upload {
    pub fn add(&mut self, words: impl IntoIterator<Item = u32>) -> Section {
        let start = self.0.len();
        self.0.extend(words);
        Section(start)
    }
}

pub struct Plan {
    words: Buffer,
    pub(super) rows: usize,
    pub(super) tokens: Section,
    pub(super) positions: Section,
    pub(super) slots: Section,
    /// One more than the highest slot that is written. Those that are read have been written before.
    pub(super) slots_needed: usize,
    /// Each rotary table, with its number of pairs.
    pub(super) angles: Vec<(Arc<Buffer>, usize)>,
    /// A backend that has no attention kernels plans no jobs.
    pub(super) jobs: Option<Jobs>,
    pub(super) requests: Requests,
}

impl Plan {
    pub(super) fn new(cuda: &Cuda, batch: &Batch, geometry: &Geometry) -> Result<Self> {
        ensure!(batch.has_distinct_slots(), "two rows of a batch share a slot");
        let mut upload = Upload::default();
        let fields: [fn(&Row) -> u32; 3] = [|row| row.token, |row| row.position, |row| row.slot.0];
        let [tokens, positions, slots] =
            fields.map(|field| upload.add(batch.rows.iter().map(field)));
        let jobs = cuda
            .attention
            .as_ref()
            .map(|kernels| Jobs::new(kernels, &cuda.gpu, batch, &mut upload));
        let requests = Requests::new(batch, geometry.vocabulary, &mut upload)?;
        let last = batch.rows.iter().map(|row| row.position).max().unwrap_or(0);
        let angles = geometry
            .rotaries
            .iter()
            .map(|rotary| Ok((cuda.angles(rotary, last)?, rotary.frequencies.len())));
        Ok(Self {
            angles: angles.collect::<Result<_>>()?,
            words: cuda.gpu.upload(&upload.0)?,
            rows: batch.rows.len(),
            tokens,
            positions,
            slots,
            slots_needed: batch.slots_needed(),
            jobs,
            requests,
        })
    }

    pub(super) fn at(&self, Section(start): Section) -> Address {
        self.words.address.plus(start * size_of::<u32>())
    }
}
