use crate::testing::{self, numbered, play, prompt, say};
use crate::{
    Answer, ChoiceScore, Episode, Failure, Finish, Generation, Item, Outcome, Reply, Request,
    Source, Trial,
};

fn episodes(task: &str) -> impl Iterator<Item = Box<dyn Episode>> + use<> {
    testing::task(task).episodes(&testing::setup(Source::Generated, 0)).unwrap().all
}

fn trial(subtype: &str, player: impl Fn(&Item, &Request) -> Answer) -> Trial {
    let mut episode =
        episodes("digit-matrices").find(|e| e.items()[0].condition["subtype"] == subtype).unwrap();
    let item = episode.items().remove(0);
    play(&mut *episode, |request| player(&item, request)).remove(0)
}

#[test]
fn free_answers_are_graded_as_in_the_paper() {
    let reply = |subtype, text: fn(&str) -> String| {
        trial(subtype, |item, request| say(request, &text(item.answer.trim_end_matches(']'))))
    };
    let outcome = |subtype, text| reply(subtype, text).outcome.unwrap();
    let backwards = |key: &str| key.chars().rev().collect();
    assert_eq!(outcome("three_rule_comb4", |key| format!("{key}] [")), Outcome::Correct);
    assert_eq!(outcome("three_rule_comb4", |key| format!(" [{key}]")), Outcome::Correct);
    assert_eq!(outcome("three_rule_comb4", |key| key.replace(' ', "")), Outcome::Correct);
    assert_eq!(outcome("three_rule_comb4", backwards), Outcome::Wrong);
    assert_eq!(outcome("XOR", backwards), Outcome::Correct);
    assert_eq!(outcome("XOR", |key| format!("{key} {key:.1}")), Outcome::Wrong);
    assert_eq!(outcome("XOR", |key| key.replace(' ', ", ")), Outcome::Unparsed);
    assert_eq!(outcome("AND_permuted", |_| " ]".into()), Outcome::Correct);
    assert_eq!(reply("XOR", |key| format!("{key}\n")).flags, ["unclosed"]);

    let cut_off = trial("XOR", |item, _| {
        Ok(Reply::Text(Generation { text: item.answer[..3].into(), finish: Finish::Length }))
    });
    assert_eq!(cut_off.outcome, Some(Outcome::CutOff));
    let whole_row = trial("c1_set_union", |item, request| {
        say(request, &prompt(&item.context).lines().last().unwrap()[1..])
    });
    assert_eq!((whole_row.correct, whole_row.flags), (Some(false), vec!["valid_by_rows".into()]));
}

#[test]
fn the_choice_goes_by_the_mean_and_a_full_tie_is_never_right() {
    let choose = |key: &[f32], others: &[f32]| {
        let trial = trial("XOR", |item, _| {
            let score = |choice: &String| {
                ChoiceScore::new(if *choice == item.answer { key } else { others }.to_vec())
            };
            Ok(Reply::Scores(item.choices.iter().map(score).collect()))
        });
        (trial.chosen.is_some(), trial.choice_correct)
    };
    assert_eq!(choose(&[-1.0, -1.0, -1.0], &[-2.0]), (true, Some(true)));
    assert_eq!(choose(&[-2.0], &[-1.0, -1.0, -1.0]), (true, Some(false)));
    assert_eq!(choose(&[-1.0], &[-1.0]), (false, Some(false)));
}

#[test]
fn a_failed_request_is_not_a_wrong_answer() {
    let trial = trial("AND", |_, _| Err(Failure::TooLong("too long".into())));
    assert_eq!(
        (trial.outcome, trial.correct, trial.choice_correct),
        (Some(Outcome::Failed), None, None)
    );
    assert_eq!(trial.error.as_deref(), Some("too long"));
}

#[test]
fn a_run_keeps_the_models_choices_and_drops_whole_grids_to_fit() {
    const WINDOW: usize = 600;
    let mut run = episodes("digit-matrices/easy-to-hard").next().unwrap();
    let trials = play(&mut *run, |request| match request {
        _ if prompt(request.context()).len() > WINDOW => Err(Failure::TooLong(String::new())),
        Request::Score { choices, .. } => say(request, &choices[3]),
        _ => say(request, "no idea"),
    });
    assert_eq!(trials.len(), 42);
    assert!(prompt(&trials[0].context).starts_with("[1] [1] [1]\n[2] [2] [2]\n[3] [3] [3]\n\n["));
    let mut whole = "\n\n".to_owned() + prompt(&trials[0].context);
    for (earlier, trial) in trials.iter().zip(&trials[1..]) {
        let context = prompt(&trial.context);
        whole +=
            &format!("{}\n\n{}", earlier.choices[3].text, context.rsplit("\n\n").next().unwrap());
        let (dropped, _) = whole.rsplit_once(&format!("\n\n{context}")).expect("it ends the whole");
        assert_eq!(trial.flags.contains(&"context_shortened".into()), !dropped.is_empty());
        let last_dropped = dropped.rsplit("\n\n").next().unwrap();
        assert!(dropped.is_empty() || last_dropped.len() + 2 + context.len() > WINDOW);
    }
}

#[test]
fn a_variant_is_reported_beside_the_same_items_in_their_original_form() {
    let originals = super::items("digit-matrices", 0, 64);
    let played = episodes("digit-matrices/moved-blank").take(64).map(|mut episode| {
        // This player knows the originals by heart, and nothing else.
        play(&mut *episode, |request| {
            let known = originals.iter().find(|item| item.context == *request.context());
            say(request, known.map_or("x", |item| &item.answer))
        })
    });
    let summary = testing::summary(
        "digit-matrices/moved-blank",
        Source::Generated,
        &numbered(played.enumerate()),
    );
    let paired = &summary["analyses"]["accuracy_against_original"];
    assert_eq!((&paired["lost"], &paired["delta"]), (&64.into(), &(-1.0).into()));
    assert_eq!(summary["metrics"]["accuracy"]["value"], 0.0);
}
