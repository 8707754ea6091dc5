use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::*;
use crate::ChoiceScore;

fn items(seed: u64, count: usize) -> Vec<Item> {
    questions(seed).take(count).map(|question| question.item()).collect()
}

fn prompt(item: &Item) -> &str {
    let Context::Text(text) = &item.context else { panic!("not plain text") };
    text
}

fn digits(text: &str) -> Vec<i32> {
    text.chars().filter_map(|c| c.to_digit(10)).map(|digit| digit as i32).collect()
}

/// Every answer that fits the rules, found from the prompt alone.
fn solve(prompt: &str, logic: bool) -> BTreeSet<Vec<i32>> {
    let cells = Vec::from_iter(prompt.split(']').take(8).map(digits));
    if logic { solve_sets(&cells) } else { solve_layers(&cells).into_iter().collect() }
}

fn solve_layers(cells: &[Vec<i32>]) -> Option<Vec<i32>> {
    let layer = |place: usize| {
        let [a, b, c, d, e, f, g, h] = std::array::from_fn(|cell| cells[cell][place]);
        let step = b - a;
        if (a, a, d, d, g) == (b, c, e, f, h) {
            Some(g)
        } else if (a, b, c, a, b) == (d, e, f, g, h) {
            Some(c)
        } else if [c - b, d - a, e - d, f - e, g - d, h - g] == [step; 6] {
            Some(h + step)
        } else {
            let same_digits = BTreeSet::from([a, b, c]) == BTreeSet::from([d, e, f]);
            same_digits.then_some(a + b + c - g - h)
        }
    };
    (0..cells[0].len()).map(layer).collect()
}

fn solve_sets(cells: &[Vec<i32>]) -> BTreeSet<Vec<i32>> {
    let laws: [fn([u32; 3]) -> bool; 5] = [
        |[a, b, c]| a | b == c,
        |[a, b, c]| b | c == a,
        |[a, b, c]| a | c == b,
        |[a, b, c]| a & b == c,
        |[a, b, c]| a ^ b == c,
    ];
    let sets = Vec::from_iter(cells.iter().map(|cell| cell.iter().map(|d| 1 << d).sum::<u32>()));
    let fits = |&last: &u32| {
        let at = |index: usize| sets.get(index).copied().unwrap_or(last);
        let lines = |i: usize| [[3 * i, 3 * i + 1, 3 * i + 2], [i, i + 3, i + 6]];
        laws.iter().any(|law| (0..3).flat_map(lines).all(|line| law(line.map(at))))
    };
    (0..1024).filter(fits).map(|set| (0..10).filter(|d| set >> d & 1 == 1).collect()).collect()
}

#[test]
fn a_solver_that_reads_only_the_prompt_finds_the_key() {
    for item in items(3, 10_000) {
        let logic = item.condition["problem_type"] == "logic";
        let canonical = |text: &str| {
            let mut digits = digits(text);
            if logic {
                digits.sort_unstable();
            }
            digits
        };
        let fitting = solve(prompt(&item), logic);
        assert!(fitting.contains(&canonical(&item.answer)), "{item:?}");
        let choices = BTreeSet::from_iter(item.choices.iter().map(|choice| canonical(choice)));
        assert_eq!(choices.len(), CHOICES, "{item:?}");
        assert!(item.choices.contains(&item.answer), "{item:?}");
        // A union in the first or middle column leaves room for a second answer along the rows,
        // which the paper's grids keep.
        if !item.id.starts_with("c1") && !item.id.starts_with("c2") {
            assert_eq!(choices.intersection(&fitting).count(), 1, "{item:?}");
        }
    }
}

#[test]
fn the_default_size_has_the_papers_number_of_each_subtype() {
    let mut counts = BTreeMap::<String, usize>::new();
    for item in items(0, DigitMatrices.info().default_size) {
        for level in item.condition.values().filter_map(|level| level.as_str()) {
            *counts.entry(level.into()).or_default() += 1;
        }
    }
    assert_eq!(counts.len(), 32 + 4);
    for (level, count) in counts {
        assert_eq!(count, figures::references("accuracy", &level)[1].total, "{level}");
    }
}

#[test]
fn a_subtype_gives_each_of_its_problems_once_and_then_ends() {
    let sizes = [
        ("row_constant", 720),
        ("prog_size1", 12),
        ("prog_size2", 4),
        ("two_rule_comb5", 16 * 15),
        ("XOR", 5040),
    ];
    for (name, size) in sizes {
        let subtype = SUBTYPES.iter().find(|subtype| subtype.name == name).unwrap();
        let prompts = Vec::from_iter(subtype.problems(1).map(|problem| problem.prompt()));
        assert_eq!(
            (prompts.len(), HashSet::<&String>::from_iter(&prompts).len()),
            (size, size),
            "{name}"
        );
    }
}

