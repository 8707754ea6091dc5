//! Measures perplexity on running text, by the rule of llama.cpp's `llama-perplexity`.

use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, Unit, refuse};
use corvid_kernels::Prediction;
use corvid_models::{Forward, Model, Tokenizer};
use encoding_rs_io::DecodeReaderBytes;
use serde::{Deserialize, Serialize};

use super::cache::{CacheKey, StateCache};
use super::spec::TextSpec;
use super::states::StateRecorder;
use crate::backends::LoadedModel;
use crate::backends::engine::Streams;
use crate::records::comparison::TextScore;

/// A shorter window has no token to score.
const MIN_WINDOW: usize = 3;

const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// Each window is read apart, and scored on its second half.
#[derive(Hash)]
pub struct Windows(Vec<Vec<u32>>);

impl TextSpec {
    /// Reads the text as `llama-perplexity` does, without its last newline. No more is read than
    /// can be tokenized.
    pub(super) fn read(&self) -> Result<String> {
        let (path, shown, mut bytes) = (&self.path, self.path.display(), Vec::new());
        if path.exists() && !path.is_file() {
            refuse!("{shown} is no plain file, and every side must read it; save the text to one");
        }
        let unreadable = |cause| format!("cannot read {shown}: {cause}; pass a text file in UTF-8");
        let limit = Tokenizer::MAX_TEXT_BYTES;
        std::fs::File::open(path)
            .and_then(|file| {
                DecodeReaderBytes::new(file).take(limit as u64 + 1).read_to_end(&mut bytes)
            })
            .or_refuse(unreadable)?;
        if bytes.len() > limit {
            refuse!("{shown} is longer than {} MiB; pass a part of it", limit >> 20);
        }
        bytes.pop_if(|last| *last == b'\n');
        String::from_utf8(bytes).or_refuse(unreadable)
    }
}

impl Windows {
    /// Returns the tokens of a whole text. A special token's spelling in it is only text, as the
    /// `<unk>` of WikiText is.
    pub fn tokens(text: &str, Model { tokenizer, .. }: &Model) -> Result<Vec<u32>> {
        Ok([tokenizer.bos_tokens(), &tokenizer.encode_literally(text)?].concat())
    }

    /// What is left after the last whole window is dropped, unless it is all that there is.
    pub fn read(text @ TextSpec { path, window }: &TextSpec, model: &Model) -> Result<Self> {
        let (shown, tokens) = (path.display(), Self::tokens(&text.read()?, model)?);
        let length = (*window).min(model.architecture.context).min(tokens.len());
        let bos = model.tokenizer.bos_tokens();
        if length < MIN_WINDOW.max(2 * bos.len()) {
            refuse!(
                "{shown} gives windows of only {length} tokens; pass a longer text, or raise --text-window"
            );
        } else if tokens.iter().any(|&token| token as usize >= model.architecture.vocabulary) {
            refuse!(
                "{shown} holds a token that the model has no row for; check that the tokenizer belongs to the model"
            );
        } else if length < *window {
            let limit = if length == tokens.len() { "the text" } else { "the model's context" };
            model.monitor.note(format!(
                "{shown} is read in windows of {length} tokens, not {window}, since {limit} holds no more"
            ));
        }
        Ok(Self(
            tokens
                .chunks_exact(length)
                .map(|window| [bos, &window[bos.len()..]].concat())
                .collect(),
        ))
    }

    /// Caches the hidden states of the first windows, until it has that many `positions`. After
    /// those, it resumes where an earlier call stopped.
    pub fn score(
        &self,
        LoadedModel { model, loaded, limits, .. }: &mut LoadedModel,
        positions: usize,
        cache: &StateCache,
        key: CacheKey,
    ) -> Result<TextScore> {
        let (length, mut totals) =
            (self.0[0].len(), cache.resume_point::<Totals>(key).unwrap_or_default());
        if totals.windows > 0 {
            model.monitor.info(format!(
                "kept {} of the text's {} windows",
                totals.windows,
                self.0.len()
            ));
        }
        let (mut streams, mut recorder) = (
            Streams::new(1, length, *limits, &model.monitor),
            StateRecorder::new(&mut *loaded.decoder),
        );
        let mut saved_at = (totals.windows > 0).then(Instant::now);
        let [done, total] = [totals.windows, self.0.len()].map(|windows| windows as u64);
        let mut meter = model.monitor.stage("scoring the text", Unit::Windows, done, total);
        for (window, done) in self.0.iter().skip(totals.windows).zip(1..) {
            let decoder: &mut dyn Forward =
                if totals.tokens < positions { &mut recorder } else { recorder.network };
            let next =
                |position: usize| (position >= length / 2).then(|| vec![window[position + 1]]);
            totals.add(streams.feed(decoder, 0, &[&window[..length - 1]], next)?)?;
            let is_due = saved_at.is_none_or(|time| time.elapsed() >= SAVE_INTERVAL);
            if (is_due && totals.tokens >= positions) || totals.windows == self.0.len() {
                if saved_at.is_none() {
                    cache.put_states(key, &recorder.states)?;
                }
                cache.put_resume_point(key, &totals)?;
                saved_at = Some(Instant::now());
            }
            meter.set_tokens_computed(done * (length - 1) as u64);
            meter.advance(1)?;
        }
        let Totals { negative_logprob, tokens, .. } = totals;
        Ok(TextScore {
            perplexity: (negative_logprob / tokens as f64).exp(),
            tokens,
            divergence: None,
        })
    }
}

/// The totals over the windows that are done.
#[derive(Default, Serialize, Deserialize)]
struct Totals {
    windows: usize,
    tokens: usize,
    #[serde(rename = "surprise")]
    negative_logprob: f64,
}

impl Totals {
    fn add(&mut self, window: Vec<Prediction>) -> Result<()> {
        for prediction in window {
            if !prediction.finite {
                refuse!(
                    "the model's logits on the text are not finite; leave this --precision out"
                );
            }
            self.negative_logprob -= f64::from(prediction.logprobs[0]);
            self.tokens += 1;
        }
        self.windows += 1;
        Ok(())
    }
}
