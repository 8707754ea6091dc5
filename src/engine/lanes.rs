//! Plain sequences of token ids that share nothing, for running text and for timing.

use std::sync::Arc;

use anyhow::Result;
use corvid_kernels::{LogitsRequest, Prediction, Row, Slot};
use corvid_models::Forward;

use super::flight::Flight;

/// Each lane owns a run of slots, which a later feed writes over.
pub struct Lanes {
    length: usize,
    batch_tokens: usize,
    parents: Arc<Vec<Option<Slot>>>,
}

impl Lanes {
    pub fn new(count: usize, length: usize, batch_tokens: usize) -> Self {
        let parent = |slot: usize| (!slot.is_multiple_of(length)).then(|| Slot(slot as u32 - 1));
        Self { length, batch_tokens, parents: Arc::new((0..count * length).map(parent).collect()) }
    }

    /// Computes each lane's `tokens` from the position `start` on. There is a prediction for each
    /// position that `targets` gives some for, even none.
    pub fn feed(
        &self,
        model: &mut dyn Forward,
        start: usize,
        tokens: &[&[u32]],
        targets: impl Fn(usize) -> Option<Vec<u32>>,
    ) -> Result<Vec<Prediction>> {
        let rows = Vec::from_iter(tokens.iter().enumerate().flat_map(|(lane, tokens)| {
            tokens.iter().zip(start..).map(move |(&token, position)| Row {
                token,
                position: position as u32,
                slot: Slot((lane * self.length + position) as u32),
            })
        }));
        let mut predictions = Vec::new();
        for rows in rows.chunks(self.batch_tokens) {
            let queries = rows.iter().enumerate().filter_map(|(row, Row { position, .. })| {
                Some(LogitsRequest {
                    row,
                    targets: targets(*position as usize)?,
                    draws: Vec::new(),
                })
            });
            let (rows, queries) = (rows.to_vec(), queries.collect());
            predictions.extend(Flight { rows, queries, parents: self.parents.clone() }.run(model)?);
        }
        Ok(predictions)
    }
}
