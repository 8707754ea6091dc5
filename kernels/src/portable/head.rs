//! The output layer. Logits exist for one chunk of rows at a time, and never leave the device.

use std::ops::Range;

use anyhow::Result;
use candle_core::{DType, Tensor};

use super::checked::{Checked, Fold};
use super::{Matrix, Plan, Portable, Section, Upload, soft_cap};
use crate::cuda::Kernel;
use crate::draw::STRIP;
use crate::{Backend, Device, Draw, Platform, Prediction, Query};

/// Queries whose logits exist at one time.
pub struct Chunk {
    queries: Range<usize>,
    /// Each target's place among the chunk's logits.
    targets: Section,
    /// The draws and the row of each, no more at once than a chunk may have rows.
    draws: Vec<(Vec<Draw>, Section)>,
}

impl Chunk {
    pub(super) fn cut(
        queries: &[Query],
        vocabulary: usize,
        device: &Device,
        upload: &mut Upload,
    ) -> Vec<Self> {
        // A large GPU needs hundreds of rows to reach its speed.
        let most_logits: usize =
            if device.platform() == Some(Platform::Cuda) { 1 << 26 } else { 1 << 24 };
        let rows = most_logits.div_ceil(vocabulary);
        Vec::from_iter(queries.chunks(rows).zip((0..).step_by(rows)).map(|(queries, first)| {
            let numbered = || queries.iter().zip(0u32..);
            let targets = numbered().flat_map(|(query, row)| {
                query.targets.iter().map(move |target| row * vocabulary as u32 + target)
            });
            let draws = Vec::from_iter(
                numbered()
                    .flat_map(|(query, row)| query.draws.iter().map(move |&draw| (draw, row))),
            );
            let targets = upload.add(targets);
            let draws = draws.chunks(rows).map(|draws| {
                let (draws, rows): (_, Vec<_>) = draws.iter().copied().unzip();
                (draws, upload.add(rows))
            });
            Self { queries: first..first + queries.len(), targets, draws: draws.collect() }
        }))
    }
}

impl Portable {
    pub(super) fn predict(
        &self,
        x: &Tensor,
        matrix: &Matrix,
        cap: Option<f32>,
        queries: &[Query],
        plan: &Plan,
    ) -> Result<Vec<Prediction>> {
        let (mut summaries, mut targets, mut drawn) = (Vec::new(), Vec::new(), Vec::new());
        for chunk in &plan.chunks {
            let x = x.narrow(0, chunk.queries.start, chunk.queries.len())?;
            let logits = soft_cap(matrix.multiply(self, &x)?, cap)?;
            summaries.push(self.summarize(&logits)?.flatten_all()?);
            if !chunk.targets.is_empty() {
                targets.push(logits.flatten_all()?.take_rows(&plan.get(&chunk.targets)?)?);
            }
            for (draws, rows) in &chunk.draws {
                drawn.push(self.sample(&logits.take_rows(&plan.get(rows)?)?, draws)?);
            }
        }
        let values = self.download(&Tensor::cat(&[summaries, targets, drawn].concat(), 0)?)?;

        let (summaries, rest) = values.split_at(2 * queries.len());
        let (targets, drawn) = rest.split_at(queries.iter().map(|query| query.targets.len()).sum());
        let (mut targets, mut drawn) = (targets.iter(), drawn.iter());
        let token = |number: f32| (number as u32).min(matrix.outputs() as u32 - 1);
        let summaries = queries.iter().zip(summaries.as_chunks().0);
        Ok(Vec::from_iter(summaries.map(|(query, &[best, log_total])| {
            let logits = targets.by_ref().take(query.targets.len());
            let logprobs = Vec::from_iter(logits.map(|logit| logit - log_total));
            Prediction {
                best: token(best),
                drawn: drawn.by_ref().take(query.draws.len()).copied().map(token).collect(),
                finite: log_total.is_finite() && logprobs.iter().all(|p| p.is_finite()),
                logprobs,
            }
        })))
    }

    /// `[rows, 2]`: each row's best token and its log-sum-exp.
    pub(crate) fn summarize(&self, logits: &Tensor) -> Result<Tensor> {
        if let Some(tuned) = self.tuned(Kernel::LogProbs) {
            return tuned.summarize(logits);
        }
        let (vocabulary, max) = (logits.dim(1)?, logits.fold(Fold::Max)?);
        let log_total = (logits.broadcast_sub(&max)?.exp()?.fold(Fold::Sum)?.log()? + &max)?;
        let handicaps = (logits.broadcast_lt(&max)?.cast(DType::F32)? * vocabulary as f64)?;
        let best = handicaps.broadcast_add(&self.counting(vocabulary)?)?.fold(Fold::Min)?;
        Ok(Tensor::cat(&[best, log_total], 1)?)
    }

    /// One token for each draw, from its own row of `logits`, as [`crate::draw`] describes.
    fn sample(&self, logits: &Tensor, draws: &[Draw]) -> Result<Tensor> {
        let (count, vocabulary) = logits.dims2()?;
        let numbers = draws.iter().flat_map(|draw| [draw.temperature, draw.coarse, draw.fine]);
        let numbers =
            Tensor::from_iter(numbers, logits.device())?.reshape((count, 3))?.chunk(3, 1)?;
        let strips = vocabulary.div_ceil(STRIP);
        let masses = (logits.broadcast_sub(&logits.fold(Fold::Max)?)?)
            .broadcast_div(&numbers[0])?
            .exp()?
            .pad_with_zeros(1, 0, strips * STRIP - vocabulary)?
            .reshape((count * strips, STRIP))?;
        let strip = self.pick(&masses.fold(Fold::Sum)?.reshape((count, strips))?, &numbers[1])?;
        let places = ((self.counting(count)? * strips as f64)? + &strip)?.cast(DType::U32)?;
        let offset = self.pick(&masses.take_rows(&places)?, &numbers[2])?;
        Ok(((strip * STRIP as f64)? + offset)?)
    }

    /// [`crate::draw::pick`] for each row. The running sums are a product with a triangle of ones.
    fn pick(&self, masses: &Tensor, uniforms: &Tensor) -> Result<Tensor> {
        let count = masses.dim(1)?;
        let indices = self.counting(count)?;
        let sums =
            masses.times(&indices.unsqueeze(1)?.broadcast_le(&indices)?.cast(DType::F32)?)?;
        let goals = (sums.narrow(1, count - 1, 1)? * uniforms)?;
        Ok(sums.broadcast_lt(&goals)?.cast(DType::F32)?.fold(Fold::Sum)?.squeeze(1)?)
    }

    fn counting(&self, count: usize) -> Result<Tensor> {
        self.tables.borrow_mut().counting(count, &self.device.candle)
    }
}
