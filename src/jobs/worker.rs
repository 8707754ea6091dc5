//! Does one model's share of a job in a process of its own. So only one model is in memory at a
//! time, and each one's peak memory is its own.
//!
//! The worker reads its spec as one line of JSON. It writes a line for each event, and a last one
//! for its result. Its input stays open, so that it can tell when its parent has ended.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use corvid_diagnostics::{BadInput, Event, Monitor, OrRefuse, refuse};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::context::{JobContext, Launcher};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A parent that hears nothing from its worker checks this often whether it is cancelled.
const POLL: Duration = Duration::from_millis(50);

/// The spec of the work that one worker does.
pub trait WorkerSpec: Serialize + DeserializeOwned {
    /// The launched program answers this subcommand with [`serve`].
    const SUBCOMMAND: &str;

    type Output: Serialize + DeserializeOwned;

    fn work(&self, context: &JobContext) -> Result<Self::Output>;
}

#[derive(Serialize, Deserialize)]
struct Input {
    version: String,
    spec: Value,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message<T> {
    Event(Event),
    Done(T),
    Refused(String),
    Failed(String),
}

/// Does the work in a worker, or in this process if the front has no launcher.
pub fn delegate<S: WorkerSpec>(spec: &S, context: &JobContext) -> Result<S::Output> {
    let Some(launcher) = &context.launcher else {
        return spec.work(&JobContext { shares_process: true, ..context.for_part() });
    };
    let input = Input { version: VERSION.into(), spec: serde_json::to_value(spec)? };
    let input = serde_json::to_string(&input)?;
    let child =
        launcher.command(S::SUBCOMMAND).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = child.with_context(|| {
        format!("cannot start {} as a worker; check that it exists", launcher.program.display())
    })?;
    let output = converse(&mut child, &input, &context.monitor);
    // Every file of a job survives a kill, so a cancelled worker needs no warning.
    let _ = child.kill();
    let status = child.wait()?;
    output?.with_context(|| {
        format!(
            "the model's process ended ({status}), perhaps for lack of memory; free some, or pass a smaller --precision"
        )
    })
}

/// Passes on the worker's events, and returns its result, or `None` if it ended without one.
fn converse<T: DeserializeOwned>(
    child: &mut Child,
    input: &str,
    monitor: &Monitor,
) -> Result<Option<T>> {
    let (stdin, stdout) =
        child.stdin.as_mut().zip(child.stdout.take()).context("it has no pipes")?;
    // A worker that does not read has ended, which its output will show.
    let _ = writeln!(stdin, "{input}");
    let (sender, lines) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        BufReader::new(stdout).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    })?;
    loop {
        monitor.check()?;
        let line = match lines.recv_timeout(POLL) {
            Ok(line) => line,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return Ok(None),
        };
        let message = serde_json::from_str(&line);
        match message.context("the worker's output is not Corvid's; name the corvid program")? {
            Message::Event(event) => monitor.send(&event),
            Message::Done(output) => return Ok(Some(output)),
            Message::Refused(cause) => refuse!("{cause}"),
            Message::Failed(cause) => bail!(cause),
        }
    }
}

/// In the worker, this does the work that the `input` line describes.
pub fn serve<S: WorkerSpec>(
    input: &str,
    out: impl Write + Send + 'static,
    launcher: Option<Launcher>,
) -> Result<()> {
    let Input { version, spec } = serde_json::from_str(input)
        .or_refuse(|_| format!("{} is for Corvid's own use; see `corvid --help`", S::SUBCOMMAND))?;
    let out = Arc::new(Mutex::new(out));
    let events = out.clone();
    let monitor =
        Monitor::new(move |event| _ = send(&events, &Message::<()>::Event(event.clone())));
    let work = || {
        if version != VERSION {
            refuse!("the worker is Corvid {VERSION}, and its caller {version}; install the same");
        }
        serde_json::from_value::<S>(spec)?.work(&JobContext::new(monitor, launcher))
    };
    let last = match work() {
        Ok(output) => Message::Done(output),
        Err(error) if error.is::<BadInput>() => Message::Refused(format!("{error:#}")),
        Err(error) => Message::Failed(format!("{error:#}")),
    };
    send(&out, &last)
}

fn send(out: &Mutex<impl Write>, message: &impl Serialize) -> Result<()> {
    let line = serde_json::to_string(message)?;
    let mut out = out.lock().unwrap_or_else(PoisonError::into_inner);
    writeln!(out, "{line}")?;
    Ok(out.flush()?)
}
