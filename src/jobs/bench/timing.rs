//! Times prefill and decode on made-up tokens.

use std::time::Instant;

use anyhow::Result;
use corvid_diagnostics::Monitor;
use corvid_models::Forward;

use crate::backends::GpuMeter;
use crate::backends::engine::{Limits, Streams};
use crate::records::speed::{Sample, Test};

/// Made-up sequences: `depth` tokens untimed, and then `tokens` more, `step` at a time.
#[derive(Clone, Copy)]
pub struct SyntheticInput {
    pub streams: usize,
    depth: usize,
    tokens: usize,
    step: usize,
}

impl SyntheticInput {
    /// The test that runs tasks has none.
    pub fn of(test: &Test) -> Option<Self> {
        match *test {
            Test::Prefill { tokens, depth } => {
                Some(Self { streams: 1, depth, tokens, step: tokens })
            }
            Test::Decode { tokens, depth, streams } => {
                Some(Self { streams, depth, tokens, step: 1 })
            }
            Test::Scoring { .. } => None,
        }
    }

    pub fn length(self) -> usize {
        self.depth.saturating_add(self.tokens)
    }

    /// As in llama-bench, the warm-up is the whole prompt, or one token.
    pub fn warm_up(self) -> Self {
        Self { depth: 0, tokens: self.step, ..self }
    }

    /// Every step ends by reading a prediction, which waits for the device.
    pub fn time(
        self,
        model: &mut dyn Forward,
        vocabulary: usize,
        limits: Limits,
        gpus: &GpuMeter,
        monitor: &Monitor,
    ) -> Result<Sample> {
        let (Self { streams, depth, step, .. }, length) = (self, self.length());
        // Knuth's multiplier scatters them over the vocabulary.
        let token = |index: usize| (index as u64 * 2_654_435_761 % vocabulary as u64) as u32;
        let tokens = Vec::from_iter((1..=streams * length).map(token));
        let mut sequences = Streams::new(streams, length, limits, monitor);
        let mut feed = |start: usize, end: usize| {
            let parts = Vec::from_iter(tokens.chunks(length).map(|stream| &stream[start..end]));
            let clock = Instant::now();
            sequences
                .feed(model, start, &parts, |position| (position + 1 == end).then(Vec::new))?;
            Ok(clock.elapsed().as_secs_f64())
        };
        feed(0, depth)?;
        let seconds = (depth..length).step_by(step).map(|start| feed(start, start + step));
        let count = (streams * (length - depth)) as u64;
        let (seconds, joules) = gpus.measure(|| seconds.collect())?;
        Ok(Sample {
            seconds,
            tokens_computed: count,
            tokens_requested: count,
            joules,
            ..Sample::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use corvid_kernels::{Batch, Prediction};

    use super::*;

    /// Each batch's first position, rows and logits requests.
    struct Log(Vec<[usize; 3]>);

    impl Forward for Log {
        fn forward(
            &mut self,
            Batch { rows, logits_requests, .. }: &Batch,
        ) -> Result<Vec<Prediction>> {
            self.0.push([rows[0].position as usize, rows.len(), logits_requests.len()]);
            Ok(vec![Prediction::default(); logits_requests.len()])
        }
    }

    #[test]
    fn the_work_is_llama_benchs() {
        let limits = Limits {
            batch_tokens: 8,
            kv_tokens: 99,
            kv_is_strict: false,
            states: None,
            overlap: false,
            thin_batch: 0,
        };
        let run = |test: Test| {
            let mut log = Log(Vec::new());
            let sample = SyntheticInput::of(&test)
                .unwrap()
                .time(&mut log, 100, limits, &GpuMeter::default(), &Monitor::default())
                .unwrap();
            (log.0, sample.seconds.len(), sample.tokens_computed)
        };
        let prefill = run(Test::Prefill { tokens: 12, depth: 3 });
        assert_eq!(prefill, (vec![[0, 3, 1], [3, 8, 0], [11, 4, 1]], 1, 12));
        let decode = run(Test::Decode { tokens: 3, depth: 0, streams: 2 });
        assert_eq!(decode, (vec![[0, 2, 2], [1, 2, 2], [2, 2, 2]], 3, 6));
    }
}
