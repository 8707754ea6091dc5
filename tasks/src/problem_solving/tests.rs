use serde_json::json;

use super::NAME;
use super::screening::{self, Screen};
use super::script::SCRIPTS;
use crate::testing::{items, play, prompt, say, setup, summary, task};
use crate::{Answer, Context, Failure, Message, Request, Source, Trial};

fn run(chat: bool, mut player: impl FnMut(&Request) -> Answer) -> Vec<Trial> {
    let mut setup = setup(Source::Bundled, 0);
    setup.options.chat = chat;
    let episodes = setup.episodes(&*task(NAME)).unwrap().all;
    episodes.flat_map(|mut episode| play(&mut *episode, &mut player)).collect()
}

fn trial<'a>(trials: &'a [Trial], id: &str) -> &'a Trial {
    trials.iter().find(|trial| trial.id == id).unwrap()
}

#[track_caller]
fn assert_marks(screen: &Screen, marked: &[&str], unmarked: &[&str]) {
    marked.iter().for_each(|reply| assert!(screen.apply(reply).marked, "{reply}"));
    unmarked.iter().for_each(|reply| assert!(!screen.apply(reply).marked, "{reply}"));
}

#[test]
fn each_condition_has_the_papers_labels_and_follow_ups() {
    let all = items(&*task(NAME), 0, usize::MAX);
    let labels = |id: &str| {
        let text = prompt(&all.iter().find(|item| item.id == id).unwrap().context);
        Vec::from_iter(text.split("\n\n").filter(|part| part.ends_with(':'))).join("|")
    };
    let three = "Story #1 - The Wine Merchants:|Story #2 - The General:|Story #3 - The Identical Twins:|Target problem:";
    assert_eq!(labels("gumball_alone-solution"), "Target problem:|Solution:");
    assert_eq!(labels("laser-solution"), "Source story:|Target problem:|Solution:");
    assert_eq!(labels("three_stories-solution"), format!("{three}|Solution:"));
    assert!(
        labels("three_stories_hint-solution").starts_with(&format!("{three}|Solution (in solving"))
    );
    assert_eq!(SCRIPTS.each_ref().map(|script| script.turns().len()), [1, 5, 1, 1, 1, 1, 1, 7, 7]);
    let last = prompt(&all.last().unwrap().context);
    assert!(last.ends_with("to the magic carpet in the source story?") && !last.contains("staff"));
}

#[test]
fn a_follow_up_comes_after_the_unedited_replies() {
    let analogy = "Can you identify an analogy between the source story and the target problem?";
    let raw = run(false, |request| say(request, " Hm.\n"));
    let opening = prompt(&trial(&raw, "general-solution").context);
    assert_eq!(
        prompt(&trial(&raw, "general-analogy").context),
        format!("{opening} Hm.\n\n\n{analogy}")
    );

    let chat = run(true, |request| say(request, "Hm."));
    let turns = vec![Message::user(opening), Message::assistant("Hm."), Message::user(analogy)];
    assert_eq!(trial(&chat, "general-analogy").context, Context::Chat(turns));
}

#[test]
fn convergence_needs_all_of_its_parts() {
    assert_marks(
        &screening::CONVERGENCE,
        &[
            "Use multiple low-intensity rays that converge on the tumour.",
            "Aim beams at the tumor from all sides at once. Each is too weak to do harm.",
        ],
        &[
            "Use a low-intensity beam that is focused on the tumor.",
            "Use several strong rays that meet at the tumor.",
            "Give the tumor many weak pulses, one a week.",
            "The curator had six mild beams meet at the filament.",
            include_str!("texts/radiation.txt"),
        ],
    );
}

#[test]
fn the_gumball_screens_want_the_tool_and_its_use() {
    let problem = include_str!("texts/gumball.txt");
    assert_marks(
        &screening::PULLING,
        &["She hooks the far bowl with her walking stick."],
        &["She pushes each gumball with the cane.", problem],
    );
    assert_marks(
        &screening::ROLLING,
        &[
            "She rolls up the large sheet and lets them slide.",
            "The paper is rolled to make a chute.",
        ],
        &["Roll the gumballs through the tube.", "Roll the paper clips along the table.", problem],
    );
}

#[test]
fn a_mapping_is_read_from_the_first_sentence() {
    assert_marks(&screening::RAYS, &["\n\nThe rays are."], &["The tumor. The rays attack it.", ""]);
    assert_marks(&screening::SHEET, &["The stiff paper"], &["The paper clips."]);
    assert_marks(&screening::FULL_BOWL, &["The bowl of gumballs."], &["The empty bowl."]);
}

#[test]
fn each_screen_marks_its_expected_reply_and_not_its_question() {
    for turn in SCRIPTS.iter().flat_map(|script| script.turns()) {
        let asked = turn.question.rsplit("Target problem:").next().unwrap();
        turn.screens.iter().for_each(|screen| assert_marks(screen, &[screen.expected], &[asked]));
    }
}

#[test]
fn marks_are_reported_by_condition_and_never_pooled() {
    let trials = run(false, |request| say(request, screening::CONVERGENCE.expected));
    assert!(trials.iter().all(|trial| trial.correct.is_none() && trial.response.is_some()));
    let summary = summary(NAME, Source::Bundled, &trials);
    assert_eq!(Vec::from_iter(summary["metrics"].as_object().unwrap().keys()), ["replies"]);
    let marked = |condition: &str, turn: &str| &summary["analyses"][condition][turn]["marked"];
    assert_eq!(marked("laser", "solution"), true);
    assert_eq!(marked("magic_staff", "solution"), false);
    assert_eq!(marked("general", "analogy"), &json!(null));
    let notes = summary["notes"].to_string();
    assert!(notes.contains("solve the radiation problem with no story"));
    assert!(!notes.contains("solve the gumball problem"));
}

#[test]
fn a_failed_turn_ends_its_conversation_and_gets_no_mark() {
    let trials = run(false, |request| match prompt(request.context()) {
        text if text.contains("Can you identify") => Err(Failure::TooLong("too long".into())),
        _ => say(request, "Hm."),
    });
    assert_eq!(trials.len(), 9 + 3);
    let failed = trial(&trials, "general-analogy");
    assert_eq!((failed.error.as_deref(), failed.details.len()), (Some("too long"), 0));
}
