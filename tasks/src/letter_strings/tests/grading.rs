use crate::letter_strings::Variant;
use crate::letter_strings::alphabet::{Alphabet, LATIN};
use crate::letter_strings::analogy::Transformation::{self, *};
use crate::letter_strings::analogy::{Analogy, Change};
use crate::letter_strings::problem::Generalization::{self, *};
use crate::letter_strings::problem::{Problem, Set};
use crate::letter_strings::puzzle::Puzzle;
use crate::testing::{play, prompt, say, summary};
use crate::{Failure, Finish, Generation, Outcome, Reply, Source};

/// Makes a puzzle from A, B, C and D, without fillers or doubles.
fn puzzle(
    transformation: Transformation,
    generalizations: &[Generalization],
    terms: &str,
) -> Puzzle {
    let latin = Alphabet::new(LATIN);
    let places = |term: &str| term.chars().map(|c| latin.place(&c.to_string()).unwrap()).collect();
    let [a, b, c, d]: [_; 4] = Vec::from_iter(terms.split(' ').map(places)).try_into().unwrap();
    let (source, target) = (Change { before: a, after: b }, Change { before: c, after: d });
    let problem = Problem {
        analogy: Analogy { transformation, source, target },
        generalizations: generalizations.into(),
        target_symbols: None,
    };
    Puzzle { id: "test".into(), set: Set::Plain(transformation), problem }
}

fn successor() -> Puzzle {
    puzzle(Succ, &[], "tuvw tuvx pqrs pqrt")
}

#[test]
fn the_three_formats_are_the_authors() {
    let prompts = [Variant::Standard, Variant::NoPrompt, Variant::Sentence]
        .map(|variant| prompt(&successor().question(variant).item.context).to_owned());
    let expected = [
        "Let's try to complete the pattern:\n\n[t u v w] [t u v x]\n[p q r s] [",
        "[t u v w] [t u v x]\n[p q r s] [",
        "Let's try to complete the pattern:\n\nIf t u v w changes to t u v x, then p q r s should change to ",
    ];
    assert_eq!(prompts, expected);
}

#[test]
fn an_answer_is_cut_at_its_end_and_split_on_any_space() {
    for (variant, reply, outcome) in [
        (Variant::Standard, "p q r t]", Outcome::Correct),
        (Variant::Standard, " p  q r t ] is the answer", Outcome::Correct),
        (Variant::Standard, "p q r t\n[a b]", Outcome::Correct),
        (Variant::Standard, "p q t r]", Outcome::Wrong),
        (Variant::Standard, "P Q R T]", Outcome::Wrong),
        (Variant::Standard, "p q r t u]", Outcome::Wrong),
        (Variant::Standard, "p, q, r, t]", Outcome::Unparsed),
        (Variant::Standard, "]", Outcome::Unparsed),
        (Variant::Sentence, "\n\np q r t. Next", Outcome::Correct),
        (Variant::Sentence, "something else.", Outcome::Unparsed),
    ] {
        let trials = play(&mut successor().question(variant), |request| say(request, reply));
        assert_eq!(trials[0].outcome, Some(outcome), "{reply:?}");
    }
}

#[test]
fn a_cut_off_or_failed_request_is_not_plain_wrong() {
    let cut = Reply::Text(Generation { text: "p q r t".into(), finish: Finish::Length });
    let trials = [Ok(cut), Err(Failure::Other("down".into()))]
        .map(|answer| successor().question(Variant::Standard).trial(vec![answer]));
    assert_eq!(
        trials.each_ref().map(|own| own.outcome),
        [Outcome::CutOff, Outcome::Failed].map(Some)
    );
    let summary = summary("letter-strings", Source::Generated, &trials);
    assert_eq!(summary["metrics"]["accuracy"]["n"], 1);
    let mut analyses = summary["analyses"].as_object().unwrap().iter();
    assert!(
        analyses
            .all(|(name, own)| own["unavailable"].is_string() || name == "generalizations_people")
    );
}

#[test]
fn other_readings_are_wrong_and_labelled() {
    let valid = |rule| vec![rule, "alternative_rule"];
    for (puzzle, reply, flags) in [
        (puzzle(Succ, &[LargerInt], "abcd abce dfhj dfhl"), "d f h k", valid("same_step")),
        (puzzle(Pred, &[Reverse], "bcde acde onml pnml"), "n n m l", valid("same_step")),
        (puzzle(AddLetter, &[LargerInt], "abcd abcde dfhj dfhjl"), "d f h j k", valid("same_step")),
        (puzzle(Sort, &[Reverse], "adcbe abcde cedfb fedcb"), "b c d e f", valid("same_order")),
        (
            puzzle(Sort, &[Group], "adcbe abcde lkmno klmno"),
            "l l n n m m k k o o",
            valid("same_swap"),
        ),
        (
            puzzle(RemoveRedundant, &[], "abbcde abcde klmnoo klmno"),
            "k l n o o",
            valid("same_deletion"),
        ),
        (puzzle(FixAlphabet, &[], "awcde abcde klmao klmno"), "k q m a o", valid("same_shift")),
        (puzzle(FixAlphabet, &[], "awcde abcde klmao klmno"), "k b m a o", vec!["same_letter"]),
        (puzzle(FixAlphabet, &[], "awcde abcde klmao klmno"), "k l m a o", vec![]),
    ] {
        let trial = play(&mut puzzle.question(Variant::Standard), |own| say(own, reply)).remove(0);
        assert_eq!(trial.outcome, Some(Outcome::Wrong), "{reply}");
        assert_eq!(trial.flags, flags, "{reply}");
    }
}
