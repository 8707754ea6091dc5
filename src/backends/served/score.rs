//! Gets the log-probabilities of choices from a server that returns them for a prompt.
//!
//! Plain text goes by `echo`. A chat goes by vLLM's `prompt_logprobs`, with the choice as the start
//! of the assistant's turn.

use std::cmp::Reverse;

use corvid_tasks::{ChoiceScore, Context, Failure, Message};
use serde_json::{Value, json};

use super::prefill::Prefill;
use super::{Exchange, Outcome, PromptKind, Server};

/// A reply of one token, which shows what a chat template writes before any reply.
const SENTINEL: &str = "x";

pub struct Token {
    pub text: String,
    /// The first token has none.
    pub logprob: Option<f64>,
    /// Whether it was the likeliest token, if the server tells.
    is_best: Option<bool>,
}

impl Token {
    /// Takes the log-probabilities of the likeliest tokens in its place.
    fn among<'a>(self, rivals: impl Iterator<Item = &'a Value>) -> Self {
        let best = rivals.filter_map(Value::as_f64).reduce(f64::max);
        Self { is_best: best.zip(self.logprob).map(|(best, own)| own >= best), ..self }
    }

    /// Rounding may lift a log-probability just above 0, but no further.
    pub fn has_logit(&self) -> bool {
        self.logprob > Some(0.01)
    }
}

impl Server {
    /// Each choice follows the closed `trace`, if there is one.
    pub(super) fn score(
        &self,
        context: &Context,
        trace: Option<Prefill>,
        choices: &[String],
    ) -> Outcome<Vec<ChoiceScore>> {
        if choices.is_empty() || choices.contains(&String::new()) {
            return Ok(Err(Failure::Other(
                "there is no choice, or an empty one; give each some text".into(),
            )));
        } else if !self.scores(PromptKind::of(context))? {
            return Ok(Err(Failure::NoLogprobs));
        }
        let mut scores = Vec::new();
        for choice in choices {
            let tokens = match self.own_tokens(context, trace, choice)? {
                Ok(tokens) => tokens,
                Err(error) => return self.failure(context, error).map(Err),
            };
            match checked_score(choice, &tokens) {
                Ok(score) => scores.push(score),
                Err(cause) => return Ok(Err(Failure::Other(cause.into()))),
            }
        }
        Ok(Ok(scores))
    }

    /// Returns the tokens that cover any character of the choice.
    fn own_tokens(
        &self,
        context: &Context,
        trace: Option<Prefill>,
        choice: &str,
    ) -> Exchange<Vec<Token>> {
        let mut tokens = match self.echo(context, trace, choice)? {
            Ok(tokens) => tokens,
            error => return Ok(error),
        };
        let start = match start_of(choice, &tokens).filter(|_| choice.is_ascii()) {
            Some(start) => Ok(start),
            // Servers spell part of a character each in their own way, and some drop a token's
            // space. The choice then starts where the tokens part from those that precede any choice.
            None => self.tokens_before_a_choice(context, trace)?.map(|before| {
                tokens.iter().zip(&before).take_while(|(a, b)| a.text == b.text).count()
            }),
        };
        let start = match (start, context) {
            // A space belongs to the choice if the template writes it only along with a reply.
            (Ok(start @ 1..), Context::Chat(_)) if tokens[start - 1].text == " " => {
                let prompt = self.echo(context, trace, "")?;
                let is_joint = prompt.map(|prompt| prompt.len() == start - 1);
                match (is_joint, choice.strip_prefix(' ')) {
                    // As with a local model, a choice that brings its own space gets no second one.
                    (Ok(true), Some(rest)) if !rest.is_empty() => {
                        return self.own_tokens(context, trace, rest);
                    }
                    (is_joint, _) => is_joint.map(|is_joint| start - usize::from(is_joint)),
                }
            }
            (start, _) => start,
        };
        Ok(start.map(|start| tokens.split_off(start)))
    }

    /// A template may write more before a reply than it does to ask for one, such as an empty trace.
    fn tokens_before_a_choice(
        &self,
        context: &Context,
        trace: Option<Prefill>,
    ) -> Exchange<Vec<Token>> {
        if let Context::Text(_) = context {
            return self.echo(context, None, "");
        }
        Ok(self.echo(context, trace, SENTINEL)?.map(|mut tokens| {
            tokens.pop();
            tokens
        }))
    }

