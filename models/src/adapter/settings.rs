//! `adapter_config.json`: which modules a LoRA changes, and how strongly.

use anyhow::Result;
use corvid_diagnostics::{BadInput, OrRefuse, abridged, refuse};
use fancy_regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::Config;

/// These keys change no merged weight. peft itself corrects `fan_in_fan_out` by each module's type,
/// and the weights show which biases were trained.
const INERT_KEYS: [&str; 18] = [
    "astra_config",
    "auto_mapping",
    "base_model_name_or_path",
    "bias",
    "corda_config",
    "eva_config",
    "fan_in_fan_out",
    "inference_mode",
    "loftq_config",
    "lora_bias",
    "lora_dropout",
    "lora_ga_config",
    "megatron_core",
    "merge_weights",
    "peft_version",
    "qalora_group_size",
    "revision",
    "runtime_config",
];

/// The keys that make a LoRA a method of another name.
const METHODS: [(&str, &str); 6] = [
    ("alora_invocation_tokens", "aLoRA"),
    ("arrow_config", "Arrow"),
    ("kasa_config", "KaSA"),
    ("use_bdlora", "BD-LoRA"),
    ("use_dora", "DoRA"),
    ("use_qalora", "QA-LoRA"),
];

/// These ways of starting leave the base as it is. PiSSA, OLoRA, LoftQ and their kin rewrite it.
const PLAIN_INITS: [&str; 5] = ["eva", "gaussian", "mica", "nora", "orthogonal"];

const MERGE: &str =
    "merge it with PEFT's merge_and_unload() and save the result, or serve it and pass --endpoint";

pub struct Settings {
    rank: ByModule,
    alpha: ByModule,
    is_rank_stabilized: bool,
    /// Without these, peft takes the family's usual modules.
    targets: Option<Modules>,
    excluded: Option<Modules>,
    /// This is empty if every layer is a target.
    layers: Vec<usize>,
    /// The modules that were trained whole, each as a copy of the base's.
    pub modules_to_save: Vec<String>,
    /// A tied model's output layer was trained as one with its embedding.
    pub keeps_tie: bool,
}

/// A number, and the patterns of the modules that have another. The first that matches counts.
struct ByModule {
    usual: f64,
    patterns: Vec<(Regex, f64)>,
}

enum Modules {
    Pattern(Regex),
    Endings(Vec<String>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "it is neither one value nor a list of them")]
enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl Settings {
    pub fn read(config: &Config) -> Result<Self> {
        check_kind(config)?;
        let settings = Self {
            rank: ByModule::read(config, "r", "rank_pattern")?,
            alpha: ByModule::read(config, "lora_alpha", "alpha_pattern")?,
            is_rank_stabilized: config.or("use_rslora", false)?,
            targets: Modules::read(config, "target_modules")?,
            excluded: Modules::read(config, "exclude_modules")?,
            layers: match config.get("layers_to_transform")? {
                Some(OneOrMany::One(layer)) => vec![layer],
                Some(OneOrMany::Many(layers)) => layers,
                None => Vec::new(),
            },
            modules_to_save: config.or("modules_to_save", Vec::new())?,
            keeps_tie: config.or("ensure_weight_tying", false)?,
        };
        // A language model has one list of layers, so its name tells nothing.
        config.ignore(&["layers_pattern"]);
        config.ignore(&INERT_KEYS);
        match config.unread().into_iter().find(|(_, value)| is_set(value)) {
            Some((key, value)) => Err(unmergeable(config, key, value)),
            None => Ok(settings),
        }
    }

    pub fn rank(&self, module: &str) -> Result<f64> {
        self.rank.of(module)
    }

    /// Returns the factor of a module's product.
    pub fn scale(&self, module: &str) -> Result<f32> {
        let rank = self.rank(module)?;
        let divisor = if self.is_rank_stabilized { rank.sqrt() } else { rank };
        Ok((self.alpha.of(module)? / divisor) as f32)
    }

    /// Tells whether peft gives the module a LoRA, or nothing if the config leaves that open.
    pub fn targets(&self, module: &str) -> Result<Option<bool>> {
        let is_excluded = self.excluded.as_ref().map_or(Ok(false), |own| own.include(module))?;
        if is_excluded || self.saves(module) {
            return Ok(Some(false));
        }
        let layer = module.split('.').find_map(|part| part.parse().ok());
        let is_in_layers =
            self.layers.is_empty() || layer.is_some_and(|own| self.layers.contains(&own));
        Ok(match &self.targets {
            None => None,
            Some(Modules::Endings(names)) if names.iter().any(|name| name == module) => Some(true),
            Some(targets) => Some(targets.include(module)? && is_in_layers),
        })
    }

    /// Tells whether the module is one of `modules_to_save`, or lies in one.
    pub fn saves(&self, module: &str) -> bool {
        self.modules_to_save.iter().any(|saved| lies_in(module, saved))
    }
}

