//! What the CUDA backend works out once for a batch. All its arrays go to the GPU in one upload.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::Cuda;
use super::attention::Jobs;
use super::delta_net::Scans;
use super::gpu::{Address, Buffer};
use super::head::Requests;
use super::keys;
use crate::upload::{Section, Upload};
use crate::{Batch, Geometry, Row};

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
    /// The jobs of each shape of attention that the backend has prepared, in that order.
    pub(super) jobs: Vec<Jobs>,
    pub(super) scans: Scans,
    pub(super) requests: Requests,
}

impl Plan {
    pub(super) fn new(cuda: &Cuda, batch: &Batch, geometry: &Geometry) -> Result<Self> {
        ensure!(batch.has_distinct_slots(), "two rows of a batch share a slot");
        let mut upload = Upload::default();
        let fields: [fn(&Row) -> u32; 3] = [|row| row.token, |row| row.position, |row| row.slot.0];
        let [tokens, positions, slots] =
            fields.map(|field| upload.add(batch.rows.iter().map(field)));
        let groups = keys::groups(batch, &mut upload.0);
        let jobs = cuda.attention.iter().map(|own| Jobs::new(own, &cuda.gpu, &groups, &mut upload));
        let (jobs, scans) = (jobs.collect(), Scans::new(batch, &mut upload)?);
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
            scans,
            requests,
        })
    }

    pub(super) fn at(&self, section: Section) -> Address {
        self.words.address.plus(section.start * size_of::<u32>())
    }
}
