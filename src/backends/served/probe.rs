//! Finds out whether a server scores prompts, and tells "cannot" from "not now".

use anyhow::{Result, bail};
use corvid_tasks::{Context, Message};
use serde_json::json;

use super::http::RequestError;
use super::score::Token;
use super::{Server, lock};

const PROMPT: &str = "One, two, three, four, five, six,";
const CHOICE: &str = " seven";

/// A refusal with any of these words is about what only a request for scores holds.
const SCORING_WORDS: [&str; 5] =
    ["echo", "logprob", "log prob", "continue_final_message", "add_generation_prompt"];

/// A server may score one kind of prompt and not the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PromptKind {
    Text,
    Chat,
}

impl PromptKind {
    pub fn of(context: &Context) -> Self {
        if matches!(context, Context::Text(_)) { Self::Text } else { Self::Chat }
    }
}

enum Support {
    Scores,
    Cannot { evidence: String },
}

impl Support {
    /// Some servers accept `echo`, and score only what they generate.
    fn of(tokens: &[Token]) -> Self {
        let scored = tokens.iter().filter(|token| token.logprob.is_some_and(|own| own < 0.0));
        let text = String::from_iter(tokens.iter().map(|token| token.text.as_str()));
        if tokens.iter().any(Token::has_logit) {
            Self::Cannot { evidence: "its scores rise above 0, as raw logits do".into() }
        } else if scored.count() > 2 && text.ends_with(CHOICE.trim()) {
            Self::Scores
        } else {
            Self::Cannot { evidence: "its reply to the probe holds none".into() }
        }
    }
}

impl Server {
    /// Only a clear answer is remembered. A server that gives none ends the run.
    pub fn scores(&self, kind: PromptKind) -> Result<bool> {
        let mut known = lock(&self.scores[kind as usize]);
        if let Some(known) = *known {
            return Ok(known);
        }
        let (name, context) = match kind {
            PromptKind::Text => ("plain text", Context::Text(PROMPT.into())),
            PromptKind::Chat => ("a chat", Context::Chat(vec![Message::user(PROMPT)])),
        };
        let support = self.probe(&context)?;
        if let Support::Cannot { evidence } = &support {
            self.monitor().note(format!(
                "the server gives no log-probabilities for {name}, so choices cannot be scored: {evidence}"
            ));
        }
        Ok(*known.insert(matches!(support, Support::Scores)))
    }

    /// A failure means "cannot" only if it comes again once it is known to be about scoring: either
    /// it says so, or the same prompt passes without scoring.
    fn probe(&self, context: &Context) -> Result<Support> {
        let (mut retry, mut blames_scoring) = (0, false);
        loop {
            let (cause, names_scoring) = match self.echo(context, None, CHOICE)? {
                Ok(tokens) => return Ok(Support::of(&tokens)),
                Err(RequestError::Refused { status, message }) if !matches!(status, 404 | 405) => {
                    let words = message.to_lowercase();
                    let is_named = SCORING_WORDS.iter().any(|word| words.contains(word));
                    let cause = format!("the probe was answered {status} ({message})");
                    (cause, status == 501 || is_named)
                }
                // Some servers crash on every request for scores. This one has had its retries.
                Err(RequestError::Exhausted { status: Some(500), cause }) => {
                    retry = self.http.retries();
                    (cause, false)
                }
                Err(error) => return self.stop(context, error),
            };
            if blames_scoring {
                return Ok(Support::Cannot { evidence: cause });
            } else if names_scoring {
                blames_scoring = true;
            } else if retry < self.http.retries() {
                retry += 1;
                self.http.wait(&cause, retry, None)?;
            } else if let Err(error) = self.complete(context, &json!({"max_tokens": 16}))? {
                return self.stop(context, error);
            } else {
                blames_scoring = true;
            }
        }
    }

    fn stop<T>(&self, context: &Context, error: RequestError) -> Result<T> {
        bail!("cannot tell whether the server scores choices: {}", self.failure(context, error)?)
    }
}
