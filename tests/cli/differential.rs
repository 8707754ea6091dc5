//! Seeded combinations of checkpoints, tokenizer files and chat templates, against transformers.
//! `tests/reference/differential.py` writes them.

use serde::Deserialize;
use serde_json::Value;

use crate::parity::{TOLERANCE, distance};
use crate::seeded::read_json;
use crate::support::{Outcome, Sandbox, finish, folder_from, to_lines};

const FEWEST_EQUAL: usize = 200;
const MOST_REFUSED_PERCENT: usize = 10;

#[derive(Deserialize)]
struct Case {
    model: String,
    traits: Vec<String>,
    requests: Vec<Value>,
    replies: Vec<Value>,
    /// The notices must hold each of these. Without any, no notice may mention the model.
    noted: Vec<String>,
    /// A refusal must hold one of these. Without any, the model must run.
    refused: Vec<String>,
}

#[derive(PartialEq)]
enum Verdict {
    Equal,
    EqualAndNoted,
    Refused,
    Wrong(&'static str),
}

impl Case {
    fn judge(&self, outcome: &Outcome) -> Verdict {
        let is_said = |words: &String| outcome.stderr.contains(words);
        if !self.refused.is_empty() {
            let is_refused = outcome.code == Some(2) && self.refused.iter().any(is_said);
            return if is_refused {
                Verdict::Refused
            } else {
                Verdict::Wrong("is not refused by name")
            };
        }
        if outcome.code != Some(0) {
            Verdict::Wrong("fails")
        } else if distance(&outcome.lines(), &self.replies) > TOLERANCE {
            Verdict::Wrong("differs")
        } else if !self.noted.iter().all(is_said) {
            Verdict::Wrong("lacks a notice")
        } else if !self.noted.is_empty() {
            Verdict::EqualAndNoted
        } else if is_said(&format!(" of {}", self.model)) || outcome.stderr.contains("warning:") {
            Verdict::Wrong("has a needless notice")
        } else {
            Verdict::Equal
        }
    }
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn varied_checkpoints_match_transformers_or_are_refused_by_name() {
    let (sandbox, folder) =
        (Sandbox::empty(), folder_from("CORVID_REFERENCE").join("differential"));
    let cases: Vec<Case> = serde_json::from_value(read_json(&folder.join("cases.json"))).unwrap();
    let verdicts = Vec::from_iter(cases.iter().map(|case| {
        let mut command =
            sandbox.command(&format!("score - --precision f32 --model {}", case.model));
        let outcome = finish(command.current_dir(&folder), to_lines(&case.requests).as_bytes());
        let verdict = case.judge(&outcome);
        if let Verdict::Wrong(fault) = verdict {
            println!("{} {:?} {fault}\n{}", case.model, case.traits, outcome.stderr);
        }
        verdict
    }));
    let [equal, noted, refused] = [Verdict::Equal, Verdict::EqualAndNoted, Verdict::Refused]
        .map(|kind| verdicts.iter().filter(|&verdict| *verdict == kind).count());
    println!("of {}: {equal} equal, {noted} equal with a notice, {refused} refused", cases.len());
    assert_eq!(equal + noted + refused, cases.len());
    assert!(equal + noted >= FEWEST_EQUAL && refused * 100 <= cases.len() * MOST_REFUSED_PERCENT);
}
