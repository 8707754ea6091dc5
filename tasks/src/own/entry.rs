//! One item as a file gives it, and the checks that every format shares.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};

use crate::files::heading_key;
use crate::{Condition, Context, Item, Scoring};

const DEFAULT_MAX_TOKENS: usize = 64;

/// What a heading, or a key in JSON, means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Task,
    Id,
    Context,
    Messages,
    Answer,
    Choices,
    Choice(usize),
    Scoring,
    Stop,
    MaxTokens,
    Condition,
}

impl Field {
    /// Refuses a name that was surely meant as a setting, rather than take it for a condition.
    pub fn named(name: &str) -> Result<Self> {
        let key = heading_key(name);
        let after = |word| key.strip_prefix(word);
        if let Some(Ok(number)) = after("choice").map(str::parse) {
            return Ok(Self::Choice(number));
        } else if after("choice")
            .or(after("option"))
            .is_some_and(|rest| rest.len() == 1 && key != "choices")
        {
            bail!("'{name}' looks like a choice; name the choices choice1, choice2 and so on");
        }
        Ok(match key.as_str() {
            "task" => Self::Task,
            "id" => Self::Id,
            "context" => Self::Context,
            "messages" => Self::Messages,
            "answer" => Self::Answer,
            "choices" => Self::Choices,
            "scoring" => Self::Scoring,
            "stop" => Self::Stop,
            "maxtokens" => Self::MaxTokens,
            "maxtoken" | "maxnewtokens" => bail!("'{name}' is not a setting; write max_tokens"),
            "stops" | "until" => bail!("'{name}' is not a setting; write stop"),
            _ => Self::Condition,
        })
    }
}

#[derive(Default)]
pub struct Entry {
    /// The entry's row or line, and its file.
    pub place: String,
    pub task: Option<String>,
    pub id: Option<String>,
    pub context: Option<Context>,
    pub answer: Option<String>,
    pub choices: BTreeMap<usize, String>,
    pub scoring: Option<Scoring>,
    pub stop: Option<Vec<String>>,
    pub max_tokens: Option<usize>,
    pub condition: Condition,
}

impl Entry {
    /// Takes a field that is written as plain text.
    pub fn set(&mut self, field: Field, name: &str, text: &str) -> Result<()> {
        match field {
            Field::Task => self.task = Some(text.into()),
            Field::Id => self.id = Some(text.into()),
            Field::Context => self.set_context(Context::Text(text.into()))?,
            Field::Answer => self.answer = Some(text.into()),
            Field::Choice(number) => _ = self.choices.insert(number, text.into()),
            Field::Stop => self.stop = Some(vec![text.into()]),
            Field::Condition => _ = self.condition.insert(name.into(), text.into()),
            Field::Scoring => {
                self.scoring = Some(match text.trim().to_lowercase().as_str() {
                    "sum" => Scoring::Sum,
                    "mean" => Scoring::Mean,
                    _ => bail!("'{name}' is '{text:.80}'; write sum or mean"),
                });
            }
            Field::MaxTokens => {
                // pandas writes 40 as 40.0 in a column that has gaps.
                match text.trim().parse::<f64>() {
                    Ok(count @ 0.0..) if count.fract() == 0.0 => {
                        self.max_tokens = Some(count as usize)
                    }
                    _ => bail!("'{name}' is '{text:.80}'; write a whole number"),
                }
            }
            Field::Choices => bail!(
                "'{name}' is not a list; write one in JSON, or use choice1, choice2 and so on"
            ),
            Field::Messages => {
                bail!("'{name}' is not a list; write chats in JSON Lines, or pass --chat")
            }
        }
        Ok(())
    }

    pub fn set_context(&mut self, context: Context) -> Result<()> {
        ensure!(
            self.context.replace(context).is_none(),
            "it has both a context and messages; keep one"
        );
        Ok(())
    }

    pub fn item(mut self, task: &str, id: String) -> Result<Item> {
        let place = std::mem::take(&mut self.place);
        self.checked(task, id).map_err(|error| anyhow!("{place}: {error}"))
    }

    fn checked(self, task: &str, id: String) -> Result<Item> {
        let Some(context) = self.context else { bail!("it has no context; add one") };
        let Some(answer) = self.answer else { bail!("it has no answer; add the right text") };
        let choices = Vec::from_iter(self.choices.into_values());
        ensure!(choices.len() != 1, "it has one choice; give at least two, or none");
        ensure!(!choices.contains(&String::new()), "a choice is empty; give each some text");
        let exact = choices.iter().find(|&choice| *choice == answer);
        let answer = match exact.or(choices.iter().find(|choice| choice.trim() == answer.trim())) {
            Some(choice) => choice.clone(),
            None if choices.is_empty() => answer,
            None => bail!(
                "the answer '{answer:.80}' is none of its choices; write the right choice's own text"
            ),
        };
        let (stop, max_tokens) =
            (self.stop.unwrap_or(vec!["\n".into()]), self.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS));
        ensure!(!stop.contains(&String::new()), "a stop string is empty; remove it");
        ensure!(
            max_tokens > 0 || !choices.is_empty(),
            "it asks nothing; add choices, or raise max_tokens"
        );
        let (condition, scoring) = (self.condition, self.scoring.unwrap_or(Scoring::Sum));
        Ok(Item {
            task: task.into(),
            id,
            condition,
            context,
            choices,
            answer,
            scoring,
            stop,
            max_tokens,
        })
    }
}
