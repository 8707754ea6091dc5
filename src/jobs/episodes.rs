//! Puts the episodes of tasks to a model, many at a time, and hands on each as it ends.

use std::collections::{BTreeMap, HashMap};
use std::iter::{Enumerate, Peekable};

use anyhow::Result;
use corvid_diagnostics::{Meter, Monitor, Unit};
use corvid_tasks::{Answer, Episode, Request, Sampling, Source, Step, Trace, Trial};
use itertools::Itertools;

use super::items::SelectedTask;
use crate::backends::prefix_order::{self, BLOCK_BYTES, BLOCK_PROMPTS};
use crate::backends::{Answerer, Turn, TurnId, Usage, Workload, take_traces};
use crate::records::run::{EpisodeKey, SavedEpisodes, Shard};

type KeyedEpisode = (EpisodeKey, Box<dyn Episode>);

/// All the turns of an episode have one id.
pub struct EpisodeWorkload<'a, F> {
    waiting: Peekable<Enumerate<Box<dyn Iterator<Item = KeyedEpisode> + 'a>>>,
    running: HashMap<TurnId, KeyedEpisode>,
    /// The traces of the episodes under way, by the index of their trial.
    traces: HashMap<TurnId, BTreeMap<usize, Vec<Trace>>>,
    reservations: KvReservations,
    on_trials: F,
    meter: Meter,
}

impl<'a, F: FnMut(&EpisodeKey, Vec<Trial>) -> Result<()>> EpisodeWorkload<'a, F> {
    /// Takes the shard's episodes that are not `saved`.
    pub fn new(
        tasks: Vec<SelectedTask>,
        shard: Shard,
        saved: &'a SavedEpisodes,
        monitor: &Monitor,
        on_trials: F,
    ) -> Self {
        let sizes = tasks.iter().filter_map(|task| task.episodes.size_hint().1);
        let total = sizes.map(|size| shard.part_of(size)).fold(0, usize::saturating_add);
        let is_asked = |key: &&EpisodeKey| {
            tasks.iter().any(|task| task.name == key.task && key.episode < task.record.limit)
        };
        let done = saved.iter().filter(is_asked).count();
        let meter = monitor.stage("running", Unit::Episodes, done as u64, total as u64);

        let all =
            tasks.into_iter().flat_map(move |SelectedTask { name, record, episodes, .. }| {
                let key = move |episode| EpisodeKey { task: name.clone(), episode };
                let keyed = (0..).map(key).zip(episodes);
                let due =
                    keyed.filter(move |(key, _)| shard.holds(key.episode) && !saved.contains(key));
                // A generator's items share little but what all of them do.
                by_shared_prefix(
                    due,
                    if record.source == Source::Generated { 1 } else { BLOCK_PROMPTS },
                )
            });
        let waiting: Box<dyn Iterator<Item = _>> = Box::new(all);
        let (running, traces, reservations) = Default::default();
        Self {
            waiting: waiting.enumerate().peekable(),
            running,
            traces,
            reservations,
            on_trials,
            meter,
        }
    }
}

impl<F: FnMut(&EpisodeKey, Vec<Trial>) -> Result<()>> Workload for EpisodeWorkload<'_, F> {
    fn next_turn(&mut self, answerer: &dyn Answerer) -> Result<Option<Turn>> {
        while let Some((id, episode)) = (self.waiting)
            .next_if(|(id, (_, episode))| self.reservations.reserve(*id, &**episode, answerer))
        {
            self.running.insert(id, episode);
            // An episode starts by being advanced with no answers.
            if let Some(requests) = self.on_answers(id, Vec::new())? {
                return Ok(Some((id, requests)));
            }
        }
        Ok(None)
    }

    fn on_answers(&mut self, id: TurnId, mut answers: Vec<Answer>) -> Result<Option<Vec<Request>>> {
        let (key, episode) = self.running.get_mut(&id).expect("a turn belongs to an episode");
        for trace in take_traces(&mut answers) {
            let by_trial = self.traces.entry(id).or_default();
            by_trial.entry(episode.trials_graded()).or_default().push(trace);
        }
        let mut trials = match episode.advance(answers) {
            Step::Ask(requests) => return Ok(Some(requests)),
            Step::Done(trials) => trials,
        };
        for (index, traces) in self.traces.remove(&id).unwrap_or_default() {
            trials[index].record_traces(traces);
        }
        (self.on_trials)(key, trials)?;
        self.running.remove(&id);
        self.reservations.shares.remove(&id);
        self.meter.advance(1)?;
        Ok(None)
    }

    fn trace_sampling(&self, id: TurnId) -> Option<Sampling> {
        self.running.get(&id)?.1.trace_sampling()
    }

    fn after_step(&mut self, usage: Usage) -> Result<()> {
        self.meter.set_tokens_computed(usage.tokens_computed);
        Ok(self.meter.advance(0)?)
    }
}

/// Reorders the episodes in blocks. A conversation keeps its place.
fn by_shared_prefix(
    episodes: impl Iterator<Item = KeyedEpisode>,
    block: usize,
) -> impl Iterator<Item = KeyedEpisode> {
    let blocks = episodes.batching(move |episodes| {
        let (mut turns, mut bytes) = (Vec::new(), 0);
        while turns.len() < block
            && bytes < BLOCK_BYTES
            && let Some((key, episode)) = episodes.next()
        {
            let requests = if block > 1 && episode.longest_request().is_none() {
                episode.named_requests()
            } else {
                Vec::new()
            };
            let prompt = prefix_order::prompt_of(requests.iter().map(|(_, request)| request));
            bytes += prompt.len();
            turns.push((prompt, (key, episode)));
        }
        (!turns.is_empty()).then(|| prefix_order::grouped(turns))
    });
    blocks.flatten()
}

/// A conversation starts only when it can grow to its end beside those under way. Otherwise the
/// older ones would push its tokens out of the KV cache, again and again.
#[derive(Default)]
struct KvReservations {
    /// The share of the KV budget for each conversation under way.
    shares: HashMap<TurnId, f64>,
    /// The share that the next conversation is waiting for, kept so that it is measured only once.
    awaited: Option<f64>,
}

impl KvReservations {
    /// Tells whether the episode may start now.
    fn reserve(&mut self, id: TurnId, episode: &dyn Episode, answerer: &dyn Answerer) -> bool {
        let measure = || Some(answerer.kv_share(&episode.longest_request()?));
        let Some(share) = self.awaited.take().or_else(measure) else { return true };
        let fits = self.shares.is_empty() || self.shares.values().sum::<f64>() + share <= 1.0;
        if fits {
            self.shares.insert(id, share);
        } else {
            self.awaited = Some(share);
        }
        fits
    }
}
