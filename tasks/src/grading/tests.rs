use std::io::Write;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::*;
use crate::testing::{items, numbered, setup, summary, task};
use crate::{Item, Outcome};

const MATRICES: &str = "digit-matrices";

/// Returns the trials, and the notices.
fn graded(name: &str, seed: u64, text: &str) -> Result<(Vec<Trial>, String)> {
    let mut file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    let (task, notices) = (task(name), Arc::new(Mutex::new(String::new())));
    let heard = notices.clone();
    let notify = Arc::new(move |notice: String| heard.lock().unwrap().push_str(&notice));
    let mut setup = Setup { notify, ..setup(task.info().sources[0], seed) };
    let trials = numbered(grade(&*task, file.path(), &mut setup)?);
    Ok((trials, notices.lock().unwrap().clone()))
}

fn first_item(name: &str) -> Item {
    items(&*task(name), 0, 1).remove(0)
}

/// Grades an answer to the first digit matrix.
fn one(mut answer: Value) -> Result<(Trial, String)> {
    answer["id"] = first_item(MATRICES).id.into();
    graded(MATRICES, 0, &answer.to_string())
        .map(|(mut trials, notices)| (trials.remove(0), notices))
}

#[test]
fn a_failed_request_is_no_wrong_answer_whatever_it_left_behind() {
    let outcome = |answer| one(answer).unwrap().0.outcome.unwrap();
    assert_eq!(outcome(json!({"response": "", "error": "timed out"})), Outcome::Failed);
    let key = first_item(MATRICES).answer;
    assert_eq!(outcome(json!({"response": key, "error": ""})), Outcome::Correct);
    assert_eq!(outcome(json!({"response": "1", "finish": "LENGTH"})), Outcome::CutOff);
}

#[test]
fn what_is_passed_over_is_named() {
    for (answer, words) in [
        (json!({"response": "1", "finish_reason": "length"}), "nothing reads 'finish_reason'"),
        (json!({"response": "1", "finish": "max_tokens"}), "write length"),
        (json!({"response": "Hm.</think>1]"}), "</think>"),
        (json!({"response": "1", "random_weights": true}), "random weights"),
        (json!({"choice": "1]"}), "--free-answers"),
        (json!({"response": "1"}), "answers 1 of 1216 episodes"),
    ] {
        let (_, notices) = one(answer).unwrap();
        assert!(notices.contains(words), "{notices}");
    }
    let (lettered, _) = one(json!({"choice": "B"})).unwrap();
    let notes = summary(MATRICES, Source::Generated, &[lettered])["notes"].to_string();
    assert!(notes.contains("never its letter"), "{notes}");
}

#[test]
fn scores_that_do_not_fit_the_choices_are_no_answer() {
    let scored = |choices, tokens: Value| {
        one(json!({"choices": vec![json!({"token_logprobs": tokens}); choices]}))
    };
    let (trial, _) = scored(3, json!([-1.0])).unwrap();
    assert!(trial.choice_correct.is_none() && trial.error.unwrap().contains("8 choices, but 3"));
    assert!(scored(8, json!([])).is_err() && scored(8, json!([null])).is_err());
}

#[test]
fn answers_written_into_an_export_are_held_to_its_items() {
    let answered = items(&*task(MATRICES), 7, 20).into_iter().map(|item| {
        let mut line = json!(item);
        line["response"] = item.answer.into();
        line
    });
    let array = format!("{:#}", Value::from_iter(answered));
    let (trials, notices) = graded(MATRICES, 7, &array).unwrap();
    assert_eq!(trials.iter().filter(|trial| trial.correct == Some(true)).count(), 20);
    assert!(!notices.contains("nothing reads"), "{notices}");
    assert!(graded(MATRICES, 0, &array).unwrap_err().to_string().contains("--seed"));
}

#[test]
fn a_recorded_tie_goes_to_the_foil_as_in_a_run() {
    let name = "verbal-analogies/five-pair-fresh";
    for item in items(&*task(name), 0, 5) {
        let foil = item.choices.iter().rposition(|choice| *choice != item.answer);
        let scores = item.choices.iter().enumerate().map(|(index, choice)| {
            let is_top = *choice == item.answer || Some(index) == foil;
            json!({"token_logprobs": [if is_top { -1.0 } else { -2.0 }]})
        });
        let line = json!({"id": item.id, "choices": Value::from_iter(scores)});
        let (trials, _) = graded(name, 0, &line.to_string()).unwrap();
        assert_eq!((trials[0].chosen, trials[0].choice_correct), (foil, Some(false)));
    }
}
