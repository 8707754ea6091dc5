//! Our grading and statistics, on the authors' data.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::player::{seen, solve};
use crate::n_back::figures::RUNS;
use crate::n_back::scores::WRONG_LABEL;
use crate::testing::{
    assert_digits, graded, numbered, play, reference_figures, say, setup, summary, task,
};
use crate::{Source, Trial};

const N: [&str; 3] = ["1", "2", "3"];

fn summed_up(trials: &[Trial]) -> Value {
    summary(&trials[0].task, Source::Published, trials)
}

/// Returns the analyses under one way of scoring, laid out as in the reference file.
fn as_in_the_reference(summary: &Value, suffix: &str) -> Value {
    let analysis = |name: &str| &summary["analyses"][format!("{name}{suffix}")];
    let list = |object: &Value, keys: &[&str]| {
        Value::from_iter(keys.iter().map(|&key| object[key].clone()))
    };
    let by_n = |field: &str, keys: &[&str]| N.map(|n| list(&analysis("blocks")[n][field], keys));
    let kruskal = |name| list(analysis(name), &["h", "p", "eta_squared"]);
    let pair = |pair: &str| list(&analysis("d_prime_abs_mann_whitney")[pair], &["u", "p", "r"]);
    let mut figures = json!({
        "counts": by_n("counts", &["hits", "matches", "false_alarms", "non_matches"]),
        "negative_blocks": N.map(|n| &analysis("blocks")[n]["negative_blocks"]),
        "kruskal": kruskal("d_prime_abs_kruskal_wallis"),
        "kruskal_signed": kruskal("d_prime_kruskal_wallis"),
        "mann_whitney": {"1v2": pair("1v2"), "1v3": pair("1v3"), "2v3": pair("2v3")},
        "wilcoxon": N.map(|n| list(&analysis("d_prime_abs_wilcoxon")[n], &["t", "p", "r"])),
        "capacity": analysis("capacity")["value"],
    });
    for measure in ["hit_rate", "false_alarm_rate", "accuracy", "d_prime", "d_prime_abs"] {
        figures[measure] = json!(by_n(measure, &["mean", "sem"]));
    }
    figures
}

#[track_caller]
fn assert_figures(run: &str, ours: &Value, expected: &Value) {
    for (name, figure) in expected.as_object().unwrap().iter().filter(|(name, _)| *name != "status")
    {
        match name.as_str() {
            // The reference gives a capacity of 1 even to a model at chance.
            "capacity" if ours[name].is_null() => {
                let [mean, sem] = [0, 1].map(|part| ours["d_prime"][0][part].as_f64().unwrap());
                assert!(figure == 1 && mean < 2.0 * sem, "{run}: {mean} +- {sem}");
            }
            "capacity" | "counts" => assert_eq!(&ours[name], figure, "{run}.{name}"),
            _ => assert_digits(&format!("{run}.{name}"), &ours[name], figure),
        }
    }
}

#[test]
#[ignore = "needs the published data"]
fn the_authors_answers_give_every_recomputed_figure() {
    let reference = reference_figures("reference-memory-themes.json");
    let runs = reference["n_back"]["runs"].as_object().unwrap();
    assert_eq!(runs.len(), 21);
    for (name, expected) in runs {
        let run = RUNS.iter().find(|run| run.name == name.trim_end_matches("_first_30")).unwrap();
        let path = expected["file"].as_str().unwrap().split(':').next().unwrap();
        let all = graded(run.task, path);
        let first = |blocks: u64| summed_up(&all[..3 * 24 * blocks as usize]);
        let summary = first(expected["blocks"].as_u64().unwrap());
        let under = |key: &'static str| {
            let exists = summary["analyses"][format!("blocks{key}")].is_object();
            as_in_the_reference(&summary, if exists { key } else { "" })
        };

        let mut as_the_paper = under("_with_demonstrations");
        as_the_paper["wilcoxon_first_30"] = as_in_the_reference(&first(30), "")["wilcoxon"].take();
        assert_figures(name, &as_the_paper, &expected["recomputed"]);
        let mut corrected = under("_relabelled");
        corrected["kruskal"] = corrected["kruskal_signed"].take();
        assert_figures(name, &corrected, &expected["recomputed_corrected"]);

        let summary = summed_up(&all);
        for metrics in N.map(|n| &summary["by"]["n"][n]).into_iter().chain([&summary["metrics"]]) {
            assert_eq!(metrics.as_object().unwrap().len(), 5);
            for metric in metrics.as_object().unwrap().values() {
                let kept = &metric["references"][run.who];
                let gap = metric["value"].as_f64().unwrap() - kept["value"].as_f64().unwrap();
                assert!(gap.abs() < 5.1e-5 && metric["n"] == kept["n"], "{name}: {metric}");
            }
        }
    }
}

