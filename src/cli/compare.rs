//! `corvid compare`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Command, Id};
use corvid_diagnostics::refuse;
use corvid_models::Precision;

use super::by_tensor;
use super::items::{ItemArgs, LimitArg};
use super::kv_cache::KvListArg;
use super::model::{LoadArgs, MODEL_HELP, PRECISION_HELP, RuntimeArgs};
use super::output::OutputArgs;
use super::thinking::ThinkingSides;
use crate::context::JobContext;
use crate::jobs::compare::{
    CompareSpec, FinishedComparison, Gate, ModelSides, Sides, SpeedsSpec, TextSpec, compare,
    compare_speeds,
};
use crate::jobs::items::DEFAULT_TASK;
use crate::records::speed::SpeedRecord;
use crate::{report, terminal};

#[derive(Args)]
pub struct CompareArgs {
    /// Run folders, or speed records, the base first
    #[arg(value_name = "RUN", conflicts_with_all = ModelSideArgs::ids())]
    runs: Vec<PathBuf>,
    /// A change within so many percentage points counts as none; for d' and mean rank, one point is 0.05, and for a perplexity or a speed 1%
    #[arg(long, value_name = "POINTS", default_value_t = CompareSpec::DEFAULT_MARGIN, value_parser = margin)]
    margin: f64,
    /// Exit with status 3 if any verdict is this or worse, or if a side lacks a task or a measure
    #[arg(long, value_name = "VERDICT", value_parser = gate())]
    fail_on: Option<Gate>,
    /// Pair runs of two wordings of one task by their items' ids, and say what differs
    #[arg(long, requires = "runs", conflicts_with_all = ModelSideArgs::ids())]
    pair_by_id: bool,
    /// Show the KL that each kind of tensor, and each band of layers, adds under one --precision
    #[arg(long, requires = "model", conflicts_with_all = by_tensor::UNUSED)]
    by_tensor: bool,
    /// The comparison's folder; the same command again resumes it [default: one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    models: ModelSideArgs,
}

fn margin(text: &str) -> Result<f64, &'static str> {
    let points = text.parse().ok().filter(|points| CompareSpec::POSSIBLE_MARGINS.contains(points));
    points.ok_or("pass points from 0 to 100")
}

fn gate() -> impl TypedValueParser<Value = Gate> {
    PossibleValuesParser::new(["worse", "inconclusive"])
        .try_map(|name| serde_json::from_value::<Gate>(name.into()))
}

#[derive(Args)]
struct ModelSideArgs {
    /// The tasks, as for `corvid run`
    #[arg(long, value_name = "TASK,..", value_delimiter = ',', default_value = DEFAULT_TASK)]
    task: Vec<String>,
    #[command(flatten)]
    limit: LimitArg,
    /// Double the items until every verdict is settled, with intervals that allow for that
    #[arg(long)]
    until_decided: bool,
    /// The most episodes of a task that --until-decided draws [default: 16 times the first]
    #[arg(long, value_name = "N", requires = "until_decided")]
    budget: Option<usize>,
    /// Add perplexity and KL on this running text
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// The text is read in windows of so many tokens, up to the model's context, and each one's second half is scored
    #[arg(long, value_name = "N", default_value_t = TextSpec::DEFAULT_WINDOW, requires = "text")]
    text_window: usize,
    /// Measure the KL divergence from the base on about so many tokens of each task, and of the text; with --by-tensor, 1024 in all
    #[arg(long, value_name = "N", default_value_t = ModelSides::DEFAULT_KL_TOKENS, default_value_if("by_tensor", "true", by_tensor::default_tokens()))]
    kl_tokens: usize,
    /// Also run the base at another batch size, to show what rounding alone changes; always on for a GPU
    #[arg(long)]
    noise_floor: bool,
    /// Time the sides alternately so often, on a part of the items; 0 takes the speed from their runs
    #[arg(long, value_name = "N", default_value_t = ModelSides::DEFAULT_TIMING_ROUNDS)]
    timing_rounds: usize,
    #[command(flatten)]
    items: ItemArgs,
    #[arg(long, help = format!("{MODEL_HELP}; repeat it for several, the base first, or list one repository's files as org/name:Q8_0,IQ4_XS"), help_heading = "Model")]
    model: Vec<String>,
    #[arg(long, value_name = "P,..", value_delimiter = ',', default_value = "auto", help = PRECISION_HELP, help_heading = "Model")]
    precision: Vec<Precision>,
    #[command(flatten)]
    kv: KvListArg,
    #[command(flatten)]
    thinking: ThinkingSides,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

impl ModelSideArgs {
    /// None of these flags means anything to a comparison of run folders.
    fn ids() -> Vec<Id> {
        let command = Self::augment_args(Command::new(""));
        command.get_arguments().map(|option| option.get_id().clone()).collect()
    }

    fn spec(self) -> Result<ModelSides> {
        Ok(ModelSides {
            models: self.model,
            precisions: self.precision,
            kv_precisions: self.kv.kv_precision,
            thinking: self.thinking.settings()?,
            load: self.load.options(),
            runtime: self.runtime.options(),
            items: self.items.spec(self.task, self.limit),
            until_decided: self.until_decided,
            budget: self.budget,
            text: self.text.map(|path| TextSpec { path, window: self.text_window }),
            kl_tokens: self.kl_tokens,
            noise_floor: self.noise_floor,
            timing_rounds: self.timing_rounds,
        })
    }
}

impl CompareArgs {
    pub fn execute(self, out: &mut impl Write, context: &JobContext) -> Result<()> {
        if self.by_tensor {
            return by_tensor::execute(self.models.spec()?, self.out, &self.output, out, context);
        }
        if self.runs.iter().any(|path| SpeedRecord::is_at(path)) {
            return self.execute_on_speeds(out);
        }
        let sides = match self.runs[..] {
            [] => Sides::Models(Box::new(self.models.spec()?)),
            _ => Sides::Runs(self.runs),
        };
        let spec =
            CompareSpec { sides, margin: self.margin, pair_by_id: self.pair_by_id, out: self.out };
        let FinishedComparison { folder, comparison } = compare(&spec, context)?;
        self.output.print(out, &comparison, |markup| comparison.text(markup))?;
        out.flush()?;
        terminal::print_line(format!("\nReport: {}", folder.join(report::FILE).display()));
        Ok(self.fail_on.map_or(Ok(()), |gate| gate.check_scores(&comparison))?)
    }

    fn execute_on_speeds(self, out: &mut impl Write) -> Result<()> {
        if self.pair_by_id {
            refuse!("speed records have no items; leave out --pair-by-id");
        }
        let spec = SpeedsSpec { records: self.runs, margin: self.margin, out: self.out };
        let comparison = compare_speeds(&spec)?;
        self.output.print(out, &comparison, |markup| comparison.text(markup))?;
        out.flush()?;
        if let Some(folder) = spec.out {
            terminal::print_line(format!("\nReport: {}", folder.join(report::FILE).display()));
        }
        Ok(self.fail_on.map_or(Ok(()), |gate| gate.check_speeds(&comparison))?)
    }
}
