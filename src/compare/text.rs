//! Perplexity on running text, by the rule of llama.cpp's `llama-perplexity`.

use std::io::Read;
use std::path::Path;

use anyhow::Result;
use corvid_models::{Blame, Forward, Model, Network, refuse};
use encoding_rs_io::DecodeReaderBytes;

use super::states::Witness;
use super::{States, TextScore};
use crate::engine::Lanes;
use crate::run::Progress;

/// The shortest window with a token to score.
const SHORTEST: usize = 3;

/// Each is read apart, and scored on its second half.
pub struct Windows(Vec<Vec<u32>>);

impl Windows {
    /// What is left after the last whole window is dropped, unless it is all that there is.
    pub fn read(path: &Path, model: &Model, length: usize) -> Result<Self> {
        let (shown, mut text) = (path.display(), String::new());
        std::fs::File::open(path)
            .and_then(|file| DecodeReaderBytes::new(file).read_to_string(&mut text))
            .blame(|cause| format!("cannot read {shown}: {cause}; pass a text file in UTF-8"))?;
        let tokens = model.tokenizer.encode_with_opening(&text)?;
        let length = length.min(model.architecture.context).min(tokens.len());
        let opening = model.tokenizer.opening();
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

    /// Keeps the states of the first windows, until it has so many `positions`.
    pub fn score(
        &self,
        network: &mut dyn Network,
        batch_tokens: usize,
        positions: usize,
    ) -> Result<(TextScore, States)> {
        let length = self.0[0].len();
        let (lanes, mut witness) = (Lanes::new(1, length, batch_tokens), Witness::new(network));
        let (mut total, mut tokens) = (0.0, 0);
        let mut progress = Progress::new(self.0.len(), 0, "windows")?;
        for (window, done) in self.0.iter().zip(1..) {
            let model: &mut dyn Forward =
                if tokens < positions { &mut witness } else { witness.network };
            let next =
                |position: usize| (position >= length / 2).then(|| vec![window[position + 1]]);
            for prediction in lanes.feed(model, 0, &[&window[..length - 1]], next)? {
                if !prediction.finite {
                    refuse!(
                        "the model's logits on the text are not finite; leave this --precision out"
                    );
                }
                total -= f64::from(prediction.logprobs[0]);
                tokens += 1;
            }
            progress.finish_one();
            progress.show(done * (length - 1) as u64);
        }
        Ok((
            TextScore { perplexity: (total / tokens as f64).exp(), tokens, divergence: None },
            witness.states,
        ))
    }
}
