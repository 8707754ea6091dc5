//! Times a server from outside, by the arrival of its streamed tokens and by its own counts of them.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::thread;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_tasks::stats::quantile;
use corvid_tasks::{Context, Message};
use itertools::Itertools;
use jiff::Timestamp;

use super::{BenchSpec, DEFAULT_EPISODES};
use crate::backends::LaunchSettings;
use crate::backends::served::{ServedSpec, Server, ServerOptions, TimedReply};
use crate::context::JobContext;
use crate::jobs::items::{DEFAULT_TASK, ItemOptions};
use crate::records::speed::{Measurement, Sample, SpeedRecord, Subject, Test, Waits};

/// Words of one length that most tokenizers keep whole, so that each adds the same number of tokens.
const WORDS: &str = "act air arm art bag bed box boy bus car cat cup day dog ear egg end eye fat fly \
    fun gas gun hat hot ice job key law leg low man map net new oil old pay pen red run sea set sky \
    son sun tax tea ten top toy two war way web win yes age bad big cut dry far fix";

/// This many random words make a prompt one that the server has not seen.
const FEWEST_WORDS: usize = 8;

/// Each stream is a thread and a connection.
const MOST_STREAMS: usize = 1024;

/// No context is this long, and a prompt must fit this process's memory.
const LONGEST_TEST: usize = 1 << 24;

/// No model makes its tokens this few seconds apart.
const LEAST_GAP: f64 = 2e-5;

pub fn bench(spec: &BenchSpec, server: &ServedSpec, context: &JobContext) -> Result<SpeedRecord> {
    let (started, chat) = (Timestamp::now(), spec.items.chat);
    let is_usual = [0, DEFAULT_EPISODES].contains(&spec.limit) && spec.tasks == [DEFAULT_TASK];
    if !is_usual || spec.by_task || spec.items != (ItemOptions { chat, ..ItemOptions::default() }) {
        context.monitor.note(
            "a server's scoring is not timed, so the options that choose items do nothing; `corvid run` gives its speed on tasks",
        );
    }
    let unscored = BenchSpec { limit: 0, by_task: false, ..spec.clone() };
    let mut tests = unscored.tests(LONGEST_TEST, &[])?;
    // A context that is there already would have to come from the server's cache.
    if spec.depths.iter().any(|&depth| depth > 0) {
        context
            .monitor
            .note("a server's --depth is the length of the prompts that it decodes after");
        for test in &mut tests {
            if let Test::Prefill { depth, .. } = test {
                *depth = 0;
            }
        }
        tests.dedup();
    }
    let concurrency = spec.streams.iter().copied().max().unwrap_or(NonZeroUsize::MIN);
    let options = ServerOptions { concurrency, ..server.options };
    let server = ServedSpec { options, ..server.clone() }.connect(&context.monitor)?;
    let mut timer = ServerTimer::new(&server, chat)?;
    let repeat = |_| tests.iter().map(|test| timer.time(test)).collect::<Result<Vec<_>>>();
    let measurement = Measurement {
        samples: (0..spec.repeats.get()).map(repeat).try_collect()?,
        precision: "served".into(),
        kv_precision: String::new(),
        has_unusual_kv: false,
        settings: LaunchSettings::Served(server.settings()),
        weight_bytes: None,
        load_seconds: None,
        peak_bytes: None,
        gpu_peak_bytes: None,
        limits: None,
    };
    let subject = Subject { name: server.model.clone(), ..Subject::default() };
    let mut record = SpeedRecord::new(subject, started, Vec::new(), &tests, &[vec![measurement]]);
    record.warnings.extend(timer.warnings.into_iter().map(String::from));
    Ok(record)
}

struct ServerTimer<'a> {
    server: &'a Server,
    chat: bool,
    /// By the server's count, a prompt has the first so many tokens, and the second for each word.
    tokens: [f64; 2],
    warnings: BTreeSet<&'static str>,
}

impl<'a> ServerTimer<'a> {
    /// Warms the server up, and learns from that how long its prompts come out.
    fn new(server: &'a Server, chat: bool) -> Result<Self> {
        let mut timer = Self { server, chat, tokens: [0.0, 1.0], warnings: BTreeSet::new() };
        let count = |words| -> Result<f64> {
            Ok(server.time(&timer.prompt(words), 2)?.counts().prompt_tokens.into())
        };
        let (short, long) = (count(FEWEST_WORDS)?, count(3 * FEWEST_WORDS)?);
        let per_word = ((long - short) / (2 * FEWEST_WORDS) as f64).max(1.0);
        timer.tokens = [short - per_word * FEWEST_WORDS as f64, per_word];
        Ok(timer)
    }

    fn time(&mut self, test: &Test) -> Result<Sample> {
        match *test {
            Test::Prefill { tokens, .. } => self.prefill(tokens),
            Test::Decode { tokens, depth, streams } => self.decode(tokens, depth, streams),
            Test::Scoring { .. } => refuse!("a server's scoring cannot be timed; pass --limit 0"),
        }
    }

