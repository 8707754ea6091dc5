//! Keeps many episodes in flight, and saves each as it ends.

use std::collections::HashMap;

use anyhow::Result;
use corvid_tasks::{Episode, Step, Trial};

use super::log::EpisodeKey;
use super::progress::Progress;
use super::{Kept, Shard, TaskRecord};
use crate::answerer::Answerer;
use crate::engine::{INTAKE, Ticket};

/// The episodes to run of one task.
pub struct Assignment {
    pub task: String,
    pub record: TaskRecord,
    pub episodes: Box<dyn Iterator<Item = Box<dyn Episode>> + Send>,
}

impl Assignment {
    pub fn first(self, limit: usize) -> Self {
        let (record, episodes) = (TaskRecord { limit, ..self.record }, self.episodes.take(limit));
        Self { task: self.task, record, episodes: Box::new(episodes) }
    }
}

/// Runs the shard's episodes that are not `saved`, and hands each one's trials to `keep`.
pub fn drive(
    answerer: &mut dyn Answerer,
    assignments: Vec<Assignment>,
    shard: Shard,
    saved: &Kept,
    mut keep: impl FnMut(&EpisodeKey, Vec<Trial>) -> Result<()>,
) -> Result<()> {
    let sizes = assignments.iter().filter_map(|assignment| assignment.episodes.size_hint().1);
    let sizes = sizes.map(|size| shard.part_of(size));
    let is_asked = |key: &&EpisodeKey| {
        assignments.iter().any(|asked| asked.task == key.task && key.episode < asked.record.limit)
    };
    let done = saved.iter().filter(is_asked).count();
    let mut progress = Progress::new(sizes.fold(0, usize::saturating_add), done, "episodes")?;
    let episodes = assignments.into_iter().flat_map(|Assignment { task, episodes, .. }| {
        episodes
            .enumerate()
            .map(move |(episode, state)| (EpisodeKey { task: task.clone(), episode }, state))
    });
    let fresh = episodes.filter(|(key, _)| shard.holds(key.episode) && !saved.contains(key));
    let mut fresh = fresh.enumerate().peekable();

    let mut in_flight = HashMap::<Ticket, (EpisodeKey, Box<dyn Episode>)>::new();
    let (mut answered, mut room) = (Vec::new(), Room::default());
    loop {
        let mut turns = Vec::new();
        for (ticket, answers) in answered.drain(..) {
            let (key, episode) = in_flight.get_mut(&ticket).expect("a ticket names an episode");
            match episode.advance(answers) {
                Step::Ask(requests) => turns.push((ticket, requests)),
                Step::Done(trials) => {
                    keep(key, trials)?;
                    in_flight.remove(&ticket);
                    room.kept.remove(&ticket);
                    progress.finish_one();
                }
            }
        }
        answerer.submit(turns);

        while answerer.has_room()
            && answered.len() < INTAKE
            && let Some((ticket, episode)) =
                fresh.next_if(|(ticket, (_, episode))| room.admits(*ticket, &**episode, answerer))
        {
            in_flight.insert(ticket, episode);
            answered.push((ticket, Vec::new()));
        }
        if answered.is_empty() {
            if answerer.is_idle() {
                return Ok(());
            }
            answered = answerer.step()?;
            progress.show(answerer.usage().tokens_computed);
        }
    }
}

/// A conversation starts only when it can grow to its end beside those under way. Otherwise the
/// older ones would push its tokens out of the KV, again and again.
#[derive(Default)]
struct Room {
    /// The share of the KV budget for each conversation under way.
    kept: HashMap<Ticket, f64>,
    /// That of the one that waits.
    wanted: Option<f64>,
}

impl Room {
    fn admits(&mut self, ticket: Ticket, episode: &dyn Episode, answerer: &dyn Answerer) -> bool {
        let measure = || Some(answerer.kv_share(&episode.longest_request()?));
        let Some(share) = self.wanted.take().or_else(measure) else { return true };
        let fits = self.kept.is_empty() || self.kept.values().sum::<f64>() + share <= 1.0;
        if fits {
            self.kept.insert(ticket, share);
        } else {
            self.wanted = Some(share);
        }
        fits
    }
}
