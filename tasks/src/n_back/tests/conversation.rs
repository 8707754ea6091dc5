//! Replies, failures, and what a trial keeps of the chat.

use std::collections::HashSet;

use super::player::{perfect, solve};
use super::{VERBAL, forced, messages, metric, run, summed_up};
use crate::n_back::prompts::REMINDER;
use crate::n_back::variant::VARIANTS;
use crate::testing::{items, prompt, say, task};
use crate::{
    ChoiceScore, Failure, Finish, Generation, Message, Options, Outcome, Reply, Request, Trial,
};

fn chat(trials: &[Trial]) -> Vec<Message> {
    trials.iter().flat_map(|trial| messages(&trial.context)).cloned().collect()
}

fn notes(trials: &[Trial]) -> String {
    summed_up(trials)["notes"].to_string()
}

#[test]
fn the_saved_trials_join_into_the_chat_that_was_sent() {
    for variant in VARIANTS {
        let (mut last, mut replies) = (Vec::new(), ["m", "?", "-", "?", "?"].into_iter().cycle());
        let trials = run(variant.name, Options::default(), 1, |request| {
            assert!(messages(request.context()).starts_with(&last), "the history was rewritten");
            last = messages(request.context()).into();
            say(request, replies.next().unwrap())
        });
        assert_eq!(chat(&trials), last);
        let export = items(&*task(variant.name), 0, 1);
        let played = run(variant.name, Options::default(), 1, perfect);
        assert_eq!(chat(&played), messages(&export[23].context));
    }
}

#[test]
fn the_first_character_is_the_answer_and_all_that_the_history_keeps() {
    let name = "n-back/verbal/chain-of-thought";
    let wordy = run(name, Options::default(), 1, |request| {
        let answer = solve(request.context());
        say(request, &format!("\n {answer}{}", if answer == "m" { ": they match" } else { "" }))
    });
    assert_eq!(chat(&wordy), chat(&run(name, Options::default(), 1, perfect)));
    let summary = summed_up(&wordy);
    let metrics =
        ["accuracy", "invalid_replies", "bare_answers"].map(|name| metric(&summary, name));
    assert_eq!(metrics, [1.0, 0.0, 16.0 / 24.0]);
}

#[test]
fn an_invalid_reply_gets_one_reminder() {
    let trials = run(VERBAL, Options::default(), 1, |request| match prompt(request.context()) {
        REMINDER => perfect(request),
        _ => say(request, "M"),
    });
    assert_eq!(chat(&trials)[2..4], [Message::assistant("M"), Message::user(REMINDER)]);
    let summary = summed_up(&trials);
    assert_eq!([metric(&summary, "accuracy"), metric(&summary, "invalid_replies")], [1.0, 24.0]);
}

#[test]
fn a_second_invalid_reply_stands_for_the_wrong_answer_and_is_reported_apart() {
    for (text, outcome) in [("I think", Outcome::Unparsed), ("", Outcome::CutOff)] {
        let reply = Reply::Text(Generation { text: text.into(), finish: Finish::Length });
        let trials = run("n-back/verbal/feedback", Options::default(), 1, |_| Ok(reply.clone()));
        assert!(trials.iter().all(|trial| trial.outcome == Some(outcome)));
        for pair in trials.windows(2) {
            let [kept, cue, _, _] = messages(&pair[1].context) else { panic!("{pair:?}") };
            assert!(["m", "-"].contains(&&*kept.content) && kept.content != pair[0].answer);
            assert!(cue.content.starts_with("Feedback: your last response was wrong. Current"));
        }
        assert_eq!(format!("{:.4}", metric(&summed_up(&trials), "d_prime")), "-4.6527");
        assert!(notes(&trials).contains("24 first replies were invalid"));
    }
}

#[test]
fn a_failed_request_ends_its_block_and_leaves_it_out() {
    let mut requests = 0;
    let trials = run(VERBAL, Options::default(), 2, |request| {
        requests += 1;
        if requests == 11 { Err(Failure::TooLong("too long".into())) } else { perfect(request) }
    });
    let summary = summed_up(&trials);
    assert_eq!([&summary["outcomes"]["failed"], &summary["outcomes"]["wrong"]], [14, 0]);
    assert_eq!((requests, &summary["metrics"]["d_prime"]["n"]), (11 + 24, &1.into()));
    assert!(notes(&trials).contains("left out: 1 here"));
}

#[test]
fn without_log_probabilities_a_forced_choice_has_no_scores_and_no_errors() {
    let trials = run(VERBAL, forced(), 3, |_| Err(Failure::NoLogprobs));
    assert!(trials.iter().all(|trial| trial.error.is_none()));
    assert_eq!(summed_up(&trials)["metrics"], serde_json::json!({}));
    assert!(notes(&trials).contains("leave out --forced-choice"));
}

fn scored(probabilities: [f32; 4]) -> crate::Answer {
    let score = |probability: f32| ChoiceScore::new(vec![probability.ln()]);
    Ok(Reply::Scores(probabilities.map(score).into()))
}

#[test]
fn an_answer_counts_with_and_without_a_space_before_it() {
    let trials = run(VERBAL, forced(), 1, |request| {
        assert!(
            matches!(request, Request::Score { choices, .. } if choices == &["m", " m", "-", " -"])
        );
        scored([0.3, 0.05, 0.2, 0.25])
    });
    assert_eq!(trials[0].chosen, Some(1));
    assert!((trials[0].choices[1].logprob.exp() - 0.45).abs() < 1e-6);
}

#[test]
fn the_auc_sees_through_a_bias() {
    let summary = summed_up(&run(VERBAL, forced(), 3, |request| {
        scored([if solve(request.context()) == "m" { 0.2 } else { 0.1 }, 0.01, 0.7, 0.01])
    }));
    assert_eq!([metric(&summary, "d_prime"), metric(&summary, "auc")], [0.0, 1.0]);
}

#[test]
fn the_auc_is_blind_to_the_opening_turns() {
    let summary = summed_up(&run(VERBAL, forced(), 3, |request| {
        scored([if messages(request.context()).len() == 2 { 0.8 } else { 0.1 }, 0.01, 0.1, 0.01])
    }));
    assert_eq!(metric(&summary, "auc"), 0.5);
}

#[test]
fn each_sampled_request_has_its_own_repeatable_seed() {
    let seeds = || {
        let mut seeds = Vec::new();
        run(VERBAL, super::resolved(&[("temperature", "0.7")]), 3, |request| {
            let Request::Generate { sampling: Some(sampling), .. } = request else { panic!() };
            assert_eq!(sampling.temperature, 0.7);
            seeds.push(sampling.seed);
            say(request, "?")
        });
        seeds
    };
    assert_eq!(seeds(), seeds());
    assert_eq!(HashSet::<_>::from_iter(seeds()).len(), 3 * 24 * 2);
}

#[test]
fn capacity_needs_enough_blocks_from_one_back_up() {
    for (n, blocks) in [(vec![1, 2, 3], 12), (vec![2, 3], 20)] {
        let summary =
            summed_up(&run(VERBAL, super::resolved(&[("n", &super::listed(n))]), blocks, perfect));
        assert!(summary["analyses"]["capacity"]["unavailable"].is_string());
    }
}
