//! The common shapes of a file of questions, rewritten as our own items.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

use super::answer_type::AnswerType;
use super::entry::Entry;
use crate::files::heading_key;
use crate::notices::quoted;
use crate::{Context, join};

/// These are the names of a prompt and of a key, our own first.
pub const PROMPTS: &str = "context|question|prompt|input|query|problem";
pub const KEYS: &str =
    "answer|label|target|gold|correct|correct_answer|answer_key|answer_index|answer_idx";

const LISTS: &str = "choices|options|endings";

/// A series of columns is one of these and then a letter or a number, such as `A` or `option_1`.
const STEMS: [&str; 3] = ["", "option", "choice"];

/// The further columns that stand for the parts of an item.
#[derive(Default)]
struct Shape {
    prompt: Option<String>,
    key: Option<String>,
    /// One list, or a series.
    choices: Vec<String>,
}

/// Returns a notice of how the file was read, unless it is in our own shape.
pub fn recognize(file: &str, entries: &mut [Entry]) -> Result<Option<String>> {
    let mut shape = Shape::of(file, entries)?;
    for entry in entries.iter_mut() {
        let mut take = |name: &Option<String>| text(&entry.extras.remove(name.as_ref()?)?);
        let (prompt, key) = (take(&shape.prompt), take(&shape.key));
        entry.context = entry.context.take().or(prompt.map(Context::Text));
        entry.answer = entry.answer.take().or(key);
    }
    let lists = Vec::from_iter(entries.iter().map(|entry| shape.choices_of(entry)));
    let keys = entries.iter().zip(&lists).filter(|(_, choices)| !choices.is_empty());
    let keys = keys.filter_map(|(entry, choices)| Some((entry.answer.as_deref()?, &choices[..])));
    let fits = |way: AnswerType| {
        keys.clone().filter(|(key, choices)| way.find(key, choices).is_some()).count()
    };
    let (count, is_ours) = (keys.clone().count(), shape.prompt.is_none() && shape.key.is_none());
    let answer_type = match AnswerType::infer(keys.clone()) {
        // Our own shape has always meant the text, and gets a notice if that is in doubt.
        _ if is_ours && shape.choices.is_empty() && fits(AnswerType::Text) == count => {
            return Ok(None);
        }
        Ok(way) => way,
        Err(ways) => bail!(shape.ambiguity(file, entries, ways)),
    };
    // Where the prompt shows the choices itself, or the keys are not about them, they are conditions.
    let is_shown = |(entry, choices): (&Entry, &Vec<String>)| {
        choices.iter().all(|choice| {
            entry.context.iter().flat_map(Context::texts).any(|own| own.contains(choice.trim()))
        })
    };
    if is_ours
        && (2 * fits(answer_type) <= count
            || (!shape.choices.is_empty() && entries.iter().zip(&lists).all(is_shown)))
    {
        return Ok(None);
    }
    shape.choices.retain(|_| count > 0);
    for (entry, choices) in entries.iter_mut().zip(lists) {
        shape
            .rewrite(entry, choices, answer_type)
            .map_err(|error| anyhow!("{}: {error}", entry.place))?;
    }
    Ok(Some(shape.notice(file, (count > 0).then_some(answer_type))))
}

impl Shape {
    fn of(file: &str, entries: &[Entry]) -> Result<Self> {
        let names = BTreeSet::from_iter(entries.iter().flat_map(|entry| entry.extras.keys()));
        let one_of = |known: &str, part: &str, is_missing: fn(&Entry) -> bool| {
            let is_known =
                |name: &&&String| known.split('|').any(|own| heading_key(own) == heading_key(name));
            let found = Vec::from_iter(
                names.iter().filter(is_known).filter(|_| entries.iter().all(is_missing)),
            );
            if let Some(names) = quoted(&found).filter(|_| found.len() > 1) {
                let first = found[0];
                bail!(
                    "in {file}, the {part} could be in any of {names}; rename the others, or say which in a definition \
                     such as this, in a .toml file beside it:\n{}\n{part} = \"{{{{ {first} }}}}\"",
                    data_line(file)
                );
            }
            Ok(found.first().map(|name| name.to_string()))
        };
        let series = |stem: &str, marks: &str| {
            let named =
                |mark| names.iter().find(|name| heading_key(name) == format!("{stem}{mark}"));
            Some(Vec::from_iter(marks.chars().map_while(named).map(|name| name.to_string())))
                .filter(|own| own.len() > 1)
        };
        let series = STEMS.into_iter().find_map(|stem| {
            ["abcdefghijklmnop", "0123456789", "123456789"]
                .into_iter()
                .find_map(|marks| series(stem, marks))
        });
        let lacks_choices = |entry: &Entry| entry.choices.is_empty();
        let list = one_of(LISTS, "choices", lacks_choices)?.map(|name| vec![name]);
        Ok(Self {
            prompt: one_of(PROMPTS, "prompt", |entry| entry.context.is_none())?,
            key: one_of(KEYS, "answer", |entry| entry.answer.is_none())?,
            choices: list
                .or(series.filter(|_| entries.iter().all(lacks_choices)))
                .unwrap_or_default(),
        })
    }

    /// A gap stays in the list as an empty choice, since later letters would otherwise shift.
    fn choices_of(&self, entry: &Entry) -> Vec<String> {
        let cell = |value: Option<&Value>| value.and_then(text).unwrap_or_default();
        let mut choices = match &self.choices[..] {
            [] => return entry.choices.values().cloned().collect(),
            [list] => {
                listed(entry.extras.get(list)).into_iter().map(|own| cell(Some(own))).collect()
            }
            series => Vec::from_iter(series.iter().map(|name| cell(entry.extras.get(name)))),
        };
        while choices.pop_if(|last| last.is_empty()).is_some() {}
        choices
    }

