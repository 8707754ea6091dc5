//! The LM head. Logits exist for one chunk of rows at a time, and never leave the GPU.

use anyhow::{Result, ensure};
use bytemuck::{Pod, Zeroable};

use super::Cuda;
use super::gpu::{WARP, arguments};
use super::matrix::Matrix;
use super::plan::Plan;
use super::rows::Rows;
use crate::upload::{Section, Upload};
use crate::{Batch, LogitsRequest, Prediction};

/// A large GPU needs hundreds of rows to reach its speed.
const CHUNK_LOGITS: usize = 1 << 26;

const WORD: usize = size_of::<u32>();

/// These are `DRAW_THREADS` and the size of a `Draw` in `head.cu`.
const DRAW_THREADS: usize = 256;
const DRAW_BYTES: usize = 4 * WORD;

/// The `Summary` of `head.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Summary {
    best: u32,
    max: f32,
    log_total: f32,
}

/// A batch's requests for logits, as the kernels read them.
pub struct Requests {
    pub count: usize,
    /// The row of each.
    pub rows: Section,
    /// The index of each one's first target, and then the number of all.
    starts: Section,
    targets: Section,
    /// A draw names its request by its index within the chunk.
    draws: Section,
    vocabulary: usize,
}

impl Requests {
    pub(super) fn new(batch: &Batch, vocabulary: usize, upload: &mut Upload) -> Result<Self> {
        let requests = batch.logits_requests;
        let targets = requests.iter().flat_map(|request| request.targets.iter().copied());
        ensure!(requests.iter().all(|request| request.row < batch.rows.len()));
        ensure!(targets.clone().all(|target| (target as usize) < vocabulary));
        let ends = requests.iter().scan(0, |end, request| {
            *end += request.targets.len() as u32;
            Some(*end)
        });
        let in_chunks =
            requests.chunks(chunk_rows(vocabulary)).flat_map(|chunk| chunk.iter().zip(0..));
        let draws = in_chunks.flat_map(|(request, row)| {
            request.draws.iter().flat_map(move |draw| {
                [
                    row,
                    draw.temperature.to_bits(),
                    draw.strip_uniform.to_bits(),
                    draw.token_uniform.to_bits(),
                ]
            })
        });
        Ok(Self {
            count: requests.len(),
            rows: upload.add(requests.iter().map(|request| request.row as u32)),
            starts: upload.add([0].into_iter().chain(ends)),
            targets: upload.add(targets),
            draws: upload.add(draws),
            vocabulary,
        })
    }
}

fn chunk_rows(vocabulary: usize) -> usize {
    1 << CHUNK_LOGITS.div_ceil(vocabulary).ilog2()
}

impl Cuda {
    pub(super) fn predict(
        &self,
        x: &Rows,
        matrix: &Matrix,
        cap: Option<f32>,
        requests: &[LogitsRequest],
        plan: &Plan,
    ) -> Result<Vec<Prediction>> {
        let Requests { count, starts, targets, draws, vocabulary, .. } = plan.requests;
        ensure!(count == requests.len() && x.count == count && matrix.outputs == vocabulary);
        let draws_of =
            |requests: &[LogitsRequest]| requests.iter().map(|own| own.draws.len()).sum::<usize>();
        // One download holds the summaries, the log-probabilities and the drawn tokens.
        let summary_words = count * size_of::<Summary>() / WORD;
        let target_words = requests.iter().map(|request| request.targets.len()).sum::<usize>();
        let words = summary_words + target_words + draws_of(requests);
        let results = self.gpu.alloc(words * WORD)?;
        let logprobs = results.address.plus(summary_words * WORD);

        let (cap, rows, mut first_draw) = (cap.unwrap_or(0.0), chunk_rows(vocabulary), 0);
        for (chunk, first) in requests.chunks(rows).zip((0..).step_by(rows)) {
            let logits = self.multiply(&x.slice(first..first + chunk.len()), matrix, None)?;
            let summaries = results.address.plus(first * size_of::<Summary>());
            let starts = plan.at(starts).plus(first * WORD);
            let arguments = arguments![
                logits.address,
                vocabulary,
                cap,
                starts,
                plan.at(targets),
                summaries,
                logprobs
            ];
            let threads = vocabulary.div_ceil(8).next_multiple_of(WARP).min(WARP * WARP);
            // SAFETY: the plan checked the targets, and the results have room for each.
            unsafe {
                self.gpu.launch(&self.general.log_softmax, [chunk.len(), 1], threads, arguments)
            }?;
            if draws_of(chunk) > 0 {
                let draws = plan.at(draws).plus(first_draw * DRAW_BYTES);
                let drawn = logprobs.plus((target_words + first_draw) * WORD);
                let arguments =
                    arguments![logits.address, vocabulary, cap, summaries, draws, drawn];
                // SAFETY: each draw names a row of this chunk, and the results have room for each.
                unsafe {
                    self.gpu.launch(
                        &self.general.sample,
                        [draws_of(chunk), 1],
                        DRAW_THREADS,
                        arguments,
                    )
                }?;
                first_draw += draws_of(chunk);
            }
        }

        let results = results.read::<u32>(words)?;
        let (summaries, rest) = results.split_at(summary_words);
        let (logprobs, drawn) = rest.split_at(target_words);
        let (mut logprobs, mut drawn) =
            (logprobs.iter().copied().map(f32::from_bits), drawn.iter().copied());
        let summaries = requests.iter().zip(bytemuck::cast_slice::<_, Summary>(summaries));
        Ok(Vec::from_iter(summaries.map(|(request, summary)| {
            let logprobs = Vec::from_iter(logprobs.by_ref().take(request.targets.len()));
            Prediction {
                best: summary.best,
                drawn: drawn.by_ref().take(request.draws.len()).collect(),
                finite: summary.log_total.is_finite() && logprobs.iter().all(|own| own.is_finite()),
                logprobs,
            }
        })))
    }
}
