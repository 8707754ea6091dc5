//! Tasks' scores as tables for the terminal.

use corvid_tasks::{Estimator, Measure, Metric, Range, Source, TaskSummary};
use itertools::Itertools;

use super::plain;
use crate::text::printable;

/// A user's column of notes is a condition too, but it has too many levels to print.
const MAX_LEVELS: usize = 20;

/// One task is broken down by its coarsest factor, and several get a row for each headline measure.
/// With `details`, every measure of every task is broken down by every factor.
pub fn results(tasks: &[&TaskSummary], details: bool) -> String {
    let text = if details || tasks.len() == 1 {
        Vec::from_iter(tasks.iter().map(|task| breakdown(task, details))).join("\n")
    } else {
        overview(tasks)
    };
    let mut credits = Vec::from_iter(tasks.iter().map(|task| task.info.credit));
    credits.retain(|credit| !credit.is_empty());
    credits.sort_unstable();
    credits.dedup();
    text + &String::from_iter(credits.iter().map(|credit| format!("After {credit}.\n")))
}

fn breakdown(task: &TaskSummary, details: bool) -> String {
    let TaskSummary { info, trials, source, prompting, .. } = task;
    let name = printable(&info.name);
    let mut text = format!(
        "{name}: {trials} {} items, sent as {}{}\n\n",
        source.name(),
        prompt_format(prompting),
        shots(task)
    );
    let factors = task.by.0.iter().filter(|(_, levels)| details || levels.0.len() <= MAX_LEVELS);
    let factors = factors.take(if details { usize::MAX } else { 1 });
    let levels = factors.flat_map(|(factor, levels)| {
        // A bare number says nothing without its factor.
        let label = move |level: &String| match level.parse::<f64>() {
            Ok(_) => format!("{factor} {level}"),
            Err(_) => level.clone(),
        };
        levels.0.iter().map(move |(level, metrics)| (label(level), metrics))
    });
    let levels = Vec::from_iter([("all".into(), &task.metrics)].into_iter().chain(levels));

    for measure in info.measures.iter().filter(|measure| details || measure.headline) {
        let metrics =
            levels.iter().filter_map(|(name, metrics)| Some((name, metrics.get(measure)?)));
        let mut sources = Vec::new();
        for reference in metrics.clone().flat_map(|(_, metric)| &metric.references) {
            sources.extend(Some(reference.who).filter(|who| !sources.contains(who)));
        }
        let rows = Vec::from_iter(metrics.map(|(name, metric)| {
            let published = sources.iter().map(|&who| {
                let reference = metric.references.iter().find(|reference| reference.who == who);
                reference.map(|reference| value(measure, reference.value)).unwrap_or_default()
            });
            [name.clone()].into_iter().chain(score(measure, metric)).chain(published).collect()
        }));
        let chance = measure.chance.map(|chance| format!(" (chance {})", value(measure, chance)));
        let mut header = vec![format!("{}{}", measure.label, chance.unwrap_or_default())];
        header.extend(SCORE.iter().chain(&sources).map(|&heading| heading.into()));
        if !rows.is_empty() {
            text += &format!("{}\n\n", plain(header, rows, 1));
        }
    }
    text + &String::from_iter(remarks(task).map(|remark| format!("{remark}\n")))
}

fn shots(task: &TaskSummary) -> String {
    task.shots.map(|count| format!(", {count}-shot")).unwrap_or_default()
}

fn overview(tasks: &[&TaskSummary]) -> String {
    let mut rows = Vec::new();
    for task in tasks {
        let mut lead = [
            task.info.name.clone(),
            format!("{}, {}{}", task.source.name(), task.prompting, shots(task)),
        ];
        for measure in task.info.measures.iter().filter(|measure| measure.headline) {
            let Some(metric) = task.metrics.get(measure) else { continue };
            let people = metric.references.iter().find(|reference| reference.is_people());
            let beside = [measure.chance, people.map(|people| people.value)];
            let mut row = Vec::from(std::mem::take(&mut lead));
            row.push(measure.label.into());
            row.extend(score(measure, metric));
            row.extend(beside.map(|number| number.map(|n| value(measure, n)).unwrap_or_default()));
            rows.push(row);
        }
        rows.extend((!lead[0].is_empty()).then(|| lead.into()));
    }
    let header = [&["task", "items", "measure"], &SCORE[..], &["chance", "people"]].concat();
    let mut text = plain(header.into_iter().map(String::from).collect(), rows, 3) + "\n\n";
    for task in tasks {
        let name = printable(&task.info.name);
        text.extend(remarks(task).map(|remark| format!("{name}: {remark}\n")));
    }
    text + &explain_items(tasks) + "--details prints every breakdown, with the papers' models.\n"
}

pub fn remarks(task: &TaskSummary) -> impl Iterator<Item = String> {
    let outcomes = &task.outcomes;
    let unusable = [
        (outcomes.unparsed, "unparsed"),
        (outcomes.cut_off, "cut off"),
        (outcomes.failed, "failed"),
    ];
    let unusable = unusable.iter().filter(|(count, _)| *count > 0);
    let counts = Vec::from_iter(unusable.map(|(count, how)| format!("{count} {how}")));
    let counts =
        (!counts.is_empty()).then(|| format!("Of the free answers, {}.", counts.join(", ")));
    let thinking = task.thinking.iter().map(|counts| format!("Thinking took {counts}."));
    counts.into_iter().chain(thinking).chain(task.findings.notes.iter().map(|note| printable(note)))
}

/// Puts a summary's `prompting` into words.
pub fn prompt_format(prompting: &str) -> &'static str {
    match prompting {
        "raw" => "raw text",
        "templated" => "text that the server wrapped in its chat template",
        _ => "chat",
    }
}

/// Explains the words of the overview's column of items.
fn explain_items(tasks: &[&TaskSummary]) -> String {
    let sources = tasks.iter().map(|task| match task.source {
        Source::Generated => "Generated items are drawn afresh by the paper's rules.",
        Source::Published => "Published items are the authors' own.",
        Source::Bundled => "Bundled items were written for Corvid by a model.",
        Source::Supplied => "Supplied items come from your file.",
    });
    let formats = tasks.iter().map(|task| match task.prompting {
        "raw" => "Raw prompts are sent as plain text, without a chat template.",
        "templated" => "Templated prompts are plain text that the server wrapped as a chat.",
        _ => "Chat prompts are sent as messages, in the model's chat template.",
    });
    sources.chain(formats).unique().map(|sentence| format!("{sentence}\n")).collect()
}

const SCORE: [&str; 3] = ["n", "model", "95% interval"];

fn score(measure: &Measure, metric: &Metric) -> [String; 3] {
    let interval =
        metric.ci95.map(|ends| ends.map(|end| value(measure, end).replace('%', "")).join(" to "));
    [metric.n.to_string(), value(measure, metric.value), interval.unwrap_or_default()]
}

pub fn value(measure: &Measure, value: f64) -> String {
    match measure.estimator {
        Estimator::Share(_) => format!("{:.1}%", 100.0 * value),
        Estimator::Mean(_) if measure.range == Range::Fraction => format!("{:.1}%", 100.0 * value),
        Estimator::Count(_) => format!("{value:.0}"),
        Estimator::Mean(_) | Estimator::EpisodeMean(_) => format!("{value:.2}"),
        Estimator::Ratio(_) | Estimator::Perplexity(_) => format!("{value:.3}"),
    }
}
