//! The hidden subcommands that a job's workers are started with.

use std::{io, process, thread};

use anyhow::Result;

use crate::context::Launcher;
use crate::jobs::worker::{self, WorkerSpec};

pub fn serve<S: WorkerSpec>(launcher: Option<Launcher>) -> Result<()> {
    let mut spec = String::new();
    io::stdin().read_line(&mut spec)?;
    thread::spawn(|| {
        // The input ends when the parent does, however it was killed.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1)
    });
    worker::serve::<S>(&spec, io::stdout(), launcher)
}
