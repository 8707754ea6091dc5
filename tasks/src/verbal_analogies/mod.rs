//! Four-term verbal analogies (Webb, Holyoak and Lu, 2023): A is to B as C is to what? The
//! candidates are scored, and never shown.

mod analogy;
mod analyses;
mod chain;
#[cfg(test)]
mod tests;
mod ucla;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use rand::seq::SliceRandom;

use self::analogy::{Analogy, DISTANCES, Form, RELATIONS};
use self::chain::Chain;
use crate::digit_matrices::CREDIT;
use crate::episode::interleave;
use crate::{
    AnalysisInput, Answers, Episodes, Estimator, Factor, Findings, Info, Level, Measure, Reference,
    Setup, Source, Task, Trial, files, seed,
};

const NAME: &str = "verbal-analogies";

/// The number of bundled items in one context: five of each relation and distance, and about as
/// many as the 80 of the paper.
const BUNDLED_CHAIN: usize = 70;

const PAPER: Variant = Variant { form: Form::TwoChoice, growing: true };

pub fn tasks() -> Vec<Box<dyn Task>> {
    let variants = |form| [true, false].map(|growing| Box::new(Variant { form, growing }) as _);
    [Form::TwoChoice, Form::FivePair].into_iter().flat_map(variants).collect()
}

#[derive(Clone, Copy, PartialEq)]
struct Variant {
    form: Form,
    /// Each item follows the earlier ones, as the model completed them.
    growing: bool,
}

impl Task for Variant {
    fn info(&self) -> Info {
        let summary = match (self.form, self.growing) {
            (Form::TwoChoice, true) => "Complete A : B :: C : ?, in a growing context",
            (Form::TwoChoice, false) => "With a fresh context for each item",
            (Form::FivePair, true) => "Match A : B to one of five pairs, in the manner of the SAT",
            (Form::FivePair, false) => "Five pairs, with a fresh context for each item",
        };
        let (label, sources) = match self.form {
            Form::TwoChoice => {
                ("2-way choice", vec![Source::Bundled, Source::Published, Source::Supplied])
            }
            Form::FivePair => ("5-way choice", vec![Source::Bundled, Source::Supplied]),
        };
        let chance = Some(self.form.chance());
        let by_sum = Measure {
            name: "choice_accuracy_by_sum",
            label: "by summed log-probability",
            headline: false,
            estimator: Estimator::Share(is_right_by_sum),
            ..Measure::choice_accuracy(label, chance)
        };
        Info {
            name: self.name().into(),
            summary,
            credit: CREDIT,
            version: 1,
            main: *self == PAPER,
            sources,
            completion: true,
            holds_earlier_items: self.growing,
            default_size: self.groups(self.form.bundled(), Source::Bundled).len(),
            suite_size: if *self == (Self { growing: false, ..PAPER }) {
                2 * BUNDLED_CHAIN
            } else {
                0
            },
            measures: vec![Measure::choice_accuracy(label, chance), by_sum],
            factors: vec![
                Factor { name: "relation", levels: RELATIONS.into() },
                Factor { name: "distance", levels: DISTANCES.into() },
            ],
            ..Info::default()
        }
    }

    fn episodes(&self, setup: &Setup) -> Result<Episodes> {
        let Setup { seed, source, .. } = *setup;
        let analogies = match source {
            Source::Published => ucla::analogies(setup.published)?,
            Source::Supplied => {
                let path = setup.materials()?;
                self.form.read(&path.display().to_string(), &files::read(path)?, &*setup.notify)?
            }
            Source::Bundled | Source::Generated => self.form.bundled(),
        };
        let groups = if self.growing && source == Source::Published && seed == 0 {
            vec![ucla::in_stored_order(&analogies, setup.published)?]
        } else {
            let mut random = seed::stream(NAME, "order", seed);
            let mut groups = self.groups(analogies, source);
            groups.iter_mut().for_each(|group| group.shuffle(&mut random));
            groups
        };
        let name = self.name();
        let size = groups.len();
        Ok(Episodes::new(
            size,
            groups.into_iter().map(move |group| Chain::new(name, group, source, seed)),
        ))
    }

    fn references(&self, measure: &str, level: Option<Level>) -> Vec<Reference> {
        if measure == "choice_accuracy" {
            ucla::references(level, self.growing)
        } else {
            Vec::new()
        }
    }

    fn analyse(&self, input: &AnalysisInput, findings: &mut Findings) {
        analyses::analyse(*self, input, findings);
    }

    fn authors_answers(&self, path: &Path, setup: &Setup) -> Result<Answers> {
        ensure!(
            *self == PAPER,
            "{} is not JSON Lines, and the authors left no answers for {}; pass --task {NAME}",
            path.display(),
            self.name()
        );
        ucla::answers(path, setup)
    }
}

impl Variant {
    fn name(self) -> &'static str {
        match (self.form, self.growing) {
            (Form::TwoChoice, true) => NAME,
            (Form::TwoChoice, false) => "verbal-analogies/fresh",
            (Form::FivePair, true) => "verbal-analogies/five-pair",
            (Form::FivePair, false) => "verbal-analogies/five-pair-fresh",
        }
    }

    /// Returns the items that share each context, with the conditions taking turns.
    fn groups(self, analogies: Vec<Analogy>, source: Source) -> Vec<Vec<Analogy>> {
        let size = match (self.growing, source) {
            (false, _) => 1,
            (true, Source::Bundled) => BUNDLED_CHAIN,
            (true, _) => analogies.len(),
        };
        let mut by_condition = BTreeMap::<_, Vec<_>>::new();
        for analogy in analogies {
            let condition = (analogy.relation.clone(), analogy.distance);
            by_condition.entry(condition).or_default().push(analogy);
        }
        let mixed = Vec::from_iter(interleave(by_condition.into_values().map(Vec::into_iter)));
        mixed.chunks(size).map(Vec::from).collect()
    }
}

fn is_right_by_sum(trial: &Trial) -> Option<bool> {
    let key = trial.choices.iter().find(|choice| choice.text == trial.answer)?;
    Some(trial.choices.iter().all(|other| other.text == key.text || other.logprob < key.logprob))
}
