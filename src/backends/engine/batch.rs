//! A batch that is ready for the model. It owns its description, so the tree may change while it runs.

use std::sync::Arc;

use anyhow::{Context, Result};
use corvid_diagnostics::Monitor;
use corvid_kernels::{
    Batch, LogitsRequest, OutOfMemory, Prediction, Previous, Row, Slot, StateLink, StateSlot,
};
use corvid_models::Forward;
use rustc_hash::FxHashMap;

const TOO_LARGE: &str =
    "not even one token fits the device's memory; lower --kv-memory, or pass a smaller --precision";

const HALVED: &str = "a batch ran out of memory, so such batches run in halves; a lower --batch-tokens may be faster";

/// The first slots take turns to carry a state from one part of a batch to the next.
pub const SPARE_STATES: usize = 2;

/// Returns one of the slots that a batch may keep its states in.
pub fn state_slot(index: usize) -> StateSlot {
    StateSlot((SPARE_STATES + index) as u32)
}

pub struct ScheduledBatch {
    /// A row that is not yet computed comes before its children.
    pub rows: Vec<Row>,
    /// These are in the order of their rows.
    pub logits_requests: Vec<LogitsRequest>,
    pub parents: Arc<Vec<Option<Slot>>>,
    /// There is one for each row if the model has recurrent layers, and otherwise none.
    pub states: Vec<StateLink>,
}

impl ScheduledBatch {
    /// What runs out of memory runs again in halves. Those rewrite any half-written slots, and no
    /// state that they read has been written over.
    pub fn run(&self, model: &mut dyn Forward, monitor: &Monitor) -> Result<Vec<Prediction>> {
        let (mut progress, mut most_rows) = (Progress::default(), self.rows.len());
        let mut predictions = Vec::new();
        while progress.done < self.rows.len() {
            let cut = (most_rows < self.rows.len()).then(|| self.part(progress, most_rows));
            let (part, after) = match &cut {
                Some((part, after)) => (part, *after),
                None => (self, Progress { done: self.rows.len(), carried: None }),
            };
            let Self { rows, logits_requests, parents, states } = part;
            match model.forward(&Batch { rows, logits_requests, parents, states }) {
                Ok(more) => {
                    predictions.extend(more);
                    progress = after;
                }
                Err(error) if !OutOfMemory::caused(&error) => return Err(error),
                Err(error) if rows.len() == 1 => return Err(error).context(TOO_LARGE),
                Err(_) => {
                    monitor.note(HALVED);
                    most_rows = rows.len().div_ceil(2);
                }
            }
        }
        Ok(predictions)
    }

    /// Returns the next rows as a batch, and the progress once it has run. A row whose parent's
    /// state is gone comes after a replay of its ancestors.
    fn part(&self, before: Progress, most_rows: usize) -> (Self, Progress) {
        let stored = |row: usize| match before.carried {
            Some((carried, slot)) if carried == row => Some(slot),
            _ => self.states[row].keep.filter(|_| row < before.done),
        };
        let (mut rows, mut places, mut after) = (Vec::new(), FxHashMap::default(), before);
        while after.done < self.rows.len() && rows.len() < most_rows {
            let is_gone = |row: &usize| !places.contains_key(row) && stored(*row).is_none();
            let replayed = Vec::from_iter(self.ancestors(after.done).take_while(is_gone));
            for row in replayed.into_iter().rev().chain([after.done]).take(most_rows - rows.len()) {
                places.insert(row, rows.len());
                rows.push(row);
            }
            after.done += usize::from(places.contains_key(&after.done));
        }

        let relink = |link: &StateLink| {
            let Previous::Row(parent) = link.previous else { return *link };
            let kept = || Previous::Kept(stored(parent).expect("a parent is replayed or stored"));
            let previous = places.get(&parent).map_or_else(kept, |&place| Previous::Row(place));
            StateLink { previous, ..*link }
        };
        let mut states =
            Vec::from_iter(rows.iter().filter_map(|&row| self.states.get(row).map(relink)));
        if let Some(row) = self.ancestors(after.done).find(|row| places.contains_key(row))
            && self.states[row].keep.is_none()
        {
            let spare = StateSlot(before.carried.map_or(0, |(_, slot)| 1 - slot.0));
            (states[places[&row]].keep, after.carried) = (Some(spare), Some((row, spare)));
        }

        let logits_requests = (self.logits_requests.iter())
            .filter(|request| (before.done..after.done).contains(&request.row))
            .map(|request| LogitsRequest { row: places[&request.row], ..request.clone() });
        let part = Self {
            rows: rows.iter().map(|&row| self.rows[row]).collect(),
            logits_requests: logits_requests.collect(),
            parents: self.parents.clone(),
            states,
        };
        (part, after)
    }

    /// Yields the rows that hand their state down to this one, from its parent up.
    fn ancestors(&self, row: usize) -> impl Iterator<Item = usize> {
        let parent = |&row: &usize| match self.states.get(row)?.previous {
            Previous::Row(parent) => Some(parent),
            Previous::Start | Previous::Kept(_) => None,
        };
        std::iter::successors(parent(&row), parent)
    }
}

/// How far a batch has got that runs in parts.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// The number of its first rows that have run.
    done: usize,
    /// The row whose state is in a spare slot.
    carried: Option<(usize, StateSlot)>,
}