/// Tells whether `path` has these whole parts in it.
pub fn lies_in(path: &str, parts: &str) -> bool {
    format!(".{path}.").contains(&format!(".{parts}."))
}

fn check_kind(config: &Config) -> Result<()> {
    let kind: String = config.require("peft_type")?;
    if kind != "LORA" {
        return Err(unmergeable(config, "peft_type", &kind.into()));
    }
    if let Some(task) = config.get::<String>("task_type")?.filter(|task| task != "CAUSAL_LM") {
        refuse!(
            "{} sets 'task_type' to {}, so it was not trained to predict text; pass an adapter for CAUSAL_LM",
            config.origin(),
            abridged(&task)
        );
    }
    match config.or("init_lora_weights", Value::Bool(true))? {
        Value::Bool(_) => Ok(()),
        Value::String(init) if PLAIN_INITS.contains(&&*init.to_lowercase()) => Ok(()),
        init => refuse!(
            "{} sets 'init_lora_weights' to {}, so it may have been trained on rewritten weights; save it \
             with PEFT's path_initial_model_for_weight_conversion, or {MERGE}",
            config.origin(),
            abridged(&init.to_string())
        ),
    }
}

/// Each release of peft writes all its keys, most of them switched off.
fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(values) => !values.is_empty(),
        Value::Object(values) => !values.is_empty(),
        _ => true,
    }
}

fn unmergeable(config: &Config, key: &str, value: &Value) -> anyhow::Error {
    let method = METHODS.iter().find(|(own, _)| *own == key).map(|(_, name)| format!(" ({name})"));
    let setting = abridged(&format!("'{key}'{} to {value}", method.unwrap_or_default()));
    let origin = config.origin();
    BadInput(format!("{origin} sets {setting}, and Corvid merges only a plain LoRA; {MERGE}"))
        .into()
}

impl ByModule {
    fn read(config: &Config, key: &str, patterns_key: &str) -> Result<Self> {
        const PEFTS_DEFAULT: f64 = 8.0;
        let mut patterns = Vec::new();
        for (pattern, value) in config.or(patterns_key, Map::new())? {
            let Some(number) = value.as_f64() else {
                let (origin, pattern) = (config.origin(), abridged(&pattern));
                refuse!("{origin}: '{patterns_key}' gives '{pattern}' no number; correct it");
            };
            patterns.push((regex(config, patterns_key, &format!(r"(.*\.)?({pattern})"))?, number));
        }
        Ok(Self { usual: config.or(key, PEFTS_DEFAULT)?, patterns })
    }

    fn of(&self, module: &str) -> Result<f64> {
        for (pattern, number) in &self.patterns {
            if matches(pattern, module)? {
                return Ok(*number);
            }
        }
        Ok(self.usual)
    }
}

impl Modules {
    fn read(config: &Config, key: &str) -> Result<Option<Self>> {
        Ok(match config.get::<OneOrMany<String>>(key)? {
            Some(OneOrMany::Many(endings)) => Some(Self::Endings(endings)),
            Some(OneOrMany::One(pattern)) if !pattern.eq_ignore_ascii_case("all-linear") => {
                Some(Self::Pattern(regex(config, key, &pattern)?))
            }
            _ => None,
        })
    }

    fn include(&self, module: &str) -> Result<bool> {
        let ends = |ending: &String| module == ending || module.ends_with(&format!(".{ending}"));
        match self {
            Self::Pattern(pattern) => matches(pattern, module),
            Self::Endings(endings) => Ok(endings.iter().any(ends)),
        }
    }
}

/// Compiles a pattern that must match a whole name.
fn regex(config: &Config, key: &str, pattern: &str) -> Result<Regex> {
    Regex::new(&format!("^(?:{pattern})$")).or_refuse(|cause| {
        format!("{}: '{key}' holds an unusable pattern ({cause}); correct it", config.origin())
    })
}

fn matches(pattern: &Regex, module: &str) -> Result<bool> {
    pattern.is_match(module).or_refuse(|cause| {
        let pattern = abridged(pattern.as_str());
        format!("the adapter's pattern {pattern} cannot be matched ({cause}); simplify it")
    })
}
