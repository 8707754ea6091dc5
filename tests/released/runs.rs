//! Released run folders open whole, report, compare, merge and resume.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::fields::{assert_fields_kept, assert_values_kept, pick, scores};
use crate::release::{Release, Written, copy_folder, text};
use crate::support::list;

/// Checks that the folder's report has each task of these runs, and its CSV each of their trials.
pub fn assert_reported_whole(release: &Release, folder: &str, runs: &[&str]) {
    release.repeat(&format!("report {folder} --out page.html --csv table.csv")).succeeded();
    let mut table = csv::Reader::from_path(release.path("table.csv")).unwrap();
    let mut rows: Vec<Row> = table.deserialize().map(Result::unwrap).collect();
    let trials = runs.iter().flat_map(|run| release.trials(run));
    let mut trials: Vec<Row> = trials.map(|own| serde_json::from_value(own).unwrap()).collect();
    rows.sort();
    trials.sort();
    assert!(!rows.is_empty());
    assert_eq!(rows, trials, "{folder}");
    let page = release.read("page.html");
    assert!(rows.iter().all(|row| page.contains(&row.task)), "{folder}");
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
struct Row {
    task: String,
    id: String,
    episode: usize,
    outcome: Option<String>,
}

#[test]
fn each_run_is_reported_with_every_trial() {
    for release in Release::all() {
        let runs = release.runs();
        for run in &runs {
            assert_reported_whole(&release, run, &[run]);
        }
        assert_reported_whole(&release, &runs.join(" "), &runs);
    }
}

#[test]
fn each_run_is_compared_with_its_copy_on_every_trial() {
    for release in Release::all() {
        for (number, run) in release.runs().into_iter().enumerate() {
            copy_folder(&release.path(run), &release.path(&format!("copy{number}")));
            let command = format!("compare {run} copy{number} --json --out compared{number}");
            let printed = release.repeat(&command).succeeded().stdout;
            let (comparison, trials) = (printed.parse::<Value>().unwrap(), release.trials(run));
            let pairs = list(&comparison["pairs"]);
            assert!(!pairs.is_empty() && pairs.iter().all(|pair| pair["delta"] == 0.0), "{run}");
            for (metric, field) in [("accuracy", "correct"), ("choice_accuracy", "choice_correct")]
            {
                for pair in pairs.iter().filter(|pair| pair["metric"] == metric) {
                    let own = trials.iter().filter(|trial| trial["task"] == pair["task"]);
                    let graded = own.filter(|trial| trial[field].is_boolean());
                    assert_eq!(pair["n"], graded.count(), "{run}: {pair}");
                }
            }
        }
    }
}

#[test]
fn shards_merge_into_their_trials_byte_for_byte() {
    for release in Release::all() {
        let shards = Vec::from_iter(release.index.shards.iter().map(|shard| &*shard.folder));
        release.repeat(&format!("merge {} --out merged", shards.join(" "))).succeeded();
        let lines = BTreeSet::from_iter(shards.iter().flat_map(|run| release.trial_lines(run)));
        assert_eq!(BTreeSet::from_iter(release.trial_lines("merged")), lines);
        let manifest = release.manifest("merged");
        assert_eq!(manifest["trials"], lines.len());
        for key in ["model", "seed", "tasks"] {
            assert_values_kept(key, &release.manifest(shards[0])[key], &manifest[key]);
        }
        assert_eq!(list(&manifest["launches"]).len(), shards.len());
    }
}

/// Checks that `resume` computes nothing, and keeps the run's trials, scores and records.
pub fn assert_resumed_as_it_was(release: &Release, runs: &[&str], resume: impl FnOnce()) {
    let read = |run: &str| {
        let trials = release.read(&format!("{run}/trials.jsonl"));
        (trials, release.manifest(run), release.summary(run))
    };
    let before = Vec::from_iter(runs.iter().map(|run| read(run)));
    for run in runs {
        std::fs::remove_file(release.path(&format!("{run}/summary.json"))).unwrap();
    }
    resume();
    for (run, (trials, manifest, summary)) in runs.iter().zip(before) {
        let (trials_today, mut manifest_today, summary_today) = read(run);
        assert!(trials_today == trials, "the trials of {run} have changed");
        let launches = list(&manifest["launches"]).len();
        assert_eq!(release.tokens_requested(run, launches), 0, "{run} was computed again");
        manifest_today["launches"].as_array_mut().unwrap().truncate(launches);
        assert_values_kept(&format!("{run}: manifest"), &manifest, &manifest_today);
        assert_fields_kept(&format!("{run}: summary"), &summary, &summary_today);
        assert_values_kept(&format!("{run}: scores"), &scores(&summary), &scores(&summary_today));
    }
}

/// Checks that a task whose version is the same still asks and answers the same.
fn assert_same_trials(release: &Release, today: &Release, run: &str, raised: &[String]) {
    let trials = today.trials(run);
    for released in release.trials(run) {
        if !raised.iter().any(|task| released["task"] == *task) {
            let key = |trial: &Value| pick(trial, &["task", "id"]);
            let same = trials.iter().find(|trial| key(trial) == key(&released));
            let name = format!("unless its task's version is raised, {}", text(&released["id"]));
            assert_values_kept(&name, &released, same.unwrap_or(&Value::Null));
        }
    }
}

/// Checks that a run that today's program wrote has each field of the released one.
pub fn assert_run_fields_kept(release: &Release, today: &Release, run: &str) {
    assert_fields_kept("the manifest", &release.manifest(run), &today.manifest(run));
    assert_fields_kept("the summary", &release.summary(run), &today.summary(run));
    assert_fields_kept("a trial", &release.trials(run).into(), &today.trials(run).into());
}

#[test]
fn a_finished_run_resumes_with_nothing_to_compute() {
    for release in Release::all() {
        for written in release.index.finished.iter().chain(&release.index.shards) {
            let Written { command, folder } = written;
            let today = release.written_today(written);
            let raised = release.raised_tasks(&today, folder);
            assert_run_fields_kept(&release, &today, folder);
            assert_same_trials(&release, &today, folder, &raised);
            if raised.is_empty() {
                assert_resumed_as_it_was(&release, &[folder], || {
                    release.repeat(command).succeeded();
                });
            } else {
                release.assert_refused_untouched(written);
            }
        }
    }
}

#[test]
fn an_interrupted_run_keeps_its_trials_and_completes() {
    for release in Release::all() {
        for written in &release.index.interrupted {
            let Written { command, folder } = written;
            let today = release.written_today(written);
            if !release.raised_tasks(&today, folder).is_empty() {
                release.assert_refused_untouched(written);
                continue;
            }
            let kept = release.trial_lines(folder);
            release.repeat(command).succeeded();
            let lines = release.trial_lines(folder);
            assert!(kept.len() < lines.len() && kept.iter().all(|line| lines.contains(line)));
            assert_eq!(release.read(&format!("{folder}/trials.jsonl")), lines.join("\n") + "\n");
            assert!(release.tokens_requested(folder, 1) < today.tokens_requested(folder, 0));
            assert_eq!(release.manifest(folder)["trials"], today.manifest(folder)["trials"]);
            assert_same_trials(&release, &today, folder, &[]);
        }
    }
}

#[test]
fn a_released_run_is_paired_with_todays_unless_the_version_is_raised() {
    for release in Release::all() {
        let written = &release.index.finished[0];
        let (today, run) = (release.written_today(written), &written.folder);
        let raised = release.raised_tasks(&today, run);
        copy_folder(&today.path(run), &release.path("today"));
        let compared = release.repeat(&format!("compare {run} today --json"));
        let manifest = release.manifest(run);
        let tasks = manifest["tasks"].as_object().unwrap().keys();
        let same = BTreeSet::from_iter(tasks.filter(|task| !raised.contains(task)).cloned());
        if same.is_empty() {
            compared.refused(&[]);
            continue;
        }
        let comparison: Value = compared.succeeded().stdout.parse().unwrap();
        let pairs = list(&comparison["pairs"]).iter();
        assert_eq!(BTreeSet::from_iter(pairs.map(|pair| text(&pair["task"]).to_owned())), same);
    }
}
