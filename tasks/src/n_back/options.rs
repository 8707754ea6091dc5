//! N-back's own options.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::PAPERS_N;
use crate::sampling::TEMPERATURE;
use crate::{OptionKind, Options, TaskOption};

pub const ALL: [TaskOption; 2] = [N, FORCED_CHOICE];

/// With a larger n, a block has too few places left for its matches and lures.
pub const POSSIBLE_N: RangeInclusive<usize> = 1..=10;

const N: TaskOption = TaskOption {
    name: "n",
    help: "How many turns back a match lies",
    kind: OptionKind::Set { value_name: "N,..", parse: parse_n },
    default: Some("1,2,3"),
    conflicts_with: &[],
    label: |n| Some(format!("n{n}")),
    describe: |values| {
        let values = Vec::from_iter(values.as_array()?.iter().map(Value::to_string));
        Some(format!("n = {}", values.join(", ")))
    },
};

const FORCED_CHOICE: TaskOption = TaskOption {
    name: "forced-choice",
    help: "Choose between m and - by log-probability, in place of generating a reply",
    kind: OptionKind::Switch,
    default: None,
    conflicts_with: &[TEMPERATURE.name],
    label: |_| Some("forced".into()),
    describe: |_| Some("forced choice".into()),
};

/// Returns the values of n, which the episodes take in turn.
pub fn values_of_n(options: &Options) -> Vec<usize> {
    options.get(&N).unwrap_or_else(|| PAPERS_N.into())
}

pub fn is_forced_choice(options: &Options) -> bool {
    options.get(&FORCED_CHOICE).unwrap_or(false)
}

fn parse_n(text: &str) -> Result<Value, &'static str> {
    let n = text.trim().parse::<usize>().ok().filter(|n| POSSIBLE_N.contains(n));
    n.map(Value::from).ok_or("pass whole numbers from 1 to 10")
}
