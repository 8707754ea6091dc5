//! Replies, ranks and what the summary makes of them.

use serde_json::{Value, json};

use crate::testing::{numbered, play, setup, summary, task};
use crate::thematic::Method;
use crate::thematic::grading::Ranking;
use crate::thematic::puzzle::Puzzle;
use crate::{Answer, ChoiceScore, Failure, Finish, Generation, Outcome, Reply, Source, Trial};

/// The answer is candidate 3, which is the second longest.
fn trial(method: Method, answer: Answer) -> Trial {
    let candidates = ["a", "b", "cc", "d", "eee", "f", "g", "h"].map(String::from).into();
    let puzzle =
        Puzzle { id: "x".into(), examples: vec![], anti_examples: vec![], candidates, key: 2 };
    play(&mut Ranking::new(method, puzzle), |_| answer.clone()).remove(0)
}

fn rated(text: &str, finish: Finish) -> Trial {
    trial(Method::Rating, Ok(Reply::Text(Generation { text: text.into(), finish })))
}

fn tags(scores: impl IntoIterator<Item = u32>) -> String {
    let line = |(number, score)| format!("<number>{number}</number><score>{score}</score>\n");
    (1..).zip(scores).map(line).collect()
}

fn standing(trial: &Trial) -> Value {
    json!(["rank", "top", "difference"].map(|key| trial.details.get(key)))
}

#[test]
fn ties_share_their_places() {
    for (scores, expected, outcome) in [
        ([1, 1, 8, 1, 1, 1, 1, 1], json!([1.0, "alone", 7.0]), Outcome::Correct),
        ([7, 0, 7, 0, 0, 0, 0, 0], json!([1.5, "tied", 6.0]), Outcome::Wrong),
        ([5; 8], json!([4.5, "tied", 0.0]), Outcome::Wrong),
        ([9, 9, 5, 5, 5, 0, 0, 0], json!([4.0, "beaten", 1.0]), Outcome::Wrong),
        ([0, 0, 90, 0, 0, 0, 0, 0], json!([1.0, "alone", null]), Outcome::Correct),
    ] {
        let trial = rated(&tags(scores), Finish::Eos);
        assert_eq!((standing(&trial), trial.outcome), (expected, Some(outcome)));
    }
}

#[test]
fn scores_are_read_leniently() {
    let clean = tags([1, 2, 9, 3, 4, 5, 6, 7]);
    for reply in [
        clean.replace("</number>", "").replace("</score>", ""),
        clean.replace("<score>", "<number> \n"),
        format!("Draft: {}Final: {clean}<number>4", tags([9, 9, 0])),
        format!("{clean}<number>99999999999999999999<score>1"),
    ] {
        assert_eq!(rated(&reply, Finish::Eos).details["scores"], json!([1, 2, 9, 3, 4, 5, 6, 7]));
    }
}

#[test]
fn a_score_that_the_limit_may_have_split_does_not_count() {
    let whole = tags([0, 0, 5, 0, 0, 0, 0, 10]);
    assert_eq!(
        rated(whole.trim_end_matches("0</score>\n"), Finish::Length).outcome,
        Some(Outcome::CutOff)
    );
    let rambling = rated(&format!("{whole}because"), Finish::Length);
    assert_eq!(rambling.details["rank"], 2.0);
    assert_eq!(rambling.flags, ["cut_off_after_scoring"]);
}

#[test]
fn skips_cut_offs_and_failures_are_told_apart() {
    let trials = [
        rated(&tags([0, 0, 9, 0, 0, 0, 0, 0]), Finish::Eos),
        rated(&tags([9; 7]), Finish::Eos),
        rated(&tags([9; 3]), Finish::Length),
        trial(Method::Rating, Err(Failure::Other("down".into()))),
    ];
    assert_eq!(trials.each_ref().map(|trial| trial.correct), [Some(true), None, None, None]);
    let summary = summary("thematic", Source::Supplied, &trials);
    for (name, value, n) in [
        ("mean_rank", 1.0, 1),
        ("skipped", 2.0, 3),
        ("mean_rank_skips_at_chance", 10.0 / 3.0, 3),
        ("length_only_rank", 2.0, 4),
    ] {
        let metric = &summary["metrics"][name];
        assert_eq!([&metric["value"], &metric["n"]], [&json!(value), &json!(n)], "{name}");
    }
    let outcomes = json!({"correct": 1, "wrong": 0, "unparsed": 1, "cut_off": 1, "failed": 1});
    assert_eq!(summary["outcomes"], outcomes);
    assert!(summary["notes"][0].as_str().unwrap().contains("1 that the token limit cut off"));
}

#[test]
fn likelihood_ranks_by_the_mean_over_tokens() {
    let mut logprobs = vec![vec![-3.0]; 8];
    (logprobs[0], logprobs[2]) = (vec![-1.0], vec![-2.0; 4]);
    let scores = logprobs.into_iter().map(ChoiceScore::new);
    let scored = trial(Method::Likelihood, Ok(Reply::Scores(scores.collect())));
    assert_eq!(scored.details["rank"], 2.0);

    let metrics =
        |trial| summary("thematic/likelihood", Source::Bundled, &[trial])["metrics"].take();
    assert_eq!(metrics(scored)["skipped"]["value"], 0.0);
    let unscored = metrics(trial(Method::Likelihood, Err(Failure::NoLogprobs)));
    assert!(unscored["mean_rank"].is_null() && unscored["skipped"].is_null());
}

#[test]
fn a_player_who_reads_the_prompt_ranks_every_answer_first() {
    let episodes = task("thematic").episodes(&setup(Source::Bundled, 5)).unwrap().all;
    let trials = numbered(episodes.enumerate().map(|(index, mut episode)| {
        let answer = episode.items().remove(0).answer;
        let trials = play(&mut *episode, |request| {
            let (_, list) =
                crate::testing::prompt(request.context()).split_once("Candidates:\n").unwrap();
            crate::testing::say(
                request,
                &tags(list.lines().map(|line| u32::from(line[3..] == answer))),
            )
        });
        (index, trials)
    }));
    assert_eq!(summary("thematic", Source::Bundled, &trials)["metrics"]["mean_rank"]["value"], 1.0);
}

#[test]
fn other_models_stand_only_beside_the_published_items() {
    let trials = [rated(&tags([5; 8]), Finish::Eos)];
    for source in [Source::Published, Source::Bundled, Source::Supplied] {
        let summary = summary("thematic", source, &trials);
        let shown = [
            &summary["metrics"]["mean_rank"]["references"]["o1"],
            &summary["analyses"]["leaderboard"],
        ];
        assert_eq!(shown.map(Value::is_object), [source == Source::Published; 2]);
    }
}
