use std::collections::{BTreeMap, HashSet};

use super::super::figures;
use super::super::subtype::Subtype;
use super::items;
use crate::{Item, Level, seed, testing};

#[test]
fn the_default_size_has_the_papers_number_of_each_subtype() {
    for (task, figures, levels) in [
        ("digit-matrices", figures::ZERO_SHOT, 32 + 4),
        ("digit-matrices/balanced", figures::ZERO_SHOT, 32 + 4),
        ("digit-matrices/easy-to-hard", figures::EASY_TO_HARD, 42 + 5),
    ] {
        let mut counts = BTreeMap::<String, usize>::new();
        for item in items(task, 0, testing::task(task).info().default_size) {
            for level in item.condition.values().filter_map(|level| level.as_str()) {
                *counts.entry(level.into()).or_default() += 1;
            }
        }
        assert_eq!(counts.len(), levels);
        for (name, count) in &counts {
            let gpt3 = &figures.references("accuracy", Some(Level { factor: "", name }))[1];
            assert_eq!(*count, gpt3.n, "{task}: {name}");
        }
    }
}

#[test]
fn symbols_keep_every_subtype_that_needs_no_order() {
    let subtypes = items("digit-matrices/symbols", 0, 840)
        .into_iter()
        .map(|item| item.condition["subtype"].to_string());
    assert_eq!(HashSet::<String>::from_iter(subtypes).len(), 21);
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
        let problems = Subtype::named(name).unwrap().problems(seed::stream(name, "", 1));
        let prompts = Vec::from_iter(problems.map(|problem| problem.prompt()));
        assert_eq!(
            (prompts.len(), HashSet::<&String>::from_iter(&prompts).len()),
            (size, size),
            "{name}"
        );
    }
}

#[test]
fn the_key_is_in_each_place_equally_often() {
    for task in ["digit-matrices", "digit-matrices/balanced", "digit-matrices/moved-blank"] {
        let mut counts = [0; 8];
        for item in items(task, 5, 8000) {
            counts[item.choices.iter().position(|choice| *choice == item.answer).unwrap()] += 1;
        }
        assert!(counts.iter().all(|count| (880..1120).contains(count)), "{task}: {counts:?}");
    }
}

/// Guards the promise that a seed means the same items for good. A change needs a new version.
#[test]
fn items_are_pinned_by_their_seed() {
    use sha2::Digest;
    let digest =
        sha2::Sha256::digest(serde_json::to_vec(&items("digit-matrices", 0, 1216)).unwrap());
    assert_eq!(format!("{digest:.16x}"), "59d55a593286e622");
    assert_ne!(items("digit-matrices", 0, 5), items("digit-matrices", 1, 5));
}

/// Returns the best accuracy among guessers that see only the choices. Each picks the most or the
/// least of some feature, and splits its pick among ties.
fn best_guesser(items: &[Item]) -> f64 {
    type Feature = fn(&[u8], &[u8]) -> usize;
    let features: [Feature; 10] = [
        |own, other| own.iter().filter(|digit| other.contains(digit)).count(),
        |own, other| own.iter().zip(other).filter(|(a, b)| a == b).count(),
        |own, other| (own.iter().zip(other).filter(|(a, b)| a != b).count() == 1).into(),
        |own, other| own.iter().zip(other).map(|(a, b)| usize::from(a.abs_diff(*b))).sum(),
        |own, other| own.iter().all(|digit| other.contains(digit)).into(),
        |own, other| (own.len() == other.len()).into(),
        |own, _| own.len(),
        |own, _| HashSet::<&u8>::from_iter(own).len(),
        |own, _| own.iter().filter(|digit| b"014589".contains(digit)).count(),
        |own, _| own.is_sorted().into(),
    ];
    let credit = |item: &Item, feature: Feature, most: bool| {
        let cells =
            Vec::from_iter(item.choices.iter().map(|choice| choice.replace([' ', ']'], "")));
        let total = |own: &String| {
            cells.iter().map(|other| feature(own.as_bytes(), other.as_bytes())).sum()
        };
        let totals: Vec<usize> = cells.iter().map(total).collect();
        let top = *if most { totals.iter().max() } else { totals.iter().min() }.unwrap();
        let picks = Vec::from_iter((0..8).filter(|&index| totals[index] == top));
        f64::from(picks.iter().any(|&index| item.choices[index] == item.answer))
            / picks.len() as f64
    };
    let guessers = features.into_iter().flat_map(|feature| [(feature, true), (feature, false)]);
    let totals = guessers
        .map(|(feature, most)| items.iter().map(|item| credit(item, feature, most)).sum::<f64>());
    totals.fold(0.0, f64::max) / items.len() as f64
}

#[test]
fn balanced_choices_give_nothing_away_where_the_papers_do() {
    let [paper, balanced] = ["digit-matrices", "digit-matrices/balanced"]
        .map(|task| best_guesser(&items(task, 0, 10_000)));
    println!("the best choices-only guesser: {paper:.4}, and {balanced:.4} when balanced");
    assert!(paper > 0.16 && balanced < 0.135, "{paper}, {balanced}");
}
