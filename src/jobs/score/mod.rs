//! Streams raw requests through a model, and their replies out in input order.

mod input;
mod wire;

use std::collections::{HashMap, VecDeque};
use std::io::Write;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::Result;
use corvid_diagnostics::{is_closed_pipe, refuse};
use corvid_tasks::{Answer, Failure, Reply, Request, Sampling};
use serde::Serialize;
use serde_json::Value;

pub use self::input::Input;
use crate::backends::prefix_order::{self, BLOCK_BYTES};
use crate::backends::{Answerer, ModelSpec, Turn, TurnId, Usage, Workload, size_in_memory};
use crate::context::JobContext;

/// At most two such blocks of lines wait for their replies to be written.
const BLOCK_LINES: usize = 16_384;

/// A block ends once a slow source has been waited for so long.
const BLOCK_WAIT: Duration = Duration::from_millis(500);

/// Pending work waits this long for more lines. A program that sends one request and waits for its
/// reply is answered after that.
const LINE_TIMEOUT: Duration = Duration::from_millis(20);

#[derive(Default, Serialize)]
pub struct Stats {
    pub items: usize,
    pub errors: usize,
    /// The time from the loaded model to the last reply.
    seconds: f64,
    load_seconds: f64,
    #[serde(flatten)]
    usage: Usage,
    precision: Option<String>,
    kv_precision: Option<String>,
    kernels: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kernel_fallbacks: Vec<String>,
    weight_bytes: Option<usize>,
    random_weights: bool,
    #[serde(skip)]
    pub first_error: Option<String>,
}

/// With `sampling`, a line's seed depends on its id and its prompt, and not on its place.
pub fn score(
    model: &ModelSpec,
    sampling: Option<Sampling>,
    input: &Input,
    out: &mut dyn Write,
    context: &JobContext,
) -> Result<Stats> {
    let mut model = model.open(context)?;
    let stats = model.local().map_or_else(Stats::default, |local| Stats {
        load_seconds: local.load_seconds,
        precision: Some(local.loaded.footprint.precision.clone()),
        kv_precision: Some(local.loaded.footprint.kv.to_string()),
        kernels: Some(local.loaded.kernels.clone()),
        kernel_fallbacks: local.loaded.fallbacks.clone(),
        weight_bytes: Some(local.loaded.footprint.weight_bytes),
        random_weights: local.model.random_weights,
        ..Stats::default()
    });
    let (unwritten, unasked, asked, turns) = Default::default();
    let mut lines = LineWorkload { input, out, sampling, unwritten, unasked, asked, turns, stats };
    let start = Instant::now();
    let usage = match (model.answer(&mut lines), &lines.stats.first_error) {
        (Err(error), Some(first)) if is_closed_pipe(&error) => {
            refuse!("a request failed before the output was closed, on {first}")
        }
        (usage, _) => usage?,
    };
    Ok(Stats { seconds: start.elapsed().as_secs_f64(), usage, ..lines.stats })
}

struct LineWorkload<'a> {
    input: &'a Input,
    out: &'a mut dyn Write,
    sampling: Option<Sampling>,
    /// The first of these always waits for the model, since any other would have been written.
    unwritten: VecDeque<Unwritten>,
    /// The lines that are read and not yet asked, each with its place among those that are not blank.
    unasked: VecDeque<(usize, Vec<Request>)>,
    /// The place of each line under way. Turns are numbered as they are asked.
    asked: HashMap<TurnId, usize>,
    turns: usize,
    stats: Stats,
}

struct Unwritten {
    line: usize,
    id: Value,
    sampling: Option<Sampling>,
    answer: Option<Result<Vec<Reply>, Failure>>,
}

impl Workload for LineWorkload<'_> {
    fn next_turn(&mut self, _: &dyn Answerer) -> Result<Option<Turn>> {
        if self.unasked.is_empty() && self.unwritten.len() <= BLOCK_LINES {
            self.read_block()?;
        }
        let Some((place, requests)) = self.unasked.pop_front() else { return Ok(None) };
        self.turns += 1;
        self.asked.insert(self.turns, place);
        Ok(Some((self.turns, requests)))
    }

    fn on_answers(&mut self, id: TurnId, answers: Vec<Answer>) -> Result<Option<Vec<Request>>> {
        let place = self.asked.remove(&id).expect("a turn belongs to a line");
        self.unwritten[place - self.stats.items].answer = Some(answers.into_iter().collect());
        Ok(None)
    }

    fn trace_sampling(&self, id: TurnId) -> Option<Sampling> {
        let line = &self.unwritten[self.asked.get(&id)? - self.stats.items];
        line.sampling.map(|own| own.for_part("", "trace"))
    }

    fn after_step(&mut self, _: Usage) -> Result<()> {
        self.write_answered()
    }
}

impl LineWorkload<'_> {
    /// Takes the lines that have come, and puts those with a common prefix side by side.
    fn read_block(&mut self) -> Result<()> {
        let (mut turns, mut bytes, mut waited) = (Vec::new(), 0, Duration::ZERO);
        while turns.is_empty() || (bytes < BLOCK_BYTES && waited < BLOCK_WAIT) {
            if self.unwritten.len() >= 2 * BLOCK_LINES || turns.len() == BLOCK_LINES {
                break;
            }
            let (clock, is_idle) = (Instant::now(), self.unwritten.is_empty());
            let raw = match self.input.next(if is_idle { Duration::MAX } else { LINE_TIMEOUT }) {
                Ok(raw) => raw?,
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => break,
            };
            waited += if is_idle { Duration::ZERO } else { clock.elapsed() };
            let (line, place) = (raw.number, self.stats.items + self.unwritten.len());
            let wire::Line { id, requests, .. } = self.input.parse(raw);
            let answer = requests.as_ref().err().map(|cause| Err(Failure::Other(cause.clone())));
            let prompt = prefix_order::prompt_of(requests.iter().flatten());
            let sampling = self.sampling.map(|own| own.for_part(&id.to_string(), &prompt));
            self.unwritten.push_back(Unwritten { line, id, sampling, answer });
            match requests {
                Ok(mut requests) => {
                    if let Some(sampling) = sampling {
                        requests.iter_mut().for_each(|request| request.sample(sampling));
                    }
                    bytes += requests.iter().map(size_in_memory).sum::<usize>();
                    turns.push((prompt, (place, requests)));
                }
                Err(_) => self.write_answered()?,
            }
        }
        self.unasked = prefix_order::grouped(turns).into();
        Ok(())
    }

    fn write_answered(&mut self) -> Result<()> {
        while let Some(Unwritten { line, id, answer: Some(answer), .. }) =
            self.unwritten.pop_front_if(|next| next.answer.is_some())
        {
            let answer = answer.map_err(|cause| Failure::Other(format!("line {line}: {cause}")));
            let reply = wire::format(&id, &answer, self.stats.random_weights)?;
            self.stats.items += 1;
            if let Err(cause) = answer {
                self.stats.errors += 1;
                self.stats.first_error.get_or_insert(cause.to_string());
            }
            writeln!(self.out, "{reply}")?;
        }
        Ok(self.out.flush()?)
    }
}
