//! Attention over the prefix tree, in the same few candle operations whatever the batch holds.
//!
//! A group's rows are cut into bands, and a band's keys into tiles. All tiles of a batch are padded
//! to one shape, so they are two batched matrix products. A band's tiles then share their largest
//! score and add up their sums. Rows of different groups never meet, so work and memory grow in
//! line with the number of sequences.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};

use super::cache::Cache;
use super::checked::{Checked, Reduction};
use super::device_batch::DeviceBatch;
use super::soft_cap;
use crate::batch::RowGroup;
use crate::upload::{Section, Upload};
use crate::{Attention, Heads, OutOfMemory, Row};

const HEIGHTS: [usize; 5] = [1, 4, 8, 16, 32];
const WIDTHS: [usize; 6] = [16, 32, 64, 128, 256, 512];

/// This is added to the score of a hidden key, since Metal's fast math has no infinity.
const HIDDEN: f64 = -1e30;

/// The most memory for one pass. Metal swaps instead of failing, and rounds each buffer up to a power
/// of two, so this is half of what the memory plan reserves.
const PASS_BYTES: usize = 512 << 20;

/// The index arrays of a batch's tiles. Padding repeats the last row, key or tile.
pub struct Tiles {
    count: usize,
    /// The number of rows and of keys in a tile.
    shape: [usize; 2],
    bands: usize,
    /// The batch's row for each of `[tiles, rows]`.
    rows: Section,
    /// The slot for each of `[tiles, keys]`.
    slots: Section,
    /// The distance plus one for each of `[tiles, rows, keys]`: 1 for the row itself, 2 for its
    /// parent, and 0 for a key that is no ancestor.
    distances: Section,
    /// The band of each tile.
    band_of: Section,
    /// The tiles of each band, padded to the most that any band has.
    tiles_of: Section,
    /// The index of each of the batch's rows among the bands' rows.
    output_rows: Section,
    /// The mask for each window, which the first layer that has it works out.
    masks: RefCell<Vec<(Option<u32>, Tensor)>>,
}

/// Returns the tile shape at which the fewest values move, padding included.
fn cheapest_shape(groups: &[RowGroup], heads: Heads) -> [usize; 2] {
    let cost = |&[height, width]: &[usize; 2]| {
        let tiles = |group: &RowGroup| {
            group.rows.len().div_ceil(height) * group.slots.len().div_ceil(width)
        };
        let per_tile = height * heads.query_width()
            + 2 * width * heads.kv_width()
            + 2 * height * width * heads.query;
        groups.iter().map(tiles).sum::<usize>() * per_tile
    };
    let shapes = HEIGHTS.iter().flat_map(|&height| WIDTHS.map(|width| [height, width]));
    shapes.min_by_key(cost).expect("there are shapes")
}

/// Returns a bound on the memory of a group's tiles: that of every tensor which `attend` makes.
fn pass_bytes(group: &RowGroup, [height, width]: [usize; 2], heads: Heads) -> usize {
    let tiles = group.rows.len().div_ceil(height) * group.slots.len().div_ceil(width);
    let (queries, entries) = (height * heads.query_width(), 2 * width * heads.kv_width());
    tiles * (5 * queries + 2 * entries + 8 * height * width * heads.query) * size_of::<f32>()
}

fn padded<T: Copy>(items: &[T], count: usize) -> impl Iterator<Item = T> {
    (0..count).map(|index| items[index.min(items.len() - 1)])
}

impl Tiles {
    /// Cuts the groups into passes that each fit the memory. One row alone is never refused.
    pub(super) fn in_passes(
        groups: &[RowGroup],
        batch_rows: &[Row],
        heads: Heads,
        upload: &mut Upload,
    ) -> Result<Vec<Self>> {
        let (shape, mut rest, mut passes) = (cheapest_shape(groups, heads), groups, Vec::new());
        while !rest.is_empty() {
            let mut bytes = 0;
            let fitting = rest.iter().take_while(|group| {
                bytes += pass_bytes(group, shape, heads);
                bytes <= PASS_BYTES
            });
            let count = fitting.count();
            ensure!(count > 0 || batch_rows.len() == 1, OutOfMemory);
            let groups = rest.split_off(..count.max(1)).expect("there are so many groups");
            passes.push(Self::new(groups, batch_rows, shape, upload));
        }
        Ok(passes)
    }

    fn new(
        groups: &[RowGroup],
        batch_rows: &[Row],
        shape @ [height, width]: [usize; 2],
        upload: &mut Upload,
    ) -> Self {
        let [mut rows, mut slots, mut distances, mut band_of, mut output_rows] =
            [const { Vec::new() }; 5];
        let mut bands = Vec::<Vec<u32>>::new();
        for group in groups {
            for band in Vec::from_iter(group.rows.clone()).chunks(height) {
                let sees = |row: usize, key: usize| {
                    group.seen_by[key] >> (row - group.rows.start) & 1 == 1
                };
                let keys =
                    (0..group.slots.len()).filter(|&key| band.iter().any(|&row| sees(row, key)));
                let first_tile = band_of.len() as u32;
                for keys in Vec::from_iter(keys).chunks(width) {
                    slots.extend(padded(keys, width).map(|key| group.slots[key].0));
                    for row in padded(band, height) {
                        rows.push(row as u32);
                        distances.extend((0..width).map(|index| match keys.get(index) {
                            Some(&key) if sees(row, key) => {
                                1 + batch_rows[row].position - group.positions[key]
                            }
                            _ => 0,
                        }));
                    }
                    band_of.push(bands.len() as u32);
                }
                output_rows
                    .extend((0..band.len()).map(|offset| (bands.len() * height + offset) as u32));
                bands.push((first_tile..band_of.len() as u32).collect());
            }
        }
        let most_tiles = bands.iter().map(Vec::len).max().unwrap_or(0);
        Self {
            count: band_of.len(),
            shape,
            bands: bands.len(),
            rows: upload.add(rows),
            slots: upload.add(slots),
            distances: upload.add(distances),
            band_of: upload.add(band_of),
            tiles_of: upload.add(bands.iter().flat_map(|tiles| padded(tiles, most_tiles))),
            output_rows: upload.add(output_rows),
            masks: RefCell::default(),
        }
    }

