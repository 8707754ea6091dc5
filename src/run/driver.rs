//! Keeps many episodes in flight, and saves each as it ends.

use std::collections::HashMap;

use anyhow::Result;
use corvid_tasks::{Episode, Step};

use super::TaskRecord;
use super::folder::{EpisodeKey, RunFolder};
use super::progress::Progress;
use crate::answerer::Answerer;
use crate::engine::{INTAKE, Ticket};

/// The episodes to run of one task.
pub struct Assignment {
    pub task: String,
    pub record: TaskRecord,
    pub episodes: Box<dyn Iterator<Item = Box<dyn Episode>> + Send>,
}

/// Runs the episodes that the folder lacks.
pub fn drive(
    answerer: &mut dyn Answerer,
    assignments: Vec<Assignment>,
    folder: &mut RunFolder,
) -> Result<()> {
    let saved = folder.saved_episodes()?;
    let sizes = assignments.iter().filter_map(|assignment| assignment.episodes.size_hint().1);
    let mut progress =
        Progress::new(sizes.fold(0, usize::saturating_add), saved.len(), "episodes")?;
    let episodes = assignments.into_iter().flat_map(|Assignment { task, episodes, .. }| {
        episodes
            .enumerate()
            .map(move |(episode, state)| (EpisodeKey { task: task.clone(), episode }, state))
    });
    let mut fresh = episodes.filter(|(key, _)| !saved.contains(key)).enumerate().peekable();

    let mut in_flight = HashMap::<Ticket, (EpisodeKey, Box<dyn Episode>)>::new();
    let mut answered = Vec::new();
    loop {
        let mut turns = Vec::new();
        for (ticket, answers) in answered.drain(..) {
            let (key, episode) = in_flight.get_mut(&ticket).expect("a ticket names an episode");
            match episode.advance(answers) {
                Step::Ask(requests) => turns.push((ticket, requests)),
                Step::Done(trials) => {
                    folder.append(key, trials)?;
                    in_flight.remove(&ticket);
                    progress.finish_one();
                }
            }
        }
        answerer.submit(turns);

        if answerer.has_room() && fresh.peek().is_some() {
            for (ticket, episode) in fresh.by_ref().take(INTAKE) {
                in_flight.insert(ticket, episode);
                answered.push((ticket, Vec::new()));
            }
        } else if answerer.is_idle() {
            return Ok(());
        } else {
            answered = answerer.step()?;
            progress.show(answerer.usage().tokens_computed);
        }
    }
}
