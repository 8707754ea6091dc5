//! Gets the log-probabilities of choices from a server that returns them for a prompt.
//!
//! Plain text goes by `echo`. A chat goes by vLLM's `prompt_logprobs`, with the choice as the start
//! of the assistant's turn.

use anyhow::Result;
use corvid_tasks::{ChoiceScore, Context, Failure, Message};
use serde_json::{Value, json};

use super::http::RequestError;
use super::{Outcome, Server, lock};

const PROBE: [&str; 2] = ["One, two, three, four, five, six,", " seven"];

/// A token's text, and its log-probability unless it is the first.
type Token = (String, Option<f64>);

impl Server {
    pub(super) fn score(&self, context: &Context, choices: &[String]) -> Outcome<Vec<ChoiceScore>> {
        if choices.is_empty() || choices.contains(&String::new()) {
            return Ok(Err(Failure::Other(
                "there is no choice, or an empty one; give each some text".into(),
            )));
        } else if !self.scores(context)? {
            return Ok(Err(Failure::NoLogprobs));
        }
        let mut scores = Vec::new();
        for choice in choices {
            let tokens = match self.own_tokens(context, choice)? {
                Ok(tokens) => tokens,
                Err(error) => return self.failure(context, error).map(Err),
            };
            let logprobs = tokens.iter().map(|(_, logprob)| Some((*logprob)? as f32));
            match logprobs.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()) {
                Some(token_logprobs) => scores.push(ChoiceScore { token_logprobs }),
                None => return Ok(Err(Failure::Other(UNSCORED.into()))),
            }
        }
        Ok(Ok(scores))
    }

    /// Some servers accept `echo` and score only what they generate, so the probe reads the reply.
    fn scores(&self, context: &Context) -> Result<bool> {
        let (kind, known, probe) = match context {
            Context::Text(_) => ("plain text", &self.scores[0], Context::Text(PROBE[0].into())),
            Context::Chat(_) => {
                ("a chat", &self.scores[1], Context::Chat(vec![Message::user(PROBE[0])]))
            }
        };
        let mut known = lock(known);
        if known.is_none() {
            let tokens = match self.echo(&probe, PROBE[1])? {
                Err(RequestError::Exhausted(cause)) => {
                    anyhow::bail!("{cause}; run the same command to resume")
                }
                tokens => tokens.unwrap_or_default(),
            };
            let scored = tokens.iter().filter(|(_, logprob)| logprob.is_some_and(|p| p < 0.0));
            let ending = String::from_iter(tokens.iter().map(|(text, _)| text.as_str()));
            let scores = scored.count() > 2 && ending.ends_with(PROBE[1].trim());
            if !*known.insert(scores) {
                self.monitor().note(format!(
                    "the server gives no log-probabilities for {kind}, so choices cannot be scored"
                ));
            }
        }
        Ok(*known == Some(true))
    }

    /// Returns the tokens that cover any character of the choice.
    fn own_tokens(
        &self,
        context: &Context,
        choice: &str,
    ) -> Result<Result<Vec<Token>, RequestError>> {
        let mut tokens = match self.echo(context, choice)? {
            Ok(tokens) => tokens,
            error => return Ok(error),
        };
        let mut tail = String::new();
        let start = tokens.iter().rposition(|(text, _)| {
            tail.insert_str(0, text);
            tail.len() >= choice.len()
        });
        if let Some(start) = start.filter(|_| choice.is_ascii() && tail.ends_with(choice)) {
            return Ok(Ok(tokens.split_off(start)));
        }
        // Servers spell part of a character each in their own way, and some drop a token's space.
        // The choice then starts where the tokens part from those of the context alone.
        Ok(self.echo(context, "")?.map(|alone| {
            let shared = tokens.iter().zip(&alone).take_while(|(a, b)| a.0 == b.0).count();
            tokens.split_off(shared)
        }))
    }

    /// Returns every token of the context and the choice, or none if the server gives none.
    fn echo(&self, context: &Context, choice: &str) -> Result<Result<Vec<Token>, RequestError>> {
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
                let fields = json!({
                    "prompt_logprobs": 0, "max_tokens": 1, "temperature": 0,
                    "continue_final_message": started, "add_generation_prompt": !started,
                });
                let messages =
                    messages.iter().cloned().chain(started.then(|| Message::assistant(choice)));
                self.complete(&Context::Chat(messages.collect()), &fields)?
                    .map(|reply| prompt_logprobs(&reply))
            }
        })
    }
}

const UNSCORED: &str =
    "the server left a token of a choice unscored; check that the context is not empty";

/// Takes the columns `tokens` and `token_logprobs`, or the rows under `content`.
fn echoed(reply: &Value) -> Vec<Token> {
    let logprobs = &reply["choices"][0]["logprobs"];
    let columns = list(&logprobs["tokens"]).iter().zip(list(&logprobs["token_logprobs"]));
    let mut tokens = Vec::from_iter(columns.map(|(text, logprob)| token(text, logprob)));
    if tokens.is_empty() {
        tokens.extend(
            list(&logprobs["content"]).iter().map(|row| token(&row["token"], &row["logprob"])),
        );
    }
    let generated = reply["usage"]["completion_tokens"].as_u64().unwrap_or(1);
    tokens.truncate(tokens.len().saturating_sub(generated as usize));
    tokens
}

/// Each entry is null, or maps the id of the prompt's token to its score.
fn prompt_logprobs(reply: &Value) -> Vec<Token> {
    Vec::from_iter(list(&reply["prompt_logprobs"]).iter().map(|entry| {
        let own = entry.as_object().and_then(|by_id| by_id.values().next()).unwrap_or(&Value::Null);
        token(&own["decoded_token"], &own["logprob"])
    }))
}

fn token(text: &Value, logprob: &Value) -> Token {
    (text.as_str().unwrap_or_default().into(), logprob.as_f64())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
