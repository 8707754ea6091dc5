//! Files in the authors' layout, made up here.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{VERBAL, metric, summed_up};
use crate::files::{Files, pack};
use crate::testing::{items, numbered, prompt, setup, task};
use crate::{Source, Trial};

/// Returns a 1-back block that is always answered with `response`, or else rightly.
fn results(name: &str, response: Option<&str>) -> Value {
    let entries = items(&*task(name), 0, 1).into_iter().map(|item| {
        let response = response.unwrap_or(&item.answer);
        json!({"stimulus": prompt(&item.context), "target": item.answer, "response": response, "rt": 0.5})
    });
    json!({"1back_0": Vec::from_iter(entries)})
}

fn grade(name: &str, path: &Path) -> Result<Vec<Trial>, String> {
    let graded = crate::grade(&*task(name), path, &mut setup(Source::Generated, 0));
    graded.map(numbered).map_err(|error| format!("{error:#}"))
}

#[test]
fn a_task_finds_its_own_run_in_a_folder_or_an_archive() {
    let files = Files::from_iter(
        [
            ("all_trials_verbal.json", results(VERBAL, None)),
            ("all_trials_verbal_feedback.json", results(VERBAL, Some("-"))),
            ("all_trials_spatial_4_4.json", results("n-back/spatial/4x4", Some("m"))),
            ("all_trials_verbal_gpt-4.json", json!(1)),
            ("all_trials_verbal_Vicuna-7B.json", json!(2)),
        ]
        .map(|(name, content)| (name.into(), content.to_string().into())),
    );
    let scratch = tempfile::tempdir().unwrap();
    let [folder, archive] = ["results", "results.tar.gz"].map(|name| scratch.path().join(name));
    fs::create_dir(&folder).unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
    fs::write(&archive, pack(&files).unwrap()).unwrap();

    for path in [&*folder, &archive, scratch.path()] {
        let accuracy = |name| metric(&summed_up(&grade(name, path).unwrap()), "accuracy");
        let names = [VERBAL, "n-back/verbal/feedback", "n-back/spatial/4x4"];
        assert_eq!(names.map(accuracy), [1.0, 16.0 / 24.0, 8.0 / 24.0]);
        assert!(grade("n-back/spatial", path).unwrap_err().contains("holds no run"));
        let ambiguous = grade("n-back/verbal/demonstrations", path).unwrap_err();
        assert!(ambiguous.contains("gpt-4.json") && ambiguous.contains("Vicuna-7B.json"));
    }
    let other = grade(VERBAL, &folder.join("all_trials_verbal_feedback.json")).unwrap_err();
    assert!(other.ends_with("pass --task n-back/verbal/feedback"));
}

#[test]
fn a_damaged_file_is_refused_with_its_block_and_cause() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("mine.json");
    let attempt = |text: String| {
        fs::write(&path, text).unwrap();
        grade(VERBAL, &path)
    };
    let sound = results(VERBAL, None).to_string();
    assert_eq!(attempt(sound.replace("0.5", "Infinity")).unwrap().len(), 24);
    for (from, to, cause) in [
        ("1back_0", "0back_0", "is not named like"),
        ("1back_0", "1back_00", "is not named like"),
        ("1back_0", "1back_99999999999999999999", "is not named like"),
        ("1back_0", "2back_0", "has the wrong target"),
        (r#""stimulus":""#, r#""stimulus":"é"#, "has the stimulus"),
        (r#""response":"m"#, r#""response":"M"#, "has the response \"M\""),
        (r#""target""#, r#""key""#, "missing field `target`"),
        ("]}", r#"],"1back_1":[]}"#, "block '1back_1'"),
    ] {
        let error = attempt(sound.replace(from, to)).unwrap_err();
        assert!(error.contains(cause) && error.contains("mine.json"), "{error}");
    }
    assert!(attempt(results(VERBAL, Some("")).to_string()).unwrap_err().contains("no answers"));
    let broken_off = attempt(sound.replacen(r#""response":"m"#, r#""response":""#, 1)).unwrap();
    assert_eq!(summed_up(&broken_off)["outcomes"]["failed"], 1);
}

#[test]
fn an_empty_recording_is_refused_without_a_download() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("empty.jsonl");
    fs::write(&path, "").unwrap();
    assert!(grade(VERBAL, &path).unwrap_err().contains("holds no answers"));
}
