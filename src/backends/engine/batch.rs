//! A batch that is ready for the model. It owns its description, so the tree may change while it runs.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use corvid_diagnostics::Monitor;
use corvid_kernels::{Batch, LogitsRequest, OutOfMemory, Prediction, Row, Slot};
use corvid_models::Forward;

const TOO_LARGE: &str =
    "not even one token fits the device's memory; lower --kv-memory, or pass a smaller --precision";

const HALVED: &str = "a batch ran out of memory, so such batches run in halves; a lower --batch-tokens may be faster";

pub struct ScheduledBatch {
    /// A row that is not yet computed comes before its children.
    pub rows: Vec<Row>,
    /// These are in the order of their rows.
    pub logits_requests: Vec<LogitsRequest>,
    pub parents: Arc<Vec<Option<Slot>>>,
}

impl ScheduledBatch {
    pub fn run(&self, model: &mut dyn Forward, monitor: &Monitor) -> Result<Vec<Prediction>> {
        if self.rows.is_empty() {
            Ok(Vec::new())
        } else {
            self.run_part(model, 0..self.rows.len(), monitor)
        }
    }

    /// A part that runs out of memory runs again in halves, which rewrite any half-written slots.
    fn run_part(
        &self,
        model: &mut dyn Forward,
        part: Range<usize>,
        monitor: &Monitor,
    ) -> Result<Vec<Prediction>> {
        let logits_requests =
            self.logits_requests.iter().filter(|request| part.contains(&request.row));
        let logits_requests = Vec::from_iter(
            logits_requests
                .map(|request| LogitsRequest { row: request.row - part.start, ..request.clone() }),
        );
        let batch = Batch {
            rows: &self.rows[part.clone()],
            logits_requests: &logits_requests,
            parents: &self.parents,
            states: &[],
        };
        let error = match model.forward(&batch) {
            Err(error) if OutOfMemory::caused(&error) => error,
            other => return other,
        };
        if part.len() == 1 {
            return Err(error).context(TOO_LARGE);
        }
        monitor.note(HALVED);
        let middle = part.start.midpoint(part.end);
        let mut predictions = self.run_part(model, part.start..middle, monitor)?;
        predictions.extend(self.run_part(model, middle..part.end, monitor)?);
        Ok(predictions)
    }
}
