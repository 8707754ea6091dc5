//! A batch on its way through the model. It owns its description, so the tree may change meanwhile.

use std::ops::Range;
use std::sync::{Arc, Once};

use anyhow::{Context, Result};
use corvid_kernels::{Batch, LogitsRequest, OutOfMemory, Prediction, Row, Slot};
use corvid_models::Forward;

use crate::text::notice;

const TOO_LARGE: &str =
    "not even one token fits the device's memory; lower --kv-memory, or pass a smaller --precision";

pub struct Flight {
    /// A row that is not yet computed comes before its children.
    pub rows: Vec<Row>,
    /// In order of row.
    pub queries: Vec<LogitsRequest>,
    pub parents: Arc<Vec<Option<Slot>>>,
}

impl Flight {
    pub fn run(&self, model: &mut dyn Forward) -> Result<Vec<Prediction>> {
        if self.rows.is_empty() { Ok(Vec::new()) } else { self.run_part(model, 0..self.rows.len()) }
    }

    /// Out of memory, runs each half apart. A slot that the failure left half written is written again.
    fn run_part(&self, model: &mut dyn Forward, part: Range<usize>) -> Result<Vec<Prediction>> {
        static TOLD: Once = Once::new();
        let queries = self.queries.iter().filter(|query| part.contains(&query.row));
        let queries = Vec::from_iter(
            queries.map(|query| LogitsRequest { row: query.row - part.start, ..query.clone() }),
        );
        let batch = Batch {
            rows: &self.rows[part.clone()],
            logits_requests: &queries,
            parents: &self.parents,
        };
        let error = match model.forward(&batch) {
            Err(error) if OutOfMemory::caused(&error) => error,
            other => return other,
        };
        if part.len() == 1 {
            return Err(error).context(TOO_LARGE);
        }
        TOLD.call_once(|| {
            notice(format!(
                "note: a batch of {} tokens ran out of memory, so such batches run in halves; a lower --batch-tokens may be faster",
                part.len()
            ))
        });
        let middle = part.start.midpoint(part.end);
        let mut predictions = self.run_part(model, part.start..middle)?;
        predictions.extend(self.run_part(model, middle..part.end)?);
        Ok(predictions)
    }
}
