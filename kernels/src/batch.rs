//! The description of one forward pass: the tokens of many sequences, packed without padding. The
//! sequences share prefixes, so the tokens form a tree.

use std::ops::Range;

use crate::{Draw, StateLink};

/// The place of one token's keys and values in the KV cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(pub u32);

impl Slot {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One token to compute.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Row {
    pub token: u32,
    /// The token's position in its sequence, which is the number of its ancestors.
    pub position: u32,
    pub slot: Slot,
}

/// A row whose logits are needed, and what is wanted from them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LogitsRequest {
    /// The index of the row in the batch.
    pub row: usize,
    /// The next tokens whose log-probabilities are wanted.
    pub targets: Vec<u32>,
    /// The samples to take of the next token.
    pub draws: Vec<Draw>,
}

/// The input of one forward pass. Every row has a slot of its own, and its ancestors are rows of
/// this batch or of an earlier one.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    pub rows: &'a [Row],
    pub logits_requests: &'a [LogitsRequest],
    /// The tree's edges: for each slot in use, the slot of the token before it.
    pub parents: &'a [Option<Slot>],
    /// For a network with recurrent layers, there is one link for each row. Otherwise there are none.
    pub states: &'a [StateLink],
}

/// Neighbouring rows that share most of their ancestors, so that their attention is one small
/// matrix product. The key lists are in order of position.
#[derive(Debug, Default)]
pub(crate) struct RowGroup {
    pub rows: Range<usize>,
    pub slots: Vec<Slot>,
    pub positions: Vec<u32>,
    /// The attention mask. Bit `i` is set where the key is the group's row `i` or an ancestor of
    /// it.
    pub seen_by: Vec<u32>,
}

impl Batch<'_> {
    /// Splits `rows` into groups of at most `max_rows`, which must not exceed 32.
    pub(crate) fn groups(&self, rows: Range<usize>, max_rows: usize) -> Vec<RowGroup> {
        assert!(max_rows <= u32::BITS as usize);
        let mut groups = Vec::new();
        let index = vec![0; self.parents.len()];
        let mut builder =
            RowGroupBuilder { rows: rows.start..rows.start, index, ..RowGroupBuilder::default() };
        for row in &self.rows[rows] {
            if builder.rows.len() == max_rows || !builder.try_add(row, self.parents) {
                groups.push(builder.finish());
                builder.try_add(row, self.parents);
            }
        }
        groups.extend((!builder.rows.is_empty()).then(|| builder.finish()));
        groups
    }

    pub(crate) fn has_distinct_slots(&self) -> bool {
        let mut slots = Vec::from_iter(self.rows.iter().map(|row| row.slot));
        slots.sort_unstable();
        slots.is_sorted_by(|a, b| a < b)
    }

    /// Returns one more than the highest slot written.
    pub(crate) fn slots_needed(&self) -> usize {
        let ends = self.rows.iter().map(|row| row.slot.index() + 1);
        ends.max().unwrap_or(0)
    }
}

struct Key {
    slot: Slot,
    position: u32,
    parent: Option<usize>,
    seen_by: u32,
}

#[derive(Default)]
struct RowGroupBuilder {
    rows: Range<usize>,
    /// Parents come before their children.
    keys: Vec<Key>,
    /// Each slot's index in `keys`. It is never cleared, so an entry counts only if that key has
    /// the slot.
    index: Vec<u32>,
    shortest_path: Option<usize>,
}

impl RowGroupBuilder {
    /// The number of masked keys that a row may have, beyond half the number of its visible ones.
    const SPARE_KEYS: usize = 32;

    fn find(&self, slot: Slot) -> Option<usize> {
        let place = self.index[slot.index()] as usize;
        self.keys.get(place).is_some_and(|key| key.slot == slot).then_some(place)
    }

    /// Refuses a row that would make the group spend much of its work on masked keys.
    fn try_add(&mut self, row: &Row, parents: &[Option<Slot>]) -> bool {
        let path_length = row.position as usize + 1;
        let mut parent = None;
        let mut new_slots = Vec::new();
        for slot in std::iter::successors(Some(row.slot), |slot| parents[slot.index()]) {
            parent = self.find(slot);
            if parent.is_some() {
                break;
            }
            new_slots.push(slot);
        }
        let shortest = self.shortest_path.unwrap_or(path_length).min(path_length);
        if self.keys.len() + new_slots.len() > shortest + shortest / 2 + Self::SPARE_KEYS {
            return false;
        }
        for (steps_back, &slot) in new_slots.iter().enumerate().rev() {
            self.index[slot.index()] = self.keys.len() as u32;
            self.keys.push(Key {
                slot,
                position: row.position - steps_back as u32,
                parent: parent.replace(self.keys.len()),
                seen_by: 0,
            });
        }
        self.keys[self.index[row.slot.index()] as usize].seen_by |= 1 << self.rows.len();
        self.shortest_path = Some(shortest);
        self.rows.end += 1;
        true
    }

    /// Returns the finished group, and starts the next one.
    fn finish(&mut self) -> RowGroup {
        for child in (0..self.keys.len()).rev() {
            if let Some(parent) = self.keys[child].parent {
                self.keys[parent].seen_by |= self.keys[child].seen_by;
            }
        }
        self.keys.sort_by_key(|key| key.position);
        let (keys, end) = (std::mem::take(&mut self.keys), self.rows.end);
        self.shortest_path = None;
        RowGroup {
            rows: std::mem::replace(&mut self.rows, end..end),
            slots: keys.iter().map(|key| key.slot).collect(),
            positions: keys.iter().map(|key| key.position).collect(),
            seen_by: keys.iter().map(|key| key.seen_by).collect(),
        }
    }
}
