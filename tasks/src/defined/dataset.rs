//! Finds the files of one split of a data set, as Hugging Face's `datasets` would.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use anyhow::{Result, bail, ensure};
use regex::Regex;
use yaml_rust2::{Yaml, YamlLoader};

use crate::files;
use crate::notices::quoted;

const CARD: &str = "README.md";
const EXTENSIONS: [&str; 6] = ["parquet", "jsonl", "json", "csv", "tsv", "xlsx"];

static SHARD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"-\d{5}-of-(\d{5})").expect("the pattern is valid"));

/// A data set's repository, on the hub or in a folder.
pub trait Repository {
    /// Lists its files, with slashes between the parts of each path.
    fn list(&self) -> Result<Vec<String>>;

    /// Returns the file's place on this machine, or `None` if there is no such file.
    fn fetch(&self, name: &str) -> Result<Option<PathBuf>>;
}

/// Opens a data set, by its id and its revision.
pub type Datasets = Arc<dyn Fn(&str, Option<&str>) -> Result<Box<dyn Repository>> + Send + Sync>;

pub struct Dataset {
    id: String,
    repository: Box<dyn Repository>,
    names: Vec<String>,
    /// The `configs` of its card, which say where each split is.
    configs: Vec<Yaml>,
}

impl Dataset {
    pub fn open(datasets: &Datasets, id: &str, revision: Option<&str>) -> Result<Self> {
        let is_a_name = |part: &str| {
            !part.starts_with('.')
                && !part.is_empty()
                && part.chars().all(|own| own.is_ascii_alphanumeric() || "-_.".contains(own))
        };
        ensure!(
            id.split('/').count() <= 2 && id.split('/').all(is_a_name),
            "'dataset' is '{id:.80}'; write an id such as org/name, or set 'data' to a file"
        );
        let repository = datasets(id, revision)?;
        let mut names = repository.list()?;
        names.sort();
        let card =
            if names.iter().any(|name| name == CARD) { repository.fetch(CARD)? } else { None };
        let card = card.map(|path| files::decode(CARD, &files::read(&path)?)).transpose()?;
        let header =
            card.as_deref().and_then(|card| card.strip_prefix("---\n")?.split("\n---").next());
        let configs = match header.map(YamlLoader::load_from_str) {
            Some(Ok(documents)) => {
                documents.first().and_then(|own| own["configs"].as_vec()).cloned()
            }
            Some(Err(cause)) => {
                bail!("the header of {CARD} of {id} is no YAML ({cause}); name its files in 'data'")
            }
            None => None,
        };
        Ok(Self { id: id.into(), repository, names, configs: configs.unwrap_or_default() })
    }

    /// Returns the file's name in messages, and its place.
    pub fn fetch(&self, name: &str) -> Result<(String, PathBuf)> {
        let is_inside = name.split(['/', '\\']).all(|part| !["", ".."].contains(&part));
        match if is_inside { self.repository.fetch(name)? } else { None } {
            Some(path) => Ok((format!("{}/{name}", self.id), path)),
            None => bail!("{} has no file '{name:.120}'; check its name", self.id),
        }
    }

    pub fn split(&self, config: Option<&str>, split: &str) -> Result<Vec<(String, PathBuf)>> {
        let names = match self.patterns(config, split)? {
            Some(patterns) => patterns
                .iter()
                .flat_map(|own| self.names.iter().filter(|name| own.is_match(name)))
                .collect(),
            None => self.named_after(config, split)?,
        };
        let (id, part) = (
            &self.id,
            config.map_or_else(String::new, |config| format!(" in the config '{config:.80}'")),
        );
        ensure!(
            !names.is_empty(),
            "{id} has no files of the split '{split:.80}'{part}; check both names, or fetch all of the data set"
        );
        let shards = names.iter().filter_map(|name| SHARD.captures(name)?[1].parse().ok()).max();
        ensure!(
            shards.is_none_or(|count: usize| count <= names.len()),
            "some files of the split '{split}' of {id} are missing; fetch them"
        );
        names.into_iter().map(|name| self.fetch(name)).collect()
    }

