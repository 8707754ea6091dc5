//! Letters and grids: how they are shown, and when two match.

use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom, SliceRandom};

use crate::seed::Random;

/// The consonants but `m`, which is an answer.
const LETTERS: &str = "bcdfghjklnpqrstvwxyz";

pub const NOISE: [char; 8] = ['#', '$', '%', '&', '*', '@', '^', '~'];

/// A letter's place among the letters, or a cell's in its grid, row by row. It counts from 0.
pub type Stimulus = usize;

#[derive(Clone, Copy)]
pub enum Material {
    Letters,
    /// A grid with so many cells to a side.
    Grid(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Same,
    /// A match is in the same row or column.
    InLine,
    /// A match is in the same row or column, but not in the same cell.
    InLineElsewhere,
}

impl Material {
    pub fn count(self) -> usize {
        match self {
            Self::Letters => LETTERS.len(),
            Self::Grid(side) => side * side,
        }
    }

    pub fn matches(self, rule: Rule, a: Stimulus, b: Stimulus) -> bool {
        let in_line =
            matches!(self, Self::Grid(side) if a / side == b / side || a % side == b % side);
        match rule {
            Rule::Same => a == b,
            Rule::InLine => in_line,
            Rule::InLineElsewhere => in_line && a != b,
        }
    }

    pub fn show(self, stimulus: Stimulus) -> String {
        match self {
            Self::Letters => LETTERS[stimulus..=stimulus].into(),
            Self::Grid(side) => grid(side, stimulus, []),
        }
    }

    pub fn show_with_noise(self, stimulus: Stimulus, random: &mut Random) -> String {
        match self {
            Self::Letters => {
                let count = random.random_range(3..=6);
                let noise = NOISE.choose_multiple(random, count).copied();
                let mut characters = Vec::from_iter(noise.chain(self.show(stimulus).chars()));
                characters.shuffle(random);
                String::from_iter(characters)
            }
            Self::Grid(side) => {
                let count = random.random_range(1..=3);
                let empty = (0..self.count()).filter(|&cell| cell != stimulus);
                let cells = empty.choose_multiple(random, count);
                let noise = NOISE.choose_multiple(random, count).copied();
                grid(side, stimulus, cells.into_iter().zip(noise))
            }
        }
    }

    /// Returns the stimulus that a text shows, with or without noise.
    pub fn read(self, text: &str) -> Option<Stimulus> {
        match self {
            Self::Letters => {
                let letter = text.replace(NOISE, "");
                LETTERS.find(&letter).filter(|_| letter.len() == 1)
            }
            Self::Grid(_) => {
                let clean = text.replace(NOISE, "_");
                let cell = clean.split_once('X')?.0.matches('_').count();
                (cell < self.count() && self.show(cell) == clean).then_some(cell)
            }
        }
    }
}

pub fn grid(side: usize, x: Stimulus, noise: impl IntoIterator<Item = (usize, char)>) -> String {
    let mut cells = vec!['_'; side * side];
    noise.into_iter().chain([(x, 'X')]).for_each(|(cell, mark)| cells[cell] = mark);
    let mut text = String::from("```");
    for row in cells.chunks(side) {
        text += " |";
        text.extend(row.iter().flat_map(|&mark| [mark, '|']));
    }
    text + " ```"
}
