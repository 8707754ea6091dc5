//! Keeps many episodes in flight, and saves each as it ends.

use std::collections::HashMap;

use anyhow::Result;
use corvid_tasks::{Episode, Step, Task};

use super::folder::{EpisodeKey, RunFolder};
use super::progress::Progress;
use crate::engine::{Engine, INTAKE, Ticket};

/// The first `limit` episodes of a task.
pub struct Assignment {
    pub task: Box<dyn Task>,
    pub limit: usize,
}

/// Runs the episodes that the folder lacks.
pub fn drive(
    engine: &mut Engine,
    assignments: &[Assignment],
    seed: u64,
    folder: &mut RunFolder,
) -> Result<()> {
    let saved = folder.saved_episodes()?;
    let episodes = assignments.iter().flat_map(|Assignment { task, limit }| {
        let name = task.info().name;
        let episodes = task.episodes(seed).take(*limit).enumerate();
        episodes.map(move |(episode, state)| (EpisodeKey { task: name.clone(), episode }, state))
    });
    let mut fresh = episodes.filter(|(key, _)| !saved.contains(key)).enumerate().peekable();
    let total =
        assignments.iter().fold(0, |total, assignment| assignment.limit.saturating_add(total));
    let mut progress = Progress::new(total, saved.len())?;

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
        engine.submit(turns);

        if engine.has_room() && fresh.peek().is_some() {
            for (ticket, episode) in fresh.by_ref().take(INTAKE) {
                in_flight.insert(ticket, episode);
                answered.push((ticket, Vec::new()));
            }
        } else if engine.is_idle() {
            return Ok(());
        } else {
            answered = engine.step()?;
            progress.show(engine.usage().tokens_computed);
        }
    }
}
