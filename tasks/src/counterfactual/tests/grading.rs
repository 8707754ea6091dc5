use crate::counterfactual::problem::Set;
use crate::counterfactual::puzzle::Puzzle;
use crate::counterfactual::tool_loop::OFFER;
use crate::counterfactual::variant::{self, Variant};
use crate::letter_strings::analogy::{Analogy, Change, Transformation};
use crate::question::Question;
use crate::testing::{play, prompt, say, setup, task};
use crate::{Finish, Generation, Outcome, Reply, Source};

/// `q a h v` is to `q a h m` as `k w b f` is to `k w b t`.
pub fn question(variant: &Variant) -> Question {
    let change = |at: usize| Change {
        before: vec![at, at + 1, at + 2, at + 3],
        after: vec![at, at + 1, at + 2, at + 5],
    };
    let transformation = Transformation::Succ;
    let analogy = Analogy { transformation, source: change(12), target: change(3) };
    let puzzle = Puzzle { id: "test".into(), set: Set { transformation, interval: 2 }, analogy };
    puzzle.question(variant, &variant.letters.alphabet(0))
}

#[track_caller]
fn assert_outcomes(variant: &Variant, cases: &[(&str, Outcome)]) {
    for &(reply, outcome) in cases {
        let trials = play(&mut question(variant), |request| say(request, reply));
        assert_eq!(trials[0].outcome, Some(outcome), "{reply:?}");
    }
}

#[test]
fn the_prompts_are_the_authors() {
    let alphabet = "[x y l k w b f z t n j r q a h v g m u o p d i c s e]";
    let problem = "[q a h v] [q a h m]\n[k w b f] [ ? ]";
    let p1 = format!(
        "Use this fictional alphabet: {alphabet}. Let's try to complete the pattern:\n\n{problem}"
    );
    let p2 = format!(
        "Let’s solve a puzzle problem involving the following fictional alphabet:\n\n{alphabet}\n\n\
         Here is the problem:\n\n{problem}"
    );
    let only = "\n\nPlease only provide the answer. Do not provide any additional explanation";
    for (variant, expected) in [
        (variant::ANSWER_ONLY, format!("{p1}{only}.\n\nAnswer:")),
        (variant::PUZZLE_PROMPT, format!("{p2}{only}.\n\nAnswer:")),
        (variant::CHAIN_OF_THOUGHT, p2.clone()),
        (variant::CODE, format!("{OFFER}{p2}")),
        (
            variant::CODE_CONTROL,
            format!("{OFFER}{p2}{only}, and do not use the code interpreter.\n\nAnswer:"),
        ),
    ] {
        assert_eq!(prompt(&question(&variant).item.context), expected);
    }
}

#[test]
fn a_bare_answer_is_the_letters_of_its_last_span() {
    let cases = [
        ("[k w b t]", Outcome::Correct),
        ("k w b t", Outcome::Correct),
        ("Answer: [k w b f] [k, w,  b, t].", Outcome::Correct),
        ("[k w b z] Answer:\nkwbt\n", Outcome::Correct),
        ("[k w b t] [k w b z]", Outcome::Wrong),
        ("[K W B T]", Outcome::Wrong),
        ("[ ? ]", Outcome::Unparsed),
        ("I cannot tell.", Outcome::Unparsed),
    ];
    assert_outcomes(&variant::ANSWER_ONLY, &cases);
}

#[test]
fn a_reasoned_answer_is_its_last_list_of_single_letters() {
    let cases = [
        ("From [k w b f] we get [k w b t], which fills [ ? ] [see above].", Outcome::Correct),
        ("['k', 'w', 'b', 't']", Outcome::Correct),
        (r"So \[k, w, b, t\]", Outcome::Correct),
        ("It is [k w b t], from [k w b f].", Outcome::Wrong),
        ("It is k w b t.", Outcome::Unparsed),
    ];
    assert_outcomes(&variant::CHAIN_OF_THOUGHT, &cases);
    let cut = Reply::Text(Generation { text: "Try [k w b t], or".into(), finish: Finish::Length });
    let trial = question(&variant::CHAIN_OF_THOUGHT).trial(vec![Ok(cut)]);
    assert_eq!(trial.outcome, Some(Outcome::CutOff));
}

#[test]
fn a_distance_must_be_an_integer() {
    let task = task("counterfactual/comprehension");
    for (reply, outcome) in [
        (" +1\n", Outcome::Correct),
        ("1", Outcome::Correct),
        ("-1", Outcome::Wrong),
        ("It is +1", Outcome::Unparsed),
    ] {
        let mut episode = task.episodes(&setup(Source::Generated, 0)).unwrap().all.next().unwrap();
        let trials = play(&mut *episode, |request| say(request, reply));
        assert_eq!(trials[0].outcome, Some(outcome), "{reply:?}");
    }
}
