//! Tells what a job would ask of a local model, without its weights.

use std::collections::HashSet;

use anyhow::Result;
use corvid_diagnostics::BadInput;
use corvid_tasks::Request;

use crate::backends::LocalSpec;
use crate::backends::engine::{Preview, preview};
use crate::context::JobContext;

/// A request's name, with the request or the reason that it could not be read.
pub type NamedRequest = (String, Result<Request, String>);

pub struct DryRun {
    pub label: String,
    pub family: String,
    pub parameters: usize,
    pub chat_format: String,
    pub context_length: usize,
    /// The name of the first request that could be rendered, and how the model would see it.
    pub first: Option<(String, Preview)>,
    /// The tokens of the longest request, with its answer.
    pub longest: Option<usize>,
    /// The memory that is needed and that there is, in words.
    pub memory: String,
    pub kv_precision: String,
    pub kv_bytes_per_token: usize,
    /// The number of tokens that the KV budget holds.
    pub kv_tokens: usize,
    /// The first error that the real job would meet.
    pub verdict: Result<()>,
}

pub fn check(
    spec: &LocalSpec,
    requests: impl Iterator<Item = Result<NamedRequest>>,
    context: &JobContext,
) -> Result<DryRun> {
    let memory = spec.memory(&spec.placement(&context.monitor)?)?;
    let model = spec.open(context)?;
    let footprint = model.footprint(spec.precision)?;
    let limits = spec.limits(memory, &model, &footprint);

    let (mut first, mut longest, mut failure) = (None, None, None);
    let mut failing = HashSet::new();
    for request in requests {
        context.monitor.check()?;
        let (name, request) = request?;
        let previewed = request.and_then(|request| {
            let thought = spec.thinking.and_then(|thinking| thinking.before(&request, None));
            preview(&model, &thought.unwrap_or(request), limits).map_err(|error| error.to_string())
        });
        let problem = previewed.map_or_else(Some, |preview| {
            longest = longest.max(Some(preview.length));
            let problem = preview.problem.clone();
            first.get_or_insert((name.clone(), preview));
            problem
        });
        if let Some(cause) = problem {
            failure.get_or_insert(format!("{name}: {cause}"));
            failing.insert(name);
        }
    }
    let others =
        (failing.len() > 1).then(|| format!(" ({} items would fail in all)", failing.len()));
    let failure = failure.map(|first| BadInput(first + &others.unwrap_or_default()));
    Ok(DryRun {
        label: spec.label(&model, &footprint),
        family: model.architecture.family.clone(),
        parameters: model.architecture.parameters(),
        chat_format: model.chat.origin().into(),
        context_length: model.architecture.context,
        first,
        longest,
        memory: memory.describe(&footprint),
        kv_precision: footprint.kv.to_string(),
        kv_bytes_per_token: model.architecture.kv_bytes_per_token(footprint.kv),
        kv_tokens: limits.kv_tokens,
        verdict: memory
            .check(&model, &footprint)
            .and(failure.map_or(Ok(()), |bad| Err(bad.into()))),
    })
}
