//! Has each side run in turn, into a run folder of its own, until the comparison is made.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;
use corvid_models::Head;

use super::models::Models;
use super::side::{Entrant, Job, Shelved};
use crate::cli::model::start_threads;
use crate::cli::worker::delegate;
use crate::compare::{Comparison, Gaps, Look, Rules, Shelf, Stamp, Support};
use crate::run::{LaunchSettings, SavedRun};
use crate::text::notice;

pub struct Contest<'a> {
    pub options: &'a Models,
    pub folder: &'a Path,
    pub entrants: Vec<Entrant>,
    /// For each task, the present look and the most episodes that it may have.
    pub looks: BTreeMap<String, (Look, usize)>,
}

impl Contest<'_> {
    pub fn hold(mut self, margin: f64) -> Result<(Comparison, Vec<SavedRun>)> {
        let first_look = BTreeMap::from_iter(
            self.looks.iter().map(|(task, (look, _))| (task.clone(), look.episodes)),
        );
        let mut shelved = Vec::new();
        while let Some(entrant) = self.entrants.get(shelved.len()).cloned() {
            let base = Some(self.entrants[0].name.clone());
            shelved.push(delegate::<Shelved>(&Job {
                entrant,
                episodes: first_look.clone(),
                base,
            })?);
            if shelved.len() == 1 {
                self.add_noise_floor()?;
            }
        }
        let (mut comparison, runs) = loop {
            let (comparison, runs) = self.judge(margin)?;
            let episodes = self.look_again(&comparison, &runs[0]);
            if episodes.is_empty() {
                break (comparison, runs);
            }
            for entrant in self.entrants.iter().cloned() {
                delegate::<Shelved>(&Job { entrant, episodes: episodes.clone(), base: None })?;
            }
        };
        for ((side, entrant), own) in comparison.sides.iter_mut().zip(&self.entrants).zip(&shelved)
        {
            (side.run, side.text) = (entrant.name.clone().into(), own.text.map(|(score, _)| score));
        }
        self.measure_divergence(&mut comparison, &shelved)?;
        Ok((comparison, runs))
    }

    /// A GPU's last bits depend on the batch, so even the base differs from itself.
    fn add_noise_floor(&mut self) -> Result<()> {
        let base = &self.entrants[0];
        let launch = SavedRun::manifest_of(&self.folder.join(&base.name))?.launches.pop();
        if let Some(LaunchSettings::Local(settings)) = launch.map(|launch| launch.settings)
            && (self.options.noise_floor || !settings.device.starts_with("cpu"))
        {
            let batch_tokens =
                NonZeroUsize::new(settings.batch_tokens / 3).or(NonZeroUsize::new(3));
            self.entrants.push(Entrant {
                index: 0,
                name: format!("{}-noise", base.name),
                batch_tokens,
            });
        }
        Ok(())
    }

    /// On the present looks alone, though a folder may hold more from an earlier call.
    fn judge(&self, margin: f64) -> Result<(Comparison, Vec<SavedRun>)> {
        let mut runs = Vec::new();
        for entrant in &self.entrants {
            let mut run = SavedRun::read(&self.folder.join(&entrant.name))?;
            run.manifest.tasks.retain(|task, _| self.looks.contains_key(task));
            run.trials.retain(|task, trials| {
                trials.retain(|trial| {
                    self.looks.get(task).is_some_and(|(look, _)| trial.episode < look.episodes)
                });
                !trials.is_empty()
            });
            runs.push(run);
        }
        let looks = self.looks.iter().filter(|_| self.options.until_decided);
        let looks = looks.map(|(task, &(look, _))| (task.clone(), look)).collect();
        Ok((Comparison::new(&runs, &Rules { margin, looks })?, runs))
    }

    /// Moves on each task that is undecided and has more to give.
    fn look_again(&mut self, comparison: &Comparison, base: &SavedRun) -> BTreeMap<String, usize> {
        let mut episodes = BTreeMap::new();
        for (task, (look, budget)) in &mut self.looks {
            let last = base.trials.get(task).and_then(|trials| trials.last());
            let has_more = last.is_some_and(|trial| trial.episode + 1 == look.episodes);
            if let Some(next) =
                look.next(*budget).filter(|_| has_more && !comparison.is_decided(task))
            {
                notice(format!(
                    "{task} is undecided after {} episodes; going on to {}",
                    look.episodes, next.episodes
                ));
                *look = next;
                episodes.insert(task.clone(), next.episodes);
            }
        }
        episodes
    }

    /// Only two output layers are in memory.
    fn measure_divergence(&self, comparison: &mut Comparison, shelved: &[Shelved]) -> Result<()> {
        let combinations = self.options.combinations();
        start_threads(combinations[0].threads())?;
        let head = |entrant: &Entrant| -> Result<Head> {
            let options = &combinations[entrant.index];
            options.open()?.0.load_head(options.precision, &options.placement()?)
        };
        let (shelf, base, base_head) =
            (Shelf::of(self.folder), &shelved[0], head(&self.entrants[0])?);
        for (side, (entrant, own)) in self.entrants.iter().zip(shelved).enumerate().skip(1) {
            let (head, label) = (head(entrant)?, comparison.sides[side].label.clone());
            let mut gaps = |on: &str, [ours, theirs]: [Stamp; 2]| -> Result<Gaps> {
                let (ours, theirs) = (
                    shelf.states(ours, base_head.hidden_size)?,
                    shelf.states(theirs, head.hidden_size)?,
                );
                let lacking = ours.len() - ours.shared_with(&theirs).count();
                if lacking == 0 && head.vocabulary == base_head.vocabulary {
                    return Gaps::over_vocabulary((&base_head, &ours), (&head, &theirs));
                }
                comparison.notes.push(format!(
                    "{label} has no KL over the vocabulary on {on}, since its tokens there are not the base's, or its logits not finite."
                ));
                Ok(Gaps::default())
            };
            let tasks = base.tasks.iter().zip(own.tasks.values());
            let by_task = tasks
                .map(|((task, &ours), &theirs)| Ok((task.clone(), gaps(task, [ours, theirs])?)));
            let by_task = by_task.collect::<Result<_>>()?;
            let texts = base.text.zip(own.text);
            let on_text = texts
                .map(|((_, ours), (_, theirs))| gaps("the text", [ours, theirs]))
                .transpose()?;
            comparison.refine(side, by_task);
            if let Some((text, gaps)) = comparison.sides[side].text.as_mut().zip(on_text) {
                text.divergence = gaps.divergence(Support::Vocabulary);
            }
        }
        Ok(())
    }
}
