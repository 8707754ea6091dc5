//! Perplexity on running text, by the rule of llama.cpp's `llama-perplexity`.

use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, refuse};
use corvid_kernels::Prediction;
use corvid_models::{Forward, Model, Network};
use encoding_rs_io::DecodeReaderBytes;
use serde::{Deserialize, Serialize};

use super::states::Witness;
use super::{Shelf, Stamp, TextScore};
use crate::engine::Lanes;
use crate::run::Progress;
use crate::text::notice;

/// The shortest window with a token to score.
const SHORTEST: usize = 3;

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(1);

/// Each is read apart, and scored on its second half.
#[derive(Hash)]
pub struct Windows(Vec<Vec<u32>>);

impl Windows {
    /// What is left after the last whole window is dropped, unless it is all that there is.
    pub fn read(path: &Path, model: &Model, length: usize) -> Result<Self> {
        let (shown, mut text) = (path.display(), String::new());
        if path.exists() && !path.is_file() {
            refuse!("{shown} is no plain file, and every side must read it; save the text to one");
        }
        std::fs::File::open(path)
            .and_then(|file| DecodeReaderBytes::new(file).read_to_string(&mut text))
            .or_refuse(|cause| {
                format!("cannot read {shown}: {cause}; pass a text file in UTF-8")
            })?;
        let tokens = model.tokenizer.encode_with_bos(&text)?;
        let length = length.min(model.architecture.context).min(tokens.len());
        let opening = model.tokenizer.bos_tokens();
        if length < SHORTEST.max(2 * opening.len()) {
            refuse!(
                "{shown} gives windows of only {length} tokens; pass a longer text, or raise --text-window"
            );
        } else if tokens.iter().any(|&token| token as usize >= model.architecture.vocabulary) {
            refuse!(
                "{shown} holds a token that the model has no row for; remove any special tokens from it"
            );
        }
        Ok(Self(
            tokens
                .chunks_exact(length)
                .map(|window| [opening, &window[opening.len()..]].concat())
                .collect(),
        ))
    }

    /// Shelves the states of the first windows, until it has so many `positions`. From there on,
    /// it goes on where an earlier call stopped.
    pub fn score(
        &self,
        network: &mut dyn Network,
        batch_tokens: usize,
        positions: usize,
        (shelf, stamp): (&Shelf, Stamp),
    ) -> Result<TextScore> {
        let (length, mut tally) =
            (self.0[0].len(), shelf.bookmark::<Tally>(stamp).unwrap_or_default());
        if tally.windows > 0 {
            notice(format!("kept {} of the text's {} windows", tally.windows, self.0.len()));
        }
        let (lanes, mut witness) = (Lanes::new(1, length, batch_tokens), Witness::new(network));
        let mut marked = (tally.windows > 0).then(Instant::now);
        let mut progress = Progress::new(self.0.len(), tally.windows, "windows")?;
        for (window, done) in self.0.iter().skip(tally.windows).zip(1..) {
            let model: &mut dyn Forward =
                if tally.tokens < positions { &mut witness } else { witness.network };
            let next =
                |position: usize| (position >= length / 2).then(|| vec![window[position + 1]]);
            tally.add(lanes.feed(model, 0, &[&window[..length - 1]], next)?)?;
            let is_due = marked.is_none_or(|time| time.elapsed() >= BOOKMARK_INTERVAL);
            if (is_due && tally.tokens >= positions) || tally.windows == self.0.len() {
                if marked.is_none() {
                    shelf.put_states(stamp, &witness.states)?;
                }
                shelf.put_bookmark(stamp, &tally)?;
                marked = Some(Instant::now());
            }
            progress.finish_one();
            progress.show(done * (length - 1) as u64);
        }
        let Tally { surprise, tokens, .. } = tally;
        Ok(TextScore { perplexity: (surprise / tokens as f64).exp(), tokens, divergence: None })
    }
}

/// Over the windows that are done.
#[derive(Default, Serialize, Deserialize)]
struct Tally {
    windows: usize,
    tokens: usize,
    /// In nats.
    surprise: f64,
}

impl Tally {
    fn add(&mut self, window: Vec<Prediction>) -> Result<()> {
        for prediction in window {
            if !prediction.finite {
                refuse!(
                    "the model's logits on the text are not finite; leave this --precision out"
                );
            }
            self.surprise -= f64::from(prediction.logprobs[0]);
            self.tokens += 1;
        }
        self.windows += 1;
        Ok(())
    }
}
