//! Requests to sequences of token ids, checked against the model's limits.

use anyhow::{Result, bail, ensure};
use corvid_models::Model;
use corvid_tasks::{Context, Request};

use super::scheduler::Goal;
use super::transcript::Transcript;

#[derive(Default)]
pub struct Prepared {
    /// One for each choice, or the one to continue.
    pub sequences: Vec<(Vec<u32>, Goal)>,
    pub transcript: Option<Transcript>,
    /// Choices whose first token starts inside the context.
    pub merged_joins: usize,
}

/// `kv_limit` is the most tokens that the user lets one sequence hold.
pub fn prepare(model: &Model, request: &Request, kv_limit: Option<usize>) -> Result<Prepared> {
    let prepared = tokenize(model, request)?;
    let architecture = &model.architecture;
    for (tokens, goal) in &prepared.sequences {
        let (length, what, fix) = match *goal {
            Goal::Score { .. } => (tokens.len(), "the context and a choice", "shorten them"),
            Goal::Generate { tokens: more } => (
                tokens.len().saturating_add(more),
                "the prompt and max_tokens",
                "shorten the prompt or lower max_tokens",
            ),
        };
        ensure!(
            length <= architecture.context,
            "{what} come to {length} tokens, beyond the model's context of {}; {fix}",
            architecture.context
        );
        if let Some(limit) = kv_limit.filter(|&limit| length > limit) {
            bail!("{what} come to {length} tokens, and --kv-memory holds {limit}; raise it");
        }
        if let Some(token) = tokens.iter().find(|&&token| token as usize >= architecture.vocabulary)
        {
            bail!(
                "the tokenizer gave the id {token}, which the model has no row for; check that the two belong together"
            );
        }
    }
    Ok(prepared)
}

pub fn tokenize(model: &Model, request: &Request) -> Result<Prepared> {
    let mut prepared = Prepared::default();
    match request {
        Request::Score { context, choices } => {
            ensure!(
                !choices.is_empty(),
                "'choices' is empty; give at least one, or leave it out to generate"
            );
            let context = render(model, context)?;
            for choice in choices {
                let joined = model.tokenizer.continuation(&context, choice)?;
                let tokens = joined.tokens.len() - joined.first_scored;
                prepared.merged_joins += usize::from(joined.merged);
                prepared.sequences.push((joined.tokens, Goal::Score { tokens }));
            }
        }
        Request::Generate { context, stop, max_tokens } => {
            ensure!(*max_tokens > 0, "'max_tokens' is 0; allow at least one token");
            ensure!(!stop.contains(&String::new()), "a stop string is empty; remove it");
            let tokens = model.tokenizer.prompt(&render(model, context)?)?;
            prepared.sequences.push((tokens, Goal::Generate { tokens: *max_tokens }));
            prepared.transcript = Some(Transcript::new(&model.tokenizer, stop.clone())?);
        }
    }
    Ok(prepared)
}

/// The text that the model sees.
pub fn render(model: &Model, context: &Context) -> Result<String> {
    match context {
        Context::Text(text) => Ok(text.clone()),
        Context::Chat(messages) => model
            .chat
            .render(&Vec::from_iter(messages.iter().map(|turn| (&*turn.role, &*turn.content)))),
    }
}
