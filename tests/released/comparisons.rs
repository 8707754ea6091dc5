//! Released comparisons report and resume.

use serde_json::Value;

use crate::fields::{assert_fields_kept, assert_values_kept, pick};
use crate::release::{Release, Written, text};
use crate::runs::{assert_reported_whole, assert_resumed_as_it_was, assert_run_fields_kept};
use crate::support::list;

fn read(release: &Release, folder: &str) -> Value {
    release.json(&format!("{folder}/comparison.json"))
}

fn side_folders(release: &Release, folder: &str) -> Vec<String> {
    let comparison = read(release, folder);
    list(&comparison["sides"])
        .iter()
        .map(|side| format!("{folder}/{}", text(&side["run"])))
        .collect()
}

/// Returns what follows from the trials alone. The methods behind the verdicts may improve.
fn changes(comparison: &Value) -> Value {
    let keys = ["task", "metric", "n", "base_value", "other_value", "delta", "lost", "gained"];
    list(&comparison["pairs"]).iter().map(|pair| pick(pair, &keys)).collect()
}

#[test]
fn each_comparison_is_reported_with_every_trial() {
    for release in Release::all() {
        for Written { folder, .. } in &release.index.comparisons {
            let sides = side_folders(&release, folder);
            let sides = Vec::from_iter(sides.iter().map(String::as_str));
            assert_reported_whole(&release, folder, &sides);
        }
    }
}

#[test]
fn a_comparison_resumes_with_its_trials_and_changes() {
    for release in Release::all() {
        for written in &release.index.comparisons {
            let Written { command, folder } = written;
            let (released, today) = (read(&release, folder), release.written_today(written));
            assert_fields_kept(folder, &released, &read(&today, folder));

            // A comparison of saved runs only reads its sides, which lie outside its folder.
            let sides = side_folders(&release, folder);
            let own =
                Vec::from_iter(sides.iter().map(String::as_str).filter(|s| !s.contains("..")));
            own.iter().for_each(|side| assert_run_fields_kept(&release, &today, side));
            if own.iter().any(|side| !release.raised_tasks(&today, side).is_empty()) {
                release.assert_refused_untouched(written);
                continue;
            }
            std::fs::write(release.path(&format!("{folder}/report.html")), "").unwrap();
            assert_resumed_as_it_was(&release, &own, || {
                release.repeat(command).succeeded();
            });
            assert!(!release.read(&format!("{folder}/report.html")).is_empty());
            assert_values_kept(folder, &changes(&released), &changes(&read(&release, folder)));
        }
    }
}
