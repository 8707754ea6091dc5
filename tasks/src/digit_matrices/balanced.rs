//! Choices that give nothing away by themselves.
//!
//! The paper's distractors are made from the key, so the choice that most resembles the others is
//! often right. Here each place has a few digits, one of them the key's, and the eight choices are
//! all their combinations. Any of the eight could then have been the key, and as likely.

use rand::seq::SliceRandom;

use super::problem::{Cell, Problem};
use super::subtype::Subtype;
use crate::seed::Random;

pub fn choices(subtype: &Subtype, problem: &Problem, random: &mut Random) -> Vec<Cell> {
    let answer = problem.answer();
    // These count the digits that each place has. Their product is eight.
    let mut counts = match answer.len() {
        1 => vec![8],
        2 => vec![2, 4],
        length => (0..length).map(|place| if place < 3 { 2 } else { 1 }).collect(),
    };
    counts.shuffle(random);

    // In a set, no digit may stand in two places.
    let mut unused = plausible_first(&problem.grid.concat(), answer, random).into_iter();
    let mut choices = vec![Cell::new()];
    for (place, (&key, count)) in answer.iter().zip(counts).enumerate() {
        let layer = Cell::from_iter(problem.grid.iter().flat_map(|cell| cell.get(place)).copied());
        let others: Cell = match subtype.rule_count() {
            None => unused.by_ref().take(count - 1).collect(),
            Some(_) if is_progression(&layer) => equally_likely_ends(key, random),
            Some(_) => plausible_first(&layer, &[key], random),
        };
        let digits = [&[key], &others[..count - 1]].concat();
        let longer = |choice: &Cell| {
            Vec::from_iter(digits.iter().map(|&digit| [&choice[..], &[digit]].concat()))
        };
        choices = choices.iter().flat_map(longer).collect();
    }
    if subtype.is_permuted() {
        choices[1..].iter_mut().for_each(|choice| choice.shuffle(random));
    }
    choices.shuffle(random);
    choices
}

/// Returns the digits that are not `taken` in random order, except that those in `shown` come
/// first.
fn plausible_first(shown: &[u8], taken: &[u8], random: &mut Random) -> Cell {
    let mut digits = Cell::from_iter((0..10).filter(|digit| !taken.contains(digit)));
    digits.shuffle(random);
    digits.sort_by_key(|digit| !shown.contains(digit));
    digits
}

/// The other rules use three digits.
fn is_progression(layer: &[u8]) -> bool {
    (0..10).filter(|digit| layer.contains(digit)).count() > 3
}

/// Progressions end in 0, 1, 4, 5, 8 and 9 twice as often as in 2, 3, 6 and 7. So the key's
/// neighbour in its pair comes first, and then whole pairs of the same kind.
fn equally_likely_ends(key: u8, random: &mut Random) -> Cell {
    let mut pairs = Vec::from_iter((0..5).filter(|&pair| pair != key / 2));
    pairs.shuffle(random);
    pairs.sort_by_key(|pair| pair % 2 != key / 2 % 2);
    [key ^ 1].into_iter().chain(pairs.iter().flat_map(|pair| [2 * pair, 2 * pair + 1])).collect()
}
