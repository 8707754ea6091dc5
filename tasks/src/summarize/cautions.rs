//! What a score alone would hide.

use std::collections::{BTreeMap, BTreeSet};

use crate::stats::Proportion;
use crate::{Findings, Task, TaskSummary, Trial};

/// The key, among a summary's flags, of the number of trials that got the model's usual answer.
const ONE_ANSWER: &str = "one_answer";

/// Among fewer answers, a run of equal ones may be luck.
const FEWEST_ANSWERS: usize = 16;

const NEARLY_ALWAYS: f64 = 0.9;

/// An answer that is right more often than this is simply the usual key.
const MOSTLY_RIGHT: f64 = 0.85;

/// An answer's episode, its text, and whether it was right.
type Given<'a> = (usize, &'a str, bool);

/// Returns the flag and its count, if the model nearly always gave or chose one answer.
pub fn one_answer(
    task: &dyn Task,
    trials: &[Trial],
    findings: &mut Findings,
) -> Option<(String, usize)> {
    let given = Vec::from_iter(
        trials
            .iter()
            .filter_map(|trial| Some((trial.episode, task.stated_answer(trial)?, trial.correct?))),
    );
    let chosen = Vec::from_iter(trials.iter().filter_map(|trial| {
        Some((trial.episode, trial.choices.get(trial.chosen?)?.text.trim(), trial.choice_correct?))
    }));
    let mut most = None;
    for (verb, answers) in [("gave", given), ("chose", chosen)] {
        let overall = usual_answer(&answers).and_then(|(answer, marks)| {
            let what = format!("the same answer, {:?}", format!("{answer:.40}"));
            is_biased(marks, answers.len()).then_some((what, marks.trials))
        });
        let Some((what, count)) = overall.or_else(|| within_episodes(&answers)) else { continue };
        findings.note(format!(
            "The model nearly always {verb} {what}: {count} times in {}. Its score shows that \
             bias, and little else.",
            answers.len()
        ));
        most = most.max(Some(count));
    }
    Some((ONE_ANSWER.into(), most?))
}

/// A model that copies its own last reply may settle on another answer in each block.
fn within_episodes(answers: &[Given]) -> Option<(String, usize)> {
    let episodes = answers.chunk_by(|a, b| a.0 == b.0).filter(|own| own.len() >= FEWEST_ANSWERS);
    let marks =
        episodes.filter_map(usual_answer).fold(Proportion::default(), |sum, own| sum + own.1);
    is_biased(marks, answers.len())
        .then(|| ("the same answer throughout an episode".into(), marks.trials))
}

/// Returns the most frequent answer, and how often it was right.
fn usual_answer<'a>(answers: &[Given<'a>]) -> Option<(&'a str, Proportion)> {
    let mut marks = BTreeMap::<&str, Proportion>::new();
    // Empty replies have a note of their own.
    for &(_, answer, right) in answers.iter().filter(|(_, answer, _)| !answer.is_empty()) {
        let own = marks.entry(answer).or_default();
        *own = *own + right.into();
    }
    marks.into_iter().max_by_key(|(_, own)| own.trials)
}

/// Takes the `marks` of the usual answer, which is one of `total`.
fn is_biased(marks: Proportion, total: usize) -> bool {
    total >= FEWEST_ANSWERS
        && Proportion::new(marks.trials, total).value() >= NEARLY_ALWAYS
        && marks.value() < MOSTLY_RIGHT
}

/// Explains the gaps in the column of intervals.
pub fn missing_intervals(summary: &mut TaskSummary) {
    let levels = summary.by.0.iter().flat_map(|(_, levels)| &levels.0).map(|(_, metrics)| metrics);
    let headlines = || summary.info.measures.iter().filter(|measure| measure.headline);
    let reasons = BTreeSet::from_iter(levels.chain([&summary.metrics]).flat_map(|metrics| {
        headlines().filter_map(|measure| metrics.get(measure)?.no_interval.as_deref())
    }));
    if !reasons.is_empty() {
        let reasons = Vec::from_iter(reasons).join(", or ");
        summary.findings.note(format!("Where a mean has no interval, {reasons}."));
    }
}

/// Says how many trials were not asked or scored in full.
pub fn of_flags(flags: &BTreeMap<String, usize>, findings: &mut Findings) {
    let sentences = [
        (
            Trial::TOO_LONG,
            "prompts do not fit the model's context, and are left out. Pass --truncate to cut their start, as lm-evaluation-harness does.",
        ),
        (Trial::TRUNCATED, "prompts lost their start, to fit the model's context."),
        (
            Trial::NO_RANKS,
            "answers came without their tokens' ranks, and so count only towards the perplexity.",
        ),
    ];
    for (flag, sentence) in sentences {
        flags.get(flag).into_iter().for_each(|count| findings.note(format!("{count} {sentence}")));
    }
}
