//! What the portable backend works out once for a batch, for all layers to use.

use anyhow::{Result, ensure};
use candle_core::Tensor;

use super::Portable;
use super::checked::Checked;
use super::device_batch::DeviceBatch;
use super::head::Chunk;
use super::tiles::Tiles;
use crate::states::Scan;
use crate::upload::{Section, Upload};
use crate::{Batch, Geometry, Heads, Slot};

const GROUP_ROWS: usize = 32;

pub struct Plan {
    pub(super) batch: DeviceBatch,
    /// Attention takes the rows in as few passes as its memory allows, which is mostly one.
    pub(super) passes: Vec<Tiles>,
    /// The row of each logits request.
    pub(super) logits_rows: Section,
    pub(super) chunks: Vec<Chunk>,
    pub(super) positions: Vec<u32>,
    pub(super) slots: Vec<Slot>,
    pub(super) scans: Vec<Scan>,
}

impl Plan {
    pub(super) fn new(backend: &Portable, batch: &Batch, geometry: &Geometry) -> Result<Self> {
        ensure!(batch.has_distinct_slots(), "two rows of a batch share a slot");
        let (device, requests) = (&backend.device, batch.logits_requests);
        let groups = batch.groups(0..batch.rows.len(), GROUP_ROWS);
        let slots_read = groups.iter().flat_map(|group| &group.slots);

        let mut upload = Upload::default();
        let tokens = upload.add(batch.rows.iter().map(|row| row.token));
        let positions = upload.add(batch.rows.iter().map(|row| row.position));
        let slots = upload.add(batch.rows.iter().map(|row| row.slot.0));
        let passes = Tiles::in_passes(&groups, batch.rows, largest(geometry.heads), &mut upload)?;
        let logits_rows = upload.add(requests.iter().map(|request| request.row as u32));
        let chunks = Chunk::split(requests, geometry.vocabulary, &mut upload);
        let mut uploaded = DeviceBatch {
            words: Tensor::new(upload.0, &device.candle)?,
            rows: batch.rows.len(),
            tokens,
            positions,
            slots,
            slots_needed: slots_read.map(|slot| slot.index() + 1).max().unwrap_or(0),
            angles: Vec::new(),
        };

        let positions = uploaded.get(&uploaded.positions)?;
        let last = batch.rows.iter().map(|row| row.position).max().unwrap_or(0);
        for rotary in geometry.rotaries {
            let table = backend.tables.borrow_mut().angles(rotary, last, &device.candle)?;
            let halves = table.take_rows(&positions)?.chunk(2, 1)?;
            uploaded.angles.push([halves[0].contiguous()?, halves[1].contiguous()?]);
        }
        let positions = batch.rows.iter().map(|row| row.position).collect();
        let (slots, scans) = (batch.rows.iter().map(|row| row.slot).collect(), batch.scans()?);
        Ok(Self { batch: uploaded, passes, logits_rows, chunks, positions, slots, scans })
    }
}

/// Returns a shape at least as large as each, so that one set of passes fits every layer.
fn largest(shapes: &[Heads]) -> Heads {
    shapes.iter().fold(Heads { query: 1, kv: 1, size: 1 }, |a, b| Heads {
        query: a.query.max(b.query),
        kv: a.kv.max(b.kv),
        size: a.size.max(b.size),
    })
}
