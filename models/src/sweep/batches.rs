//! Whole sequences, packed into batches.

use corvid_kernels::{Batch, Previous, Row, Slot, StateLink};

use crate::decoder::Hidden;

#[derive(Debug, Clone)]
pub struct Sequence {
    /// There is at least one, and each is in the model's vocabulary and context.
    pub tokens: Vec<u32>,
    /// What the model predicts after this position, and after each later one, is compared.
    pub first_scored: usize,
}

impl Sequence {
    pub fn scored(&self) -> usize {
        self.tokens.len() - self.first_scored
    }
}

pub struct Batches(Vec<Packed>);

#[derive(Default)]
struct Packed {
    rows: Vec<Row>,
    parents: Vec<Option<Slot>>,
    states: Vec<StateLink>,
    scored: Vec<usize>,
}

impl Batches {
    /// A sequence of more than `batch_tokens` is a batch by itself.
    pub fn new(sequences: &[Sequence], batch_tokens: usize, is_recurrent: bool) -> Self {
        let mut batches = Vec::<Packed>::new();
        for sequence in sequences {
            let length = sequence.tokens.len();
            if batches.last().is_none_or(|last| last.rows.len() + length > batch_tokens) {
                batches.push(Packed::default());
            }
            let Packed { rows, parents, states, scored } = batches.last_mut().expect("one is open");
            scored.extend(rows.len() + sequence.first_scored..rows.len() + length);
            for (&token, position) in sequence.tokens.iter().zip(0..) {
                let parent = (position > 0).then(|| rows.len() - 1);
                let previous = parent.map_or(Previous::Start, Previous::Row);
                states.extend(is_recurrent.then_some(StateLink { previous, keep: None }));
                parents.push(parent.map(|row| rows[row].slot));
                rows.push(Row { token, position, slot: Slot(rows.len() as u32) });
            }
        }
        Self(batches)
    }

    pub fn iter(&self) -> impl Iterator<Item = Batch<'_>> {
        self.0.iter().map(|Packed { rows, parents, states, .. }| Batch {
            rows,
            logits_requests: &[],
            parents,
            states,
        })
    }

    /// Returns the rows of the positions that are scored, one after another.
    pub fn scored(&self, hidden: &[Hidden], width: usize) -> Vec<f32> {
        let rows = self.0.iter().zip(hidden).flat_map(|(batch, hidden)| {
            batch.scored.iter().map(move |row| &hidden.values[row * width..][..width])
        });
        Vec::from_iter(rows).concat()
    }
}
