//! The right answer, and the wrong ones that follow another reading of the source.

use super::analogy::{Analogy, Change, Places, Transformation};
use crate::stats::Proportion;
use crate::{Findings, Measure, Outcome, Trial};

/// The flag of an error that follows another valid rule. A second flag names the rule.
const ALTERNATIVE_RULE: &str = "alternative_rule";

/// The authors accept this reading once and reject it once, so it is labelled but not counted as
/// valid.
const SAME_LETTER: &str = "same_letter";

pub struct Key {
    pub answer: String,
    others: Vec<(&'static str, String)>,
}

impl Key {
    /// The target's alphabet has `size` places.
    pub fn new(analogy: &Analogy, size: usize, spell: impl Fn(&[usize]) -> String) -> Self {
        let others = other_readings(analogy, size).into_iter();
        Self {
            answer: spell(&analogy.target.after),
            others: others.map(|(rule, places)| (rule, spell(&places))).collect(),
        }
    }

    /// Takes an answer with one space between its items.
    pub fn mark(&self, given: &str, trial: &mut Trial) -> Outcome {
        if given == self.answer {
            return Outcome::Correct;
        }
        if let Some(&(rule, _)) = self.others.iter().find(|(_, other)| other == given) {
            trial.flag(rule);
            if rule != SAME_LETTER {
                trial.flag(ALTERNATIVE_RULE);
            }
        }
        Outcome::Wrong
    }
}

/// Each reading applies the source's literal edit to the target.
fn other_readings(analogy: &Analogy, size: usize) -> Vec<(&'static str, Places)> {
    let (Change { before: a, after: b }, c) = (&analogy.source, &analogy.target.before);
    let edited = |edit: &dyn Fn(&mut Places)| {
        let mut places = c.clone();
        edit(&mut places);
        places
    };
    let changed = Vec::from_iter((0..a.len().min(b.len())).filter(|&i| a[i] != b[i]));
    let shifted = |place: usize, from: usize, to: usize| (place + size + to - from) % size;
    let (end_of_a, end_of_b, last) = (a[a.len() - 1], b[b.len() - 1], c.len() - 1);
    match (analogy.transformation, &changed[..]) {
        (Transformation::Succ, _) => {
            vec![("same_step", edited(&|d| d[last] = shifted(c[last], end_of_a, end_of_b)))]
        }
        (Transformation::Pred, _) => {
            vec![("same_step", edited(&|d| d[0] = shifted(c[0], a[0], b[0])))]
        }
        (Transformation::AddLetter, _) => {
            vec![("same_step", edited(&|d| d.push(shifted(c[last], end_of_a, end_of_b))))]
        }
        (Transformation::RemoveRedundant, _) => {
            let deletions = (0..a.len()).filter(|&i| [&a[..i], &a[i + 1..]].concat() == *b);
            deletions.map(|i| ("same_deletion", edited(&|d| _ = d.remove(i)))).collect()
        }
        (Transformation::FixAlphabet, &[i]) => vec![
            ("same_shift", edited(&|d| d[i] = shifted(c[i], a[i], b[i]))),
            (SAME_LETTER, edited(&|d| d[i] = b[i])),
        ],
        (Transformation::Sort, &[i, j]) => {
            vec![("same_swap", edited(&|d| d.swap(i, j))), ("same_order", edited(&|d| d.sort()))]
        }
        _ => Vec::new(),
    }
}

/// Tells whether a wrong reply that is on record follows another valid rule.
fn follows_another_rule(trial: &Trial) -> Option<bool> {
    let is_an_error = trial.correct == Some(false) && trial.response.is_some();
    is_an_error.then(|| trial.has_flag(ALTERNATIVE_RULE))
}

/// Returns strict accuracy, and beside it the share of the errors that follow another rule.
pub fn measures() -> Vec<Measure> {
    let alternative_rule = Measure::descriptive_share(
        ALTERNATIVE_RULE,
        "errors that follow another rule",
        follows_another_rule,
    );
    vec![Measure::accuracy("free answer", None), alternative_rule]
}

pub fn note_other_rules(trials: &[Trial], findings: &mut Findings) {
    let Proportion { successes, trials: errors } =
        Proportion::of(trials.iter().filter_map(follows_another_rule));
    if successes > 0 {
        findings.note(format!("Another valid rule explains {successes} of the {errors} errors."));
    }
}
