//! `--fail-on`: turns a comparison's verdicts into a pass or a failure.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::records::comparison::{Comparison, Verdict};
use crate::records::speed_comparison::SpeedComparison;

/// The mildest verdict that fails. What is missing or unfinished fails either gate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gate {
    Worse,
    Inconclusive,
}

/// A comparison was made and did not pass, for these reasons.
#[derive(Debug)]
pub struct GateFailed(Vec<String>);

impl Gate {
    pub fn check_scores(self, comparison: &Comparison) -> Result<(), GateFailed> {
        let mut reasons = Vec::new();
        for side in &comparison.sides {
            let name = &side.name;
            reasons.extend(comparison.pairs_of(side).filter_map(|pair| {
                self.reason(name, pair.verdict, &format!("{}, {}", pair.task, pair.measure()))
            }));
            reasons.extend(side.missing.iter().map(|what| unpaired(name, what)));
            reasons.extend(side.is_unfinished.then(|| format!("{name} has not finished")));
        }
        GateFailed::unless_empty(reasons)
    }

    pub fn check_speeds(self, comparison: &SpeedComparison) -> Result<(), GateFailed> {
        let pairs = comparison.pairs.iter();
        let verdicts = pairs.filter_map(|pair| self.reason(&pair.other, pair.verdict, &pair.task));
        let missing = (comparison.sides.iter())
            .flat_map(|side| side.missing.iter().map(|test| unpaired(&side.label, test)));
        GateFailed::unless_empty(verdicts.chain(missing).collect())
    }

    fn reason(self, side: &str, verdict: Verdict, measure: &str) -> Option<String> {
        let fails = match verdict {
            Verdict::Worse => true,
            Verdict::Inconclusive => self == Self::Inconclusive,
            Verdict::Better | Verdict::Same => false,
        };
        fails.then(|| format!("{side} is {verdict} on {measure}"))
    }
}

fn unpaired(side: &str, what: impl fmt::Display) -> String {
    format!("{side} has no pair with the base on {what}")
}

impl GateFailed {
    fn unless_empty(reasons: Vec<String>) -> Result<(), Self> {
        if reasons.is_empty() { Ok(()) } else { Err(Self(reasons)) }
    }
}

impl fmt::Display for GateFailed {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "the comparison does not pass --fail-on:\n  {}", self.0.join("\n  "))
    }
}

impl std::error::Error for GateFailed {}
