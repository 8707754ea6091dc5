//! The subtypes, under the authors' names and in their order.

use rand::seq::IndexedRandom;

use super::logic::{self, Pattern};
use super::problem::{Cell, LAST, Problem};
use super::transformation::Rule::{self, *};
use super::{distractors, transformation};
use crate::item::{Condition, condition};
use crate::seed::Random;

const RULE_COUNTS: [&str; 5] = ["one_rule", "two_rule", "three_rule", "four_rule", "five_rule"];

pub struct Subtype {
    pub name: &'static str,
    kind: Kind,
}

enum Kind {
    Transformation(&'static [Rule]),
    /// The subtype has this many rules, in any combination.
    Mixed(usize),
    Logic {
        pattern: &'static Pattern,
        permuted: bool,
    },
}

const fn rules(name: &'static str, rules: &'static [Rule]) -> Subtype {
    Subtype { name, kind: Kind::Transformation(rules) }
}

const fn mixed(name: &'static str, rules: usize) -> Subtype {
    Subtype { name, kind: Kind::Mixed(rules) }
}

const fn sets(name: &'static str, pattern: &'static Pattern, permuted: bool) -> Subtype {
    Subtype { name, kind: Kind::Logic { pattern, permuted } }
}

/// The subtypes of the zero-shot experiment.
#[rustfmt::skip]
pub static SUBTYPES: [Subtype; 32] = [
    rules("row_constant", &[RowConstant]),
    rules("col_constant", &[ColumnConstant]),
    rules("dist3_diag1", &[DistributionLeft]),
    rules("dist3_diag2", &[DistributionRight]),
    rules("prog_size1", &[ProgressionByOne]),
    rules("prog_size2", &[ProgressionByTwo]),
    rules("two_rule_comb0", &[Constant, Constant]),
    rules("two_rule_comb1", &[Constant, Distribution]),
    rules("two_rule_comb2", &[Constant, Progression]),
    rules("two_rule_comb3", &[Distribution, Distribution]),
    rules("two_rule_comb4", &[Distribution, Progression]),
    rules("two_rule_comb5", &[Progression, Progression]),
    rules("three_rule_comb0", &[Constant, Constant, Constant]),
    rules("three_rule_comb1", &[Constant, Constant, Distribution]),
    rules("three_rule_comb2", &[Constant, Constant, Progression]),
    rules("three_rule_comb3", &[Constant, Distribution, Distribution]),
    rules("three_rule_comb4", &[Constant, Distribution, Progression]),
    rules("three_rule_comb5", &[Constant, Progression, Progression]),
    rules("three_rule_comb6", &[Distribution, Distribution, Distribution]),
    rules("three_rule_comb7", &[Distribution, Distribution, Progression]),
    rules("three_rule_comb8", &[Distribution, Progression, Progression]),
    rules("three_rule_comb9", &[Progression, Progression, Progression]),
    sets("c3_set_union", &logic::UNION_LAST, false),
    sets("c1_set_union", &logic::UNION_FIRST, false),
    sets("c2_set_union", &logic::UNION_MIDDLE, false),
    sets("AND", &logic::AND, false),
    sets("XOR", &logic::XOR, false),
    sets("c3_set_union_permuted", &logic::UNION_LAST, true),
    sets("c2_set_union_permuted", &logic::UNION_MIDDLE, true),
    sets("c1_set_union_permuted", &logic::UNION_FIRST, true),
    sets("XOR_permuted", &logic::XOR, true),
    sets("AND_permuted", &logic::EMPTY_AND, true),
];

/// The easy-to-hard experiment has these in place of the logic problems.
#[rustfmt::skip]
pub static LONG_SUBTYPES: [Subtype; 20] = [
    mixed("four_rule_prob0", 4), mixed("four_rule_prob1", 4), mixed("four_rule_prob2", 4),
    mixed("four_rule_prob3", 4), mixed("four_rule_prob4", 4), mixed("four_rule_prob5", 4),
    mixed("four_rule_prob6", 4), mixed("four_rule_prob7", 4), mixed("four_rule_prob8", 4),
    mixed("four_rule_prob9", 4),
    mixed("five_rule_prob0", 5), mixed("five_rule_prob1", 5), mixed("five_rule_prob2", 5),
    mixed("five_rule_prob3", 5), mixed("five_rule_prob4", 5), mixed("five_rule_prob5", 5),
    mixed("five_rule_prob6", 5), mixed("five_rule_prob7", 5), mixed("five_rule_prob8", 5),
    mixed("five_rule_prob9", 5),
];

static PERMUTED_AND: Subtype = sets("AND_permuted", &logic::AND, true);

impl Subtype {
    pub fn named(name: &str) -> Option<&'static Self> {
        SUBTYPES.iter().chain(&LONG_SUBTYPES).find(|subtype| subtype.name == name)
    }

