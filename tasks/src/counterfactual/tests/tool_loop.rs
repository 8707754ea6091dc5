//! The conversation, with a stand-in for the interpreter. The real one is tested through the program.

use serde_json::json;

use super::grading::question;
use crate::counterfactual::tool_loop::ToolLoop;
use crate::counterfactual::variant::CODE;
use crate::testing::{play, say, summary};
use crate::{
    Context, Ending, Execution, Failure, Finish, Generation, Outcome, Reply, Source, Trial,
};

/// Prints the cells that it was given, and ends as the last one says.
fn echo(cells: &[String]) -> Result<Execution, Failure> {
    let cells = Vec::from_iter(cells.iter().map(|cell| cell.trim()));
    let ending = match cells[cells.len() - 1] {
        "slip" => Ending::Raised,
        "exotic" => Ending::Unsupported,
        "spin" => Ending::OverLimit,
        "crash" => return Err(Failure::Other("no interpreter".into())),
        _ => Ending::Finished,
    };
    Ok(Execution { output: cells.join(";"), ending })
}

fn block(code: &str) -> String {
    format!("```python\n{code}\n```")
}

fn converse(replies: &[&str]) -> Trial {
    let mut replies = replies.iter();
    let mut episode = ToolLoop::new(question(&CODE), std::sync::Arc::new(echo));
    play(&mut episode, |request| say(request, replies.next().unwrap())).remove(0)
}

/// Returns the turns that follow the problem.
fn turns(trial: &Trial) -> Vec<String> {
    let Context::Chat(messages) = &trial.context else { panic!("it is a chat") };
    messages[1..].iter().map(|own| format!("{}: {}", own.role, own.content)).collect()
}

#[test]
fn output_returns_as_a_users_turn_in_place_of_an_invented_one() {
    let first = format!("Let me see.\n{}", block("one"));
    let trial =
        converse(&[&format!("{first}\nOutput: [k w b z]"), "```Py\r\ntwo", "So [k w b t]."]);
    let expected = [
        &format!("assistant: {first}"),
        "user: Output:\none",
        "assistant: ```Py\r\ntwo",
        "user: Output:\none;two",
    ];
    assert_eq!(turns(&trial), expected);
    assert_eq!((trial.correct, trial.flags), (Some(true), vec!["used_code".into()]));
}

#[test]
fn a_block_that_is_not_python_is_an_answer() {
    let trial = converse(&["```\n[k w b t]\n```"]);
    assert_eq!((trial.correct, turns(&trial).len()), (Some(true), 0));
}

#[test]
fn code_that_met_a_limit_is_not_run_again() {
    let trial = converse(&[&block("one"), &block("spin"), &block("two"), "[k w b t]"]);
    assert_eq!(turns(&trial)[5], "user: Output:\none;two");
}

#[test]
fn a_model_that_never_stops_coding_is_cut_off() {
    let trial = converse(&[&*block("x = ['k', 'w', 'b', 't']"); 6]);
    assert!(turns(&trial)[9].ends_with("Give your final answer."));
    assert_eq!(trial.outcome, Some(Outcome::CutOff));
    assert!(trial.flags.contains(&"out_of_runs".into()));
}

#[test]
fn code_that_the_token_limit_ended_is_not_run() {
    let cut = Reply::Text(Generation { text: "```python\none".into(), finish: Finish::Length });
    let trial =
        play(&mut ToolLoop::new(question(&CODE), std::sync::Arc::new(echo)), |_| Ok(cut.clone()))
            .remove(0);
    assert_eq!((trial.outcome, turns(&trial).len()), (Some(Outcome::CutOff), 0));
}

#[test]
fn the_interpreters_gaps_and_failures_are_counted_apart_from_the_models_mistakes() {
    let trials = [
        converse(&[&block("slip"), &block("spin"), &block("one"), "[k w b z]"]),
        converse(&[&block("exotic"), "[k w b z]"]),
        converse(&[&block("exotic"), &block("one"), "[k w b t]"]),
        converse(&[&block("crash")]),
    ];
    let mut summary = summary(CODE.name, Source::Generated, &trials);
    assert_eq!([&summary["metrics"]["accuracy"]["n"], &summary["outcomes"]["failed"]], [3, 1]);
    let runs = summary["analyses"]["code_runs"].as_object_mut().unwrap();
    runs.remove("about");
    let expected = json!({
        "trials_with_code": 3, "finished": 2, "raised": 1, "over_limit": 1, "unsupported": 2,
        "missed_after_unsupported": 1,
    });
    assert_eq!(json!(runs), expected);
}
