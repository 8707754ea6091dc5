//! Turns requests into sequences of token ids, and checks them against the model's limits.

use anyhow::{Result, bail, ensure};
use corvid_models::{Continuation, Model, Prompt};
use corvid_tasks::{Context, Failure, Message, Request, Sampling, Sequel};

use super::detokenizer::{Detokenizer, Kind};
use super::sequence::Goal;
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
    pub is_chat: bool,
    /// Its sequences were cut to the model's context, which their last token need not be within.
    is_windowed: bool,
    /// A trace must leave room for so many tokens: its closing, and the answer.
    after_trace: usize,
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
    let (prepared, prompt) = (tokenize(model, request)?, prompt_for(model, request)?);
    Ok(Preview {
        tokens: prompt.tokens(&model.tokenizer)?,
        prompt: prompt.text,
        before_choices: if prepared.detokenizer.is_none() {
            prompt.reply_opening
        } else {
            String::new()
        },
        length: prepared.length(),
        problem: prepared.check(model, limits).err().map(|error| error.to_string()),
    })
}

/// Returns the ids of each sequence that the request comes to.
pub fn token_ids(model: &Model, request: &Request) -> Result<Vec<Vec<u32>>> {
    Ok(tokenize(model, request)?.sequences.into_iter().map(|(tokens, _)| tokens).collect())
}

/// How many of a chat's last tokens the template writes otherwise once a reply and another turn
/// follow them, as Qwen's does with its empty trace.
#[derive(Clone, Copy, Default)]
pub struct RewrittenTokens {
    before_a_choice: usize,
    of_a_prompt: usize,
}

impl RewrittenTokens {
    pub fn measure(model: &Model) -> Result<Self> {
        let reply = Message { role: "assistant".into(), content: "b".into() };
        let (choices, chat) =
            ([reply.content.clone()], [Message::user("a"), reply, Message::user("c")]);
        let first = render(model, &Context::Chat(chat[..1].into()))?;
        let second = render(model, &Context::Chat(chat.into()))?.tokens(&model.tokenizer)?;
        let rewritten = |tokens: &[u32]| {
            tokens.len() - tokens.iter().zip(&second).take_while(|(a, b)| a == b).count()
        };
        let choice = first.continuations(&model.tokenizer, &choices)?.next().transpose()?;
        Ok(Self {
            before_a_choice: choice.map_or(0, |own| rewritten(&own.tokens[..own.first_scored])),
            of_a_prompt: rewritten(&first.tokens(&model.tokenizer)?),
        })
    }

    pub fn of(self, goal: Goal) -> usize {
        match goal {
            Goal::Score { .. } => self.before_a_choice,
            Goal::Generate { .. } => self.of_a_prompt,
        }
    }
}

impl Prepared {
    fn length(&self) -> usize {
        let lengths = self.sequences.iter().map(|(tokens, goal)| match *goal {
            Goal::Score { .. } => tokens.len() - usize::from(self.is_windowed),
            Goal::Generate { tokens: more, .. } => tokens.len().saturating_add(more),
        });
        lengths.max().unwrap_or(0).saturating_add(self.after_trace)
    }

    /// Drops each sequence's first tokens, BOS included, as lm-evaluation-harness does. What is scored
    /// or generated must itself fit.
    fn truncate(&mut self, context: usize) {
        let room = context.saturating_sub(self.after_trace);
        for (tokens, goal) in &mut self.sequences {
            let kept = match *goal {
                Goal::Score { tokens: scored } if scored <= context => context + 1,
                Goal::Generate { tokens: more, .. } if more < room => room - more,
                _ => continue,
            };
            tokens.drain(..tokens.len().saturating_sub(kept));
        }
        self.is_windowed = true;
    }

