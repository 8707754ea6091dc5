//! Everything about a model but its weights.

use anyhow::Result;
use corvid_diagnostics::{Monitor, refuse};
use corvid_kernels::type_name;

use crate::adapter::{Adapter, AdapterFiles, AdapterRecord, Located, with_adapter};
use crate::architecture::Architecture;
use crate::chat::{ChatFormat, Stored, TemplateCheck};
use crate::config::Config;
use crate::family::{self, Family};
use crate::files::Files;
use crate::findings::Findings;
use crate::kv_precision::KvPrecision;
use crate::layout::Layout;
use crate::name::{resolved_short_name, short_name};
use crate::quantized::{Quantization, QuantizationRecord};
use crate::source::{Need, Source};
use crate::tokenizer::{Preloaded, Tokenizer};
use crate::{checkpoint, generation_config, gguf};

pub struct Model {
    /// The name that it was opened by. If that was an adapter's, this is its base's.
    pub name: String,
    pub architecture: Architecture,
    pub tokenizer: Tokenizer,
    pub chat: ChatFormat,
    /// The weights are random instead of read, so the answers mean nothing.
    pub random_weights: bool,
    pub kv_precision: KvPrecision,
    /// Downloading and loading report to this monitor, and stop when it is cancelled.
    pub monitor: Monitor,
    pub(crate) layout: Layout,
    pub(crate) source: Source,
    pub(crate) adapter: Option<Adapter>,
    pub(crate) findings: Findings,
    /// The precision that the config or the GGUF says the weights are stored in.
    pub(crate) declared_precision: Option<String>,
    /// A GGUF has none, since each of its tensors is whole blocks already.
    pub(crate) quantization: Option<Quantization>,
}

#[derive(Debug, Clone, Default)]
pub struct OpenOptions {
    /// The folder or the hub id of a LoRA to merge.
    pub adapter: Option<String>,
    /// The path of a Jinja file, or the name of a built-in format or of one of the model's templates.
    pub chat_template: Option<String>,
    pub random_weights: bool,
    pub kv_precision: KvPrecision,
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
    quantization: Option<Quantization>,
}

impl Model {
    pub fn open(name: &str, options: &OpenOptions) -> Result<Self> {
        let preloaded = Source::cached(name, "tokenizer.json").and_then(Preloaded::start);
        let Located { name, source, adapter } =
            Located::find(name, options.adapter.as_deref(), Need::Weights, &options.monitor)?;
        if adapter.is_some() && options.random_weights {
            refuse!(
                "an adapter means nothing on random weights; pass --model {name} alone, or leave out --random-weights"
            );
        }
        let findings = Findings::new(&options.monitor);
        let Description { mut family, mut tokenizer, chat, declared_name, precision, quantization } =
            match &source.gguf {
                None => {
                    describe_transformers(&source, adapter.as_ref(), preloaded, options, &findings)?
                }
                Some(file) => Description {
                    family: gguf::family(file, &options.monitor)?,
                    tokenizer: Tokenizer::from_gguf(&file.metadata, &options.monitor)?,
                    chat: Stored::from_gguf(&file.metadata, file.chat_template(&options.monitor)?)?,
                    declared_name: file.metadata.get("general.name")?,
                    precision: file.precision()?,
                    quantization: None,
                },
            };
        if let (Some(quantization), Some(_), true) =
            (&quantization, &adapter, family.layout.transposed)
        {
            refuse!(
                "no adapter is merged into {} weights of a '{}' network; pass the full-precision base",
                quantization.name,
                family.architecture.family
            );
        }
        let adapter = adapter.map(|files| files.read(&mut family, &findings)).transpose()?;
        let names = [
            short_name(&name).into(),
            resolved_short_name(&name),
            declared_name.unwrap_or_default(),
        ];
        let is_vicuna = names.iter().any(|name| name.to_lowercase().contains("vicuna"));
        let chat = ChatFormat::new(chat, is_vicuna, &tokenizer, options)?;
        tokenizer.add_template_end_tokens(chat.source());
        Ok(Self {
            name,
            chat,
            architecture: family.architecture,
            tokenizer,
            random_weights: options.random_weights,
            kv_precision: options.kv_precision,
            monitor: options.monitor.clone(),
            layout: family.layout,
            source,
            adapter,
            findings,
            declared_precision: precision,
            quantization,
        })
    }

