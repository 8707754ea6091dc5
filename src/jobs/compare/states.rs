//! A model's final hidden states at the scored positions. With its output layer they give all its
//! logits back, at a small part of the size.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use corvid_kernels::{Batch, Prediction};
use corvid_models::{Forward, Network};

use crate::records::storage::replace;

/// A state's key is a hash of all the tokens up to it, so only equal contexts are compared.
#[derive(Default)]
pub struct HiddenStates(BTreeMap<u64, Vec<f32>>);

impl HiddenStates {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Takes all the states of `more`.
    pub fn append(&mut self, more: &mut Self) {
        self.0.extend(std::mem::take(&mut more.0));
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

    pub(super) fn read(path: &Path, hidden_size: usize) -> Result<Self> {
        let bytes = std::fs::read(path).with_context(|| {
            format!("cannot read {}; run the same command again", path.display())
        })?;
        let records = bytes.chunks_exact(size_of::<u64>() + hidden_size * size_of::<f32>());
        let record = |(key, state): (&[u8; 8], &[u8])| {
            (
                u64::from_le_bytes(*key),
                state.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect(),
            )
        };
        Ok(Self(records.filter_map(<[u8]>::split_first_chunk).map(record).collect()))
    }
}

/// Wraps a network, and keeps the hidden state of every row that logits are asked for.
pub struct StateRecorder<'a> {
    pub network: &'a mut dyn Network,
    pub states: HiddenStates,
    /// Only the positions that are multiples of this are kept.
    pub stride: usize,
    /// The key of the context that ends in each KV slot.
    keys: Vec<u64>,
}

impl<'a> StateRecorder<'a> {
    pub fn new(network: &'a mut dyn Network) -> Self {
        Self { network, states: HiddenStates::default(), stride: 1, keys: Vec::new() }
    }
}

impl Forward for StateRecorder<'_> {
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
        for ((request, state), prediction) in
            batch.logits_requests.iter().zip(states).zip(&predictions)
        {
            let row = batch.rows[request.row];
            if prediction.finite && (row.position as usize).is_multiple_of(self.stride) {
                self.states.0.insert(self.keys[row.slot.index()], state.into());
            }
        }
        Ok(predictions)
    }
}
