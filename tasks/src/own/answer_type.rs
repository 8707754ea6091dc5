//! The ways in which a key names the right choice.

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::keys::Labelling;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnswerType {
    Text,
    Letter,
    Index,
    Number,
    /// A list has a 1 or a 0 for each choice.
    Mask,
}

impl AnswerType {
    pub fn key(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn meaning(self) -> &'static str {
        match self.labelling() {
            Some(labelling) => labelling.name(),
            None if self == Self::Mask => "a list of 0 and 1",
            None => "a choice's own text",
        }
    }

    fn labelling(self) -> Option<Labelling> {
        match self {
            Self::Letter => Some(Labelling::Letters),
            Self::Index => Some(Labelling::FromZero),
            Self::Number => Some(Labelling::FromOne),
            Self::Text | Self::Mask => None,
        }
    }

    pub fn find(self, key: &str, choices: &[String]) -> Option<usize> {
        match self.labelling() {
            Some(labelling) => labelling.index(key, choices.len()),
            None => (choices.iter().position(|own| own == key))
                .or_else(|| choices.iter().position(|own| own.trim() == key.trim())),
        }
    }

    /// Returns the type that fits the most keys, or two that fit them all and mean other choices.
    pub fn infer<'a>(
        keys: impl Iterator<Item = (&'a str, &'a [String])> + Clone,
    ) -> Result<Self, [Self; 2]> {
        let read = |way: Self| keys.clone().map(move |(key, choices)| way.find(key, choices));
        let counts = [Self::Text, Self::Letter, Self::Index, Self::Number]
            .map(|way| (way, read(way).flatten().count()));
        let most = counts.iter().map(|&(_, count)| count).max();
        let mut fitting =
            counts.into_iter().filter(|&(_, count)| Some(count) == most).map(|(way, _)| way);
        let first = fitting.next().unwrap_or(Self::Text);
        fitting
            .find(|&other| read(other).all(|own| own.is_some()) && read(other).ne(read(first)))
            .map_or(Ok(first), |other| Err([first, other]))
    }

    /// Returns the indices of the right choices, of which there is at least one.
    pub fn right_choices(self, keys: &[String], choices: &[String]) -> Result<Vec<usize>> {
        let mut right = Vec::new();
        for (index, key) in keys.iter().enumerate() {
            match (self, key.as_str()) {
                (Self::Mask, "1" | "true") => right.push(index),
                (Self::Mask, "0" | "false") => {}
                _ => match self.find(key, choices).filter(|_| self != Self::Mask) {
                    Some(found) => right.extend((!right.contains(&found)).then_some(found)),
                    None => bail!(
                        "the answer '{key:.80}' is none of its {} choices, where it should be {}; mend it",
                        choices.len(),
                        self.meaning()
                    ),
                },
            }
        }
        let is_whole = self != Self::Mask || keys.len() == choices.len();
        ensure!(
            is_whole && !right.is_empty(),
            "the answer must mark each choice with 0 or 1, and at least one with 1"
        );
        Ok(right)
    }
}
