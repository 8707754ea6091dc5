//! Turns requests into sequences of token ids, and checks them against the model's limits.

use anyhow::{Result, bail, ensure};
use corvid_models::{Model, Prompt};
use corvid_tasks::{Context, Failure, Request};

use super::detokenizer::Detokenizer;
use super::scheduler::Goal;
use super::{Limits, request_size};

/// A lower temperature counts as 0, which is greedy.
const MIN_TEMPERATURE: f32 = 1e-6;

#[derive(Default)]
pub struct Prepared {
    /// There is one sequence for each choice, or a single one to continue.
    pub sequences: Vec<(Vec<u32>, Goal)>,
    pub detokenizer: Option<Detokenizer>,
    /// The choices whose first token starts inside the context.
    pub merged_joins: usize,
}

/// A request as the model would see it.
pub struct Preview {
    pub prompt: String,
    pub tokens: Vec<u32>,
    /// What stands between the prompt and each choice, if the request has choices.
    pub before_choices: String,
    /// Its length in tokens with the longest choice, or with all that it may generate.
    pub length: usize,
    /// The reason that it could not run, if there is one.
    pub problem: Option<String>,
}

pub fn prepare(model: &Model, request: &Request, limits: Limits) -> Result<Prepared> {
    let prepared = tokenize(model, request)?;
    prepared.check(model, limits)?;
    Ok(prepared)
}

pub fn preview(model: &Model, request: &Request, limits: Limits) -> Result<Preview> {
    let (prepared, prompt) = (tokenize(model, request)?, render(model, request.context())?);
    Ok(Preview {
        tokens: prompt.tokens(&model.tokenizer)?,
        prompt: prompt.text,
        before_choices: match request {
            Request::Score { .. } => prompt.reply_opening,
            Request::Generate { .. } => String::new(),
        },
        length: prepared.length(),
        problem: prepared.check(model, limits).err().map(|error| error.to_string()),
    })
}

/// Returns the ids of each sequence that the request comes to.
pub fn token_ids(model: &Model, request: &Request) -> Result<Vec<Vec<u32>>> {
    Ok(tokenize(model, request)?.sequences.into_iter().map(|(tokens, _)| tokens).collect())
}

impl Prepared {
    fn length(&self) -> usize {
        let lengths = self.sequences.iter().map(|(tokens, goal)| match *goal {
            Goal::Score { .. } => tokens.len(),
            Goal::Generate { tokens: more, .. } => tokens.len().saturating_add(more),
        });
        lengths.max().unwrap_or(0)
    }

    fn check(&self, model: &Model, limits: Limits) -> Result<()> {
        let (length, architecture) = (self.length(), &model.architecture);
        let (what, fix) = match self.detokenizer {
            None => ("the context and a choice", "shorten them"),
            Some(_) => ("the prompt and max_tokens", "shorten the prompt or lower max_tokens"),
        };
        if length > architecture.context {
            bail!(Failure::TooLong(format!(
                "{what} come to {length} tokens, beyond the model's context of {}; {fix}",
                architecture.context
            )));
        }
        if limits.kv_is_strict && length > limits.kv_tokens {
            bail!(
                "{what} come to {length} tokens, and the memory for keys and values holds {}; raise --kv-memory",
                limits.kv_tokens
            );
        }
        let mut tokens = self.sequences.iter().flat_map(|(tokens, _)| tokens);
        if let Some(token) = tokens.find(|&&token| token as usize >= architecture.vocabulary) {
            bail!(
                "the tokenizer gave the id {token}, which the model has no row for; check that the two belong together"
            );
        }
        Ok(())
    }
}

fn tokenize(model: &Model, request: &Request) -> Result<Prepared> {
    let (mut prepared, prompt) = (Prepared::default(), render(model, request.context())?);
    request_size::check(request, &prompt.text, model.architecture.context)?;
    match request {
        Request::Score { choices, .. } => {
            ensure!(
                !choices.is_empty(),
                "'choices' is empty; give at least one, or leave it out to generate"
            );
            for choice in choices {
                let joined = prompt.continuation(&model.tokenizer, choice)?;
                let tokens = joined.tokens.len() - joined.first_scored;
                let is_too_long = joined.tokens.len() > model.architecture.context;
                prepared.merged_joins += usize::from(joined.merged);
                prepared.sequences.push((joined.tokens, Goal::Score { tokens }));
                if is_too_long {
                    break;
                }
            }
        }
        Request::Generate { context, stop, max_tokens, sampling } => {
            ensure!(
                sampling
                    .is_none_or(|sampling| (0.0..f32::INFINITY).contains(&sampling.temperature)),
                "the temperature is negative or not finite; use 0 or more"
            );
            let sampling = sampling.filter(|sampling| sampling.temperature >= MIN_TEMPERATURE);
            ensure!(*max_tokens > 0, "'max_tokens' is 0; allow at least one token");
            ensure!(!stop.contains(&String::new()), "a stop string is empty; remove it");
            prepared.sequences.push((
                prompt.tokens(&model.tokenizer)?,
                Goal::Generate { tokens: *max_tokens, sampling },
            ));
            let reply_opening = matches!(context, Context::Chat(_)).then_some(prompt.reply_opening);
            prepared.detokenizer =
                Some(Detokenizer::new(&model.tokenizer, stop.clone(), reply_opening)?);
        }
    }
    Ok(prepared)
}

pub fn render(model: &Model, context: &Context) -> Result<Prompt> {
    match context {
        Context::Text(text) => Ok(Prompt::plain(text)),
        Context::Chat(messages) => model
            .chat
            .render(&Vec::from_iter(messages.iter().map(|turn| (&*turn.role, &*turn.content)))),
    }
}