    fn rewrite(
        &self,
        entry: &mut Entry,
        mut choices: Vec<String>,
        answer_type: AnswerType,
    ) -> Result<()> {
        let Some(key) = entry.answer.clone() else { return Ok(()) };
        if choices.is_empty() {
            if let Some(names) = quoted(&self.choices) {
                bail!(
                    "it has no list of choices in {names}; fill it in, in JSON or as columns A, B and so on"
                );
            }
            return Ok(());
        }
        if answer_type != AnswerType::Text && entry.lacks_a_choice() {
            bail!(
                "a choice is empty, so {} cannot name the later ones; fill it in",
                answer_type.meaning()
            );
        }
        let right = answer_type
            .right_choices(&[vec![key], std::mem::take(&mut entry.aliases)].concat(), &choices)?;
        let is_joined =
            |prompt: &str| prompt.ends_with(char::is_whitespace) || join::takes_no_space(prompt);
        let is_renamed = self.prompt.is_some() || !self.choices.is_empty();
        if is_renamed && matches!(&entry.context, Some(Context::Text(prompt)) if !is_joined(prompt))
        {
            let bare = choices
                .iter_mut()
                .filter(|own| !own.is_empty() && !own.starts_with(char::is_whitespace));
            bare.for_each(|choice| choice.insert(0, ' '));
        }
        entry.aliases = right.iter().map(|&index| choices[index].clone()).collect();
        entry.answer = Some(entry.aliases.remove(0));
        entry.choices = choices.into_iter().enumerate().collect();
        entry.extras.retain(|name, _| !self.choices.contains(name));
        if answer_type != AnswerType::Text {
            // Such a file was not written for free answers.
            entry.max_tokens.get_or_insert(0);
        }
        Ok(())
    }

    fn notice(&self, file: &str, answer_type: Option<AnswerType>) -> String {
        let parts = [
            quoted(&self.prompt)
                .map(|name| format!("{name} is the prompt, with nothing around it")),
            quoted(&self.choices).map(|names| {
                format!("the choices are in {names}, and follow the prompt after a space")
            }),
            quoted(&self.key).map(|name| format!("{name} is the answer")),
            answer_type.map(|own| format!("each answer is {}", own.meaning())),
        ];
        let parts = Vec::from_iter(parts.into_iter().flatten()).join("; ");
        format!("{file} is read so: {parts}. A definition in TOML can ask it in another way")
    }

    fn ambiguity(&self, file: &str, entries: &[Entry], [one, other]: [AnswerType; 2]) -> String {
        let template = |name: &str| format!("\"{{{{ {name} }}}}\"");
        let numbers =
            Vec::from_iter(entries[0].choices.keys().map(|number| format!("choice{number}")));
        let choices = match &self.choices[..] {
            [] if entries[0].lists_its_choices => template("choices"),
            [list] if entries[0].extras.get(list).is_some_and(|own| own.get("text").is_some()) => {
                template(&format!("{list}.text"))
            }
            [list] => template(list),
            series => {
                let names = if series.is_empty() { &numbers[..] } else { series };
                format!(
                    "[{}]",
                    Vec::from_iter(
                        names.iter().map(|name| template(&name.replace([' ', '-'], "_")))
                    )
                    .join(", ")
                )
            }
        };
        let prompt = self.prompt.as_deref().unwrap_or("context");
        let is_spaced = entries[0].lists_its_choices && self.prompt.is_none();
        let lines = [
            Some(data_line(file)),
            (prompt != "question").then(|| format!("prompt = {}", template(prompt))),
            Some(format!("choices = {choices}")),
            is_spaced.then(|| "separator = \"\"".into()),
            self.key.as_deref().map(|name| format!("answer = {}", template(name))),
            Some(format!("answer_type = \"{}\"  # or \"{}\"", one.key(), other.key())),
        ];
        format!(
            "in {file}, each answer could be {} or {}; say which in a .toml file beside it, and pass that as the task:\n{}",
            one.meaning(),
            other.meaning(),
            Vec::from_iter(lines.into_iter().flatten()).join("\n")
        )
    }
}

/// Takes a list, ARC's table of `text` and `label`, or a table whose keys are the letters in order.
fn listed(value: Option<&Value>) -> Vec<&Value> {
    let is_in_order = |labels: Vec<Option<&str>>| {
        let is_nth = |(index, label): (usize, Option<&str>)| {
            [AnswerType::Letter, AnswerType::Number].iter().any(|way| {
                way.find(label.unwrap_or_default(), &vec![String::new(); index + 1]) == Some(index)
            })
        };
        labels.into_iter().enumerate().all(is_nth)
    };
    match value {
        Some(Value::Array(list)) => list.iter().collect(),
        Some(Value::Object(table)) => match (table.get("text"), table.get("label")) {
            (Some(Value::Array(texts)), Some(Value::Array(labels)))
                if is_in_order(labels.iter().map(Value::as_str).collect()) =>
            {
                texts.iter().collect()
            }
            _ if is_in_order(table.keys().map(|key| Some(key.as_str())).collect()) => {
                table.values().collect()
            }
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn data_line(file: &str) -> String {
    format!(
        "data = {}",
        Value::from(Path::new(file).file_name().unwrap_or_default().to_string_lossy())
    )
}
