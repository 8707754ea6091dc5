//! Measures perplexity on running text, by the rule of llama.cpp's `llama-perplexity`.

use std::io::Read;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, Unit, refuse};
use corvid_kernels::{KvType, Prediction};
use corvid_models::{Model, Tokenizer};
use encoding_rs_io::DecodeReaderBytes;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::cache::StateCache;
use super::spec::TextSpec;
use super::states::{HiddenStates, StateRecorder};
use crate::backends::LoadedModel;
use crate::backends::engine::Streams;
use crate::jobs::cache::CacheKey;
use crate::records::comparison::TextScore;

/// A shorter window has no token to score.
const MIN_WINDOW: usize = 3;

/// The KL is told for at most so many bands of positions, and none but the last is narrower than this.
const MOST_BANDS: usize = 6;
const NARROWEST_BAND: usize = 8;

const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// Each window is read apart, and scored on its second half.
#[derive(Hash)]
pub struct Windows(pub Vec<Vec<u32>>);

/// A side's score on the text, and where its hidden states are in the cache.
#[derive(Serialize, Deserialize)]
pub struct ScoredText {
    pub score: TextScore,
    /// Each band has some positions of every window. The last is the half that is scored.
    pub bands: Vec<(Range<usize>, CacheKey)>,
}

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
        let (shown, text) = (path.display(), text.read()?);
        if text.contains('\r') {
            model.monitor.note(format!(
                "{shown} has carriage returns, which count as text; save it with LF line ends to match figures published for it"
            ));
        }
        let tokens = Self::tokens(&text, model)?;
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

    /// Refuses windows whose keys and values need more than the `room` for so many tokens.
    pub fn check_fit(&self, room: usize, kv: KvType) -> Result<()> {
        let length = self.0[0].len();
        if length - 1 > room {
            refuse!(
                "the text's windows have {length} tokens, and the {kv} KV cache has room for {room}; lower --text-window, or raise --kv-memory if the memory is there"
            );
        }
        Ok(())
    }

    /// Cuts the positions that predict a token into bands, each about as wide as all before it.
    fn bands(&self) -> Vec<Range<usize>> {
        let length = self.0[0].len();
        let halvings = (2..MOST_BANDS).rev().map(|times| length >> times);
        let edges = [0].into_iter().chain(halvings.filter(|&edge| edge >= NARROWEST_BAND));
        let edges = edges.chain([length / 2, length - 1]);
        edges.tuple_windows().map(|(start, end)| start..end).collect()
    }

    /// Caches the hidden states of the first windows, until it has about that many `positions` of
    /// their second halves. After those, it resumes where an earlier call stopped.
    pub fn score(
        &self,
        LoadedModel { model, loaded, limits, .. }: &mut LoadedModel,
        positions: usize,
        cache: &StateCache,
        key: CacheKey,
    ) -> Result<ScoredText> {
        if limits.kv_is_strict {
            self.check_fit(limits.kv_tokens, loaded.footprint.kv)?;
        }
        let with_key = |band: Range<usize>| (band.clone(), CacheKey::of((key, band)));
        let bands = Vec::from_iter(self.bands().into_iter().map(with_key));
        let (scored, key) = bands.last().cloned().expect("a window has two bands");
        let (length, mut totals) =
            (self.0[0].len(), cache.resume_point::<Totals>(key).unwrap_or_default());
        if totals.windows > 0 {
            model.monitor.info(format!(
                "kept {} of the text's {} windows",
                totals.windows,
                self.0.len()
            ));
        }
        let mut streams = Streams::new(1, length, *limits, &model.monitor);
        let mut recorder = StateRecorder::new(&mut *loaded.decoder);
        // A long window has more positions than are wanted, and all their states might not fit.
        recorder.stride = scored.len().div_ceil(positions.max(1));
        let mut states = Vec::from_iter(bands.iter().map(|_| HiddenStates::default()));
        let mut saved_at = (totals.windows > 0).then(Instant::now);
        let [done, total] = [totals.windows, self.0.len()].map(|windows| windows as u64);
        let mut meter = model.monitor.stage("scoring the text", Unit::Windows, done, total);
        for (window, done) in self.0.iter().skip(totals.windows).zip(1..) {
            let stride = (totals.tokens < positions).then_some(recorder.stride);
            let targets = |position: usize| {
                if scored.contains(&position) {
                    return Some(vec![window[position + 1]]);
                }
                stride.is_some_and(|stride| position.is_multiple_of(stride)).then(Vec::new)
            };
            let mut predictions = Vec::new();
            if stride.is_some() {
                for ((band, _), states) in bands.iter().zip(&mut states) {
                    let tokens = [&window[band.clone()]];
                    predictions = streams.feed(&mut recorder, band.start, &tokens, targets)?;
                    states.append(&mut recorder.states);
                }
            } else {
                predictions =
                    streams.feed(recorder.network, 0, &[&window[..scored.end]], targets)?;
            }
            totals.add(predictions)?;
            let is_due = saved_at.is_none_or(|time| time.elapsed() >= SAVE_INTERVAL);
            if (is_due && totals.tokens >= positions) || totals.windows == self.0.len() {
                if saved_at.is_none() {
                    for ((_, key), states) in bands.iter().zip(states.drain(..)) {
                        cache.put_states(*key, &states)?;
                    }
                }
                cache.put_resume_point(key, &totals)?;
                saved_at = Some(Instant::now());
            }
            meter.set_tokens_computed(done * (length - 1) as u64);
            meter.advance(1)?;
        }
        let Totals { negative_logprob, tokens, .. } = totals;
        let perplexity = (negative_logprob / tokens as f64).exp();
        Ok(ScoredText { score: TextScore { perplexity, tokens, divergence: None }, bands })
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
                    "the model's logits on the text are not finite; leave this --precision or --kv-precision out"
                );
            }
            self.negative_logprob -= f64::from(prediction.logprobs[0]);
            self.tokens += 1;
        }
        self.windows += 1;
        Ok(())
    }
}