#[test]
fn the_key_is_in_each_place_equally_often() {
    let mut counts = [0; CHOICES];
    for item in items(5, 8000) {
        counts[item.choices.iter().position(|choice| *choice == item.answer).unwrap()] += 1;
    }
    assert!(counts.iter().all(|count| (880..1120).contains(count)), "{counts:?}");
}

/// Guards the promise that a seed means the same items for good. A change needs a new version.
#[test]
fn items_are_pinned_by_their_seed() {
    use sha2::Digest;
    let digest = sha2::Sha256::digest(serde_json::to_vec(&items(0, 1216)).unwrap());
    assert_eq!(format!("{digest:.16x}"), "59d55a593286e622");
    assert_ne!(items(0, 5), items(1, 5));
}

fn question(subtype: &str) -> Question {
    questions(0).find(|question| question.subtype.name == subtype).unwrap()
}

fn trial(subtype: &str, answers: impl FnOnce(&Problem) -> Vec<Answer>) -> Trial {
    let mut question = question(subtype);
    let Step::Done(mut trials) = question.advance(answers(&question.problem)) else {
        panic!("one turn is enough")
    };
    trials.remove(0)
}

fn reply(subtype: &str, finish: Finish, text: impl FnOnce(&Problem) -> String) -> Trial {
    trial(subtype, |problem| vec![Ok(Reply::Text(Generation { text: text(problem), finish }))])
}

#[test]
fn free_answers_are_graded_as_in_the_paper() {
    let key = |problem: &Problem| problem::spell(&problem.answer);
    let backwards = |problem: &Problem| key(problem).chars().rev().collect();
    let outcome = |subtype, text: &dyn Fn(&Problem) -> String| {
        reply(subtype, Finish::Stop("]".into()), text).outcome
    };
    assert_eq!(outcome("three_rule_comb4", &key), Outcome::Correct);
    assert_eq!(outcome("three_rule_comb4", &|p| key(p).replace(' ', "")), Outcome::Correct);
    assert_eq!(outcome("three_rule_comb4", &backwards), Outcome::Wrong);
    assert_eq!(outcome("XOR", &backwards), Outcome::Correct);
    assert_eq!(outcome("XOR", &|p| format!("{} {}", key(p), p.answer[0])), Outcome::Wrong);
    assert_eq!(outcome("XOR", &|p| key(p).replace(' ', ", ")), Outcome::Unparsed);
    assert_eq!(outcome("AND_permuted", &|_| " ".into()), Outcome::Correct);

    assert_eq!(reply("XOR", Finish::Length, key).outcome, Outcome::CutOff);
    assert_eq!(reply("XOR", Finish::Stop("\n".into()), key).flags, ["unclosed"]);
    let whole_row =
        reply("c1_set_union", Finish::Stop("]".into()), |p| problem::spell(&p.visible[6]));
    assert_eq!(
        (whole_row.outcome, whole_row.flags),
        (Outcome::Wrong, vec!["valid_by_rows".into()])
    );
}

#[test]
fn the_choice_goes_by_the_mean_and_a_full_tie_is_never_right() {
    let choose = |key: &[f32], others: &[f32]| {
        let trial = trial("XOR", |problem| {
            let score = |choice: &Vec<u8>| ChoiceScore {
                token_logprobs: if *choice == problem.answer { key } else { others }.to_vec(),
            };
            vec![Ok(Reply::Scores(problem.choices.iter().map(score).collect()))]
        });
        (trial.chosen.is_some(), trial.choice_correct)
    };
    assert_eq!(choose(&[-1.0, -1.0, -1.0], &[-2.0]), (true, Some(true)));
    assert_eq!(choose(&[-2.0], &[-1.0, -1.0, -1.0]), (true, Some(false)));
    assert_eq!(choose(&[-1.0], &[-1.0]), (false, Some(false)));
}

#[test]
fn a_failed_request_is_not_a_wrong_answer() {
    let trial = trial("AND", |_| vec![Err("too long".into()), Err("too long".into())]);
    assert_eq!((trial.outcome, trial.correct, trial.choice_correct), (Outcome::Failed, None, None));
    assert_eq!(trial.error.as_deref(), Some("too long"));
}