    pub(super) fn attend(
        &self,
        queries: &Tensor,
        params: &Attention<Tensor>,
        cache: &Cache,
        batch: &DeviceBatch,
    ) -> Result<Tensor> {
        let (tiles, bands, [rows, keys]) = (self.count, self.bands, self.shape);
        let (kv, per_kv, size) =
            (params.heads.kv, params.heads.queries_per_kv(), params.heads.size);
        let queries = (queries.take_rows(&batch.get(&self.rows)?)?)
            .reshape((tiles, rows, kv, per_kv, size))?
            .permute((0, 2, 3, 1, 4))?
            .reshape((tiles * kv, per_kv * rows, size))?;
        let entries = (cache.read(&batch.get(&self.slots)?)?)
            .reshape((tiles, keys, 2, kv, size))?
            .permute((2, 0, 3, 1, 4))?
            .reshape((2, tiles * kv, keys, size))?
            .cast(DType::F32)?;

        let scores = (queries.checked_matmul(&entries.get(0)?.t()?)? * f64::from(params.scale))?;
        let scores = (soft_cap(scores, params.soft_cap)?.reshape((
            tiles,
            params.heads.query,
            rows,
            keys,
        ))?)
        .broadcast_add(&self.bias(params, batch)?)?;
        let band_of = batch.get(&self.band_of)?;
        let maxima = (scores.reduce(Reduction::Max)?.take_rows(&batch.get(&self.tiles_of)?)?)
            .reshape((bands, (), params.heads.query * rows))?
            .t()?
            .contiguous()?
            .reduce(Reduction::Max)?
            .reshape((bands, (), rows, 1))?;
        let weights = scores.broadcast_sub(&maxima.take_rows(&band_of)?)?.exp()?;

        let by_band = |x: Tensor| {
            let sums = x.reshape((tiles, ()))?.sum_rows(&band_of, bands)?;
            anyhow::Ok(sums.reshape((bands, params.heads.query, rows, ()))?)
        };
        let sums =
            weights.reshape((tiles * kv, per_kv * rows, keys))?.checked_matmul(&entries.get(1)?)?;
        let mut totals = by_band(weights.reduce(Reduction::Sum)?)?;
        if let Some(sinks) = &params.sinks {
            // A sink that leads by more than this takes all the weight, and must not overflow.
            const MAX_LEAD: f32 = 80.0;
            let leads = sinks.reshape((1, (), 1, 1))?.broadcast_sub(&maxima)?;
            totals = (totals + leads.minimum(MAX_LEAD)?.exp()?)?;
        }
        (by_band(sums)?.broadcast_div(&totals)?)
            .transpose(1, 2)?
            .reshape((bands * rows, params.heads.query_width()))?
            .take_rows(&batch.get(&self.output_rows)?)
    }

    /// Returns the mask plus ALiBi's penalties.
    fn bias(&self, params: &Attention<Tensor>, batch: &DeviceBatch) -> Result<Tensor> {
        let mask = self.mask(params.window, batch)?;
        let Some(slopes) = &params.slopes else { return Ok(mask) };
        // The distances count from 1, which a softmax with a sink would not cancel.
        let distances = self.distances(batch)?.affine(1.0, -1.0)?;
        Ok(mask.broadcast_sub(&distances.broadcast_mul(&slopes.reshape((1, (), 1, 1))?)?)?)
    }

    fn mask(&self, window: Option<u32>, batch: &DeviceBatch) -> Result<Tensor> {
        let mut masks = self.masks.borrow_mut();
        if let Some((_, mask)) = masks.iter().find(|(known, _)| *known == window) {
            return Ok(mask.clone());
        }
        // The distances are whole numbers, so each term is 0 for a visible key and at least 1 for
        // another.
        let distances = self.distances(batch)?;
        let mut hidden = distances.affine(-1.0, 1.0)?.relu()?;
        if let Some(window) = window {
            hidden = (hidden + distances.affine(1.0, -f64::from(window))?.relu()?)?;
        }
        let mask = (hidden * HIDDEN)?;
        masks.push((window, mask.clone()));
        Ok(mask)
    }

    fn distances(&self, batch: &DeviceBatch) -> Result<Tensor> {
        let [rows, keys] = self.shape;
        Ok(batch.get(&self.distances)?.cast(DType::F32)?.reshape((self.count, 1, rows, keys))?)
    }
}
