//! The blocks, as an export shows them.

use std::collections::HashSet;

use super::player::{seen, solve};
use super::{VERBAL, messages};
use crate::Item;
use crate::n_back::stimuli::NOISE;
use crate::n_back::variant::VARIANTS;
use crate::testing::{items, prompt, task};

fn blocks(name: &str, count: usize) -> Vec<Vec<Item>> {
    items(&*task(name), 3, count).chunks(24).map(Vec::from).collect()
}

fn sequences(name: &str, count: usize) -> Vec<Vec<(usize, usize)>> {
    blocks(name, count).iter().map(|block| seen(&block[23].context)).collect()
}

#[test]
fn every_label_follows_the_rule_and_a_third_are_matches() {
    for variant in VARIANTS {
        for (index, block) in blocks(variant.name, 60).iter().enumerate() {
            assert_eq!(block[0].condition["n"], index % 3 + 1);
            block.iter().for_each(|item| assert_eq!(item.answer, solve(&item.context), "{item:?}"));
            let last = &block[23];
            let answers = messages(&last.context).iter().filter(|turn| turn.role == "assistant");
            let answers = Vec::from_iter(answers.map(|turn| &turn.content).chain([&last.answer]));
            assert_eq!(3 * answers.iter().filter(|&&answer| answer == "m").count(), answers.len());
        }
    }
}

#[test]
fn every_stimulus_is_used_and_every_place_from_n_on_can_match() {
    for (name, count) in [(VERBAL, 20), ("n-back/spatial", 9), ("n-back/spatial/7x7", 49)] {
        assert_eq!(HashSet::<_>::from_iter(sequences(name, 60).concat()).len(), count);
    }
    let matches = blocks(VERBAL, 150).concat().into_iter().filter(|item| item.answer == "m");
    let places = matches.map(|item| ["n", "place"].map(|key| item.condition[key].as_u64()));
    assert_eq!(HashSet::<_>::from_iter(places).len(), 23 + 22 + 21);
}

#[test]
fn noise_feedback_and_reasoning_reuse_the_base_sequences() {
    for base in [VERBAL, "n-back/spatial"] {
        for manipulation in ["noise", "feedback", "chain-of-thought"] {
            assert_eq!(sequences(&format!("{base}/{manipulation}"), 6), sequences(base, 6));
        }
    }
}

#[test]
fn noise_is_a_few_symbols_without_repeats() {
    for (name, expected) in [("n-back/verbal/noise", 3..=6), ("n-back/spatial/noise", 1..=3)] {
        let counts = items(&*task(name), 0, 9).into_iter().map(|item| {
            let noise = Vec::from_iter(prompt(&item.context).matches(NOISE));
            assert_eq!(HashSet::<_>::from_iter(&noise).len(), noise.len());
            noise.len()
        });
        assert_eq!(HashSet::<_>::from_iter(counts), HashSet::from_iter(expected));
    }
}

#[test]
fn an_abstract_non_match_never_repeats_the_last_cell() {
    for name in ["n-back/spatial/abstract-1", "n-back/spatial/abstract-2"] {
        for item in items(&*task(name), 0, 30).iter().filter(|item| item.answer == "-") {
            assert!(!matches!(seen(&item.context)[..], [.., last, now] if last == now));
        }
    }
}

#[test]
fn a_block_has_six_lures_and_no_accidental_ones() {
    for (index, block) in blocks("n-back/lures", 90).iter().enumerate() {
        let (n, mut counts) = (index % 3 + 1, [0, 0]);
        for item in block.iter().filter(|item| item.answer == "-") {
            let seen = seen(&item.context);
            let repeats = [n - 1, n + 1]
                .map(|turns| turns > 0 && seen.iter().rev().nth(turns) == seen.last());
            assert_eq!(
                repeats,
                ["early_lure", "late_lure"].map(|kind| item.condition["kind"] == kind)
            );
            counts = [0, 1].map(|side| counts[side] + usize::from(repeats[side]));
        }
        assert_eq!(counts, if n == 1 { [0, 6] } else { [3, 3] });
    }
}

#[test]
fn the_open_model_design_opens_with_two_user_turns_and_six_answers() {
    let first = &blocks("n-back/verbal/demonstrations", 1)[0][0];
    let roles = String::from_iter(messages(&first.context).iter().map(|turn| &turn.role[..1]));
    assert_eq!(roles, "uuauauauauauau");
}
