//! `corvid compare --by-tensor`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_models::Precision;

use super::output::{OutputArgs, shown};
use crate::backends::LocalSpec;
use crate::context::JobContext;
use crate::jobs::by_tensor::{ByTensorSpec, by_tensor};
use crate::jobs::compare::ModelSides;
use crate::jobs::items::{DEFAULT_TASK, ItemSpec};
use crate::jobs::mixes::Corpus;
use crate::terminal;

/// The flags of `compare` that would have no effect.
pub const UNUSED: [&str; 11] = [
    "runs",
    "margin",
    "fail_on",
    "until_decided",
    "noise_floor",
    "timing_rounds",
    "thinking",
    "split",
    "kv_precision",
    "kv_memory",
    "state_memory",
];

pub fn default_tokens() -> String {
    ByTensorSpec::DEFAULT_KL_TOKENS.to_string()
}

pub fn execute(
    sides: ModelSides,
    folder: Option<PathBuf>,
    output: &OutputArgs,
    out: &mut impl Write,
    context: &JobContext,
) -> Result<()> {
    let ModelSides { models, precisions, load, runtime, items, text, kl_tokens, .. } = sides;
    let model = match (&models[..], &precisions[..]) {
        ([name], &[precision] | &[Precision::Auto, precision]) if precision != Precision::Auto => {
            LocalSpec::new(name, precision, &load, runtime)
        }
        _ => refuse!(
            "--by-tensor sets one precision against one model's own; pass one --model, and a --precision such as q4_k_m"
        ),
    };
    if text.is_some()
        && items != (ItemSpec { tasks: vec![DEFAULT_TASK.into()], ..Default::default() })
    {
        context.monitor.note(Corpus::TEXT_REPLACES_TASKS);
    }
    let corpus = text.map_or(Corpus::Tasks(items), Corpus::Text);
    let (path, losses) =
        by_tensor(&ByTensorSpec { model, corpus, kl_tokens, out: folder }, context)?;
    output.print(out, &losses, |markup| losses.text(markup))?;
    out.flush()?;
    terminal::print_line(format!("\nSaved: {}", shown(&path)));
    Ok(())
}
