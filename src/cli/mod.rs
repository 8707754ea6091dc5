//! The command line. It parses flags into a spec, calls a job, and shows the result.
//!
//! Results go to standard output, and all else to standard error.

mod bench;
mod by_tensor;
mod compare;
mod completions;
mod data;
mod doctor;
mod dry_run;
mod examples;
mod forge;
mod grade;
mod items;
mod kv_cache;
mod merge;
mod model;
mod output;
mod quantize;
mod report;
mod results;
mod run;
mod score;
mod submit;
mod task_options;
mod tasks;
mod thinking;
mod tokenize;
mod worker;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use corvid_diagnostics::{BadInput, is_closed_pipe};
use corvid_kernels::Platform;
use corvid_models::TemplateCheck;

use self::output::Stdout;
use crate::context::{JobContext, Launcher, TEMPLATE_CHECK};
use crate::jobs::bench::BenchWorker;
use crate::jobs::compare::{GateFailed, SideWorker, TimingWorker};
use crate::jobs::worker::WorkerSpec;
use crate::{sandbox, terminal};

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
    format!("{}\ndevices: cpu{}", env!("CARGO_PKG_VERSION"), gpus.unwrap_or_default())
}

#[derive(Subcommand)]
enum Command {
    /// Put a model through experiments, and show its scores beside people's
    Run(run::RunArgs),
    /// Measure tokens per second, latency and memory
    Bench(bench::BenchArgs),
    /// Tell whether quantization hurt: compare precisions, models or run folders, item by item
    Compare(compare::CompareArgs),
    /// Write a GGUF in a stock mix of types, or in the mix that loses least within a size
    Quantize(quantize::QuantizeArgs),
    /// Score choices or generate text for requests in JSON Lines
    Score(score::ScoreArgs),
    /// Print the token ids of the text on standard input
    Tokenize(tokenize::TokenizeArgs),
    /// Write a page of charts for one run or several, or export their trials
    Report(report::ReportArgs),
    /// Join the shards of a run into one folder
    Merge(merge::MergeArgs),
    /// List the tasks, or export one's items
    Tasks(tasks::TasksArgs),
    /// Download the items and answers that the papers' authors published
    #[command(subcommand)]
    Data(data::DataArgs),
    /// Grade answers that were recorded elsewhere, into a run folder
    Grade(grade::GradeArgs),
    /// Have models write and judge new items for the `thematic` task
    Forge(forge::ForgeArgs),
    /// List this machine's devices, and check their answers against the CPU's
    Doctor(doctor::DoctorArgs),
    /// Queue a sweep of models and precisions on a Slurm cluster, with one report at its end
    Submit(submit::SubmitArgs),
    /// Print a script that lets a shell complete commands and options
    Completions(completions::CompletionsArgs),
    #[command(name = BenchWorker::SUBCOMMAND, hide = true)]
    BenchWorker,
    #[command(name = SideWorker::SUBCOMMAND, hide = true)]
    SideWorker,
    #[command(name = TimingWorker::SUBCOMMAND, hide = true)]
    TimingWorker,
    #[command(name = sandbox::SUBCOMMAND, hide = true)]
    Sandbox,
    #[command(name = TEMPLATE_CHECK, hide = true)]
    TemplateCheck,
}

fn program() -> clap::Command {
    examples::add(Arguments::command(), "corvid")
}

/// Runs the `corvid` program with the process's arguments.
///
/// The status is 0 on success, 2 for a wrong call or bad input, 3 for a comparison that does not
/// pass `--fail-on`, and 1 for any other failure.
pub fn main() -> ExitCode {
    let launcher = std::env::current_exe().ok().map(Launcher::new);
    ExitCode::from(status_of(std::env::args_os().collect(), launcher))
}

/// Runs the `corvid` program inside an interpreter, and returns its status. It may end the process.
///
/// The first of the `arguments` is the path of the installed command. The `worker_command` is as
/// for [`Options::worker_command`](crate::Options::worker_command).
pub fn main_with(arguments: Vec<OsString>, worker_command: Vec<OsString>) -> u8 {
    let program = arguments.first().and_then(|own| std::path::absolute(own).ok());
    status_of(arguments, program.map(|program| Launcher { program, child_command: worker_command }))
}

fn status_of(arguments: Vec<OsString>, launcher: Option<Launcher>) -> u8 {
    let arguments = Arguments::from_arg_matches(&program().get_matches_from(arguments));
    let Err(error) = execute(arguments.unwrap_or_else(|error| error.exit()).command, launcher)
    else {
        return 0;
    };
    // A reader such as `head` has all that it wants.
    if is_closed_pipe(&error) {
        return 0;
    }
    terminal::print_line(format!("error: {error:#}"));
    match error {
        _ if error.is::<BadInput>() => 2,
        _ if error.is::<GateFailed>() => 3,
        _ => 1,
    }
}

fn execute(command: Command, launcher: Option<Launcher>) -> Result<()> {
    // These two change the whole process, which is this front's to change.
    crate::backends::memory::spare_address_space();
    corvid_models::silence_caught_panics();

    let context = &JobContext::new(terminal::monitor(), launcher.clone());
    // These can go on for long, so they stop when their reader does.
    let is_stream = matches!(command, Command::Score(_) | Command::Tasks(_) | Command::Sandbox);
    let out = &mut io::BufWriter::new(Stdout { outlives_reader: !is_stream });
    match command {
        Command::Run(run) => run.execute(out, context),
        Command::Bench(bench) => bench.execute(out, context),
        Command::Compare(compare) => compare.execute(out, context),
        Command::Quantize(quantize) => quantize.execute(out, context),
        Command::Score(score) => score.execute(out, context),
        Command::Tokenize(tokenize) => tokenize.execute(out, context),
        Command::Report(report) => report.execute(out),
        Command::Merge(merge) => merge.execute(out, context),
        Command::Tasks(tasks) => tasks.execute(out, context),
        Command::Data(data) => data.execute(out, context),
        Command::Grade(grade) => grade.execute(out, context),
        Command::Forge(forge) => forge.execute(out, context),
        Command::Doctor(doctor) => doctor.execute(out, context),
        Command::Submit(submit) => submit.execute(out, context),
        Command::Completions(completions) => completions.execute(&program(), out),
        Command::BenchWorker => worker::serve::<BenchWorker>(launcher),
        Command::SideWorker => worker::serve::<SideWorker>(launcher),
        Command::TimingWorker => worker::serve::<TimingWorker>(launcher),
        Command::Sandbox => sandbox::serve(io::stdin().lock(), out),
        Command::TemplateCheck => TemplateCheck::serve(io::stdin(), out),
    }?;
    Ok(out.flush()?)
}
