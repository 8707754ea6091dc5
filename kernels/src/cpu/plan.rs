//! What is worked out once for a batch.

use std::sync::OnceLock;

use anyhow::{Result, ensure};

use super::rows::Rows;
use super::thread_pool::{ThreadPool, even_part};
use super::tile::TILE_ROWS;
use crate::batch::RowGroup;
use crate::states::Scan;
use crate::{Batch, Rotary, Row, StateLink};

/// This is as many whole tiles as a mask has bits for.
const GROUP_ROWS: usize = 5 * TILE_ROWS;

/// What the CPU backend works out once for a batch, for all layers to use.
pub struct Plan {
    /// The batch's rows. No two share a slot.
    pub(super) rows: Vec<Row>,
    /// The row of each logits request.
    pub(super) logits_rows: Vec<usize>,
    pub(super) links: Vec<StateLink>,
    pub(super) scans: Vec<Scan>,
    pub(super) slots_needed: usize,
    pub(super) groups: Vec<RowGroup>,
    /// One matrix for each RoPE table, with each row's cosines and then its sines.
    pub(super) angles: Vec<Rows>,
}

impl Plan {
    pub(super) fn new(pool: &ThreadPool, batch: &Batch, rotaries: &[Rotary]) -> Result<Self> {
        ensure!(batch.has_distinct_slots(), "two rows of a batch share a slot");
        let angles = |rotary: &Rotary| {
            Rows::for_overwrite(batch.rows.len(), 2 * rotary.frequencies.len()).update(
                pool,
                |row, out| {
                    let (cos, sin) = rotary.table(std::iter::once(batch.rows[row].position));
                    out.copy_from_slice(&[cos, sin].concat());
                },
            )
        };
        Ok(Self {
            rows: batch.rows.to_vec(),
            logits_rows: batch.logits_requests.iter().map(|request| request.row).collect(),
            links: batch.states.to_vec(),
            scans: batch.scans()?,
            slots_needed: batch.slots_needed(),
            groups: groups(pool, batch),
            angles: rotaries.iter().map(angles).collect(),
        })
    }
}

/// Groups the rows, with one range of them on each thread.
fn groups(pool: &ThreadPool, batch: &Batch) -> Vec<RowGroup> {
    let rows = batch.rows.len();
    let count = rows.div_ceil(2 * GROUP_ROWS).min(pool.threads());
    let ranges = Vec::from_iter((0..count).map(|_| OnceLock::new()));
    pool.run(count, |index| {
        _ = ranges[index].set(batch.groups(even_part(rows, count, index), GROUP_ROWS))
    });
    ranges.into_iter().filter_map(OnceLock::into_inner).flatten().collect()
}
