//! From a model's name to its files, and to the format that they are in.

use std::path::{Path, PathBuf};

use anyhow::Result;
use corvid_diagnostics::{Monitor, refuse};
use corvid_hub::{Hub, Repository};

use crate::files::Files;
use crate::gguf::{self, Gguf};
use crate::name::ModelName;

pub struct Source {
    pub files: Files,
    /// This is `None` for the transformers layout.
    pub gguf: Option<Gguf>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Weights,
    Tokenizer,
}

impl Source {
    pub fn open(name: &str, need: Need, monitor: &Monitor) -> Result<Self> {
        let (files, gguf) = match ModelName::parse(name)? {
            ModelName::GgufFile(path) => {
                let path = numbered_part(path);
                let folder = path
                    .parent()
                    .filter(|folder| *folder != Path::new(""))
                    .unwrap_or(Path::new("."));
                let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                (Files::Folder(folder.into()), Some(file))
            }
            ModelName::Folder(folder) => find_gguf(Files::Folder(folder), None, need)?,
            ModelName::Hub { id, revision, variant } => {
                find_gguf(Files::on_hub(&id, &revision, monitor)?, variant, need)?
            }
        };
        Ok(Self { gguf: gguf.map(|name| Gguf::open(&files, &name, monitor)).transpose()?, files })
    }

    /// Finds a hub model's file as of the commit last seen, and opens no connection.
    pub fn cached(name: &str, file: &str) -> Option<PathBuf> {
        let ModelName::Hub { id, revision, variant: None } = ModelName::parse(name).ok()? else {
            return None;
        };
        let hub = Hub::from_env().ok()?.offline();
        Repository::open(hub, &id, &revision, &Monitor::default()).ok()?.fetch(file).ok()?
    }
}

/// The other parts of a split model lie beside the file that a link leads to.
fn numbered_part(path: PathBuf) -> PathBuf {
    const MAX_LINKS: usize = 8;
    let target = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let mut chain = std::iter::successors(Some(path.clone()), target).take(MAX_LINKS);
    chain.find(|file| !gguf::names::parts(&file.to_string_lossy()).is_empty()).unwrap_or(path)
}

/// Lists the stem and one file of each GGUF model. In a folder where no name ends in `.gguf`, the
/// files' first bytes decide.
fn gguf_models<'a>(files: &Files, names: &'a [String]) -> Vec<(&'a str, &'a str)> {
    let mut models = gguf::names::models(names);
    if let (Files::Folder(folder), []) = (files, &models[..]) {
        let is_gguf = |name: &&String| gguf::starts_as_gguf(&folder.join(name)).unwrap_or(false);
        models.extend(names.iter().filter(is_gguf).map(|name| (name.as_str(), name.as_str())));
        models.sort_unstable();
    }
    models
}

/// With no variant, the transformers layout comes first, and then a lone GGUF.
fn find_gguf(files: Files, variant: Option<String>, need: Need) -> Result<(Files, Option<String>)> {
    // Many GGUF repositories hold a config that names the family and little else.
    const STUB_KEYS: usize = 3;
    if variant.is_none()
        && files.json("config.json")?.unread().len() > STUB_KEYS
        && (need == Need::Tokenizer && has_tokenizer(&files)? || !has_only_ggufs(&files))
    {
        return Ok((files, None));
    }
    let cached = variant
        .as_ref()
        .and_then(|variant| gguf::names::choose(&files.local_names(), variant).map(String::from));
    if let Some(cached) = cached {
        // The cache may hold `UD-Q4_K_M` and lack `Q4_K_M`, so a hub that answers has the last word.
        let listed = match &files {
            Files::Hub(repository) if !repository.relies_on_cache() => files.list().ok(),
            _ => None,
        };
        let listed = listed
            .zip(variant)
            .and_then(|(names, variant)| gguf::names::choose(&names, &variant).map(String::from));
        return Ok((files, listed.or(Some(cached))));
    }
    let names = files.list()?;
    let models = gguf_models(&files, &names);
    let stems = Vec::from_iter(models.iter().map(|&(stem, _)| stem)).join(", ");
    let chosen = match (&variant, &models[..]) {
        (None, []) => None,
        (Some(_), []) => return Err(files.missing("GGUF file")),
        (None, &[(_, only)]) => Some(only),
        (None, _) => refuse!(
            "{files} holds several GGUF models ({stems}); name one, as in org/name:Q4_K_M or by its path"
        ),
        (Some(variant), _) => match gguf::names::choose(&names, variant) {
            None => refuse!("{files} has no GGUF that ends in {variant}; choose among {stems}"),
            found => found,
        },
    };
    Ok((files, chosen.map(String::from)))
}

fn has_tokenizer(files: &Files) -> Result<bool> {
    Ok(files.fetch("tokenizer.json")?.is_some() || files.fetch("tokenizer.model")?.is_some())
}

/// Tells whether all the weights are GGUFs, beside which a publisher may have left the source's config.
fn has_only_ggufs(files: &Files) -> bool {
    let has = |names: &[String], part| names.iter().any(|name| name.contains(part));
    let has_others = |names: &[String]| has(names, ".safetensors") || has(names, "pytorch_model");
    // A mirror may serve files and list none.
    !has_others(&files.local_names())
        && files.list().is_ok_and(|names| has(&names, ".gguf") && !has_others(&names))
}
