//! `corvid quantize`.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, Args};
use corvid_models::Precision;

use super::items::{ItemArgs, LimitArg};
use super::model::RuntimeArgs;
use super::output::OutputArgs;
use crate::backends::device::AUTO;
use crate::context::JobContext;
use crate::jobs::compare::TextSpec;
use crate::jobs::items::ItemSpec;
use crate::jobs::mixes::Corpus;
use crate::jobs::quantize::{QuantizeSpec, Size, Target, quantize};

#[derive(Args)]
#[command(group = ArgGroup::new("target").required(true).args(["precision", "size"]))]
pub struct QuantizeArgs {
    /// A GGUF in f16, bf16 or f32: a file, or a hub id such as org/name:BF16
    #[arg(long)]
    model: String,
    /// Write this stock mix, such as q8_0 or q4_k_m, as llama-quantize would
    #[arg(long, value_name = "P")]
    precision: Option<Precision>,
    /// Write the mix of least KL within this size: bytes, 4.5GB, 900MiB, or a stock mix's name for its size
    #[arg(long)]
    size: Option<Size>,
    /// The file to write; the same command again resumes it
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Search on this running text's first half, and measure on its second, in place of the tasks
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// The text is read in windows of so many tokens
    #[arg(long, value_name = "N", default_value_t = QuantizeSpec::DEFAULT_WINDOW, requires = "text")]
    text_window: usize,
    /// The tasks whose prompts are searched and measured on, as for `corvid run` [default: the short suite]
    #[arg(long, value_name = "TASK,..", value_delimiter = ',')]
    task: Vec<String>,
    #[command(flatten)]
    limit: LimitArg,
    /// Search on about so many tokens
    #[arg(long, value_name = "N", default_value_t = QuantizeSpec::DEFAULT_SEARCH_TOKENS, conflicts_with = "precision")]
    search_tokens: NonZeroUsize,
    /// Measure the result on about so many other tokens
    #[arg(long, value_name = "N", default_value_t = QuantizeSpec::DEFAULT_KL_TOKENS)]
    kl_tokens: NonZeroUsize,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    items: ItemArgs,
    /// Where the KL is measured, as for `corvid run`
    #[arg(long, default_value = AUTO, help_heading = "Model")]
    device: String,
    /// The arithmetic, as for `corvid run`
    #[arg(long, default_value = AUTO, help_heading = "Model")]
    kernels: String,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

impl QuantizeArgs {
    pub fn execute(self, out: &mut impl Write, context: &JobContext) -> Result<()> {
        let items = Some(self.items.spec(self.task, self.limit));
        let items = items.filter(|items| *items != ItemSpec::default());
        if self.text.is_some() && items.is_some() {
            context.monitor.note(Corpus::TEXT_REPLACES_TASKS);
        }
        let text = self.text.map(|path| TextSpec { path, window: self.text_window });
        let target = self.precision.map(Target::Stock).or(self.size.map(Target::Within));
        let spec = QuantizeSpec {
            model: self.model,
            target: target.expect("clap requires one of the two"),
            corpus: text.map(Corpus::Text).or(items.map(Corpus::Tasks)),
            search_tokens: self.search_tokens,
            kl_tokens: self.kl_tokens,
            device: self.device,
            kernels: self.kernels,
            runtime: self.runtime.options(),
            out: self.out,
        };
        let quantization = quantize(&spec, context)?;
        self.output.print(out, &quantization, |markup| quantization.text(markup))
    }
}
