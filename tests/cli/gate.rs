//! `compare --fail-on`, on scores.

use serde_json::{Value, json};

use crate::compare::graded;
use crate::support::Sandbox;
use crate::verdicts::{answered, right};

/// Returns the exit status without a gate, on `worse`, and on `inconclusive`.
pub fn statuses(sandbox: &Sandbox, arguments: &str) -> [i32; 3] {
    ["", "--fail-on worse", "--fail-on inconclusive"]
        .map(|gate| sandbox.corvid(&format!("compare {arguments} {gate}")).code.unwrap())
}

#[test]
fn a_verdict_fails_its_own_gate_and_the_stricter_one() {
    let sandbox = Sandbox::empty();
    for (name, wrong) in [("base", 40), ("same", 40), ("unclear", 44), ("poor", 120)] {
        graded(&sandbox, name, "digit-matrices", 400, |index| index < wrong);
    }
    for (runs, expected) in [
        ("base same", [0, 0, 0]),
        ("poor base", [0, 0, 0]),
        ("base unclear", [0, 0, 3]),
        ("base same poor", [0, 3, 3]),
    ] {
        assert_eq!(statuses(&sandbox, runs), expected, "{runs}");
    }

    let failed = sandbox.corvid("compare base unclear poor --fail-on worse --json --out c");
    assert!(failed.stderr.ends_with(":\n  poor is worse on digit-matrices, 8-way choice\n"));
    assert_eq!(failed.stdout.parse::<Value>().unwrap(), sandbox.json("c/comparison.json"));
    sandbox.corvid("compare base same --fail-on same").refused(&["worse, inconclusive"]);

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let unread = sandbox.command("compare base poor --fail-on worse").stdout(writer).output();
    assert_eq!(unread.unwrap().status.code(), Some(3));
}

#[test]
fn what_one_side_lacks_fails_either_gate() {
    let sandbox = Sandbox::empty();
    for name in ["whole", "more", "cut"] {
        answered(&sandbox, name, 400, right);
    }
    assert_eq!(statuses(&sandbox, "whole more"), [0, 0, 0]);
    graded(&sandbox, "more", "verbal-analogies", 8, |_| false);
    answered(&sandbox, "free", 400, |_| json!({"response": " 0"}));
    sandbox.edit_json("cut/manifest.json", |manifest| manifest["trials"] = Value::Null);
    for (other, reason) in [
        ("more", "on verbal-analogies"),
        ("free", "on sums (choice_accuracy)"),
        ("cut", "cut has not finished"),
    ] {
        for runs in [format!("whole {other}"), format!("{other} whole")] {
            let failed = sandbox.corvid(&format!("compare {runs} --fail-on worse"));
            assert!(failed.code == Some(3) && failed.stderr.contains(reason), "{}", failed.stderr);
        }
    }
}

#[test]
fn models_are_gated_as_runs_are() {
    let call = "--model tiny --precision f32,q4_0 --limit 2 --timing-rounds 0";
    assert_eq!(statuses(&Sandbox::new(), call), [0, 0, 3]);
}
