//! Transformation problems: a stack of layers, each a grid of single digits that follows one rule.

use std::collections::HashSet;

use rand::seq::{IndexedRandom, SliceRandom};

use super::distractors;
use super::problem::{Cell, LAST, Problem};
use crate::seed::Random;

type Layer = [u8; 9];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    RowConstant,
    ColumnConstant,
    /// Either of the two constant rules.
    Constant,
    /// Each row holds the same three digits, moved one place to the left.
    DistributionLeft,
    DistributionRight,
    /// Either of the two distribution rules.
    Distribution,
    ProgressionByOne,
    ProgressionByTwo,
    /// Either of the two progression rules.
    Progression,
}

impl Rule {
    /// Returns every layer that follows the rule.
    fn pool(self) -> Vec<Layer> {
        let either = |a: Self, b: Self| [a.pool(), b.pool()].concat();
        match self {
            Self::RowConstant => arrangements([0, 0, 0, 1, 1, 1, 2, 2, 2]),
            Self::ColumnConstant => arrangements([0, 1, 2, 0, 1, 2, 0, 1, 2]),
            Self::Constant => either(Self::RowConstant, Self::ColumnConstant),
            Self::DistributionLeft => arrangements([0, 1, 2, 1, 2, 0, 2, 0, 1]),
            Self::DistributionRight => arrangements([0, 1, 2, 2, 0, 1, 1, 2, 0]),
            Self::Distribution => either(Self::DistributionLeft, Self::DistributionRight),
            Self::ProgressionByOne => progressions(1),
            Self::ProgressionByTwo => progressions(2),
            Self::Progression => either(Self::ProgressionByOne, Self::ProgressionByTwo),
        }
    }
}

/// Returns every way to put three different digits in the places marked 0, 1 and 2.
fn arrangements(places: [usize; 9]) -> Vec<Layer> {
    let triples = (0..1000u16).map(|n| [n / 100, n / 10 % 10, n % 10].map(|digit| digit as u8));
    let distinct = triples.filter(|[a, b, c]| a != b && a != c && b != c);
    distinct.map(|digits| places.map(|place| digits[place])).collect()
}

fn progressions(step: u8) -> Vec<Layer> {
    const STEPS_FROM_CORNER: Layer = [0, 1, 2, 1, 2, 3, 2, 3, 4];
    let rising =
        (0..10 - 4 * step).map(|start| STEPS_FROM_CORNER.map(|steps| start + step * steps));
    rising.flat_map(|layer| [layer, layer.map(|digit| 9 - digit)]).collect()
}

/// Draws any combination of `count` rules, each as likely as the others.
pub fn random_rules(count: usize, random: &mut Random) -> Vec<Rule> {
    let splits = (0..=count).flat_map(|a| (0..=count - a).map(move |b| [a, b, count - a - b]));
    let split = *Vec::from_iter(splits).choose(random).unwrap_or(&[count, 0, 0]);
    let kinds = [Rule::Constant, Rule::Distribution, Rule::Progression].into_iter().zip(split);
    kinds.flat_map(|(rule, times)| std::iter::repeat_n(rule, times)).collect()
}

pub fn problems(
    rules: &[Rule],
    mut random: Random,
) -> impl Iterator<Item = Problem> + Send + use<> {
    let mut pools = Vec::from_iter(rules.iter().map(|rule| rule.pool()));
    // This is the number of the sets of layers, counted rule by rule, times their orderings.
    let count = (0..rules.len()).fold(1, |count, index| {
        let earlier = rules[..index].iter().filter(|&&rule| rule == rules[index]).count();
        count * (pools[index].len() - earlier) as u64 / (earlier as u64 + 1) * (index as u64 + 1)
    });
    let mut seen = HashSet::new();
    (0..count).map(move |_| {
        let layers = loop {
            pools.shuffle(&mut random);
            let layers =
                Vec::from_iter(pools.iter().flat_map(|pool| pool.choose(&mut random).copied()));
            let distinct = (1..layers.len()).all(|i| !layers[..i].contains(&layers[i]));
            if distinct && seen.insert(layers.clone()) {
                break layers;
            }
        };
        let cell = |place: usize| Cell::from_iter(layers.iter().map(|layer| layer[place]));
        let grid = Vec::from_iter((0..9).map(cell));
        let choices = distractors::choices(&grid, &grid[LAST], &mut random);
        Problem::new(grid, choices)
    })
}
