//! Plain sequences of token ids that share nothing, for running text and for timing.

use std::sync::Arc;

use anyhow::{Result, ensure};
use corvid_diagnostics::Monitor;
use corvid_kernels::{LogitsRequest, Prediction, Previous, Row, Slot, StateLink};
use corvid_models::Forward;

use super::batch::{ScheduledBatch, state_slot};
use super::{Limits, STATES_PER_GENERATION};

/// Each stream owns a run of slots, which a later feed writes over.
pub struct Streams {
    length: usize,
    batch_tokens: usize,
    parents: Arc<Vec<Option<Slot>>>,
    /// There is one for each stream if the model has recurrent layers.
    tips: Vec<Tip>,
    monitor: Monitor,
}

/// A stream's recurrent state, which goes back and forth between two slots.
#[derive(Clone, Copy, Default)]
struct Tip {
    tokens: u32,
    side: usize,
}

impl Streams {
    pub fn new(count: usize, length: usize, limits: Limits, monitor: &Monitor) -> Self {
        let parent = |slot: usize| (!slot.is_multiple_of(length)).then(|| Slot(slot as u32 - 1));
        let parents = Arc::new((0..count * length).map(parent).collect());
        let tips = vec![Tip::default(); limits.states.map_or(0, |_| count)];
        Self { length, batch_tokens: limits.batch_tokens, parents, tips, monitor: monitor.clone() }
    }

    /// Computes each stream's `tokens` from the position `start` on. Each position for which
    /// `targets` returns a list, even an empty one, gets a prediction. With recurrent layers, a
    /// stream must start anew or go on from its last token.
    pub fn feed(
        &mut self,
        model: &mut dyn Forward,
        start: usize,
        tokens: &[&[u32]],
        targets: impl Fn(usize) -> Option<Vec<u32>>,
    ) -> Result<Vec<Prediction>> {
        let length = self.length;
        let rows = Vec::from_iter(tokens.iter().enumerate().flat_map(|(stream, tokens)| {
            tokens.iter().zip(start..).map(move |(&token, position)| Row {
                token,
                position: position as u32,
                slot: Slot((stream * length + position) as u32),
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
            let states = self.link_states(&rows)?;
            let batch =
                ScheduledBatch { rows, logits_requests, parents: self.parents.clone(), states };
            predictions.extend(batch.run(model, &self.monitor)?);
            self.monitor.check()?;
        }
        Ok(predictions)
    }

    fn link_states(&mut self, rows: &[Row]) -> Result<Vec<StateLink>> {
        let (mut links, stream_of) = (Vec::new(), |row: &Row| row.slot.index() / self.length);
        for run in rows.chunk_by(|a, b| stream_of(a) == stream_of(b)) {
            let (stream, start, first) = (stream_of(&run[0]), run[0].position, links.len());
            let Some(tip) = self.tips.get_mut(stream) else { break };
            ensure!([0, tip.tokens].contains(&start), "a stream has no state at position {start}");
            let slot = |side| state_slot(STATES_PER_GENERATION * stream + side);
            links.extend((0..run.len()).map(|index| StateLink {
                previous: match index {
                    0 if start == 0 => Previous::Start,
                    0 => Previous::Kept(slot(tip.side)),
                    _ => Previous::Row(first + index - 1),
                },
                keep: (index + 1 == run.len()).then(|| slot(1 - tip.side)),
            }));
            *tip = Tip { tokens: start + run.len() as u32, side: 1 - tip.side };
        }
        Ok(links)
    }
}
