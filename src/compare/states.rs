//! A model's final hidden states at the scored positions. With its output layer they give all its
//! logits back, at a small part of the size.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use corvid_kernels::{Batch, Prediction};
use corvid_models::{Forward, Network};

use crate::storage::replace;

/// By a hash of all the tokens up to the position, so that only like is held against like.
#[derive(Default)]
pub struct States(BTreeMap<u64, Vec<f32>>);

impl States {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn shared_with<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = [&'a [f32]; 2]> {
        self.0.iter().filter_map(|(key, ours)| Some([&ours[..], other.0.get(key)?]))
    }

    pub(super) fn save(&self, path: &Path) -> Result<()> {
        replace(path, |out| {
            self.0.iter().try_for_each(|(key, state)| {
                out.write_all(&key.to_le_bytes())?;
                state.iter().try_for_each(|value| out.write_all(&value.to_le_bytes()))
            })
        })
    }

    pub(super) fn read(path: &Path, width: usize) -> Result<Self> {
        let bytes = std::fs::read(path).with_context(|| {
            format!("cannot read {}; run the same command again", path.display())
        })?;
        let records = bytes.chunks_exact(size_of::<u64>() + width * size_of::<f32>());
        let record = |(key, state): (&[u8; 8], &[u8])| {
            (
                u64::from_le_bytes(*key),
                state.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect(),
            )
        };
        Ok(Self(records.filter_map(<[u8]>::split_first_chunk).map(record).collect()))
    }
}

/// Stands in for a network, and keeps the states of all that it is asked.
pub struct Witness<'a> {
    pub network: &'a mut dyn Network,
    pub states: States,
    /// For each slot.
    keys: Vec<u64>,
}

impl<'a> Witness<'a> {
    pub fn new(network: &'a mut dyn Network) -> Self {
        Self { network, states: States::default(), keys: Vec::new() }
    }
}

impl Forward for Witness<'_> {
    fn forward(&mut self, batch: &Batch) -> Result<Vec<Prediction>> {
        let (predictions, states) = self.network.forward_with_states(batch)?;
        self.keys.resize(batch.parents.len(), 0);
        for row in batch.rows {
            let mut hasher = DefaultHasher::new();
            let before = batch.parents[row.slot.index()].map(|parent| self.keys[parent.index()]);
            (before, row.token).hash(&mut hasher);
            self.keys[row.slot.index()] = hasher.finish();
        }
        let states =
            states.chunks(states.len().checked_div(batch.logits_requests.len()).unwrap_or(1));
        for ((query, state), prediction) in
            batch.logits_requests.iter().zip(states).zip(&predictions)
        {
            if prediction.finite {
                self.states.0.insert(self.keys[batch.rows[query.row].slot.index()], state.into());
            }
        }
        Ok(predictions)
    }
}
