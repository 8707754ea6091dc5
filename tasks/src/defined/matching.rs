//! How an answer is found in a free reply, and made comparable with the key.

use regex::Regex;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Debug, Clone)]
pub struct Pattern(Regex);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Extraction {
    pattern: Pattern,
    #[serde(default)]
    which: Which,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Which {
    #[default]
    First,
    Last,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Normalization {
    remove: Vec<Pattern>,
    lowercase: bool,
}

impl Extraction {
    /// Returns the match's first group that holds anything, or the whole match if it has no groups.
    pub fn find<'a>(&self, reply: &'a str) -> Option<&'a str> {
        let mut matches = self.pattern.0.captures_iter(reply);
        let found = match self.which {
            Which::First => matches.next(),
            Which::Last => matches.last(),
        }?;
        let mut groups = found.iter().skip(usize::from(found.len() > 1)).flatten();
        Some(groups.find(|group| !group.is_empty())?.as_str().trim())
    }
}

impl Normalization {
    pub fn apply(&self, text: &str) -> String {
        let remove =
            |text: String, Pattern(pattern): &Pattern| pattern.replace_all(&text, "").into();
        let kept = self.remove.iter().fold(text.trim().to_owned(), remove);
        if self.lowercase { kept.trim().to_lowercase() } else { kept.trim().into() }
    }
}

/// Returns the last line of the library's message, which is the cause.
pub fn compile(pattern: &str) -> Result<Regex, String> {
    Regex::new(pattern).map_err(|error| {
        let cause = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        format!("'{pattern:.80}' is no regular expression ({cause}); mend it")
    })
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        compile(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.as_str())
    }
}
