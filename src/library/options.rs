//! The options that every call of the library takes.

use std::ffi::OsString;
use std::fmt;
use std::num::NonZeroUsize;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use corvid_diagnostics::{Monitor, OrRefuse, refuse};
use corvid_models::{KvPrecision, Precision};

use super::Event;
use crate::backends::served::{KEY_VARIABLE, RawUrl, ServedSpec, ServerOptions};
use crate::backends::{LoadOptions, LocalSpec, ModelSpec, RuntimeOptions, Thinking};
use crate::context::{JobContext, Launcher};
use crate::terminal;

/// How a model runs, and how a call reports. A setting takes what the flag of its name does.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Options {
    precision: Option<String>,
    kv_precision: Option<String>,
    pub(super) load: LoadOptions,
    pub(super) runtime: RuntimeOptions,
    pub(super) thinking: Option<Thinking>,
    endpoint: Option<RawUrl>,
    callback: Option<Callback>,
    cancelled: Arc<AtomicBool>,
    launcher: Option<Launcher>,
}

/// The assertion keeps [`Options`] unwind-safe, as callers may rely on.
#[derive(Clone)]
struct Callback(Arc<AssertUnwindSafe<Box<OnEvent>>>);

type OnEvent = dyn Fn(Event) + Send + Sync;

impl fmt::Debug for Callback {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Callback").finish_non_exhaustive()
    }
}

impl Options {
    /// Sets a precision such as `bf16` or `q4_k_m`. The default is the checkpoint's own.
    /// [`Compare`](crate::Compare) and [`Bench`](crate::Bench) also take a list, such as `bf16,q8_0`.
    pub fn precision(self, precision: &str) -> Self {
        Self { precision: Some(precision.into()), ..self }
    }

    /// Sets the type of the KV cache: `f32`, `f16`, `q8_0` or `q4_0`. The default is `f32` beside
    /// weights of `f32`, and otherwise `f16`. [`Compare`](crate::Compare) and
    /// [`Bench`](crate::Bench) also take a list.
    pub fn kv_precision(self, kv_precision: &str) -> Self {
        Self { kv_precision: Some(kv_precision.into()), ..self }
    }

    /// Merges a PEFT LoRA, a folder or a hub id, into the model.
    /// [`Compare`](crate::Compare) runs each model without it and with it.
    pub fn adapter(mut self, adapter: &str) -> Self {
        self.load.adapter = Some(adapter.into());
        self
    }

    /// Uses a Jinja file, `vicuna`, `transcript` or one of the model's named templates for chats.
    pub fn chat_template(mut self, template: &str) -> Self {
        self.load.chat_template = Some(template.into());
        self
    }

    /// Sets the memory for the KV cache, in MiB. The default, which 0 also gives, suits the model.
    pub fn kv_memory(mut self, mib: usize) -> Self {
        self.load.kv_memory_mib = NonZeroUsize::new(mib);
        self
    }

    /// Sets devices such as `cpu` or `cuda:0,cuda:1`. The default is a GPU if there is one.
    pub fn device(mut self, device: &str) -> Self {
        self.load.device = device.into();
        self
    }

    /// Sets the number of threads. The default, which 0 also gives, is the physical cores.
    pub fn threads(mut self, threads: usize) -> Self {
        self.runtime.threads = NonZeroUsize::new(threads).map(usize::from);
        self
    }

    /// Lets the model think before each answer in a chat, within so many tokens. The default, and 0,
    /// is off.
    pub fn thinking(self, reasoning_tokens: usize) -> Self {
        let budget = NonZeroUsize::new(reasoning_tokens);
        Self { thinking: budget.map(|reasoning_tokens| Thinking { reasoning_tokens }), ..self }
    }

    /// Asks an OpenAI-compatible server, with `OPENAI_API_KEY`. A model's name is then its name there.
    pub fn endpoint(self, url: &str) -> Self {
        Self { endpoint: Some(RawUrl(url.into())), ..self }
    }

    /// Sends progress and notices to the callback, from any thread, in place of standard error.
    pub fn on_event(self, callback: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { callback: Some(Callback(Arc::new(AssertUnwindSafe(Box::new(callback))))), ..self }
    }

    /// Makes calls end with an error soon after the flag is set. What they saved can be resumed.
    pub fn cancelled_by(self, flag: Arc<AtomicBool>) -> Self {
        Self { cancelled: flag, ..self }
    }

    /// Names a `corvid` program of the same version, for the work that needs a child process.
    ///
    /// With it, each side of a comparison or a benchmark has its own process and so its own peak
    /// memory, a chat template is first checked for runaway loops, and a model's Python can run.
    pub fn worker_program(self, program: impl Into<PathBuf>) -> Self {
        Self { launcher: Some(Launcher::new(program.into())), ..self }
    }

    /// Does the same for a program that needs `arguments` first, as an interpreter does.
    pub fn worker_command(self, program: impl Into<PathBuf>, arguments: &[OsString]) -> Self {
        let program: PathBuf = program.into();
        let child_command = [&[program.clone().into()], arguments].concat();
        Self { launcher: Some(Launcher { program, child_command }), ..self }
    }

    pub(super) fn context(&self) -> JobContext {
        let monitor = self.callback.clone().map_or_else(terminal::monitor, |Callback(callback)| {
            Monitor::new(move |event| Event::of(event).into_iter().for_each(&***callback))
        });
        JobContext::new(monitor.cancelled_by(self.cancelled.clone()), self.launcher.clone())
    }

    /// Returns the precisions for a call that takes only local models.
    pub(super) fn precisions(&self) -> Result<Vec<Precision>> {
        if self.endpoint.is_some() {
            refuse!("this call takes only local models; leave out the endpoint");
        }
        parse_list(self.precision.as_deref())
    }

    pub(super) fn kv_precisions(&self) -> Result<Vec<KvPrecision>> {
        parse_list(self.kv_precision.as_deref())
    }

    pub(super) fn model(&self, name: &str) -> Result<ModelSpec> {
        if let Some(server) = self.server(name)? {
            return Ok(ModelSpec::Served(server));
        }
        let (&[precision], &[kv]) = (&self.precisions()?[..], &self.kv_precisions()?[..]) else {
            refuse!("a model is loaded at one precision, with one type of KV cache; name only one");
        };
        let local = LocalSpec::new(name, precision, &self.load.with_kv(kv), self.runtime);
        Ok(ModelSpec::Local(LocalSpec { thinking: self.thinking, ..local }))
    }

    /// Returns the served model, if there is an endpoint.
    pub(super) fn server(&self, name: &str) -> Result<Option<ServedSpec>> {
        let Some(endpoint) = self.endpoint.clone() else { return Ok(None) };
        if self.precision.is_some()
            || self.kv_precision.is_some()
            || self.load != LoadOptions::default()
        {
            refuse!(
                "a server chooses its own precision, adapter, template and device; leave them out"
            );
        }
        Ok(Some(ServedSpec {
            name: name.into(),
            endpoint,
            key_variable: Some(KEY_VARIABLE.into()),
            options: ServerOptions::DEFAULT,
            thinking: self.thinking,
        }))
    }
}

fn parse_list<T: FromStr<Err = String>>(names: Option<&str>) -> Result<Vec<T>> {
    let parse =
        |name: &str| name.parse().or_refuse(|fix| format!("'{name}' is no precision; {fix}"));
    names.unwrap_or("auto").split(',').map(parse).collect()
}