    /// The key of the authors' `AND_permuted` is always empty, which no distractor could hide.
    pub fn with_a_key_that_varies(&'static self) -> &'static Self {
        if self.name == PERMUTED_AND.name { &PERMUTED_AND } else { self }
    }

    pub fn condition(&self) -> Condition {
        condition([("subtype", self.name.into()), ("problem_type", self.problem_type().into())])
    }

    /// Returns `None` for a logic problem.
    pub fn rule_count(&self) -> Option<usize> {
        match self.kind {
            Kind::Transformation(rules) => Some(rules.len()),
            Kind::Mixed(count) => Some(count),
            Kind::Logic { .. } => None,
        }
    }

    pub fn problem_type(&self) -> &'static str {
        self.rule_count().map_or("logic", |count| RULE_COUNTS[count - 1])
    }

    fn rules(&self) -> &[Rule] {
        if let Kind::Transformation(rules) = self.kind { rules } else { &[] }
    }

    pub fn has_progression(&self) -> bool {
        [ProgressionByOne, ProgressionByTwo, Progression]
            .iter()
            .any(|rule| self.rules().contains(rule))
    }

    pub fn distinct_rules(&self) -> usize {
        self.rules().chunk_by(|a, b| a == b).count()
    }

    pub fn is_permuted(&self) -> bool {
        matches!(self.kind, Kind::Logic { permuted: true, .. })
    }

    /// Only 12 and 4 one-rule progressions exist.
    pub fn at_most(&self, wanted: usize) -> usize {
        match self.rules() {
            [ProgressionByOne] => wanted.min(12),
            [ProgressionByTwo] => wanted.min(4),
            _ => wanted,
        }
    }

    /// Returns the subtype's problems in a seeded order, none twice. A mixed subtype keeps to one
    /// combination.
    pub fn problems(&self, mut random: Random) -> Box<dyn Iterator<Item = Problem> + Send> {
        match self.kind {
            Kind::Transformation(rules) => Box::new(transformation::problems(rules, random)),
            Kind::Mixed(count) => {
                let rules = transformation::random_rules(count, &mut random);
                Box::new(transformation::problems(&rules, random))
            }
            Kind::Logic { pattern, permuted } => {
                Box::new(logic::problems(pattern, permuted, random))
            }
        }
    }

    /// Hides another cell, with new choices by the paper's rules.
    pub fn move_blank(&self, problem: &mut Problem, random: &mut Random) {
        let settled = self.pattern().map_or(logic::ALL_BUT_LAST, |pattern| pattern.settled);
        problem.hidden = *settled.choose(random).unwrap_or(&0);
        problem.choices = match self.pattern() {
            Some(_) => logic::choices_for_hidden(problem, random),
            None => distractors::choices(&problem.grid, problem.answer(), random),
        };
    }

    fn pattern(&self) -> Option<&Pattern> {
        if let Kind::Logic { pattern, .. } = self.kind { Some(pattern) } else { None }
    }

    /// Order matters in transformation problems only. A repeated digit always does.
    pub fn same_cell(&self, a: &[u8], b: &[u8]) -> bool {
        if self.pattern().is_some() { logic::sorted(a) == logic::sorted(b) } else { a == b }
    }

    /// Returns a second answer that every row allows, and that only the columns rule out.
    pub fn other_answer_by_rows<'a>(&self, problem: &'a Problem) -> Option<&'a Cell> {
        let place = self.pattern()?.other_answer_by_rows.filter(|_| problem.hidden == LAST)?;
        Some(&problem.grid[place])
    }
}
