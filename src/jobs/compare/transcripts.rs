//! Turns the base's first trials into requests that every side scores.
//!
//! So a side sees the base's conversations, which its own replies would have departed from.

use std::collections::BTreeMap;

use anyhow::Result;
use corvid_diagnostics::Unit;
use corvid_tasks::{Context, Message, Request, Trial};

use super::states::{HiddenStates, StateRecorder};
use crate::backends::engine::{BYTES_PER_TOKEN, Engine};
use crate::backends::{FixedWorkload, LoadedModel, drive};
use crate::records::run::SavedRun;

/// The transcripts of one task.
#[derive(Default)]
pub struct Transcripts {
    /// Each trial is a turn, which scores its choices and its reply.
    pub turns: Vec<Vec<Request>>,
    positions: usize,
    /// The last episode that was a chat, and its messages so far.
    chat: (usize, Vec<Message>),
}

impl Transcripts {
    /// Reads each task's first `episodes`, until it has about that many `positions` to score.
    pub fn read(
        base: &SavedRun,
        episodes: &BTreeMap<String, usize>,
        positions: usize,
    ) -> Result<BTreeMap<String, Self>> {
        let mut by_task =
            BTreeMap::from_iter(episodes.keys().map(|task| (task.clone(), Self::default())));
        let infos = base.manifest.known_tasks().into_iter().map(|task| task.info());
        let chats = Vec::from_iter(infos.filter(|info| info.trials_continue_a_chat));
        base.each_whole_trial(|trial| {
            if let Some(own) = by_task.get_mut(&trial.task)
                && trial.episode < episodes[&trial.task]
                && own.positions < positions
            {
                let goes_on = chats.iter().any(|info| info.name == trial.task);
                own.add(trial, goes_on);
            }
        })?;
        Ok(by_task)
    }

    fn add(&mut self, trial: Trial, goes_on: bool) {
        let Trial { episode, mut context, choices, response, .. } = trial;
        if let (true, Context::Chat(messages)) = (goes_on, &mut context) {
            if self.chat.0 == episode {
                messages.splice(..0, self.chat.1.drain(..));
            }
            self.chat = (episode, messages.clone());
        }
        self.positions += choices.iter().map(|choice| choice.tokens).sum::<usize>();
        self.positions += response.as_ref().map_or(0, |text| text.len().div_ceil(BYTES_PER_TOKEN));
        let lists =
            [choices.into_iter().map(|choice| choice.text).collect(), Vec::from_iter(response)];
        let score = |choices| Request::Score { context: context.clone(), choices };
        self.turns.push(lists.map(score).into());
    }

    pub fn score(self, local: &mut LoadedModel) -> Result<HiddenStates> {
        let LoadedModel { model, loaded, limits, threads, .. } = local;
        let (mut recorder, monitor) = (StateRecorder::new(&mut *loaded.decoder), &model.monitor);
        let meter =
            monitor.stage("scoring transcripts", Unit::Requests, 0, self.turns.len() as u64);
        // Only the states matter. A request with nothing to score fails, and adds none.
        let mut workload = FixedWorkload::new(self.turns.into_iter(), meter, |_, _| Ok(()));
        drive(&mut Engine::new(model, &mut recorder, *limits, threads), &mut workload, monitor)?;
        Ok(recorder.states)
    }
}
