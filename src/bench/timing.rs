//! The timed loops.

use std::time::Instant;

use anyhow::Result;
use corvid_models::Forward;
use serde::{Deserialize, Serialize};

use crate::engine::Lanes;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(tag = "test", rename_all = "snake_case")]
pub enum Test {
    /// A prompt, with logits for its last token alone. `depth` tokens precede it, untimed.
    Prefill { tokens: usize, depth: usize },
    /// One token after another, with logits for each, in `streams` sequences at once.
    Decode { tokens: usize, depth: usize, streams: usize },
    /// Real tasks, from their prompts to their graded trials.
    Scoring,
}

impl Test {
    /// `None` for the one that runs tasks.
    pub fn feed(self) -> Option<Feed> {
        match self {
            Self::Prefill { tokens, depth } => {
                Some(Feed { streams: 1, depth, tokens, step: tokens })
            }
            Self::Decode { tokens, depth, streams } => {
                Some(Feed { streams, depth, tokens, step: 1 })
            }
            Self::Scoring => None,
        }
    }
}

/// Made-up sequences: `depth` tokens untimed, and then `tokens` more, `step` at a time.
#[derive(Clone, Copy)]
pub struct Feed {
    pub streams: usize,
    depth: usize,
    tokens: usize,
    step: usize,
}

/// One repeat of one test.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sample {
    /// Of each step of a decode, or of the whole.
    pub seconds: Vec<f64>,
    pub tokens_computed: u64,
    pub tokens_requested: u64,
    pub items: usize,
}

impl Feed {
    pub fn length(self) -> usize {
        self.depth.saturating_add(self.tokens)
    }

    /// llama-bench's: the whole prompt, or one token.
    pub fn warm_up(self) -> Self {
        Self { depth: 0, tokens: self.step, ..self }
    }

    /// Every step ends by reading a prediction, which waits for the device.
    pub fn time(
        self,
        model: &mut dyn Forward,
        vocabulary: usize,
        batch_tokens: usize,
    ) -> Result<Sample> {
        let (Self { streams, depth, step, .. }, length) = (self, self.length());
        // Knuth's multiplier scatters them over the vocabulary.
        let token = |index: usize| (index as u64 * 2_654_435_761 % vocabulary as u64) as u32;
        let tokens = Vec::from_iter((1..=streams * length).map(token));
        let lanes = Lanes::new(streams, length, batch_tokens);
        let mut feed = |start: usize, end: usize| {
            let parts = Vec::from_iter(tokens.chunks(length).map(|lane| &lane[start..end]));
            let clock = Instant::now();
            lanes.feed(model, start, &parts, |position| (position + 1 == end).then(Vec::new))?;
            Ok(clock.elapsed().as_secs_f64())
        };
        feed(0, depth)?;
        let seconds = (depth..length).step_by(step).map(|start| feed(start, start + step));
        let count = (streams * (length - depth)) as u64;
        let seconds = seconds.collect::<Result<_>>()?;
        Ok(Sample { seconds, tokens_computed: count, tokens_requested: count, items: 0 })
    }
}

#[cfg(test)]
mod tests {
    use corvid_kernels::{Batch, Prediction};

    use super::*;

    /// Each batch's first position, rows and queries.
    struct Log(Vec<[usize; 3]>);

    impl Forward for Log {
        fn forward(
            &mut self,
            Batch { rows, logits_requests: queries, .. }: &Batch,
        ) -> Result<Vec<Prediction>> {
            self.0.push([rows[0].position as usize, rows.len(), queries.len()]);
            Ok(vec![Prediction::default(); queries.len()])
        }
    }

    #[test]
    fn the_work_is_llama_benchs() {
        let run = |test: Test| {
            let mut log = Log(Vec::new());
            let sample = test.feed().unwrap().time(&mut log, 100, 8).unwrap();
            (log.0, sample.seconds.len(), sample.tokens_computed)
        };
        let prefill = run(Test::Prefill { tokens: 12, depth: 3 });
        assert_eq!(prefill, (vec![[0, 3, 1], [3, 8, 0], [11, 4, 1]], 1, 12));
        let decode = run(Test::Decode { tokens: 3, depth: 0, streams: 2 });
        assert_eq!(decode, (vec![[0, 2, 2], [1, 2, 2], [2, 2, 2]], 3, 6));
    }
}
