//! The flags that choose a model, and say how it is loaded or reached.

use std::num::{NonZeroU32, NonZeroUsize};
use std::slice::from_ref;

use anyhow::Result;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use corvid_diagnostics::Monitor;
use corvid_models::{KvPrecision, Precision};

use super::kv_cache::KvArg;
use super::thinking::ThinkingArgs;
use crate::backends::served::{KEY_VARIABLE, RawUrl, ServedSpec, ServerOptions};
use crate::backends::{LoadOptions, LocalSpec, ModelOptions, ModelSpec, RuntimeOptions};

pub const MODEL_HELP: &str = "A hub id (org/name, org/name@revision, org/name:Q4_K_M), a folder or a GGUF file; an adapter finds its base";
pub const PRECISION_HELP: &str = "The type that weights run in: auto (the checkpoint's own), f32, f16, bf16, q8_0, q6_k, q5_k_m, q5_k_s, q5_0, q4_k_m, q4_k_s or q4_0";
pub const THREADS_HELP: &str = "Threads for the arithmetic [default: the physical cores]";
pub const BATCH_HELP: &str = "The most tokens in one forward pass [default: 192 to 768 on the CPU, by its threads, and up to 8192 on a GPU]";

#[derive(Args)]
pub struct ModelArgs {
    #[command(flatten)]
    pub local: LocalArgs,
    #[command(flatten)]
    thinking: ThinkingArgs,
    /// Ask an OpenAI-compatible server, with OPENAI_API_KEY; --model is then its name there
    #[arg(long, value_name = "URL", help_heading = "Served model", conflicts_with_all = LOCAL_ONLY)]
    endpoint: Option<String>,
    #[command(flatten)]
    server: ServerArgs,
}

pub const LOCAL_ONLY: [&str; 11] = [
    "precision",
    "kv_precision",
    "adapter",
    "chat_template",
    "random_weights",
    "dry_run",
    "device",
    "split",
    "kernels",
    "kv_memory",
    "state_memory",
];

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct LocalArgs {
    #[arg(long, help = MODEL_HELP)]
    pub model: String,
    #[arg(long, default_value = "auto", help = PRECISION_HELP)]
    pub precision: Precision,
    #[command(flatten)]
    pub kv: KvArg,
    /// Show the first prompt, whether the longest fits, and the memory needed; fetch no weights
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub load: LoadArgs,
    #[command(flatten)]
    pub runtime: RuntimeArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct LoadArgs {
    /// Merge this PEFT LoRA, a folder or a hub id, into the model; `compare` runs the model without and with it
    #[arg(long, value_name = "DIR_OR_ID")]
    adapter: Option<String>,
    /// A Jinja file, vicuna, transcript or one of the model's named templates, in place of its default
    #[arg(long, value_name = "TEMPLATE")]
    chat_template: Option<String>,
    /// Make up the weights from the config, for speed tests and sizing; answers then mean nothing
    #[arg(long)]
    random_weights: bool,
    /// Where the model runs: auto (a GPU if there is one), cpu, cuda, cuda:N or metal; a list such as
    /// cuda:0,cuda:1 runs a replica on each, or splits a model that is too large for one
    #[arg(long, default_value = "auto")]
    device: String,
    /// Split the model over the devices by layers, even if it fits one
    #[arg(long)]
    split: bool,
    /// The arithmetic: auto (the fastest), portable (plain candle), cuda, cuda-plain (attention and experts without tensor cores), or an instruction set such as avx2
    #[arg(long, default_value = "auto")]
    kernels: String,
    /// Memory for the KV cache, in MiB [default: half the weights' size, at least 320; on a GPU, most of what is free]
    #[arg(long, value_name = "MIB")]
    kv_memory: Option<NonZeroUsize>,
    /// Memory for the states of recurrent layers, in MiB [default: half the weights' size, or 32 states if that is more; on a GPU, up to half of what is free]
    #[arg(long, value_name = "MIB")]
    state_memory: Option<NonZeroUsize>,
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct RuntimeArgs {
    #[arg(long, value_name = "N", value_parser = thread_count(), help = THREADS_HELP)]
    threads: Option<usize>,
    #[arg(long, value_name = "N", help = BATCH_HELP)]
    batch_tokens: Option<NonZeroUsize>,
}

#[derive(Args)]
#[command(next_help_heading = "Served model")]
pub struct ServerArgs {
    /// The most requests in flight
    #[arg(long, value_name = "N", default_value_t = ServerOptions::DEFAULT.concurrency)]
    concurrency: NonZeroUsize,
    /// How often to send a request again, after a busy server or a broken connection
    #[arg(long, value_name = "N", default_value_t = ServerOptions::DEFAULT.retries)]
    retries: u32,
    /// How long to wait for one reply
    #[arg(long, value_name = "SECONDS", default_value_t = ServerOptions::DEFAULT.timeout_seconds)]
    timeout: NonZeroU32,
}

pub fn thread_count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1024)
}

impl ModelArgs {
    pub fn spec(self, monitor: &Monitor) -> Result<ModelSpec> {
        let (thinking, added_tokens) = self.thinking.for_any_model()?;
        let local = LocalSpec { thinking, ..self.local.spec() };
        let options = self.server.options(added_tokens);
        let spec = match self.endpoint {
            None => ModelSpec::Local(local.clone()),
            Some(url) => ModelSpec::Served(ServedSpec {
                name: local.name,
                endpoint: RawUrl(url),
                key_variable: Some(KEY_VARIABLE.into()),
                options,
                thinking,
            }),
        };
        let given = ModelOptions {
            precision: local.precision,
            load: &local.load,
            runtime: local.runtime,
            server: options,
        };
        given.check_used_by(from_ref(&spec), monitor)?;
        Ok(spec)
    }
}

impl LocalArgs {
    pub fn spec(self) -> LocalSpec {
        let (load, runtime) =
            (self.load.options().with_kv(self.kv.kv_precision), self.runtime.options());
        LocalSpec { name: self.model, precision: self.precision, load, runtime, thinking: None }
    }
}

impl LoadArgs {
    pub fn options(self) -> LoadOptions {
        let Self {
            adapter,
            chat_template,
            random_weights,
            device,
            split,
            kernels,
            kv_memory,
            state_memory,
        } = self;
        LoadOptions {
            adapter,
            chat_template,
            random_weights,
            device,
            split,
            kernels,
            kv_precision: KvPrecision::Auto,
            kv_memory_mib: kv_memory,
            state_memory_mib: state_memory,
        }
    }
}

impl RuntimeArgs {
    pub fn options(self) -> RuntimeOptions {
        RuntimeOptions { threads: self.threads, batch_tokens: self.batch_tokens }
    }
}

impl ServerArgs {
    pub fn options(self, reasoning_tokens: usize) -> ServerOptions {
        let Self { concurrency, retries, timeout } = self;
        ServerOptions { concurrency, retries, timeout_seconds: timeout, reasoning_tokens }
    }
}
