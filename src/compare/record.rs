//! `comparison.json`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, refuse};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Comparison {
    pub format_version: u32,
    /// The first is the base.
    pub sides: Vec<Side>,
    /// One for each headline measure of each task, and each side but the base.
    pub pairs: Vec<Pair>,
    /// How to read it, and what differs besides the weights.
    pub notes: Vec<String>,
}

impl Comparison {
    pub const FILE: &str = "comparison.json";
    pub const FORMAT_VERSION: u32 = 1;

    pub fn read(path: &Path) -> Result<Self> {
        let unreadable = |cause: String| {
            format!("{} is not a comparison ({cause}); run `corvid compare` again", path.display())
        };
        let value: serde_json::Value =
            serde_json::from_slice(&fs::read(path).or_refuse(unreadable)?).or_refuse(unreadable)?;
        if value["format_version"].as_u64() > Some(Self::FORMAT_VERSION.into()) {
            refuse!("{} has a format that is newer than this Corvid; upgrade it", path.display());
        }
        let comparison: Self = serde_json::from_value(value).or_refuse(unreadable)?;
        if comparison.sides.is_empty() {
            refuse!("{}", unreadable("it has no sides".into()));
        }
        Ok(comparison)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Side {
    /// The model and its precision. No two sides have the same.
    pub label: String,
    /// Its run folder: absolute, or from the comparison's folder.
    pub run: PathBuf,
    pub weight_bytes: Option<usize>,
    pub peak_bytes: Option<usize>,
    /// Tokens computed a second.
    pub tokens_per_s: Option<f64>,
    /// That, over the base's.
    pub speed_up: Option<f64>,
    /// Over all the tasks.
    pub divergence: Option<Divergence>,
    pub text: Option<TextScore>,
    /// What differs from the base, besides the weights.
    pub differences: Vec<String>,
}

/// How far one side's predictions are from the base's, in nats.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Divergence {
    /// The mean.
    pub kl: f64,
    pub kl_p99: f64,
    pub kl_over: Support,
    /// The share of positions where both have the same best token, or the same best choice.
    pub top_agreement: f64,
    pub positions: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Support {
    Vocabulary,
    Choices,
}

/// On running text.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct TextScore {
    pub perplexity: f64,
    pub tokens: usize,
    pub divergence: Option<Divergence>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pair {
    pub task: String,
    pub metric: String,
    pub unit: Unit,
    /// The two sides' labels.
    pub base: String,
    pub other: String,
    /// Over the trials that both sides have.
    pub base_value: f64,
    pub other_value: f64,
    /// Trials, or blocks for a measure of whole blocks.
    pub n: usize,
    /// The groups of those that are independent of each other.
    pub clusters: usize,
    /// Other minus base.
    pub delta: f64,
    /// For this pair by itself. One cluster gives none.
    pub ci95: Option<[f64; 2]>,
    /// What the verdict rests on: widened for the number of tests, and for any looks along the way.
    pub verdict_interval: Option<[f64; 2]>,
    /// Of the `n`, those that got worse, and those that got better.
    pub lost: usize,
    pub gained: usize,
    /// The mean KL from the base on this task.
    pub kl: Option<f64>,
    pub kl_over: Option<Support>,
    pub margin: f64,
    pub verdict: Verdict,
    /// If it is inconclusive, about what `n` would settle it.
    pub n_to_settle: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// A fraction, shown in points.
    Share,
    /// Such as d' or a rank.
    Score,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Worse,
    Better,
    Same,
    Inconclusive,
}
