//! A four-term analogy between strings, held as places in an alphabet that is not yet chosen.

use std::collections::{HashSet, VecDeque};
use std::hash::Hash;

use rand::Rng;
use serde::Deserialize;

use crate::seed::Random;

/// Places in an alphabet, counted from 0.
pub type Places = Vec<usize>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transformation {
    Succ,
    Pred,
    AddLetter,
    RemoveRedundant,
    FixAlphabet,
    Sort,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Change {
    pub before: Places,
    pub after: Places,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Analogy {
    pub transformation: Transformation,
    pub source: Change,
    /// The target's `after` is the key.
    pub target: Change,
}

impl Transformation {
    /// The transformations, in the order of the authors' problem files.
    pub const ALL: [Self; 6] = [
        Self::Succ,
        Self::Pred,
        Self::AddLetter,
        Self::RemoveRedundant,
        Self::FixAlphabet,
        Self::Sort,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Succ => "succ",
            Self::Pred => "pred",
            Self::AddLetter => "add_letter",
            Self::RemoveRedundant => "remove_redundant",
            Self::FixAlphabet => "fix_alphabet",
            Self::Sort => "sort",
        }
    }

    /// An intruder is any other of the alphabet's `size` places.
    pub fn apply(self, run: &[usize], size: usize, random: &mut Random) -> Change {
        let (mut before, mut after, length) = (run.to_vec(), run.to_vec(), run.len());
        match self {
            Self::Succ => _ = (before.remove(length - 1), after.remove(length - 2)),
            Self::Pred => _ = (before.remove(0), after.remove(1)),
            Self::AddLetter => before.truncate(length - 1),
            Self::RemoveRedundant => {
                let position = random.random_range(0..length);
                before.insert(position, run[position]);
            }
            Self::FixAlphabet => {
                let position = random.random_range(0..length);
                before[position] = other_than(run, size, random);
            }
            Self::Sort => {
                let position = random.random_range(0..length);
                before.swap(position, other_than(&[position], length, random));
            }
        }
        Change { before, after }
    }
}

impl Analogy {
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.source.places().chain(self.target.places())
    }
}

impl Change {
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.before.iter().chain(&self.after).copied()
    }
}

/// Returns a run at these rising offsets from a start that keeps it within `size` and is not
/// `taken`.
pub fn run(offsets: &[usize], size: usize, taken: Option<usize>, random: &mut Random) -> Places {
    let start = other_than(taken.as_slice(), size - offsets[offsets.len() - 1], random);
    offsets.iter().map(|offset| start + offset).collect()
}

fn other_than(taken: &[usize], bound: usize, random: &mut Random) -> usize {
    let free = Vec::from_iter((0..bound).filter(|number| !taken.contains(number)));
    free[random.random_range(0..free.len())]
}

/// Takes a new problem from each set in turn, with its number in the set. A set drops out when it
/// has nothing new left.
pub fn distinct<S: Copy, P: Clone + Eq + Hash>(
    sets: Vec<(S, Random)>,
    draw: impl Fn(S, &mut Random) -> P,
) -> impl Iterator<Item = (S, usize, P)> {
    /// A set has run out after this many repeats in a row. The sets that can run out hold some
    /// hundreds.
    const PATIENCE: usize = 5000;
    let mut sets = VecDeque::from_iter(sets.into_iter().map(|(set, random)| (set, random, 0)));
    let mut seen = HashSet::new();
    std::iter::from_fn(move || {
        loop {
            let (set, mut random, number) = sets.pop_front()?;
            let mut draws = (0..PATIENCE).map(|_| draw(set, &mut random));
            if let Some(problem) = draws.find(|problem| seen.insert(problem.clone())) {
                sets.push_back((set, random, number + 1));
                return Some((set, number, problem));
            }
        }
    })
}
