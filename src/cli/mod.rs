//! The command line. Results go to standard output, and all else to standard error.

mod bench;
mod compare;
mod completions;
mod data;
mod doctor;
mod dry_run;
mod examples;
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
mod submit;
mod task_options;
mod tasks;
mod tokenize;
mod worker;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use corvid_diagnostics::BadInput;
use corvid_kernels::Platform;

pub(crate) use self::data::user_error;
pub(crate) use self::model::{Effort, Loading};
pub(crate) use self::respondent::Respondent;
use crate::text::notice;

/// Runs published cognitive experiments on open-weight language models.
#[derive(Parser)]
#[command(name = "corvid", version, long_version = long_version())]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

/// Builds differ in the GPUs that they can use.
fn long_version() -> String {
    let gpus = Platform::BUILT.map(|platform| format!(", {}", platform.name()));
    format!(
        "{}
devices: cpu{}",
        env!("CARGO_PKG_VERSION"),
        gpus.unwrap_or_default()
    )
}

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
    /// Download the items and answers that the papers' authors published
    #[command(subcommand)]
    Data(data::Data),
    /// Grade answers that were recorded elsewhere, into a run folder
    Grade(grade::Grade),
    #[command(name = crate::python::SUBCOMMAND, hide = true)]
    Python,
    #[command(name = TRY_TEMPLATE, hide = true)]
    TryTemplate,
    /// Have models write and judge new items for the `thematic` task
    Forge(forge::Forge),
    /// List this machine's devices, and check their answers against the CPU's
    Doctor(doctor::Doctor),
    /// Queue a sweep of models and precisions on a Slurm cluster, with one report at its end
    Submit(submit::Submit),
    /// Print a script that lets a shell complete commands and options
    Completions(completions::Completions),
}

fn program() -> clap::Command {
    examples::add(Arguments::command(), "corvid")
}

/// Runs the `corvid` program with the process's arguments.
///
/// The status is 0 on success, 2 for a wrong call or bad input, and 1 for any other failure.
pub fn main() -> ExitCode {
    let arguments = Arguments::from_arg_matches(&program().get_matches());
    let Err(error) = execute(arguments.unwrap_or_else(|error| error.exit()).command) else {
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

const TRY_TEMPLATE: &str = "try-template";
static TEMPLATE_CHECK: std::sync::OnceLock<corvid_models::TemplateCheck> =
    std::sync::OnceLock::new();

fn execute(command: Command) -> Result<()> {
    crate::memory::spare_address_space();
    corvid_models::silence_caught_panics();
    if let Ok(program) = std::env::current_exe() {
        let _ = TEMPLATE_CHECK.set(corvid_models::TemplateCheck::new(move || {
            let mut command = std::process::Command::new(&program);
            command.arg(TRY_TEMPLATE);
            command
        }));
    }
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
        Command::TryTemplate => corvid_models::TemplateCheck::serve(io::stdin(), out),
        Command::Forge(forge) => forge.execute(out),
        Command::Doctor(doctor) => doctor.execute(out),
        Command::Submit(submit) => submit.execute(out),
        Command::Completions(completions) => completions.execute(&program(), out),
    }?;
    Ok(out.flush()?)
}
