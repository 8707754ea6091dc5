//! N-back's own options.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::PAPERS_N;
use crate::{OptionKind, Options, TaskOption};

pub const ALL: [TaskOption; 3] = [N, FORCED_CHOICE, TEMPERATURE];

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
    conflicts_with: &[],
    label: |_| Some("forced".into()),
    describe: |_| Some("forced choice".into()),
};

const TEMPERATURE: TaskOption = TaskOption {
    name: "temperature",
    help: "Sample the replies, each seeded from --seed and its item; 0 is greedy",
    kind: OptionKind::Single { value_name: "T", parse: parse_temperature },
    default: Some("0"),
    conflicts_with: &[FORCED_CHOICE.name],
    label: |value| Some(format!("t{}", sampling_temperature(value)?)),
    describe: |value| Some(format!("temperature {}", sampling_temperature(value)?)),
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

fn parse_temperature(text: &str) -> Result<Value, &'static str> {
    let is_possible = |value: &f32| *value == 0.0 || (0.01..=100.0).contains(value);
    let temperature = text.parse::<f32>().ok().filter(is_possible);
    temperature.map(Value::from).ok_or("pass 0 (greedy), or a number from 0.01 to 100")
}

/// Returns `None` for greedy replies.
fn sampling_temperature(value: &Value) -> Option<f32> {
    Some(value.as_f64()? as f32).filter(|&temperature| temperature > 0.0)
}
