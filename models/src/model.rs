//! Everything about a model but its weights.

use anyhow::Result;
use corvid_diagnostics::Monitor;
use corvid_kernels::type_name;

use crate::architecture::Architecture;
use crate::chat::{ChatFormat, Stored, TemplateCheck};
use crate::family::{self, Family};
use crate::findings::Findings;
use crate::layout::Layout;
use crate::name::{resolved_short_name, short_name};
use crate::source::{Need, Source};
use crate::tokenizer::{Preloaded, Tokenizer};
use crate::{checkpoint, generation_config, gguf};

pub struct Model {
    pub architecture: Architecture,
    pub tokenizer: Tokenizer,
    pub chat: ChatFormat,
    /// The weights are random instead of read, so the answers mean nothing.
    pub random_weights: bool,
    /// Downloading and loading report to this monitor, and stop when it is cancelled.
    pub monitor: Monitor,
    pub(crate) layout: Layout,
    pub(crate) source: Source,
    pub(crate) findings: Findings,
    /// The precision that the config or the GGUF says the weights are stored in.
    pub(crate) declared_precision: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct OpenOptions {
    /// The path of a Jinja file, or the name of a built-in format or of one of the model's templates.
    pub chat_template: Option<String>,
    pub random_weights: bool,
    pub monitor: Monitor,
    /// Without a check, only Jinja's step count and the size of the output bound a template.
    pub template_check: Option<TemplateCheck>,
}

/// What a model's files say about it, in the transformers layout or in GGUF.
struct Description {
    family: Family,
    tokenizer: Tokenizer,
    chat: Stored,
    declared_name: Option<String>,
    precision: Option<String>,
}

impl Model {
    pub fn open(name: &str, options: &OpenOptions) -> Result<Self> {
        let preloaded = Source::cached(name, "tokenizer.json").and_then(Preloaded::start);
        let source = Source::open(name, Need::Weights, &options.monitor)?;
        let findings = Findings::new(&options.monitor);
        let Description { family, mut tokenizer, chat, declared_name, precision } =
            match &source.gguf {
                None => describe_transformers(&source, preloaded, options, &findings)?,
                Some(file) => Description {
                    family: gguf::family(file, &options.monitor)?,
                    tokenizer: Tokenizer::from_gguf(&file.metadata, &options.monitor)?,
                    chat: Stored::from_gguf(&file.metadata, file.chat_template(&options.monitor)?)?,
                    declared_name: file.metadata.get("general.name")?,
                    precision: file.precision()?,
                },
            };
        let names =
            [short_name(name).into(), resolved_short_name(name), declared_name.unwrap_or_default()];
        let is_vicuna = names.iter().any(|name| name.to_lowercase().contains("vicuna"));
        let chat = ChatFormat::new(chat, is_vicuna, &tokenizer, options)?;
        tokenizer.add_template_end_tokens(chat.source());
        Ok(Self {
            chat,
            architecture: family.architecture,
            tokenizer,
            random_weights: options.random_weights,
            monitor: options.monitor.clone(),
            layout: family.layout,
            source,
            findings,
            declared_precision: precision,
        })
    }

    /// Opens the tokenizer alone, which works for any architecture.
    pub fn open_tokenizer(name: &str, monitor: &Monitor) -> Result<Tokenizer> {
        let Source { files, gguf } = Source::open(name, Need::Tokenizer, monitor)?;
        match gguf {
            Some(file) => Tokenizer::from_gguf(&file.metadata, monitor),
            None => {
                let config = files.json("config.json")?.reporting_to(&Findings::new(monitor));
                Tokenizer::read(&files, &config, None)?.ok_or_else(|| files.missing(NO_TOKENIZER))
            }
        }
    }

    /// Returns the version of the rules that a GGUF is read by. It is 0 for other formats.
    pub fn gguf_reader_version(&self) -> u32 {
        self.source.gguf.as_ref().map_or(0, |_| gguf::READER_VERSION)
    }

    /// Returns the commit of a model from the hub.
    pub fn revision(&self) -> Option<&str> {
        self.source.files.revision()
    }
}

const NO_TOKENIZER: &str =
    "tokenizer.json, tokenizer.model or vocab.json (a tekken.json is not read)";

fn describe_transformers(
    Source { files, .. }: &Source,
    preloaded: Option<Preloaded>,
    OpenOptions { chat_template, random_weights, monitor, .. }: &OpenOptions,
    findings: &Findings,
) -> Result<Description> {
    if files.fetch("config.json")?.is_none() {
        checkpoint::adapter::refuse_alone(files)?;
        return Err(files.missing("config.json"));
    }
    files.warn_if_uncached(&["tokenizer_config.json", "generation_config.json"], monitor);
    let mut config = files.json("config.json")?.reporting_to(findings);
    let family = family::read(&mut config)?;
    if !random_weights {
        checkpoint::adapter::warn_if_beside(files, findings)?;
    }
    generation_config::note_unapplied(&config)?;
    generation_config::note_unapplied(
        &files.json("generation_config.json")?.reporting_to(findings),
    )?;
    let tokenizer = match Tokenizer::read(files, &config, preloaded)? {
        Some(tokenizer) => tokenizer,
        None if *random_weights => {
            monitor.note(format!("{files} has no tokenizer, so each byte is a token"));
            Tokenizer::of_bytes()?
        }
        None => return Err(files.missing(NO_TOKENIZER)),
    };
    let dtype = config.get::<String>("dtype")?.or(config.get("torch_dtype")?);
    let precision = dtype
        .map(|dtype| dtype.replace("float", "f"))
        .or_else(|| checkpoint::peek_type(files).map(type_name));
    // The peek hides its errors, and cancellation may have been one.
    monitor.check()?;
    Ok(Description {
        family,
        tokenizer,
        chat: Stored::read(files, chat_template.as_deref())?,
        declared_name: config.get("_name_or_path")?,
        precision,
    })
}
