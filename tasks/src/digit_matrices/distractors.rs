//! The paper's ten ways to make a wrong choice for a transformation problem.

use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::problem::{CHOICES, Cell};
use crate::seed::Random;

#[derive(Clone, Copy)]
enum Origin {
    Answer,
    /// A visible cell other than the answer.
    Grid,
    /// A distractor made earlier.
    Earlier,
}

#[derive(Clone, Copy)]
enum Method {
    Copy(Origin),
    /// Moves one digit by 1 or 2.
    Nudge(Origin),
    RandomDigits,
    Reorder(Origin),
    /// Takes each place from a cell picked anew.
    Mix(Origin),
}

const METHODS: [Method; 10] = [
    Method::Copy(Origin::Grid),
    Method::Nudge(Origin::Grid),
    Method::Nudge(Origin::Answer),
    Method::Nudge(Origin::Earlier),
    Method::RandomDigits,
    Method::Reorder(Origin::Answer),
    Method::Reorder(Origin::Grid),
    Method::Reorder(Origin::Earlier),
    Method::Mix(Origin::Grid),
    Method::Mix(Origin::Earlier),
];

/// The number of methods, from the first on, that make sense for a single digit.
const ONE_RULE_METHODS: usize = 5;

/// Returns the answer among seven distractors.
pub fn choices(grid: &[Cell], answer: &Cell, random: &mut Random) -> Vec<Cell> {
    let methods = if answer.len() == 1 { &METHODS[..ONE_RULE_METHODS] } else { &METHODS };
    let grid = Vec::from_iter(grid.iter().filter(|&cell| cell != answer).cloned());
    let mut choices = vec![answer.clone()];
    while choices.len() < CHOICES {
        let cells = |origin| match origin {
            Origin::Answer => &choices[..1],
            Origin::Grid => &grid[..],
            Origin::Earlier => &choices[1..],
        };
        let made = match methods[random.random_range(0..methods.len())] {
            Method::Copy(origin) => cells(origin).choose(random).cloned(),
            Method::Nudge(origin) => {
                cells(origin).choose(random).and_then(|cell| nudge(cell, random))
            }
            Method::RandomDigits => {
                Some(answer.iter().map(|_| random.random_range(0..10)).collect())
            }
            Method::Reorder(origin) => {
                cells(origin).choose(random).map(|cell| reorder(cell, random))
            }
            Method::Mix(origin) => mix(cells(origin), random),
        };
        choices.extend(made.filter(|cell| !choices.contains(cell)));
    }
    choices.shuffle(random);
    choices
}

fn nudge(cell: &Cell, random: &mut Random) -> Option<Cell> {
    let mut cell = cell.clone();
    let place = random.random_range(0..cell.len());
    let digit = cell[place].checked_add_signed(*[1, 2, -1, -2].choose(random)?)?;
    cell[place] = digit;
    (digit <= 9).then_some(cell)
}

fn reorder(cell: &Cell, random: &mut Random) -> Cell {
    let mut places = Vec::from_iter(0..cell.len());
    while places.is_sorted() {
        places.shuffle(random);
    }
    places.iter().map(|&place| cell[place]).collect()
}

fn mix(cells: &[Cell], random: &mut Random) -> Option<Cell> {
    let [first, _, ..] = cells else { return None };
    (0..first.len()).map(|place| Some(cells.choose(random)?[place])).collect()
}
