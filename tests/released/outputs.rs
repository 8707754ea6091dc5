//! What a command printed for programs to read keeps its fields.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::fields::{assert_fields_kept, parse};
use crate::release::{Output, Release, text};
use crate::support::list;

#[test]
fn each_output_keeps_its_status_fields_and_columns() {
    for release in Release::all() {
        for Output { command, status, file, printed } in &release.index.outputs {
            let outcome = release.repeat(command);
            assert_eq!(outcome.code, Some(*status), "{}", outcome.stderr);
            let released = release.read(&format!("outputs/{file}"));
            let today = if *printed { outcome.stdout } else { release.read(file) };
            if file.ends_with(".csv") {
                let [old, new] = [&released, &today]
                    .map(|table| BTreeSet::from_iter(table.lines().next().unwrap().split(',')));
                assert!(old.is_subset(&new), "{file} has lost {:?}", old.difference(&new));
            } else {
                assert_fields_kept(file, &parse(file, &released), &parse(file, &today));
            }
        }
    }
}

#[test]
fn each_task_keeps_its_name_sources_and_metrics() {
    for release in Release::all() {
        let today: Value = release.repeat("tasks --json").succeeded().stdout.parse().unwrap();
        for old in list(&release.json("outputs/tasks.json")) {
            let name = text(&old["name"]);
            let new = list(&today).iter().find(|task| task["name"] == name);
            let new = new.unwrap_or_else(|| panic!("the task {name} is gone"));
            assert!(new["version"].as_u64() >= old["version"].as_u64(), "{name}");
            for key in ["source", "main"] {
                assert_eq!(new[key], old[key], "{name}");
            }
            for key in ["sources", "metrics"] {
                let lost = list(&old[key]).iter().find(|own| !list(&new[key]).contains(own));
                assert_eq!(lost, None, "{name} has lost one of its {key}");
            }
        }
    }
}