    /// Returns the card's patterns for the split, if it lists files.
    fn patterns(&self, config: Option<&str>, split: &str) -> Result<Option<Vec<Regex>>> {
        let name = |entry: &Yaml| entry["config_name"].as_str().unwrap_or_default().to_owned();
        let is_wanted = |entry: &&Yaml| match config {
            Some(config) => name(entry) == config,
            None => {
                self.configs.len() == 1
                    || name(entry) == "default"
                    || entry["default"].as_bool() == Some(true)
            }
        };
        let Some(entry) = self.configs.iter().find(is_wanted) else {
            let Some(names) = quoted(self.configs.iter().map(name)) else { return Ok(None) };
            bail!("{} needs 'config' to be one of {names}", self.id);
        };
        let each = |value: &Yaml| value.as_vec().cloned().unwrap_or_else(|| vec![value.clone()]);
        let paths = |files: &Yaml| match files {
            Yaml::String(_) if split == "train" => vec![files.clone()],
            _ if files["split"].as_str() == Some(split) => each(&files["path"]),
            _ => each(&files[split]),
        };
        if entry["data_files"].is_badvalue() {
            return Ok(None);
        }
        let paths = each(&entry["data_files"]).into_iter().flat_map(|files| paths(&files));
        paths
            .filter_map(Yaml::into_string)
            .map(|glob| glob_pattern(&glob))
            .collect::<Result<_>>()
            .map(Some)
    }

    /// Without a card, a split's files have its name as a word of their paths.
    fn named_after(&self, config: Option<&str>, split: &str) -> Result<Vec<&String>> {
        let is_of_split = |name: &&String| {
            let is_data =
                name.rsplit_once('.').is_some_and(|(_, ending)| EXTENSIONS.contains(&ending));
            let own = config.and_then(|config| name.strip_prefix(config)).unwrap_or(name);
            is_data && own.split(['/', '-', '_', '.']).any(|word| word == split)
        };
        let is_of_config = |name: &&String| {
            config.is_none_or(|config| {
                config == "default" || name.split('/').any(|part| part == config)
            })
        };
        let names = Vec::from_iter(self.names.iter().filter(is_of_split).filter(is_of_config));
        let stems = BTreeSet::from_iter(names.iter().map(|name| SHARD.split(name).next()));
        if let Some(names) = quoted(&names).filter(|_| stems.len() > 1) {
            bail!(
                "the split '{split}' of {} could be any of {names}; set 'config', or name its files in 'data'",
                self.id
            );
        }
        Ok(names)
    }
}

fn glob_pattern(glob: &str) -> Result<Regex> {
    let escaped = regex::escape(glob.trim_start_matches("./"));
    let pattern =
        escaped.replace(r"\*\*/", "(.*/)?").replace(r"\*\*", ".*").replace(r"\*", "[^/]*");
    Ok(Regex::new(&format!("^{}$", pattern.replace(r"\?", "[^/]")))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Listed(Vec<String>, tempfile::NamedTempFile);

    impl Repository for Listed {
        fn list(&self) -> Result<Vec<String>> {
            Ok(self.0.clone())
        }

        fn fetch(&self, _: &str) -> Result<Option<PathBuf>> {
            Ok(Some(self.1.path().into()))
        }
    }

    fn find(
        names: &'static str,
        card: &'static str,
        config: Option<&str>,
        split: &str,
    ) -> Result<String> {
        let datasets: Datasets = Arc::new(move |_, _| {
            let file = tempfile::NamedTempFile::new()?;
            std::fs::write(&file, card)?;
            Ok(Box::new(Listed(names.split(' ').map(String::from).collect(), file)))
        });
        let found = Dataset::open(&datasets, "o/n", None)?.split(config, split)?;
        Ok(Vec::from_iter(found.iter().map(|(name, _)| &name[4..])).join(" "))
    }

    #[test]
    fn a_card_says_where_a_split_is() {
        let names = "README.md a/x-1.parquet a/x-0.parquet a/test.parquet b/deep/y.csv all.jsonl";
        let card = "---\nconfigs:\n- config_name: a\n  data_files:\n  - split: test\n    path: a/x-*\n  - split: dev\n    path: ['**/y.csv']\n- config_name: b\n  default: true\n  data_files: all.jsonl\n---\n# Title";
        assert_eq!(find(names, card, Some("a"), "test").unwrap(), "a/x-0.parquet a/x-1.parquet");
        assert_eq!(find(names, card, Some("a"), "dev").unwrap(), "b/deep/y.csv");
        assert_eq!(find(names, card, None, "train").unwrap(), "all.jsonl");
        assert!(
            find(names, card, Some("c"), "test")
                .unwrap_err()
                .to_string()
                .contains("one of 'a', 'b'")
        );
        assert!(find(names, card, None, "test").unwrap_err().to_string().contains("no files"));
    }

    #[test]
    fn without_a_card_the_names_decide_or_it_is_refused() {
        let names = "a/test-00000-of-00002.parquet a/test-00001-of-00002.parquet a/latest.csv b/test.csv b/dev-00000-of-00002.csv";
        assert_eq!(find(names, "", Some("a"), "test").unwrap().split(' ').count(), 2);
        assert!(find(names, "", None, "test").unwrap_err().to_string().contains("could be any of"));
        assert!(find(names, "", Some("b"), "dev").unwrap_err().to_string().contains("are missing"));
    }
}
