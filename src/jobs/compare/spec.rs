//! What is to be compared. Each field means what its flag does.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use corvid_models::{KvPrecision, ModelName, Precision};
use itertools::{Itertools, iproduct};
use serde::{Deserialize, Serialize};

use crate::backends::{LoadOptions, RuntimeOptions, Thinking};
use crate::jobs::items::ItemSpec;
use crate::jobs::os_path;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CompareSpec {
    pub sides: Sides,
    /// A change within this many points counts as none.
    pub margin: f64,
    /// Saved runs of two versions of a task are paired by their ids alone.
    pub pair_by_id: bool,
    /// The default is a folder under `runs/`, named after the sides.
    pub out: Option<PathBuf>,
}

impl CompareSpec {
    pub const DEFAULT_MARGIN: f64 = 2.0;
    pub const POSSIBLE_MARGINS: RangeInclusive<f64> = 0.0..=100.0;
}

/// The first side is the base.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sides {
    Runs(Vec<PathBuf>),
    Models(Box<ModelSides>),
}

/// Each model at each precision, with each type of KV cache and setting of thinking, is a side. With
/// an adapter it is two: without that, and with it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ModelSides {
    pub models: Vec<String>,
    pub precisions: Vec<Precision>,
    /// Each takes the place of the one in `load`.
    pub kv_precisions: Vec<KvPrecision>,
    pub thinking: Vec<Option<Thinking>>,
    pub load: LoadOptions,
    pub runtime: RuntimeOptions,
    pub items: ItemSpec,
    pub until_decided: bool,
    /// The most episodes of a task that `until_decided` may draw.
    pub budget: Option<usize>,
    pub text: Option<TextSpec>,
    pub kl_tokens: usize,
    pub noise_floor: bool,
    pub timing_rounds: usize,
}

impl ModelSides {
    pub const DEFAULT_KL_TOKENS: usize = 10_000;
    pub const DEFAULT_TIMING_ROUNDS: usize = 3;

    /// Returns the same sides, with `org/name:A,B` written out as two models.
    pub(super) fn with_each_file(&self) -> Result<Self> {
        let models = self.models.iter().map(|name| ModelName::each_file(name));
        Ok(Self { models: models.flatten_ok().try_collect()?, ..self.clone() })
    }

    /// Lists each model's name with the options that it is loaded by, the base first.
    pub(super) fn variants(&self) -> Vec<(&str, LoadOptions)> {
        let plain = LoadOptions { adapter: None, ..self.load.clone() };
        let adapted = self.load.adapter.as_ref().map(|_| self.load.clone());
        let loads = [plain].into_iter().chain(adapted);
        iproduct!(self.models.iter().map(String::as_str), loads).collect()
    }
}

/// Running text, for perplexity and KL.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TextSpec {
    #[serde(with = "os_path")]
    pub path: PathBuf,
    /// The text is read in windows of this many tokens.
    pub window: usize,
}

impl TextSpec {
    pub const DEFAULT_WINDOW: usize = 512;
}
