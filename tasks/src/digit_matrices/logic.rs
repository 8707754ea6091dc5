//! Logic problems: one set operation holds along every row and column.

use std::collections::HashSet;

use rand::seq::SliceRandom;

use super::problem::{CHOICES, Cell, LAST, Problem};
use crate::seed::Random;

/// A grid in which different letters stand for different digits.
pub struct Pattern {
    /// The nine cells, of which the last is the answer.
    grid: [&'static str; 9],
    /// The letters that a choice may hold, in the order it shows them.
    letters: &'static str,
    /// The visible cell that would also complete the last row.
    pub other_answer_by_rows: Option<usize>,
    /// The other cells that the rest of the grid settles, and that may so be hidden instead.
    pub settled: &'static [usize],
}

pub const ALL_BUT_LAST: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7];

/// Any other cell of an AND grid could hold one more digit.
const INTERSECTIONS: &[usize] = &[2, 5, 6, 7];

pub const UNION_LAST: Pattern = Pattern {
    grid: ["a", "b", "ab", "c", "d", "cd", "ac", "bd", "acbd"],
    letters: "acbd",
    other_answer_by_rows: None,
    settled: ALL_BUT_LAST,
};

pub const UNION_FIRST: Pattern = Pattern {
    grid: ["abcd", "ab", "cd", "bd", "b", "d", "ac", "a", "c"],
    letters: "abcd",
    other_answer_by_rows: Some(6),
    settled: ALL_BUT_LAST,
};

pub const UNION_MIDDLE: Pattern = Pattern {
    grid: ["a", "ab", "b", "ca", "cabd", "bd", "c", "cd", "d"],
    letters: "cabd",
    other_answer_by_rows: Some(7),
    settled: ALL_BUT_LAST,
};

pub const AND: Pattern = Pattern {
    grid: ["abc", "dbc", "bc", "abe", "dbe", "be", "ab", "db", "b"],
    letters: "adbec",
    other_answer_by_rows: None,
    settled: INTERSECTIONS,
};

/// The authors' permuted AND is a different grid, whose choices may hold a digit that it lacks.
pub const EMPTY_AND: Pattern = Pattern {
    grid: ["ab", "cb", "b", "ad", "cd", "d", "a", "c", ""],
    letters: "abcde",
    other_answer_by_rows: None,
    settled: INTERSECTIONS,
};

pub const XOR: Pattern = Pattern {
    grid: ["ab", "ac", "bc", "ac", "da", "cd", "bc", "cd", "bd"],
    letters: "abcd",
    other_answer_by_rows: None,
    settled: ALL_BUT_LAST,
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
        let mut grid = Vec::from(self.grid.map(cell));
        let mut choices = other_subsets(&cell(self.letters), &grid[LAST], random);
        choices.push(grid[LAST].clone());
        if permuted {
            for cell in grid[..LAST].iter_mut().chain(&mut choices) {
                cell.shuffle(random);
            }
        }
        grid[LAST] = choices[CHOICES - 1].clone();
        choices.shuffle(random);
        Problem::new(grid, choices)
    }
}

/// Returns the choices for a cell other than the last. All are in one order, so that none stands
/// out.
pub fn choices_for_hidden(problem: &Problem, random: &mut Random) -> Vec<Cell> {
    let mut digits = sorted(&problem.grid.concat());
    digits.dedup();
    digits.shuffle(random);
    let answer = problem.answer();
    // The answer's digits keep its order, in the places that they fell on.
    let places = digits.iter_mut().filter(|digit| answer.contains(digit));
    places.zip(answer).for_each(|(place, &digit)| *place = digit);
    let mut choices = other_subsets(&digits, answer, random);
    choices.push(answer.clone());
    choices.shuffle(random);
    choices
}

/// Returns seven subsets of `digits`, each in their order.
fn other_subsets(digits: &[u8], answer: &Cell, random: &mut Random) -> Vec<Cell> {
    let subset = |mask: u32| {
        Cell::from_iter((0..digits.len()).filter(|i| mask >> i & 1 == 1).map(|i| digits[i]))
    };
    let mut subsets =
        Vec::from_iter((0..1 << digits.len()).map(subset).filter(|cell| cell != answer));
    subsets.shuffle(random);
    subsets.truncate(CHOICES - 1);
    subsets
}
