//! How the rows of a batch hand on their recurrent state, and the order in which a scan visits them.

use std::cmp::Reverse;

use anyhow::{Result, ensure};

use crate::Batch;

/// The place where the recurrent layers keep their state after one token.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StateSlot(pub u32);

impl StateSlot {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where the state before a row comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Previous {
    /// The row opens its sequence, so the state is zero.
    Start,
    /// Its parent is this earlier row of the batch.
    Row(usize),
    /// An earlier batch has kept its parent's state here.
    Kept(StateSlot),
}

/// One row's part in the recurrence. No slot is both read and written by one batch, so a batch
/// that fails can run again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StateLink {
    pub previous: Previous,
    /// Where to keep the state after the row.
    pub keep: Option<StateSlot>,
}

/// The rows that descend from one state outside the batch, depth first.
///
/// It works on a stack of states, of which level 0 starts as `start`. A row's largest subtree comes
/// last and takes over the row's level, so there are at most log2(rows) + 1 levels.
#[derive(Debug, Clone)]
pub(crate) struct Scan {
    pub start: Option<StateSlot>,
    pub steps: Vec<ScanStep>,
    pub levels: usize,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct ScanStep {
    pub row: usize,
    /// The level of the stack that the row advances.
    pub level: usize,
    /// That level first becomes a copy of the one below.
    pub forks: bool,
    pub keep: Option<StateSlot>,
}

impl Batch<'_> {
    /// Checks the links, and returns scans that together visit each row once.
    pub(crate) fn scans(&self) -> Result<Vec<Scan>> {
        self.check_links()?;
        let links = self.states;
        let (mut sizes, mut children) = (vec![1; links.len()], vec![Vec::new(); links.len()]);
        for (row, link) in links.iter().enumerate().rev() {
            if let Previous::Row(parent) = link.previous {
                sizes[parent] += sizes[row];
                children[parent].push(row);
            }
        }
        let mut scans = Vec::new();
        for (root, link) in links.iter().enumerate() {
            let start = match link.previous {
                Previous::Row(_) => continue,
                Previous::Start => None,
                Previous::Kept(slot) => Some(slot),
            };
            let (mut steps, mut pending) = (Vec::new(), vec![(root, 0, false)]);
            while let Some((row, level, forks)) = pending.pop() {
                steps.push(ScanStep { row, level, forks, keep: links[row].keep });
                children[row].sort_by_key(|&child| Reverse(sizes[child]));
                for (rank, &child) in children[row].iter().enumerate() {
                    pending.push((child, level + usize::from(rank > 0), rank > 0));
                }
            }
            let levels = steps.iter().map(|step| step.level + 1).max().unwrap_or(1);
            scans.push(Scan { start, steps, levels });
        }
        Ok(scans)
    }

    fn check_links(&self) -> Result<()> {
        ensure!([0, self.rows.len()].contains(&self.states.len()), "some rows lack their state");
        let mut written = Vec::from_iter(self.states.iter().filter_map(|link| link.keep));
        written.sort_unstable();
        ensure!(written.is_sorted_by(|a, b| a < b), "two rows of a batch keep one state");
        for (index, (row, link)) in self.rows.iter().zip(self.states).enumerate() {
            let follows_its_parent = match link.previous {
                Previous::Start => row.position == 0,
                Previous::Row(parent) => {
                    parent < index && self.parents[row.slot.index()] == Some(self.rows[parent].slot)
                }
                Previous::Kept(slot) => row.position > 0 && written.binary_search(&slot).is_err(),
            };
            ensure!(follows_its_parent, "row {index} of a batch cannot follow {:?}", link.previous);
        }
        Ok(())
    }
}
