//! The standard benchmarks, which are definitions like any other, under lm-evaluation-harness's names.

use std::sync::LazyLock;

use regex::Regex;

use super::definition::Definition;
use super::{DefinedTask, Origin};
use crate::Task;

pub const GROUP: &str = "standard";

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("standard/", $name, ".toml")))),*] };
}

#[rustfmt::skip]
const FILES: [(&str, &str); 13] = files![
    "hellaswag", "arc_easy", "arc_challenge", "piqa", "winogrande", "openbookqa", "boolq", "mmlu",
    "truthfulqa_mc1", "truthfulqa_mc2", "lambada_openai", "gsm8k", "wikitext",
];

static PARSED: LazyLock<[Definition; 13]> = LazyLock::new(|| {
    FILES.map(|(_, text)| Definition::parse(text).expect("a built-in definition is valid"))
});

pub fn all() -> Vec<Box<dyn Task>> {
    FILES.iter().filter_map(|(name, _)| named(name)).collect()
}

pub fn named(name: &str) -> Option<Box<dyn Task>> {
    let (index, config) = find(name)?;
    let whole = &PARSED[index];
    let definition = match config {
        Some(_) => {
            Definition::parse(&text(name)?).expect("one config of a built-in definition is valid")
        }
        None => whole.clone(),
    };
    let origin = Origin::Standard { summary: &whole.summary, credit: &whole.credit };
    Some(Box::new(DefinedTask { name: name.into(), definition, origin }))
}

/// Returns the benchmark's TOML.
pub fn text(name: &str) -> Option<String> {
    let (index, config) = find(name)?;
    let Some(config) = config else { return Some(FILES[index].1.into()) };
    let sizes_and_configs =
        Regex::new(r"(?ms)^rows = \d+\n|^config = \[.*?\]").expect("the pattern is valid");
    let own = |found: &regex::Captures| {
        if found[0].starts_with("rows") { String::new() } else { format!("config = \"{config}\"") }
    };
    Some(sizes_and_configs.replace_all(FILES[index].1, own).into())
}

/// A benchmark of several configs also offers each by itself, as `mmlu_anatomy`.
fn find(name: &str) -> Option<(usize, Option<&str>)> {
    FILES.iter().enumerate().find_map(|(index, (own, _))| match name.strip_prefix(own)? {
        "" => Some((index, None)),
        rest => {
            let (config, configs) = (rest.strip_prefix('_')?, PARSED[index].configs());
            (configs.len() > 1 && configs.contains(&Some(config))).then_some((index, Some(config)))
        }
    })
}
