//! The LM head. Logits exist for one chunk of rows at a time, and never leave the device.

use std::ops::Range;

use anyhow::Result;
use candle_core::{DType, Tensor};

use super::checked::{Checked, Reduction};
use super::device_batch::DeviceBatch;
use super::matrix::Matrix;
use super::{Portable, soft_cap};
use crate::draw::STRIP;
use crate::upload::{Section, Upload};
use crate::{Backend, Draw, LogitsRequest, Prediction};

const CHUNK_LOGITS: usize = 1 << 24;

/// The requests whose logits exist at one time.
pub struct Chunk {
    requests: Range<usize>,
    /// Each target's index among the chunk's logits.
    targets: Section,
    /// The draws and the row of each, in sets no larger than a chunk.
    draws: Vec<(Vec<Draw>, Section)>,
}

impl Chunk {
    pub(super) fn split(
        requests: &[LogitsRequest],
        vocabulary: usize,
        upload: &mut Upload,
    ) -> Vec<Self> {
        let rows = CHUNK_LOGITS.div_ceil(vocabulary);
        Vec::from_iter(requests.chunks(rows).zip((0..).step_by(rows)).map(|(requests, first)| {
            let numbered = || requests.iter().zip(0u32..);
            let targets = numbered().flat_map(|(request, row)| {
                request.targets.iter().map(move |target| row * vocabulary as u32 + target)
            });
            let draws = Vec::from_iter(
                numbered()
                    .flat_map(|(request, row)| request.draws.iter().map(move |&draw| (draw, row))),
            );
            let targets = upload.add(targets);
            let draws = draws.chunks(rows).map(|draws| {
                let (draws, rows): (_, Vec<_>) = draws.iter().copied().unzip();
                (draws, upload.add(rows))
            });
            Self { requests: first..first + requests.len(), targets, draws: draws.collect() }
        }))
    }
}

impl Portable {
    pub(super) fn predict(
        &self,
        x: &Tensor,
        matrix: &Matrix,
        cap: Option<f32>,
        requests: &[LogitsRequest],
        chunks: &[Chunk],
        batch: &DeviceBatch,
    ) -> Result<Vec<Prediction>> {
        let (mut summaries, mut targets, mut drawn) = (Vec::new(), Vec::new(), Vec::new());
        for chunk in chunks {
            let x = x.narrow(0, chunk.requests.start, chunk.requests.len())?;
            let logits = soft_cap(matrix.multiply(&x)?, cap)?;
            summaries.push(self.summarize(&logits)?.flatten_all()?);
            if !chunk.targets.is_empty() {
                targets.push(logits.flatten_all()?.take_rows(&batch.get(&chunk.targets)?)?);
            }
            for (draws, rows) in &chunk.draws {
                drawn.push(self.sample(&logits.take_rows(&batch.get(rows)?)?, draws)?);
            }
        }
        let values = self.download(&Tensor::cat(&[summaries, targets, drawn].concat(), 0)?)?;

        let (summaries, rest) = values.split_at(2 * requests.len());
        let (targets, drawn) =
            rest.split_at(requests.iter().map(|request| request.targets.len()).sum());
        let (mut targets, mut drawn) = (targets.iter(), drawn.iter());
        let token = |number: f32| (number as u32).min(matrix.outputs() as u32 - 1);
        let summaries = requests.iter().zip(summaries.as_chunks().0);
        Ok(Vec::from_iter(summaries.map(|(request, &[best, log_total])| {
            let logits = targets.by_ref().take(request.targets.len());
            let logprobs = Vec::from_iter(logits.map(|logit| logit - log_total));
            Prediction {
                best: token(best),
                drawn: drawn.by_ref().take(request.draws.len()).copied().map(token).collect(),
                finite: log_total.is_finite() && logprobs.iter().all(|p| p.is_finite()),
                logprobs,
            }
        })))
    }

    /// Returns `[rows, 2]`: each row's best token and its log-sum-exp.
    fn summarize(&self, logits: &Tensor) -> Result<Tensor> {
        let (vocabulary, max) = (logits.dim(1)?, logits.reduce(Reduction::Max)?);
        let log_total = (logits.broadcast_sub(&max)?.exp()?.reduce(Reduction::Sum)?.log()? + &max)?;
        let penalties = (logits.broadcast_lt(&max)?.cast(DType::F32)? * vocabulary as f64)?;
        let best = penalties.broadcast_add(&self.arange(vocabulary)?)?.reduce(Reduction::Min)?;
        Ok(Tensor::cat(&[best, log_total], 1)?)
    }

    /// Samples one token for each draw from its own row of `logits`, as [`crate::draw`] describes.
    fn sample(&self, logits: &Tensor, draws: &[Draw]) -> Result<Tensor> {
        let (count, vocabulary) = logits.dims2()?;
        let numbers = draws
            .iter()
            .flat_map(|draw| [draw.temperature, draw.strip_uniform, draw.token_uniform]);
        let numbers =
            Tensor::from_iter(numbers, logits.device())?.reshape((count, 3))?.chunk(3, 1)?;
        let strips = vocabulary.div_ceil(STRIP);
        let masses = (logits.broadcast_sub(&logits.reduce(Reduction::Max)?)?)
            .broadcast_div(&numbers[0])?
            .exp()?
            .pad_with_zeros(1, 0, strips * STRIP - vocabulary)?
            .reshape((count * strips, STRIP))?;
        let strip = self
            .inverse_cdf(&masses.reduce(Reduction::Sum)?.reshape((count, strips))?, &numbers[1])?;
        let places = ((self.arange(count)? * strips as f64)? + &strip)?.cast(DType::U32)?;
        let offset = self.inverse_cdf(&masses.take_rows(&places)?, &numbers[2])?;
        Ok(((strip * STRIP as f64)? + offset)?)
    }

    /// Computes [`crate::draw::inverse_cdf`] for each row. The running sums are a product with a
    /// triangle of ones.
    fn inverse_cdf(&self, masses: &Tensor, uniforms: &Tensor) -> Result<Tensor> {
        let count = masses.dim(1)?;
        let indices = self.arange(count)?;
        let sums = masses
            .checked_matmul(&indices.unsqueeze(1)?.broadcast_le(&indices)?.cast(DType::F32)?)?;
        let goals = (sums.narrow(1, count - 1, 1)? * uniforms)?;
        Ok(sums.broadcast_lt(&goals)?.cast(DType::F32)?.reduce(Reduction::Sum)?.squeeze(1)?)
    }

    fn arange(&self, count: usize) -> Result<Tensor> {
        self.tables.borrow_mut().arange(count, &self.device.candle)
    }
}
