//! Logic problems: one set operation holds along every row and column.

use std::collections::HashSet;

use rand::seq::SliceRandom;

use super::problem::{CHOICES, Cell, Problem};
use crate::seed::Random;

/// Letters stand for different digits.
pub struct Pattern {
    /// The answer is last.
    grid: [&'static str; 9],
    /// The letters that a choice may hold, in the order it shows them.
    letters: &'static str,
    /// The visible cell that would also complete the last row.
    pub other_answer_by_rows: Option<usize>,
}

pub const UNION_LAST: Pattern = Pattern {
    grid: ["a", "b", "ab", "c", "d", "cd", "ac", "bd", "acbd"],
    letters: "acbd",
    other_answer_by_rows: None,
};

pub const UNION_FIRST: Pattern = Pattern {
    grid: ["abcd", "ab", "cd", "bd", "b", "d", "ac", "a", "c"],
    letters: "abcd",
    other_answer_by_rows: Some(6),
};

pub const UNION_MIDDLE: Pattern = Pattern {
    grid: ["a", "ab", "b", "ca", "cabd", "bd", "c", "cd", "d"],
    letters: "cabd",
    other_answer_by_rows: Some(7),
};

pub const AND: Pattern = Pattern {
    grid: ["abc", "dbc", "bc", "abe", "dbe", "be", "ab", "db", "b"],
    letters: "adbec",
    other_answer_by_rows: None,
};

/// The authors' permuted AND is a different grid, whose choices may hold a digit that it lacks.
pub const EMPTY_AND: Pattern = Pattern {
    grid: ["ab", "cb", "b", "ad", "cd", "d", "a", "c", ""],
    letters: "abcde",
    other_answer_by_rows: None,
};

pub const XOR: Pattern = Pattern {
    grid: ["ab", "ac", "bc", "ac", "da", "cd", "bc", "cd", "bd"],
    letters: "abcd",
    other_answer_by_rows: None,
};

pub fn sorted(cell: &[u8]) -> Cell {
    let mut cell = cell.to_vec();
    cell.sort_unstable();
    cell
}

/// Uses every set of digits once before it uses one again, with the digits in other roles.
pub fn problems(
    pattern: &'static Pattern,
    permuted: bool,
    mut random: Random,
) -> impl Iterator<Item = Problem> + Send {
    let size = pattern.letters.len();
    let set_count = (0..size).fold(1, |count, taken| count * (10 - taken) / (taken + 1));
    let (mut sets, mut assignments) = (HashSet::new(), HashSet::new());
    (0..set_count * (1..=size).product::<usize>()).map(move |_| {
        if sets.len() == set_count {
            sets.clear();
        }
        let mut digits = Vec::from_iter(0..10);
        loop {
            digits.shuffle(&mut random);
            let digits = &digits[..size];
            if !sets.contains(&sorted(digits)) && assignments.insert(digits.to_vec()) {
                sets.insert(sorted(digits));
                return pattern.fill(digits, permuted, &mut random);
            }
        }
    })
}

impl Pattern {
    fn fill(&self, digits: &[u8], permuted: bool, random: &mut Random) -> Problem {
        let cell =
            |letters: &str| Cell::from_iter(letters.bytes().map(|l| digits[usize::from(l - b'a')]));
        let (mut visible, answer) =
            (Vec::from_iter(self.grid[..8].iter().map(|l| cell(l))), cell(self.grid[8]));
        let all = cell(self.letters);
        let subset = |mask: u32| {
            Cell::from_iter((0..all.len()).filter(|i| mask >> i & 1 == 1).map(|i| all[i]))
        };
        let mut choices =
            Vec::from_iter((0..1 << all.len()).map(subset).filter(|cell| *cell != answer));
        choices.shuffle(random);
        choices.truncate(CHOICES - 1);
        choices.push(answer);
        if permuted {
            for cell in visible.iter_mut().chain(&mut choices) {
                cell.shuffle(random);
            }
        }
        let answer = choices[CHOICES - 1].clone();
        choices.shuffle(random);
        Problem { visible, answer, choices }
    }
}