    /// Opens the tokenizer alone, which works for any architecture.
    pub fn open_tokenizer(name: &str, monitor: &Monitor) -> Result<Tokenizer> {
        let Located { source: Source { files, gguf }, adapter, .. } =
            Located::find(name, None, Need::Tokenizer, monitor)?;
        match gguf {
            Some(file) => Tokenizer::from_gguf(&file.metadata, monitor),
            None => {
                let config = files.json("config.json")?.reporting_to(&Findings::new(monitor));
                read_tokenizer(&files, adapter.as_ref(), &config, None)?
                    .ok_or_else(|| files.missing(NO_TOKENIZER))
            }
        }
    }

    pub fn adapter(&self) -> Option<&AdapterRecord> {
        self.adapter.as_ref().map(|adapter| &adapter.record)
    }

    /// Describes a quantized checkpoint. It is complete once the weights have been fetched.
    pub fn quantization(&self) -> Option<QuantizationRecord> {
        self.quantization.as_ref().map(Quantization::record)
    }

    /// Returns its name, with its adapter's.
    pub fn full_name(&self) -> String {
        with_adapter(&self.name, self.adapter().map(|adapter| &*adapter.name))
    }

    pub fn is_gguf(&self) -> bool {
        self.source.gguf.is_some()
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
    adapter: Option<&AdapterFiles>,
    preloaded: Option<Preloaded>,
    OpenOptions { chat_template, random_weights, monitor, .. }: &OpenOptions,
    findings: &Findings,
) -> Result<Description> {
    if files.fetch("config.json")?.is_none() {
        checkpoint::adapter::refuse_as_base(files)?;
        return Err(files.missing("config.json"));
    }
    files.warn_if_uncached(&["tokenizer_config.json", "generation_config.json"], monitor);
    let mut config = files.json("config.json")?.reporting_to(findings);
    let family = family::read(&mut config)?;
    let quantization = Quantization::read(&config, files, &family)?;
    if !random_weights && adapter.is_none_or(|own| own.files.to_string() != files.to_string()) {
        checkpoint::adapter::warn_if_beside(files, findings)?;
    }
    generation_config::note_unapplied(&config)?;
    generation_config::note_unapplied(
        &files.json("generation_config.json")?.reporting_to(findings),
    )?;
    let tokenizer = match read_tokenizer(files, adapter, &config, preloaded)? {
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
        chat: read_templates(files, adapter, chat_template.as_deref(), findings)?,
        declared_name: config.get("_name_or_path")?,
        precision,
        quantization,
    })
}

/// An adapter's own tokenizer takes the place of its base's.
fn read_tokenizer(
    base: &Files,
    adapter: Option<&AdapterFiles>,
    config: &Config,
    preloaded: Option<Preloaded>,
) -> Result<Option<Tokenizer>> {
    let files = match adapter {
        Some(adapter @ AdapterFiles { files, .. }) if adapter.has_tokenizer()? => {
            config
                .findings()
                .note(format!("{files} has a tokenizer of its own, which is the one used"));
            files
        }
        _ => base,
    };
    Tokenizer::read(files, [config, &base.json("generation_config.json")?], preloaded)
}

/// An adapter's own templates take the place of its base's.
fn read_templates(
    base: &Files,
    adapter: Option<&AdapterFiles>,
    wanted: Option<&str>,
    findings: &Findings,
) -> Result<Stored> {
    let of_base = Stored::read(base, wanted)?;
    let Some(AdapterFiles { files, .. }) = adapter else { return Ok(of_base) };
    let own = Stored::read(files, wanted)?;
    if own.is_empty() || own.is_same_as(&of_base) {
        return Ok(of_base);
    }
    findings.note(format!("{files} has a chat template of its own, which replaces its base's"));
    Ok(own)
}
