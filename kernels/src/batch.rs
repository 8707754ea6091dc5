//! The description of one packed forward: tokens of many sequences, which form a tree.

use std::ops::Range;

use crate::Draw;

/// Where one token's keys and values are kept.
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
    /// The number of its ancestors.
    pub position: u32,
    pub slot: Slot,
}

/// A row whose logits are needed.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Query {
    pub row: usize,
    /// The next tokens whose log-probabilities are wanted.
    pub targets: Vec<u32>,
    pub draws: Vec<Draw>,
}

/// Every row has a slot of its own. Its ancestors are rows of this batch or an earlier one.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    pub rows: &'a [Row],
    pub queries: &'a [Query],
    /// For each slot in use, the slot of the token before it.
    pub parents: &'a [Option<Slot>],
}

/// Neighbouring rows that share most of their ancestors, so that their attention is one small
/// matrix product. The key lists are in order of position.
#[derive(Debug, Default)]
pub(crate) struct Group {
    pub rows: Range<usize>,
    pub slots: Vec<Slot>,
    pub positions: Vec<u32>,
    /// Bit `i` is set where the key is the group's row `i` or an ancestor of it.
    pub seen_by: Vec<u32>,
}

impl Batch<'_> {
    /// Cuts some of the rows into groups of at most `max_rows`, itself at most 32.
    pub(crate) fn groups(&self, rows: Range<usize>, max_rows: usize) -> Vec<Group> {
        assert!(max_rows <= u32::BITS as usize);
        let mut groups = Vec::new();
        let index = vec![0; self.parents.len()];
        let mut open = OpenGroup { rows: rows.start..rows.start, index, ..OpenGroup::default() };
        for row in &self.rows[rows] {
            if open.rows.len() == max_rows || !open.try_add(row, self.parents) {
                groups.push(open.close());
                open.try_add(row, self.parents);
            }
        }
        groups.extend((!open.rows.is_empty()).then(|| open.close()));
        groups
    }

    pub(crate) fn has_distinct_slots(&self) -> bool {
        let mut slots = Vec::from_iter(self.rows.iter().map(|row| row.slot));
        slots.sort_unstable();
        slots.is_sorted_by(|a, b| a < b)
    }

    /// One more than the highest slot written.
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
struct OpenGroup {
    rows: Range<usize>,
    /// Parents come before their children.
    keys: Vec<Key>,
    /// Each slot's place in `keys`. It is never cleared, so it counts only where that key agrees.
    index: Vec<u32>,
    shortest_path: Option<usize>,
}

impl OpenGroup {
    /// Masked keys that any row may carry along, beyond half of its own.
    const SPARE_KEYS: usize = 32;

    fn find(&self, slot: Slot) -> Option<usize> {
        let place = self.index[slot.index()] as usize;
        self.keys.get(place).is_some_and(|key| key.slot == slot).then_some(place)
    }

    /// Refuses a row that would make the group spend much of its work on masked keys.
    fn try_add(&mut self, row: &Row, parents: &[Option<Slot>]) -> bool {
        let path_length = row.position as usize + 1;
        let mut parent = None;
        let mut fresh = Vec::new();
        for slot in std::iter::successors(Some(row.slot), |slot| parents[slot.index()]) {
            parent = self.find(slot);
            if parent.is_some() {
                break;
            }
            fresh.push(slot);
        }
        let shortest = self.shortest_path.unwrap_or(path_length).min(path_length);
        if self.keys.len() + fresh.len() > shortest + shortest / 2 + Self::SPARE_KEYS {
            return false;
        }
        for (steps_back, &slot) in fresh.iter().enumerate().rev() {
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

    /// Also opens the next group.
    fn close(&mut self) -> Group {
        for child in (0..self.keys.len()).rev() {
            if let Some(parent) = self.keys[child].parent {
                self.keys[parent].seen_by |= self.keys[child].seen_by;
            }
        }
        self.keys.sort_by_key(|key| key.position);
        let (keys, end) = (std::mem::take(&mut self.keys), self.rows.end);
        self.shortest_path = None;
        Group {
            rows: std::mem::replace(&mut self.rows, end..end),
            slots: keys.iter().map(|key| key.slot).collect(),
            positions: keys.iter().map(|key| key.position).collect(),
            seen_by: keys.iter().map(|key| key.seen_by).collect(),
        }
    }
}
