//! An item's right answers: whether they are among its choices, and whether a reply can reach them.

use anyhow::{Result, bail};

use crate::Item;

/// A way to name a choice other than by its text.
#[derive(Clone, Copy, PartialEq)]
pub enum Labelling {
    Letters,
    FromZero,
    FromOne,
}

impl Labelling {
    pub const ALL: [Self; 3] = [Self::Letters, Self::FromZero, Self::FromOne];

    /// Returns the index that a key such as `B`, `(b)` or `2` stands for among so many choices.
    pub fn index(self, key: &str, choices: usize) -> Option<usize> {
        let key = key.trim();
        let number = || key.strip_suffix(".0").unwrap_or(key).parse::<usize>().ok();
        let index = match (self, key.trim_matches(['(', ')', '.']).as_bytes()) {
            (Self::Letters, [letter]) if letter.is_ascii_alphabetic() => {
                usize::from(letter.to_ascii_lowercase() - b'a')
            }
            (Self::Letters, _) => return None,
            (Self::FromZero, _) => number()?,
            (Self::FromOne, _) => number()?.checked_sub(1)?,
        };
        (index < choices).then_some(index)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Letters => "a letter",
            Self::FromZero => "an index from 0",
            Self::FromOne => "an index from 1",
        }
    }
}

/// Returns the answer, spelled as its choice is, and the other right texts.
pub fn among(
    choices: &[String],
    answer: String,
    aliases: Vec<String>,
) -> Result<(String, Vec<String>)> {
    if choices.is_empty() {
        return Ok((answer, aliases));
    }
    let mut keys = aliases;
    keys.insert(0, answer);
    let choice_of = |key: &String| {
        let exact = choices.iter().find(|&choice| choice == key);
        exact.or_else(|| choices.iter().find(|choice| choice.trim() == key.trim()))
    };
    let found = keys.iter().enumerate().find_map(|(place, key)| Some((place, choice_of(key)?)));
    let Some((place, choice)) = found else {
        let is_label = |labelling: &Labelling| labelling.index(&keys[0], choices.len()).is_some();
        let not = match Labelling::ALL.into_iter().find(is_label) {
            Some(Labelling::Letters) => ", not its letter",
            Some(_) => ", not its index",
            None => "",
        };
        bail!(
            "the answer '{:.80}' is none of its choices; write the right choice's own text{not}",
            keys[0]
        );
    };
    keys.remove(place);
    Ok((choice.clone(), keys))
}

/// Says so if every answer could as well be a label, and some would then mean another choice.
pub fn other_reading(origin: &str, items: &[Item]) -> Option<String> {
    Labelling::ALL.into_iter().find_map(|labelling| {
        let mut example = None;
        for item in items.iter().filter(|item| !item.choices.is_empty()) {
            let labelled = &item.choices[labelling.index(&item.answer, item.choices.len())?];
            example = example.or((*labelled != item.answer).then_some((item, labelled)));
        }
        let (item, labelled) = example?;
        Some(format!(
            "in {origin}, each answer is read as a choice's own text, but could be {}, which would \
             make that of item '{:.40}' '{:.40}' and not '{:.40}'; if so, write the choices' texts",
            labelling.name(),
            item.id,
            labelled.trim(),
            item.answer.trim()
        ))
    })
}

/// Returns what a right reply holds. That is never its stop string, though a key such as `7 2]` may
/// end in one.
pub fn as_replied<'a>(key: &'a str, stop: &[String]) -> &'a str {
    let mut key = key.trim();
    while let Some(rest) = stop.iter().find_map(|stop| key.strip_suffix(stop)) {
        key = rest.trim_end();
    }
    key
}

/// Tells whether a stop string would end every free answer short of one of the item's keys.
pub fn holds_a_stop(item: &Item) -> bool {
    let holds =
        |key: &String| item.stop.iter().any(|stop| as_replied(key, &item.stop).contains(stop));
    item.max_tokens > 0 && item.right_answers().any(holds)
}

/// Returns a count that hardly any tokenizer gets below. None joins words or the two sides of a
/// mark, and few put more than three digits or two Chinese characters into a token.
pub fn fewest_tokens(text: &str) -> usize {
    let per_token = |character: char| match character {
        _ if character.is_whitespace() => None,
        _ if character.is_ascii_digit() => Some(3),
        _ if character.len_utf8() > 2 => Some(2),
        _ if character.is_alphabetic() => Some(16),
        _ => Some(8),
    };
    let sizes = Vec::from_iter(text.chars().map(per_token));
    let runs = sizes.chunk_by(|a, b| a == b);
    runs.filter_map(|run| Some(run.len().div_ceil(run[0]?))).sum()
}
