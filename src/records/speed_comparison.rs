//! `speed-comparison.json`: speed records, held against the first.

use serde::Serialize;

use super::comparison::Verdict;

#[derive(Serialize)]
pub struct SpeedComparison {
    pub format_version: u32,
    /// The first is the base.
    pub sides: Vec<SpeedSide>,
    pub pairs: Vec<SpeedPair>,
    pub notes: Vec<String>,
}

impl SpeedComparison {
    pub const FILE: &str = "speed-comparison.json";
    pub const FORMAT_VERSION: u32 = 1;
}

#[derive(Serialize)]
pub struct SpeedSide {
    /// The record's path. No two sides have the same.
    pub label: String,
    /// The ways in which it differs from the base, besides its speed and its date.
    pub differences: Vec<String>,
    /// The tests that only it has, or only the base.
    pub missing: Vec<String>,
}

/// One test on two sides. Its fields are named as those of a pair of scores are.
#[derive(Serialize)]
pub struct SpeedPair {
    /// The test, with its setup if a record has several.
    pub task: String,
    pub metric: &'static str,
    pub base: String,
    pub other: String,
    /// The geometric means of the repeats' tokens a second.
    pub base_value: f64,
    pub other_value: f64,
    /// The number of repeats, on the side that has fewer.
    pub n: usize,
    /// The change, its intervals and the margin are all in tokens a second.
    pub delta: f64,
    pub ci95: Option<[f64; 2]>,
    /// The verdict rests on this interval, which is widened for the number of tests.
    pub verdict_interval: Option<[f64; 2]>,
    pub margin: f64,
    pub verdict: Verdict,
}
