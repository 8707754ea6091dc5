//! Plain sequences of token ids that share nothing, for running text and for timing.

use std::sync::Arc;

use anyhow::Result;
use corvid_diagnostics::Monitor;
use corvid_kernels::{LogitsRequest, Prediction, Row, Slot};
use corvid_models::Forward;

use super::batch::ScheduledBatch;

/// Each stream owns a run of slots, which a later feed writes over.
pub struct Streams {
    length: usize,
    batch_tokens: usize,
    parents: Arc<Vec<Option<Slot>>>,
    monitor: Monitor,
}

impl Streams {
    pub fn new(count: usize, length: usize, batch_tokens: usize, monitor: &Monitor) -> Self {
        let parent = |slot: usize| (!slot.is_multiple_of(length)).then(|| Slot(slot as u32 - 1));
        let parents = Arc::new((0..count * length).map(parent).collect());
        Self { length, batch_tokens, parents, monitor: monitor.clone() }
    }

    /// Computes each stream's `tokens` from the position `start` on. Each position for which
    /// `targets` returns a list, even an empty one, gets a prediction.
    pub fn feed(
        &self,
        model: &mut dyn Forward,
        start: usize,
        tokens: &[&[u32]],
        targets: impl Fn(usize) -> Option<Vec<u32>>,
    ) -> Result<Vec<Prediction>> {
        let rows = Vec::from_iter(tokens.iter().enumerate().flat_map(|(stream, tokens)| {
            tokens.iter().zip(start..).map(move |(&token, position)| Row {
                token,
                position: position as u32,
                slot: Slot((stream * self.length + position) as u32),
            })
        }));
        let mut predictions = Vec::new();
        for rows in rows.chunks(self.batch_tokens) {
            let logits_requests =
                rows.iter().enumerate().filter_map(|(row, Row { position, .. })| {
                    Some(LogitsRequest {
                        row,
                        targets: targets(*position as usize)?,
                        draws: Vec::new(),
                    })
                });
            let (rows, logits_requests) = (rows.to_vec(), logits_requests.collect());
            let batch = ScheduledBatch { rows, logits_requests, parents: self.parents.clone() };
            predictions.extend(batch.run(model, &self.monitor)?);
            self.monitor.check()?;
        }
        Ok(predictions)
    }
}
