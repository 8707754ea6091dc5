//! The templates that a model's files hold.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use serde::Deserialize;

use crate::config::Config;
use crate::files::Files;

/// A chat without tools takes the template of this name.
pub const DEFAULT: &str = "default";

/// A processor saves its template here. transformers' tokenizers do not read this file.
const PROCESSOR_FILE: &str = "chat_template.json";
const FOLDER_OF_OTHERS: &str = "additional_chat_templates";

/// Templates by their names.
pub type Named = BTreeMap<String, String>;

/// What a model's files say about its chats.
pub struct Stored {
    pub(super) templates: Named,
    /// These tell what the files hold that is not used. They matter only once a task chats.
    pub(super) notes: Vec<String>,
}

impl Stored {
    /// `wanted` is what the user asked for, which may be the name of one of the model's templates.
    pub(crate) fn read(files: &Files, wanted: Option<&str>) -> Result<Self> {
        let inline = named_in(&files.json("tokenizer_config.json")?)?;
        let mut separate = Named::new();
        separate.extend(files.text("chat_template.jinja")?.map(|text| (DEFAULT.into(), text)));
        for name in other_names(files, wanted) {
            let text = files.text(&format!("{FOLDER_OF_OTHERS}/{name}.jinja"))?;
            separate.extend(text.map(|text| (name, text)));
        }
        let is_needed = separate.is_empty() && inline.is_empty();
        let is_at_hand = files.local_names().iter().any(|name| name == PROCESSOR_FILE);
        let of_processor = match is_needed || is_at_hand {
            true => named_in(&files.json(PROCESSOR_FILE)?)?,
            false => Named::new(),
        };

        let places = [
            ("chat_template.jinja", separate),
            ("tokenizer_config.json", inline),
            (PROCESSOR_FILE, of_processor),
        ];
        let mut places = places.into_iter().filter(|(_, templates)| !templates.is_empty());
        let (used, templates) = places.next().unwrap_or_default();
        let differs = |other: &Named| {
            let [ours, theirs] =
                [&templates, other].map(|all| all.get(DEFAULT).map(|own| own.trim()));
            ours != theirs
        };
        let notes = Vec::from_iter(places.filter(|(_, other)| differs(other)).map(|(file, _)| {
            format!(
                "{file} of {files} holds another chat template than {used}, which is the one used"
            )
        }));
        Ok(Self { templates, notes })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.templates.is_empty()
    }

    /// Tells whether the two hold the same templates.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.templates == other.templates
    }

    pub(crate) fn from_gguf(metadata: &Config, default: Option<String>) -> Result<Self> {
        let others = metadata.under("tokenizer.chat_template.");
        let mut templates = Named::from_iter(default.map(|text| (DEFAULT.into(), text)));
        for name in others.keys() {
            templates.extend(others.get(name)?.map(|text| (name.into(), text)));
        }
        Ok(Self { templates, notes: Vec::new() })
    }
}

/// Reads the key `chat_template`, in any of the three forms that transformers takes.
pub fn named_in(settings: &Config) -> Result<Named> {
    #[derive(Deserialize)]
    struct Entry {
        name: String,
        template: String,
    }
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "it is neither a template nor a list of named ones")]
    enum Templates {
        One(String),
        List(Vec<Entry>),
        Map(Named),
    }
    Ok(match settings.get("chat_template")? {
        Some(Templates::One(template)) if !template.is_empty() => {
            [(DEFAULT.into(), template)].into()
        }
        Some(Templates::List(all)) => all.into_iter().map(|one| (one.name, one.template)).collect(),
        Some(Templates::Map(all)) => all,
        _ => Named::new(),
    })
}

/// Names the templates that may have files of their own. The hub is asked only for a wanted one.
fn other_names(files: &Files, wanted: Option<&str>) -> Vec<String> {
    let Files::Folder(folder) = files else {
        let is_name = |name: &&str| name.chars().all(|own| own.is_alphanumeric() || own == '_');
        return Vec::from_iter(wanted.filter(is_name).map(String::from));
    };
    let entries = fs::read_dir(folder.join(FOLDER_OF_OTHERS)).into_iter().flatten().flatten();
    let name =
        |entry: fs::DirEntry| Some(entry.file_name().to_str()?.strip_suffix(".jinja")?.into());
    entries.filter_map(name).collect()
}
