//! One model's share of a command, done in a process of its own. So only one model is in memory at a
//! time, and each one's peak memory is its own.

use std::env;
use std::fmt;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use clap::Args;
use corvid_diagnostics::OrRefuse;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Args)]
pub struct Worker {
    #[arg(long = "worker", hide = true)]
    job: Option<String>,
}

/// A worker failed with this status, and has said why.
#[derive(Debug)]
pub struct Reported(pub u8);

impl fmt::Display for Reported {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "a worker ended with status {}", self.0)
    }
}

impl std::error::Error for Reported {}

impl Worker {
    /// Does the job and answers, if this process is a worker.
    pub fn serve<J: DeserializeOwned, R: Serialize>(
        &self,
        out: &mut impl Write,
        work: impl FnOnce(J) -> Result<R>,
    ) -> Option<Result<()>> {
        let job = serde_json::from_str(self.job.as_ref()?);
        std::thread::spawn(|| {
            // The input ends when the command does, however it was killed.
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(1)
        });
        let job = job.or_refuse(|_| "--worker is for Corvid's own use; leave it out".into());
        Some(job.and_then(work).and_then(|result| Ok(serde_json::to_writer(out, &result)?)))
    }
}

/// Runs this same command again, as a worker.
pub fn delegate<R: DeserializeOwned>(job: &impl Serialize) -> Result<R> {
    let mut arguments = env::args_os().skip(1);
    let mut child = Command::new(env::current_exe()?)
        .args(arguments.next())
        .args(["--worker", &serde_json::to_string(job)?])
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start a process for the model")?;
    let (_lifeline, mut answer) = (child.stdin.take(), Vec::new());
    child.stdout.take().context("the worker has no output")?.read_to_end(&mut answer)?;
    let status = child.wait()?;
    match status.code() {
        Some(0) => Ok(serde_json::from_slice(&answer)?),
        Some(code @ (1 | 2)) => Err(Reported(code as u8).into()),
        _ => bail!(
            "the model's process ended ({status}), perhaps for lack of memory; free some, or pass a smaller --precision"
        ),
    }
}
