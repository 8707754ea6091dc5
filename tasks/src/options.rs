//! The options that one task runs under, as the manifest keeps them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Info, Prompting, TaskOption};

/// The tasks' own options as a user gave them: each flag's name, without dashes, and its text. A
/// switch is `true`, and a list has commas between its values.
pub type GivenOptions = BTreeMap<String, String>;

/// The choices that change a task's trials, beside its source and the seed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// Plain-text prompts are sent as a user's message.
    pub chat: bool,
    /// The number of examples before each prompt, unless it is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shots: Option<usize>,
    /// A prompt that does not fit the model's context loses its start.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncate: bool,
    /// The values of the options that the task declares, in the order that it declares them.
    #[serde(flatten)]
    own: Map<String, Value>,
    /// At 0, generation is greedy.
    pub temperature: f32,
}

impl Options {
    /// Validates the options that the task takes, fills in their defaults, and leaves the rest out.
    pub fn resolve(info: &Info, chat: bool, given: &GivenOptions) -> Result<Self> {
        let mut stored = Map::from_iter([("chat".into(), (chat && info.takes_chat()).into())]);
        let options = info.all_options();
        check_conflicts(&options, given)?;
        for option in options {
            if let Some(text) = given.get(option.name).map(String::as_str).or(option.default) {
                stored.extend(option.stored(text)?.map(|value| (option.key(), value)));
            }
        }
        Ok(serde_json::from_value(stored.into())?)
    }

    /// Adds the examples and the truncation that were asked for, as far as the task takes them.
    pub fn with_prompts(self, info: &Info, shots: Option<usize>, truncate: bool) -> Self {
        let shots = info.shots().map(|usual| shots.unwrap_or(usual)).filter(|&count| count > 0);
        Self {
            shots,
            truncate: truncate && matches!(info.prompting, Prompting::Defined { .. }),
            ..self
        }
    }

    /// Returns the value of one of the task's options, or `None` if it has none.
    pub(crate) fn get<T: DeserializeOwned>(&self, option: &TaskOption) -> Option<T> {
        T::deserialize(json!(self).get(option.key())?).ok()
    }

    /// Puts the task's own options into words, with one phrase for each that is worth a mention.
    pub fn describe(&self, info: &Info) -> Vec<String> {
        let options = info.all_options().into_iter();
        let own = options.filter_map(|option| (option.describe)(&self.get(&option)?));
        own.chain(self.shots.map(|count| format!("{count}-shot"))).collect()
    }
}

/// Refuses two given options that exclude each other.
pub(crate) fn check_conflicts(options: &[TaskOption], given: &GivenOptions) -> Result<()> {
    let mut present = Vec::new();
    for option in options {
        if let Some(text) = given.get(option.name)
            && !option.values(text)?.is_empty()
        {
            present.push(option);
        }
    }
    for option in &present {
        for other in &present {
            ensure!(
                !option.conflicts_with.contains(&other.name),
                "--{} cannot be used with --{}; leave one of them out",
                option.name,
                other.name
            );
        }
    }
    Ok(())
}