    fn prefill(&self, tokens: usize) -> Result<Sample> {
        let reply = self.server.time(&self.prompt_of(tokens), 1)?;
        let counts = reply.counts();
        if counts.prompt_tokens_computed() == 0 {
            refuse!(
                "the server says that it had a new prompt cached whole; check any proxy before it"
            );
        }
        Ok(Sample {
            seconds: vec![reply.first_token() - reply.sent],
            tokens_computed: counts.prompt_tokens_computed().into(),
            tokens_requested: counts.prompt_tokens.into(),
            ..Sample::default()
        })
    }

    fn decode(&mut self, tokens: usize, depth: usize, streams: usize) -> Result<Sample> {
        if streams > MOST_STREAMS {
            refuse!("{streams} requests at once are too many; pass --streams up to {MOST_STREAMS}");
        }
        // The first token belongs to the prompt, so one more is asked for.
        let ask = || self.server.time(&self.prompt_of(depth), tokens + 1);
        let replies: Vec<_> = thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, ask);
            let threads: Vec<_> = (0..streams).map(spawn).try_collect()?;
            let join = |own: thread::ScopedJoinHandle<_>| {
                own.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            threads.into_iter().map(join).collect::<Result<_>>()
        })?;
        if replies.iter().any(|reply| reply.counts().completion_tokens as usize <= tokens) {
            self.warnings.insert(
                "the server ended some replies early, so fewer tokens were timed than asked for",
            );
        }
        let sample = decoded(&replies)?;
        if sample.waits.as_ref().is_some_and(|own| quantile(&own.between_tokens, 0.5) < LEAST_GAP) {
            self.warnings.insert(
                "the tokens came in bursts, so something buffers the stream, and the decoding times are not the model's",
            );
        }
        Ok(sample)
    }

    fn prompt_of(&self, tokens: usize) -> Context {
        let [fixed, per_word] = self.tokens;
        self.prompt((((tokens as f64 - fixed) / per_word).round() as usize).max(FEWEST_WORDS))
    }

    /// No seed is used, or else a second benchmark would meet the first one's prompts in the cache.
    fn prompt(&self, length: usize) -> Context {
        let (words, random) = (Vec::from_iter(WORDS.split(' ')), RandomState::new());
        let text =
            (0..length).map(|at| words[random.hash_one(at) as usize % words.len()]).join(" ");
        if self.chat { Context::Chat(vec![Message::user(text)]) } else { Context::Text(text) }
    }
}

/// Counts the tokens after each reply's first piece, from the first piece of any to the last of all.
fn decoded(replies: &[TimedReply]) -> Result<Sample> {
    let (mut waits, mut tokens) = (Waits::default(), 0.0);
    for reply in replies {
        let (count, pieces) = (f64::from(reply.counts().completion_tokens), reply.arrivals.len());
        let per_piece = count / pieces.max(1) as f64;
        let gaps = reply.arrivals.iter().tuple_windows().map(|(a, b)| (b - a) / per_piece);
        waits.first_token.push(reply.first_token() - reply.sent);
        waits.between_tokens.extend(gaps.filter(|gap| gap.is_finite()));
        tokens += count - per_piece;
    }
    let arrivals = replies.iter().flat_map(|reply| reply.arrivals.iter().copied());
    let span = arrivals.minmax().into_option().map_or(0.0, |(first, last)| last - first);
    let tokens = tokens.round() as u64;
    if tokens == 0 || span == 0.0 {
        refuse!(
            "no reply came in more than one piece, so decoding cannot be timed; raise --generate, try with and without --chat, or pass --generate 0"
        );
    }
    Ok(Sample {
        seconds: vec![span],
        tokens_computed: tokens,
        tokens_requested: tokens,
        waits: Some(waits),
        ..Sample::default()
    })
}

#[test]
fn throughput_spans_all_streams_and_a_piece_may_hold_several_tokens() {
    let reply = |arrivals: &[f64], tokens: u32| {
        let usage = serde_json::json!({"prompt_tokens": 8, "completion_tokens": tokens});
        let reply =
            serde_json::json!({"sent": 1, "arrivals": arrivals, "ended": 9, "usage": usage});
        serde_json::from_value(reply).unwrap()
    };
    let sample = decoded(&[reply(&[2.0, 3.0, 5.0], 3), reply(&[4.0, 8.0], 4)]).unwrap();
    assert_eq!((sample.tokens_computed, sample.seconds), (4, vec![6.0]));
    let waits = sample.waits.unwrap();
    assert_eq!([waits.first_token, waits.between_tokens], [&[1.0, 3.0][..], &[1.0, 2.0, 2.0]]);
    assert!(decoded(&[reply(&[2.0], 5), reply(&[3.0], 5), reply(&[], 1)]).is_err());
}
