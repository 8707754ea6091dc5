//! The 32 subtypes, under the authors' names and in their order.

use super::logic::{self, Pattern};
use super::problem::{Cell, Problem};
use super::transformation::Rule::{self, *};
use super::{NAME, transformation};
use crate::seed;

pub const PROBLEM_TYPES: [&str; 4] = ["one_rule", "two_rule", "three_rule", "logic"];

pub struct Subtype {
    pub name: &'static str,
    kind: Kind,
}

enum Kind {
    Transformation(&'static [Rule]),
    Logic { pattern: &'static Pattern, permuted: bool },
}

const fn rules(name: &'static str, rules: &'static [Rule]) -> Subtype {
    Subtype { name, kind: Kind::Transformation(rules) }
}

const fn sets(name: &'static str, pattern: &'static Pattern, permuted: bool) -> Subtype {
    Subtype { name, kind: Kind::Logic { pattern, permuted } }
}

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

impl Subtype {
    pub fn problem_type(&self) -> &'static str {
        match self.kind {
            Kind::Transformation(rules) => PROBLEM_TYPES[rules.len() - 1],
            Kind::Logic { .. } => PROBLEM_TYPES[3],
        }
    }

    /// Its problems in a seeded order, none twice.
    pub fn problems(&self, seed: u64) -> Box<dyn Iterator<Item = Problem> + Send> {
        let random = seed::stream(NAME, self.name, seed);
        match self.kind {
            Kind::Transformation(rules) => Box::new(transformation::problems(rules, random)),
            Kind::Logic { pattern, permuted } => {
                Box::new(logic::problems(pattern, permuted, random))
            }
        }
    }

    /// Order matters in transformation problems only. A repeated digit always does.
    pub fn same_cell(&self, a: &[u8], b: &[u8]) -> bool {
        match self.kind {
            Kind::Transformation(_) => a == b,
            Kind::Logic { .. } => logic::sorted(a) == logic::sorted(b),
        }
    }

    /// A second answer that every row allows, and that only the columns rule out.
    pub fn other_answer_by_rows<'a>(&self, problem: &'a Problem) -> Option<&'a Cell> {
        match self.kind {
            Kind::Transformation(_) => None,
            Kind::Logic { pattern, .. } => Some(&problem.visible[pattern.other_answer_by_rows?]),
        }
    }
}
