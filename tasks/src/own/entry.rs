//! One item as a file gives it, and the checks that every format shares.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value;

use super::field::{Field, names_a_prompt_part};
use super::keys;
use crate::notices::quoted;
use crate::{Condition, Context, Item, Scoring, files};

pub const DEFAULT_MAX_TOKENS: usize = 64;

#[derive(Default)]
pub struct Entry {
    /// The entry's row or line, and its file.
    pub place: String,
    pub task: Option<String>,
    pub id: Option<String>,
    pub context: Option<Context>,
    pub answer: Option<String>,
    pub aliases: Vec<String>,
    pub choices: BTreeMap<usize, String>,
    /// The choices came as one list, and not as numbered fields.
    pub lists_its_choices: bool,
    pub scoring: Option<Scoring>,
    pub stop: Option<Vec<String>>,
    pub max_tokens: Option<usize>,
    /// The levels that are declared to be conditions.
    pub condition: Condition,
    /// The columns that mean nothing else, and so are taken for conditions.
    pub extras: Condition,
    /// The reasons that its text may have been misread.
    pub doubts: Vec<&'static str>,
}

impl Entry {
    /// Takes a field that is written as plain text.
    pub fn set(&mut self, field: Field, name: &str, text: &str) -> Result<()> {
        match field {
            Field::Task => self.task = Some(text.into()),
            Field::Id => self.id = Some(text.into()),
            Field::Context => self.set_context(Context::Text(text.into()))?,
            Field::Answer => self.answer = Some(text.into()),
            Field::Alias(_) => self.aliases.push(text.into()),
            Field::Choice(number) => _ = self.choices.insert(number, text.into()),
            Field::Stop => self.stop = Some(vec![text.into()]),
            Field::Extra => _ = self.extras.insert(name.into(), text.into()),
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
            Field::Aliases => {
                bail!("'{name}' is not a list; write one in JSON, or use alias1, alias2 and so on")
            }
            Field::Messages => {
                bail!("'{name}' is not a list; write chats in JSON Lines, or pass --chat")
            }
        }
        Ok(())
    }

    /// Tells whether the numbered choices have a gap, which moves the later ones forward.
    pub fn lacks_a_choice(&self) -> bool {
        let first = self.choices.keys().next().map_or(0, |&number| number.min(1));
        !self.choices.keys().copied().eq(first..first + self.choices.len())
    }

    pub fn set_context(&mut self, context: Context) -> Result<()> {
        ensure!(
            self.context.replace(context).is_none(),
            "it has both a context and messages; keep one"
        );
        Ok(())
    }

    /// Tells whether the entry is as `corvid tasks export` writes an item of one of the `tasks`.
    pub fn is_exported_from(&self, tasks: &[String]) -> bool {
        let is_built_in = self.task.as_ref().is_some_and(|task| tasks.contains(task));
        is_built_in && self.id.is_some() && self.extras.is_empty()
    }

    pub fn item(mut self, task: &str, id: String) -> Result<Item> {
        let place = std::mem::take(&mut self.place);
        let prompt = self.context.iter().flat_map(Context::texts);
        let answers = self.answer.iter().chain(&self.aliases).chain(self.choices.values());
        files::check_record_size(&place, prompt.chain(answers).map(String::len).sum())?;
        self.checked(task, id).map_err(|error| anyhow!("{place}: {error}"))
    }

    fn checked(self, task: &str, id: String) -> Result<Item> {
        let missing = |field| match quoted(self.extras.keys()) {
            Some(others) => {
                anyhow!("it has no {field}; add one, or rename one of {others} to {field}")
            }
            None => anyhow!("it has no {field}; add one"),
        };
        let context = self.context.ok_or_else(|| missing("context"))?;
        let answer = self.answer.ok_or_else(|| missing("answer"))?;
        check_all_is_sent(&context, &self.extras)?;

        let choices = Vec::from_iter(self.choices.into_values());
        ensure!(choices.len() != 1, "it has one choice; give at least two, or none");
        ensure!(!choices.contains(&String::new()), "a choice is empty; give each some text");
        let (answer, aliases) = keys::among(&choices, answer, self.aliases)?;

        let (stop, max_tokens) =
            (self.stop.unwrap_or(vec!["\n".into()]), self.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS));
        ensure!(!stop.contains(&String::new()), "a stop string is empty; remove it");
        ensure!(
            max_tokens > 0 || !choices.is_empty(),
            "it asks nothing; add choices, or raise max_tokens"
        );

        let mut condition = self.condition;
        for (name, level) in self.extras {
            let is_new = condition.get(&name).is_none_or(|declared| *declared == level);
            ensure!(is_new, "it gives the condition '{name:.80}' two levels; keep one");
            condition.insert(name, level);
        }
        Ok(Item {
            task: task.into(),
            id,
            condition,
            context,
            choices,
            answer,
            aliases,
            scoring: self.scoring.unwrap_or(Scoring::Sum),
            stop,
            max_tokens,
        })
    }
}

/// A question beside its passage would otherwise become a condition, and never be asked.
fn check_all_is_sent(context: &Context, extras: &Condition) -> Result<()> {
    for (name, level) in extras {
        // A single word, such as `short`, is more likely the name of a level.
        if let Value::String(text) = level
            && text.trim().contains([' ', '?', '？'])
            && names_a_prompt_part(name)
        {
            ensure!(
                context.texts().any(|sent| sent.contains(text.trim())),
                "the model would never see its '{name}'; put that text into the context, or rename \
                 the column if it is a condition"
            );
        }
    }
    Ok(())
}
