//! A batch's description, which reaches the device in one upload.

use std::ops::Range;

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};

use super::Portable;
use super::checked::Checked;
use super::head::Chunk;
use super::tiles::Tiles;
use crate::cuda::{Jobs, Kernel};
use crate::{Batch, Geometry, Rotary};

const GROUP_ROWS: usize = 32;

/// The words of a plan, on their way to the device.
#[derive(Default)]
pub struct Upload(Vec<u32>);

/// Some of those words.
pub struct Section(Range<usize>);

impl Upload {
    pub fn add(&mut self, words: impl IntoIterator<Item = u32>) -> Section {
        let start = self.0.len();
        self.0.extend(words);
        Section(start..self.0.len())
    }
}

impl Section {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Which keys each row sees, in the form that the attention in use reads.
pub enum Keys {
    Tiles(Tiles),
    Jobs(Jobs),
}

pub struct Plan {
    words: Tensor,
    pub(crate) rows: usize,
    pub(crate) tokens: Section,
    pub(crate) positions: Section,
    /// No two are the same.
    pub(crate) slots: Section,
    /// One more than the highest slot written or read.
    pub(crate) slots_needed: usize,
    /// For each rotary scheme, `[rows, 2 · frequencies]`: the cosines, then the sines.
    pub(crate) angles: Vec<Tensor>,
    pub(super) keys: Keys,
    /// The row of each query.
    pub(super) queried: Section,
    pub(super) chunks: Vec<Chunk>,
}

impl Plan {
    pub(super) fn new(backend: &Portable, batch: &Batch, geometry: &Geometry) -> Result<Self> {
        ensure!(batch.has_distinct_slots(), "two rows of a batch share a slot");
        let (mut upload, groups) =
            (Upload::default(), batch.groups(0..batch.rows.len(), GROUP_ROWS));
        let slots_read = groups.iter().flat_map(|group| &group.slots);
        let mut plan = Self {
            rows: batch.rows.len(),
            tokens: upload.add(batch.rows.iter().map(|row| row.token)),
            positions: upload.add(batch.rows.iter().map(|row| row.position)),
            slots: upload.add(batch.rows.iter().map(|row| row.slot.0)),
            slots_needed: slots_read.map(|slot| slot.index() + 1).max().unwrap_or(0),
            keys: match backend.tuned(Kernel::Attention) {
                Some(_) => Keys::Jobs(Jobs::new(&groups, geometry.heads, &mut upload)),
                None => Keys::Tiles(Tiles::new(
                    &groups,
                    batch.rows,
                    geometry.heads,
                    &backend.device,
                    &mut upload,
                )?),
            },
            queried: upload.add(batch.queries.iter().map(|query| query.row as u32)),
            chunks: Chunk::cut(batch.queries, geometry.vocabulary, &backend.device, &mut upload),
            angles: Vec::new(),
            words: Tensor::new(upload.0, &backend.device.candle)?,
        };
        let (positions, mut tables) = (plan.get(&plan.positions)?, backend.tables.borrow_mut());
        let last = batch.rows.iter().map(|row| row.position).max().unwrap_or(0);
        for rotary in geometry.rotaries {
            plan.angles
                .push(tables.angles(rotary, last, positions.device())?.take_rows(&positions)?);
        }
        Ok(plan)
    }

    /// A view, which costs the device nothing.
    pub(crate) fn get(&self, Section(range): &Section) -> Result<Tensor> {
        Ok(self.words.narrow(0, range.start, range.len())?)
    }
}

/// What stays on the device from batch to batch, and grows as it is needed.
#[derive(Default)]
pub struct Tables {
    /// Computed on the CPU, since Metal's quick sines lose their accuracy at large angles.
    angles: Vec<(Rotary, Tensor)>,
    counting: Option<Tensor>,
}

impl Tables {
    fn angles(&mut self, rotary: &Rotary, last: u32, device: &Device) -> Result<Tensor> {
        const FEWEST: u32 = 256;
        self.angles.retain(|(known, table)| known != rotary || table.dims()[0] > last as usize);
        if let Some((_, table)) = self.angles.iter().find(|(known, _)| known == rotary) {
            return Ok(table.clone());
        }
        let (count, pairs) = ((last + 1).max(FEWEST).next_power_of_two(), rotary.frequencies.len());
        let (cos, sin) = rotary.table(0..count);
        let values = cos.chunks(pairs).zip(sin.chunks(pairs)).flat_map(|(cos, sin)| [cos, sin]);
        let table =
            Tensor::from_vec(Vec::from_iter(values).concat(), (count as usize, 2 * pairs), device)?;
        self.angles.push((rotary.clone(), table.clone()));
        Ok(table)
    }

    /// The numbers below `count`, as f32.
    pub fn counting(&mut self, count: usize, device: &Device) -> Result<Tensor> {
        ensure!(count <= 1 << f32::MANTISSA_DIGITS, "{count} tokens are too many to number");
        let numbers = match self.counting.take() {
            Some(numbers) if numbers.elem_count() >= count => numbers,
            _ => Tensor::arange(0.0, count as f32, device)?,
        };
        Ok(self.counting.insert(numbers).narrow(0, 0, count)?)
    }
}