#[test]
#[ignore = "needs the published data"]
fn published_blocks_are_the_stored_sequences_with_their_wrong_labels_flagged() {
    let setup = setup(Source::Published, 0);
    let datasets = setup.published.folder("n-back", "datasets/").unwrap();
    let reference = reference_figures("reference-memory-themes.json");
    for run in RUNS.iter().filter(|run| run.who == "GPT-3.5") {
        let (set, side) = match run.name.split_once('_') {
            Some(("spatial", size)) if size.contains('*') => {
                (format!("grids_{size}"), size[..1].parse().unwrap())
            }
            Some(("spatial", rule)) if rule.starts_with("abs") => (format!("grids_3*3_{rule}"), 3),
            Some(("spatial", _)) => ("grids_3*3".into(), 3),
            _ => ("letters".into(), 0),
        };
        let mut flagged = BTreeSet::new();
        let episodes = Vec::from_iter(task(run.task).episodes(&setup).unwrap().all);
        assert_eq!(episodes.len(), 150);
        for (index, mut episode) in episodes.into_iter().enumerate() {
            let (n, number, items) = (index % 3 + 1, index / 3, episode.items());
            let stimuli = seen(&items[23].context).into_iter().map(|(row, column)| match side {
                0 => char::from(row as u8).to_string(),
                _ => (row * side + column + 1).to_string(),
            });
            let lines =
                [stimuli.collect(), Vec::from_iter(items.into_iter().map(|item| item.answer))];
            let text = lines.map(|line| line.join(if side > 3 { "," } else { "" }) + "\n").concat();
            assert_eq!(text.as_bytes(), datasets[&format!("datasets/{set}/{n}back/{number}.txt")]);

            for trial in play(&mut *episode, |request| say(request, solve(request.context()))) {
                assert_eq!(trial.has_flag(WRONG_LABEL), trial.correct == Some(false));
                flagged.extend(trial.has_flag(WRONG_LABEL).then_some((n, number as u64)));
            }
        }
        let expected = &reference["n_back"]["recomputed_wrong_labels"]["blocks"][&set];
        let expected = (1..=3).flat_map(|n| {
            let numbers = expected[format!("{n}back")].as_array().unwrap();
            numbers.iter().map(move |number| (n, number.as_u64().unwrap()))
        });
        assert_eq!(flagged, expected.collect(), "{}", run.name);
    }
}

#[test]
#[ignore = "needs the published data"]
fn a_new_run_of_the_open_model_design_has_the_open_models_items_and_scores_no_demonstration() {
    let name = "n-back/verbal/demonstrations";
    let episodes = task(name).episodes(&setup(Source::Published, 0)).unwrap().all;
    let played = episodes.map(|mut episode| play(&mut *episode, |request| say(request, "-")));
    let ours = numbered(played.enumerate());
    assert!(summed_up(&ours)["analyses"]["blocks_with_demonstrations"].is_null());
    let keys = |trials: &[Trial]| {
        Vec::from_iter(
            trials.iter().map(|trial| (trial.episode, trial.id.clone(), trial.answer.clone())),
        )
    };
    let theirs = |run| graded(name, &format!("ChatGPT-WM/results/all_trials_verbal_{run}.json"));
    assert_eq!(keys(&ours), keys(&theirs("Vicuna-13B")));
    assert_ne!(ours[0].id, theirs("gpt-4")[0].id);
}