    /// Returns every token of the context and the choice, or none if the server gives none.
    pub(super) fn echo(
        &self,
        context: &Context,
        trace: Option<Prefill>,
        choice: &str,
    ) -> Exchange<Vec<Token>> {
        Ok(match context {
            Context::Text(text) => {
                // Not every server takes a limit of 0.
                let fields =
                    json!({"echo": true, "logprobs": 1, "max_tokens": 1, "temperature": 0});
                let joined = Context::Text(format!("{text}{choice}"));
                self.complete(&joined, &fields)?.map(|reply| echoed(&reply))
            }
            Context::Chat(messages) => {
                let started = !choice.is_empty();
                let mut fields = json!({
                    "prompt_logprobs": 0, "max_tokens": 1, "temperature": 0,
                    "continue_final_message": started, "add_generation_prompt": !started,
                });
                // A choice is scored where an answer would begin, and not where a trace would.
                match trace {
                    Some(trace) => trace.set(&mut fields, context, choice),
                    None => self.switch_thinking_off(&mut fields),
                }
                let messages =
                    messages.iter().cloned().chain(started.then(|| Message::assistant(choice)));
                self.complete(&Context::Chat(messages.collect()), &fields)?
                    .map(|reply| prompt_logprobs(&reply))
            }
        })
    }
}

/// Gives a score only if the tokens are the whole choice, and each has a log-probability.
fn checked_score(choice: &str, tokens: &[Token]) -> Result<ChoiceScore, &'static str> {
    // Servers agree on how to spell visible ASCII, and on nothing else.
    let mut spelled = tokens.iter().flat_map(|token| token.text.bytes());
    let mut visible = choice.bytes().filter(u8::is_ascii_graphic);
    if tokens.is_empty() || !visible.all(|own| spelled.any(|byte| byte.eq_ignore_ascii_case(&own)))
    {
        return Err("the server scored only part of a choice; check that it shortens no prompt");
    } else if tokens.iter().any(Token::has_logit) {
        return Err("the server gave a score above 0; set it to return log-probabilities");
    }
    let logprobs = tokens.iter().map(|token| Some(token.logprob? as f32));
    let token_logprobs = logprobs.collect::<Option<_>>().ok_or(
        "the server left a token of a choice unscored; check that the context is not empty",
    )?;
    let ranks = tokens.iter().map(|token| token.is_best).collect::<Option<Vec<_>>>();
    Ok(ChoiceScore { token_logprobs, is_greedy: ranks.map(|own| !own.contains(&false)) })
}

/// Returns the first of the last tokens that spell the choice, if they do.
fn start_of(choice: &str, tokens: &[Token]) -> Option<usize> {
    let mut tail = String::new();
    let start = tokens.iter().rposition(|token| {
        tail.insert_str(0, &token.text);
        tail.len() >= choice.len()
    });
    start.filter(|_| tail.ends_with(choice))
}

/// Takes the columns `tokens` and `token_logprobs`, or the rows under `content`.
fn echoed(reply: &Value) -> Vec<Token> {
    let logprobs = &reply["choices"][0]["logprobs"];
    let columns = list(&logprobs["tokens"]).iter().zip(list(&logprobs["token_logprobs"]));
    let mut tokens = Vec::from_iter(columns.enumerate().map(|(place, (text, logprob))| {
        let rivals = logprobs["top_logprobs"][place]
            .as_object()
            .into_iter()
            .flat_map(|by_text| by_text.values());
        token(text, logprob).among(rivals)
    }));
    if tokens.is_empty() {
        tokens.extend(list(&logprobs["content"]).iter().map(|row| {
            token(&row["token"], &row["logprob"])
                .among(list(&row["top_logprobs"]).iter().map(|own| &own["logprob"]))
        }));
    }
    let generated = reply["usage"]["completion_tokens"].as_u64().unwrap_or(1);
    tokens.truncate(tokens.len().saturating_sub(generated as usize));
    tokens
}

/// Each entry is null, or maps the id of the prompt's token to its score. The likeliest token may
/// stand beside it.
fn prompt_logprobs(reply: &Value) -> Vec<Token> {
    Vec::from_iter(list(&reply["prompt_logprobs"]).iter().map(|entry| {
        let scores = entry.as_object().into_iter().flat_map(|by_id| by_id.values());
        let own = scores.min_by_key(|score| Reverse(score["rank"].as_u64()));
        let own = own.unwrap_or(&Value::Null);
        Token {
            is_best: own["rank"].as_u64().map(|rank| rank == 1),
            ..token(&own["decoded_token"], &own["logprob"])
        }
    }))
}

fn token(text: &Value, logprob: &Value) -> Token {
    Token {
        text: text.as_str().unwrap_or_default().into(),
        logprob: logprob.as_f64(),
        is_best: None,
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