    fn check(&self, model: &Model, limits: Limits) -> Result<()> {
        let (length, architecture) = (self.length(), &model.architecture);
        let (what, fix) = match self.detokenizer {
            None => ("the context and a choice", "shorten them"),
            Some(_) if self.after_trace > 0 => (
                "the prompt, --reasoning-tokens and the answer",
                "shorten the prompt or lower --reasoning-tokens",
            ),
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
    let (prompt, context) = (prompt_for(model, request)?, model.architecture.context);
    request_size::check(request, &prompt.text, context)?;
    let is_chat = matches!(request.context(), Context::Chat(_));
    Ok(Prepared { is_chat, ..sequences(model, request, prompt, context)? })
}

/// It gives up at the first choice that comes to more than `longest` tokens.
fn sequences(model: &Model, request: &Request, prompt: Prompt, longest: usize) -> Result<Prepared> {
    let mut prepared = Prepared::default();
    match request {
        Request::Truncated(request) => {
            prepared = sequences(model, request, prompt, usize::MAX)?;
            prepared.truncate(model.architecture.context);
        }
        Request::Think { request, budget, sampling } => {
            let (format, tokens) = (model.chat.trace_format()?, prompt.tokens(&model.tokenizer)?);
            // So whether an item fits does not depend on how long the model happens to think.
            let unthought =
                sequences(model, request, format.close(tokens.clone(), "", true), longest)?;
            prepared.after_trace = unthought.length().saturating_sub(tokens.len());
            prepared.sequences.push((tokens, generation(*budget, *sampling)?));
            let (closing, kind) = (vec![format.marks.closing.into()], Kind::Trace(Vec::new()));
            prepared.detokenizer = Some(Detokenizer::new(&model.tokenizer, closing, kind)?);
        }
        Request::After { request, .. } => {
            prepared = sequences(model, request, prompt, longest)?;
            if let Some(detokenizer) = &mut prepared.detokenizer {
                detokenizer.kind = Kind::AfterTrace;
            }
        }
        Request::Perplexity { .. } => {
            let tokens =
                [vec![model.tokenizer.start_token()?], prompt.tokens(&model.tokenizer)?].concat();
            prepared.sequences = windows(&tokens, model.architecture.context);
            prepared.is_windowed = true;
        }
        Request::Score { choices, .. } => {
            ensure!(
                !choices.is_empty(),
                "'choices' is empty; give at least one, or leave it out to generate"
            );
            for joined in prompt.continuations(&model.tokenizer, choices)? {
                let joined = joined?;
                let tokens = joined.tokens.len() - joined.first_scored;
                let is_too_long = joined.tokens.len() > longest;
                prepared.merged_joins += usize::from(joined.merged);
                prepared.sequences.push((joined.tokens, Goal::Score { tokens }));
                if is_too_long {
                    break;
                }
            }
        }
        Request::Loglikelihood { choices, .. } => {
            prepared.sequences = cut_at_the_contexts_count(model, &prompt, choices)?;
        }
        Request::Generate { context, stop, max_tokens, sampling } => {
            let goal = generation(*max_tokens, *sampling)?;
            ensure!(!stop.contains(&String::new()), "a stop string is empty; remove it");
            prepared.sequences.push((prompt.tokens(&model.tokenizer)?, goal));
            let kind = match context {
                Context::Text(_) => Kind::Text,
                Context::Chat(_) => Kind::Reply(prompt.reply_opening),
            };
            prepared.detokenizer = Some(Detokenizer::new(&model.tokenizer, stop.clone(), kind)?);
        }
    }
    Ok(prepared)
}

fn cut_at_the_contexts_count(
    model: &Model,
    prompt: &Prompt,
    choices: &[String],
) -> Result<Vec<(Vec<u32>, Goal)>> {
    ensure!(!choices.is_empty(), "there is no continuation; give at least one");
    let (context, start) = (prompt.tokens(&model.tokenizer)?, model.tokenizer.start_token().ok());
    let cut = |(joined, choice): (Result<Continuation>, &String)| {
        let joined = joined?.tokens;
        // A first token that spans the join is given a start token, which the harness does not count.
        let added = usize::from(start == Some(joined[0]) && joined[0] != context[0]);
        let mut own = joined.get(added + context.len()..).unwrap_or_default();
        if prompt.text.is_empty() {
            // A choice that spells the start token itself is conditioned on that one.
            own = own.strip_prefix(&context[..]).unwrap_or(own);
        }
        ensure!(
            !own.is_empty(),
            "the continuation {choice:?} adds no token to its context; put a space before it"
        );
        Ok(([&context, own].concat(), Goal::Score { tokens: own.len() }))
    };
    prompt.continuations(&model.tokenizer, choices)?.zip(choices).map(cut).collect()
}

fn generation(tokens: usize, sampling: Option<Sampling>) -> Result<Goal> {
    ensure!(
        sampling.is_none_or(|sampling| (0.0..f32::INFINITY).contains(&sampling.temperature)),
        "the temperature is negative or not finite; use 0 or more"
    );
    ensure!(tokens > 0, "'max_tokens' is 0; allow at least one token");
    let sampling = sampling.filter(|sampling| sampling.temperature >= MIN_TEMPERATURE);
    Ok(Goal::Generate { tokens, sampling })
}

/// Scores each token but the first once, as the harness does. The last window is filled with earlier tokens.
fn windows(tokens: &[u32], context: usize) -> Vec<(Vec<u32>, Goal)> {
    Vec::from_iter((1..tokens.len()).step_by(context).map(|first| {
        let end = tokens.len().min(first + context);
        (tokens[end.saturating_sub(context + 1)..end].to_vec(), Goal::Score { tokens: end - first })
    }))
}

fn prompt_for(model: &Model, request: &Request) -> Result<Prompt> {
    let in_trace = || model.chat.render_thinking(&turns(request.context()));
    match request {
        Request::Truncated(request) => prompt_for(model, request),
        Request::Think { .. } => in_trace(),
        Request::After { thought, .. } => {
            let Sequel::Tokens { ids, rest } = &thought.sequel else {
                bail!("the trace is from another model");
            };
            let ids = [&in_trace()?.tokens(&model.tokenizer)?[..], ids].concat();
            Ok(model.chat.trace_format()?.close(ids, rest, thought.trace.cut_off))
        }
        Request::Generate { context, .. } => render(model, context).map(Prompt::for_generation),
        Request::Score { .. } | Request::Loglikelihood { .. } | Request::Perplexity { .. } => {
            render(model, request.context())
        }
    }
}

pub fn render(model: &Model, context: &Context) -> Result<Prompt> {
    match context {
        Context::Text(text) => Ok(Prompt::plain(text)),
        Context::Chat(_) => model.chat.render(&turns(context)),
    }
}

fn turns(context: &Context) -> Vec<(&str, &str)> {
    let Context::Chat(messages) = context else { return Vec::new() };
    messages.iter().map(|turn| (&*turn.role, &*turn.content)).collect()
}

/// The expected windows are from the harness's `get_rolling_token_windows` and `make_disjoint_window`.
#[test]
fn windows_are_the_harnesss() {
    let scored = |(tokens, goal): (Vec<u32>, Goal)| match goal {
        Goal::Score { tokens: count } => (tokens, count),
        Goal::Generate { .. } => unreachable!(),
    };
    let of = |length: u32| {
        Vec::from_iter(windows(&Vec::from_iter(0..=length), 4).into_iter().map(scored))
    };
    assert_eq!(of(3), [(vec![0, 1, 2, 3], 3)]);
    assert_eq!(of(8), [(vec![0, 1, 2, 3, 4], 4), (vec![4, 5, 6, 7, 8], 4)]);
    assert_eq!(of(9)[2], (vec![5, 6, 7, 8, 9], 1));
}
