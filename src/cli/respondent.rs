//! Who a command asks: a local model, or a served one.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use corvid_models::{Signature, resolved_short_name};
use sha2::{Digest, Sha256};

use super::model::{ModelOptions, Runner};
use crate::answerer::Answerer;
use crate::engine::Usage;
use crate::machine::{self, Machine};
use crate::remote::{Http, Patience, Queue, Server};
use crate::run::{
    Assignment, Launch, LaunchSettings, LocalModel, Manifest, RunFolder, Shard, Subject, Summary,
    drive,
};
use crate::text::notice;

#[derive(Args)]
pub struct RespondentOptions {
    #[command(flatten)]
    pub local: ModelOptions,
    /// Ask an OpenAI-compatible server, with OPENAI_API_KEY; --model is then its name there
    #[arg(long, value_name = "URL", help_heading = "Served model", conflicts_with_all = LOCAL_ONLY)]
    endpoint: Option<String>,
    #[command(flatten)]
    server: ServerOptions,
}

const LOCAL_ONLY: [&str; 8] = [
    "precision",
    "chat_template",
    "random_weights",
    "dry_run",
    "device",
    "split",
    "kernels",
    "kv_memory",
];

#[derive(Args)]
#[command(next_help_heading = "Served model")]
pub struct ServerOptions {
    /// The most requests in flight
    #[arg(long, value_name = "N", default_value = "8")]
    concurrency: NonZeroUsize,
    /// How often to send a request again, after a busy server or a broken connection
    #[arg(long, value_name = "N", default_value_t = 4)]
    retries: u32,
    /// How long to wait for one reply
    #[arg(long, value_name = "SECONDS", default_value = "600")]
    timeout: NonZeroU32,
    /// Tokens to allow beyond each answer's own, for a model that thinks first
    #[arg(long, value_name = "N", default_value_t = 0)]
    reasoning_tokens: usize,
}

impl ServerOptions {
    pub fn connect(&self, url: &str, model: &str, key: Option<String>) -> Result<Arc<Server>> {
        let timeout = Duration::from_secs(self.timeout.get().into());
        let http = Http::new(url.parse()?, key, Patience { retries: self.retries, timeout })?;
        notice(format!("{model} at {}, {} requests at a time", http.endpoint, self.concurrency));
        Ok(Server::new(model.into(), http, self.concurrency.get(), self.reasoning_tokens))
    }
}

pub enum Respondent {
    Local { name: String, runner: Box<Runner> },
    Served(Arc<Server>),
}

impl RespondentOptions {
    pub fn open(&self) -> Result<Respondent> {
        let name = self.local.model.clone();
        Ok(match &self.endpoint {
            Some(url) => Respondent::Served(self.server.connect(
                url,
                &name,
                std::env::var("OPENAI_API_KEY").ok(),
            )?),
            None => Respondent::Local { name, runner: Box::new(self.local.load()?) },
        })
    }
}

/// A launch that has saved its last trial.
pub struct Work {
    folder: RunFolder,
    launch: Launch,
    pub seconds: f64,
    pub usage: Usage,
}

impl Work {
    /// This holds every trial in memory, so a caller that is done with its model drops that first.
    pub fn sum_up(self) -> Result<Summary> {
        self.folder.close(Some(self.launch))
    }
}

impl Respondent {
    /// Runs the shard's episodes that the folder lacks.
    pub fn run_into(
        &mut self,
        path: &Path,
        assignments: Vec<Assignment>,
        seed: u64,
        shard: Shard,
    ) -> Result<Work> {
        let records = assignments
            .iter()
            .map(|Assignment { task, record, .. }| (task.clone(), record.clone()));
        let launch = self.launch();
        let manifest = Manifest {
            shard,
            launches: vec![launch.clone()],
            ..Manifest::new(self.subject()?, seed, records.collect())
        };
        let (mut folder, kept) = RunFolder::open(path, manifest)?;

        let start = Instant::now();
        let keep = |key: &_, trials| folder.append(key, trials);
        let ((), usage) = self.ask(|answerer| drive(answerer, assignments, shard, &kept, keep))?;
        let seconds = start.elapsed().as_secs_f64();
        let peak_bytes = self.runner().and(machine::peak_memory());
        // What a server supports is known only once it has been asked.
        let settings = self.settings();
        let launch = Launch { settings, seconds: Some(seconds), peak_bytes, usage, ..launch };
        Ok(Work { folder, launch, seconds, usage })
    }

    /// Lends it to `work`, and says what that took.
    pub fn ask<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Answerer) -> Result<T>,
    ) -> Result<(T, Usage)> {
        let counted = |answerer: &mut dyn Answerer| Ok((work(answerer)?, answerer.usage()));
        match self {
            Self::Local { runner, .. } => runner.lend(counted),
            Self::Served(server) => counted(&mut Queue::new(server.clone())),
        }
    }

    pub fn runner(&self) -> Option<&Runner> {
        if let Self::Local { runner, .. } = self { Some(runner) } else { None }
    }

    pub fn label(&self) -> String {
        match self {
            Self::Local { runner, .. } => runner.label.clone(),
            Self::Served(server) => format!("{}, served", server.model),
        }
    }

    /// What sets it apart, for the name of a run folder.
    pub fn labels(&self) -> Vec<String> {
        match self {
            Self::Local { name, runner } => {
                let mut labels = vec![resolved_short_name(name)];
                labels.extend(runner.model.random_weights.then(|| "random".into()));
                labels.push(runner.loaded.footprint.precision.clone());
                labels
            }
            Self::Served(server) => vec![server.model.clone(), "served".into()],
        }
    }

    pub fn subject(&self) -> Result<Subject> {
        let (name, model, loaded) = match self {
            Self::Local { name, runner } => (name.clone(), &runner.model, &runner.loaded),
            Self::Served(server) => {
                return Ok(Subject::Served {
                    name: server.model.clone(),
                    reasoning_tokens: server.reasoning_tokens,
                });
            }
        };
        let footprint = &loaded.footprint;
        Ok(Subject::Local(Box::new(LocalModel {
            name,
            revision: model.revision().map(String::from),
            sha256: model.fingerprint(loaded)?,
            family: model.architecture.family.clone(),
            parameters: model.architecture.parameters(),
            random_weights: model.random_weights,
            precision: footprint.precision.clone(),
            stored_precision: footprint.stored_precision.clone(),
            weight_bytes: footprint.weight_bytes,
            kv_precision: format!("{:?}", footprint.kv).to_lowercase(),
            opening_tokens: model.tokenizer.bos_tokens().to_vec(),
            chat_format: model.chat.origin().into(),
            chat_template_sha256: format!("{:x}", Sha256::digest(model.chat.source())),
            thinking_switched_off: model.chat.knows_thinking(),
            signature: Signature::of(model, &loaded.architecture)?,
            tensor_types: footprint.tensor_types.clone(),
        })))
    }

    fn settings(&self) -> LaunchSettings {
        match self {
            Self::Local { runner, .. } => LaunchSettings::Local(runner.settings.clone()),
            Self::Served(server) => LaunchSettings::Served(server.settings()),
        }
    }

    /// A launch that begins now.
    fn launch(&self) -> Launch {
        Launch {
            corvid_version: env!("CARGO_PKG_VERSION").into(),
            started: jiff::Timestamp::now().to_string(),
            settings: self.settings(),
            host: machine::host_name(),
            machine: Machine::this(),
            load_seconds: self.runner().map_or(0.0, |runner| runner.load_seconds),
            seconds: None,
            peak_bytes: None,
            usage: Usage::default(),
        }
    }
}
