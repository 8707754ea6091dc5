//! `comparison.json`.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, refuse};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::recommendation::Recommendation;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Comparison {
    pub format_version: u32,
    /// The first is the base.
    pub sides: Vec<Side>,
    /// Each side but the base has a pair for each headline measure of each task.
    pub pairs: Vec<Pair>,
    /// The notes say what failed, what was left out, and what differs besides the weights.
    pub notes: Vec<String>,
    /// Early comparisons lack it.
    #[serde(default)]
    pub recommendation: Option<Recommendation>,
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

    /// Lists the pairs that hold a side against the base.
    pub fn pairs_of<'a>(&'a self, side: &'a Side) -> impl Iterator<Item = &'a Pair> + Clone {
        self.pairs.iter().filter(|pair| pair.other == side.label)
    }

    /// Lists the first position of each band in which some side has a KL on the text.
    pub fn band_starts(&self) -> impl Iterator<Item = usize> {
        let bands = self.sides.iter().flat_map(|side| &side.kl_by_position);
        bands.map(|band| band.first).sorted().dedup()
    }

    pub fn is_decided(&self, task: &str) -> bool {
        self.pairs.iter().all(|pair| pair.task != task || pair.verdict != Verdict::Inconclusive)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Side {
    /// The model and its precision. No two sides have the same.
    pub label: String,
    /// What sets it apart from the other sides. Tables and the recommendation call it by this.
    #[serde(default)]
    pub name: String,
    /// The path of its run folder, absolute or from the comparison's folder.
    pub run: PathBuf,
    pub weight_bytes: Option<usize>,
    /// The type of its KV cache, and what one token takes there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kv_precision: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kv_bytes_per_token: Option<usize>,
    pub peak_bytes: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_peak_bytes: Option<usize>,
    /// The energy that the GPUs drew for each token computed in its run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joules_per_token: Option<f64>,
    /// The tokens computed a second, and the ratio of that to the base's.
    pub tokens_per_s: Option<f64>,
    pub speed_up: Option<f64>,
    /// The lowest and the highest ratio of the rounds in which the sides were timed alternately.
    /// Without it, the speed is that of the side's own run.
    #[serde(default)]
    pub speed_up_range: Option<[f64; 2]>,
    /// The divergence over all the tasks.
    pub divergence: Option<Divergence>,
    pub text: Option<TextScore>,
    /// The divergence on the text, from the start of a window to its end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kl_by_position: Vec<PositionBand>,
    /// The ways in which it differs from the base, besides the weights.
    pub differences: Vec<String>,
    /// The worst of its pairs' verdicts, and at best inconclusive while anything is missing or
    /// unfinished. The base has none.
    #[serde(default)]
    pub verdict: Option<Verdict>,
    /// What has no pair, since this side or the base lacks its scores.
    #[serde(default)]
    pub missing: Vec<Missing>,
    #[serde(default, rename = "unfinished")]
    pub is_unfinished: bool,
    /// It is the base again, at another batch size.
    #[serde(default, rename = "noise_floor")]
    pub is_noise_floor: bool,
}

impl Side {
    /// Returns its KL on the text in the band that starts at this position.
    pub fn kl_from(&self, first: usize) -> Option<f64> {
        Some(self.kl_by_position.iter().find(|band| band.first == first)?.divergence.kl)
    }

    /// Returns its perplexity on the text, unless that is over other tokens than the base's.
    pub fn perplexity_beside(&self, base: &Self) -> Option<f64> {
        let (own, base) = self.text.zip(base.text)?;
        let has_same_tokens = own.divergence.is_some() || self.differences.is_empty();
        (has_same_tokens && own.tokens == base.tokens).then_some(own.perplexity)
    }
}

/// A task, or one measure of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Missing {
    pub task: String,
    pub metric: Option<String>,
}

impl fmt::Display for Missing {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.metric {
            Some(metric) => write!(formatter, "{} ({metric})", self.task),
            None => formatter.write_str(&self.task),
        }
    }
}

/// How far one side's predictions are from the base's, in nats.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Divergence {
    /// The mean over the positions.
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

/// A side's scores on running text.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct TextScore {
    pub perplexity: f64,
    pub tokens: usize,
    pub divergence: Option<Divergence>,
}

/// The divergence at some neighbouring positions of the text's windows, which count from 0.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct PositionBand {
    pub first: usize,
    pub last: usize,
    #[serde(flatten)]
    pub divergence: Divergence,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pair {
    pub task: String,
    /// The measure's key in `summary.json`.
    pub metric: String,
    /// The measure's name in tables and on the page. Early comparisons lack it.
    #[serde(default)]
    pub label: Option<String>,
    pub unit: Unit,
    /// The two sides' labels.
    pub base: String,
    pub other: String,
    /// Both values are over the trials that both sides have.
    pub base_value: f64,
    pub other_value: f64,
    /// The number of trials, or of blocks for a measure of whole blocks.
    pub n: usize,
    /// The number of independent groups among the `n`.
    pub clusters: usize,
    /// The other side's value minus the base's.
    pub delta: f64,
    /// The interval for this pair by itself. One cluster gives none.
    pub ci95: Option<[f64; 2]>,
    /// The verdict rests on this interval, which is widened for the number of tests and of looks,
    /// and for whatever the items with only one side's score would have shown.
    pub verdict_interval: Option<[f64; 2]>,
    /// The p value of an exact test of no change, where the sample allows one.
    #[serde(default)]
    pub exact_p: Option<f64>,
    /// The number of items, beyond the `n`, that both sides were asked and only one has a score for.
    #[serde(default)]
    pub one_sided: usize,
    /// These count how many of the `n` got worse, and how many got better.
    pub lost: usize,
    pub gained: usize,
    /// The mean KL from the base on this task.
    pub kl: Option<f64>,
    pub kl_over: Option<Support>,
    pub margin: f64,
    pub verdict: Verdict,
    /// About this `n` would settle an inconclusive verdict.
    pub n_to_settle: Option<usize>,
    #[serde(default)]
    pub remedy: Option<Remedy>,
}

/// What would settle an inconclusive verdict.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Remedy {
    /// About this many episodes would.
    MoreEpisodes { limit: usize },
    /// The items that only one side has a score for leave it open.
    MissingScores,
    /// The task has too few items, or no number of them would do. The change is within this margin,
    /// in the points that `--margin` takes.
    WiderMargin { points: f64 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// A fraction, whose changes are shown in points.
    Share,
    /// Any other number, such as d' or a rank.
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

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}
