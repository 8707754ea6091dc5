//! The command line. Results go to standard output, and all else to standard error.

mod bench;
mod compare;
mod data;
mod doctor;
mod dry_run;
mod forge;
mod grade;
mod items;
mod likeness;
mod merge;
mod model;
mod output;
mod report;
mod respondent;
mod results;
mod run;
mod score;
mod tasks;
mod tokenize;
mod worker;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use corvid_models::{BadInput, notice};

pub(crate) use self::data::user_error;
pub(crate) use self::model::{Effort, Loading};
pub(crate) use self::respondent::Respondent;

/// Runs published cognitive experiments on open-weight language models.
#[derive(Parser)]
#[command(name = "corvid", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "Examples:
  corvid run --model HuggingFaceTB/SmolLM2-135M
  corvid run --model ./my-llama --task digit-matrices --limit 320 --out runs/mine
  corvid bench --model HuggingFaceTB/SmolLM2-135M --precision bf16,q8_0
  corvid compare --model HuggingFaceTB/SmolLM2-135M --precision auto,q8_0,q4_k_m
  corvid score --model HuggingFaceTB/SmolLM2-135M requests.jsonl";

#[derive(Subcommand)]
enum Command {
    /// Put a model through experiments, and show its scores beside people's
    Run(run::Run),
    /// Measure tokens per second, latency and memory
    Bench(bench::Bench),
    /// Tell whether quantization hurt: compare precisions, models or run folders, item by item
    Compare(compare::Compare),
    /// Score choices or generate text for requests in JSON Lines
    Score(score::Score),
    /// Print the token ids of the text on standard input
    Tokenize(tokenize::Tokenize),
    /// Write a page of charts for one run or several, or export their trials
    Report(report::Report),
    /// Join the shards of a run into one folder
    Merge(merge::Merge),
    /// List the tasks, or export one's items
    Tasks(tasks::Tasks),
    /// Get the authors' own files
    #[command(subcommand)]
    Data(data::Data),
    /// Grade answers that were recorded elsewhere, into a run folder
    Grade(grade::Grade),
    #[command(name = crate::python::SUBCOMMAND, hide = true)]
    Python,
    /// Have models write and judge new items for the task thematic
    Forge(forge::Forge),
    /// List this machine's devices, and check their answers against the CPU's
    Doctor(doctor::Doctor),
}

/// Runs the `corvid` program with the process's arguments.
///
/// The status is 0 on success, 2 for a wrong call or bad input, and 1 for any other failure.
pub fn main() -> ExitCode {
    let Err(error) = execute(Arguments::parse().command) else {
        return ExitCode::SUCCESS;
    };
    // A reader such as `head` has all that it wants.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    if let Some(worker::Reported(status)) = error.downcast_ref() {
        return ExitCode::from(*status);
    }
    notice(format!("error: {error:#}"));
    ExitCode::from(if error.is::<BadInput>() { 2 } else { 1 })
}

fn execute(command: Command) -> Result<()> {
    let out = &mut io::BufWriter::new(io::stdout().lock());
    match command {
        Command::Run(run) => run.execute(out),
        Command::Bench(bench) => bench.execute(out),
        Command::Compare(compare) => compare.execute(out),
        Command::Score(score) => score.execute(out),
        Command::Tokenize(tokenize) => tokenize.execute(out),
        Command::Report(report) => report.execute(out),
        Command::Merge(merge) => merge.execute(out),
        Command::Tasks(tasks) => tasks.execute(out),
        Command::Data(data) => data.execute(out),
        Command::Grade(grade) => grade.execute(out),
        Command::Python => crate::python::serve(out),
        Command::Forge(forge) => forge.execute(out),
        Command::Doctor(doctor) => doctor.execute(out),
    }?;
    Ok(out.flush()?)
}
