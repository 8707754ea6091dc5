//! `--dry-run`: what a command would do, without the weights.

use std::io::Write;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_tasks::Request;
use indicatif::HumanCount;

use super::model::ModelOptions;
use crate::engine::{Preview, preview};
use crate::text::printable;

/// Prints all that it finds, and then fails if the real command would. Each request has a name.
pub fn dry_run(
    options: &ModelOptions,
    requests: impl Iterator<Item = Result<(String, Result<Request, String>)>>,
    out: &mut impl Write,
) -> Result<()> {
    let memory = options.memory(&options.placement()?)?;
    let (model, footprint) = options.open()?;
    let (network, limits) = (&model.architecture, options.limits(memory, &model, &footprint));
    let parameters = HumanCount(network.parameters() as u64);
    writeln!(
        out,
        "Model: {}; {}, {parameters} parameters",
        printable(&options.label(&footprint)),
        network.family
    )?;
    writeln!(out, "Chat format: {}", model.chat.origin())?;

    let (mut longest, mut failure) = (None, None);
    for request in requests {
        let (name, request) = request?;
        let previewed = request.and_then(|request| {
            preview(&model, &request, limits).map_err(|error| error.to_string())
        });
        let problem = match previewed {
            Ok(Preview { prompt, tokens, length, problem }) => {
                if longest.is_none() {
                    writeln!(
                        out,
                        "\nFirst prompt ({name}):\n{}\nToken ids: {tokens:?}\n",
                        printable(&prompt)
                    )?;
                }
                longest = longest.max(Some(length));
                problem
            }
            Err(cause) => Some(cause),
        };
        failure = failure.or(problem.map(|cause| format!("{name}: {cause}")));
    }
    if let Some(longest) = longest {
        let verdict = if longest <= network.context { "fits" } else { "does not fit" };
        writeln!(
            out,
            "Longest request: {longest} tokens with its answer, which {verdict} the context of {}",
            network.context
        )?;
    }
    writeln!(out, "Memory needed: {}", memory.describe(&footprint))?;
    out.flush()?;
    memory.check(&model, &footprint)?;
    match failure {
        Some(failure) => refuse!("{failure}"),
        None => Ok(()),
    }
}
