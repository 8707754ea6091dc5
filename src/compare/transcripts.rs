//! The base's first trials, as requests that every side scores. So a side sees the base's
//! conversations, which its own would have left.

use std::collections::BTreeMap;

use anyhow::Result;
use corvid_models::{Model, Network};
use corvid_tasks::{Context, Message, Request, Trial};

use super::States;
use super::states::Witness;
use crate::engine::{BYTES_PER_TOKEN, Engine, INTAKE, Limits};
use crate::run::SavedRun;

/// Of one task.
#[derive(Default)]
pub struct Transcripts {
    /// For each trial, its choices and its reply.
    pub turns: Vec<Vec<Request>>,
    positions: usize,
    /// The last episode that was a chat, and its messages so far.
    chat: (usize, Vec<Message>),
}

impl Transcripts {
    /// For each task, from its first so many `episodes`, up to about so many `positions`.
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

    pub fn score(self, model: &Model, network: &mut dyn Network, limits: Limits) -> Result<States> {
        let (mut witness, mut turns) = (Witness::new(network), self.turns.into_iter().enumerate());
        let mut engine = Engine::new(model, &mut witness, limits);
        while turns.len() > 0 || !engine.is_idle() {
            if engine.has_room() && turns.len() > 0 {
                engine.submit(turns.by_ref().take(INTAKE).collect());
            } else {
                // A request with nothing to score fails, and adds no position.
                engine.step()?;
            }
        }
        Ok(witness.states)
    }
}
