//! Everything about a model but its weights.

use anyhow::Result;
use corvid_kernels::type_name;

use crate::architecture::Architecture;
use crate::chat::{ChatFormat, Template};
use crate::family::{self, Family};
use crate::layout::Layout;
use crate::source::Source;
use crate::tokenizer::ParsedAhead;
use crate::{Tokenizer, checkpoint, gguf, last_part, notice, real_last_part};

pub struct Model {
    pub architecture: Architecture,
    pub tokenizer: Tokenizer,
    pub chat: ChatFormat,
    /// Its weights are not read but made up, so its answers mean nothing.
    pub random_weights: bool,
    pub(crate) layout: Layout,
    pub(crate) source: Source,
    /// What the config or the GGUF says that the weights are stored in.
    pub(crate) declared_precision: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct OpenOptions {
    /// A Jinja file, or the name of a built-in format.
    pub chat_template: Option<String>,
    pub random_weights: bool,
}

/// What either layout says of a model.
struct Description {
    family: Family,
    tokenizer: Tokenizer,
    template: Option<String>,
    own_name: Option<String>,
    precision: Option<String>,
}

impl Model {
    pub fn open(name: &str, options: &OpenOptions) -> Result<Self> {
        let chosen = options.chat_template.as_deref().map(Template::chosen).transpose()?;
        let ahead = Source::cached(name, "tokenizer.json").and_then(ParsedAhead::start);
        let source = Source::open(name)?;
        let Description { family, mut tokenizer, template, own_name, precision } =
            match &source.gguf {
                None => describe_transformers(&source, ahead, options.random_weights)?,
                Some(file) => Description {
                    family: gguf::family(file)?,
                    tokenizer: Tokenizer::from_gguf(&file.metadata)?,
                    template: file.metadata.get("tokenizer.chat_template")?,
                    own_name: file.metadata.get("general.name")?,
                    precision: file.precision()?,
                },
            };
        let names = [last_part(name).into(), real_last_part(name), own_name.unwrap_or_default()];
        let is_vicuna = names.iter().any(|name| name.to_lowercase().contains("vicuna"));
        let fallback = if is_vicuna { Template::Vicuna } else { Template::Transcript };
        let chat = ChatFormat::new(
            chosen.or(template.map(Template::Model)).unwrap_or(fallback),
            &tokenizer,
        );
        tokenizer.end_at_turns_of(chat.source());
        Ok(Self {
            chat,
            architecture: family.architecture,
            tokenizer,
            random_weights: options.random_weights,
            layout: family.layout,
            source,
            declared_precision: precision,
        })
    }

    /// The tokenizer alone, of any architecture.
    pub fn open_tokenizer(name: &str) -> Result<Tokenizer> {
        let Source { files, gguf } = Source::open(name)?;
        match gguf {
            Some(file) => Tokenizer::from_gguf(&file.metadata),
            None => Tokenizer::read(&files, &files.json("config.json")?, None)?
                .ok_or_else(|| files.lacks(NO_TOKENIZER)),
        }
    }

    /// The hub commit, for a model from there.
    pub fn revision(&self) -> Option<&str> {
        self.source.files.revision()
    }
}

const NO_TOKENIZER: &str = "tokenizer.json or tokenizer.model";

fn describe_transformers(
    Source { files, .. }: &Source,
    ahead: Option<ParsedAhead>,
    random_weights: bool,
) -> Result<Description> {
    files.require("config.json")?;
    files.warn_of_gaps(&["tokenizer_config.json", "generation_config.json"]);
    let mut config = files.json("config.json")?;
    let family = family::read(&mut config)?;
    let tokenizer = match Tokenizer::read(files, &config, ahead)? {
        Some(tokenizer) => tokenizer,
        None if random_weights => {
            notice(format!("note: {files} has no tokenizer, so each byte is a token"));
            Tokenizer::of_bytes()?
        }
        None => return Err(files.lacks(NO_TOKENIZER)),
    };
    let dtype = config.get::<String>("dtype")?.or(config.get("torch_dtype")?);
    Ok(Description {
        family,
        tokenizer,
        template: Template::find(files)?,
        own_name: config.get("_name_or_path")?,
        precision: dtype
            .map(|dtype| dtype.replace("float", "f"))
            .or_else(|| checkpoint::peek_type(files).map(type_name)),
    })
}
