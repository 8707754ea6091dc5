//! The work that one side does, in a process of its own.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::models::Models;
use crate::cli::items::Limit;
use crate::cli::model::Runner;
use crate::cli::respondent::Respondent;
use crate::compare::{Shelf, Stamp, TextScore, Transcripts, Windows};
use crate::run::{SavedRun, Shard};
use crate::text::notice;

/// A side, before it has run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entrant {
    /// Among the combinations of models and precisions.
    pub index: usize,
    /// Of its run folder.
    pub name: String,
    pub batch_tokens: Option<NonZeroUsize>,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub entrant: Entrant,
    /// Of each task.
    pub episodes: BTreeMap<String, usize>,
    /// The side on whose transcripts it is to record its states.
    pub base: Option<String>,
}

/// The states that a side has on the shelf.
#[derive(Default, Serialize, Deserialize)]
pub struct Shelved {
    pub tasks: BTreeMap<String, Stamp>,
    pub text: Option<(TextScore, Stamp)>,
}

impl Job {
    pub fn work(self, models: &Models, folder: &Path) -> Result<Shelved> {
        let mut options = models.combinations().swap_remove(self.entrant.index);
        options.effort.batch_tokens = self.entrant.batch_tokens.or(options.effort.batch_tokens);
        let all =
            models.items.assignments(&models.task, &Limit { episodes: Some(NonZeroUsize::MAX) })?;
        let assignments = all.into_iter().filter_map(|assignment| {
            let limit = *self.episodes.get(&assignment.task)?;
            Some(assignment.first(limit))
        });
        let mut respondent =
            Respondent::Local { name: options.model.clone(), runner: Box::new(options.load()?) };
        let (run, seed) = (folder.join(&self.entrant.name), models.items.seed);
        respondent.run_into(&run, assignments.collect(), seed, Shard::WHOLE)?.sum_up()?;

        match (&self.base, respondent) {
            (Some(base), Respondent::Local { mut runner, .. }) => {
                self.shelve(&mut runner, base, models, folder)
            }
            _ => Ok(Shelved::default()),
        }
    }

    /// Computes the states that the shelf lacks.
    fn shelve(
        &self,
        runner: &mut Runner,
        base: &str,
        models: &Models,
        folder: &Path,
    ) -> Result<Shelved> {
        let (Runner { model, loaded, limits, .. }, name) = (runner, &self.entrant.name);
        let who = (name, json!(SavedRun::manifest_of(&folder.join(name))?.model).to_string());
        let (shelf, mut shelved) = (Shelf::of(folder), Shelved::default());
        let base = SavedRun::read(&folder.join(base))?;
        for (task, transcripts) in Transcripts::read(&base, &self.episodes, models.kl_tokens)? {
            let stamp = Stamp::of((&who, &task, format!("{:?}", transcripts.turns)));
            if shelf.has_states(stamp) {
                notice(format!("kept the scores of the base's transcripts of {task}"));
            } else {
                notice(format!("scoring the base's transcripts of {task}, for the KL"));
                shelf
                    .put_states(stamp, &transcripts.score(model, &mut *loaded.decoder, *limits)?)?;
            }
            shelved.tasks.insert(task, stamp);
        }
        if let Some(text) = &models.text {
            let windows = Windows::read(text, model, models.text_window)?;
            let stamp = Stamp::of((&who, &windows, models.kl_tokens));
            let network = &mut *loaded.decoder;
            let score =
                windows.score(network, limits.batch_tokens, models.kl_tokens, (&shelf, stamp))?;
            shelved.text = Some((score, stamp));
        }
        Ok(shelved)
    }
}
