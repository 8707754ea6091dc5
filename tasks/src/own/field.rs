//! What a heading, or a key in JSON, means.

use anyhow::{Result, bail};
use strsim::damerau_levenshtein;

use crate::files::heading_key;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Field {
    Task,
    Id,
    Context,
    Messages,
    Answer,
    Aliases,
    Alias(usize),
    Choices,
    Choice(usize),
    Scoring,
    Stop,
    MaxTokens,
    /// Any other name is a condition, or a label.
    Extra,
}

/// The names that other tools give to what changes a score, each with what to do here.
const FOREIGN: [(&[&str], &str); 7] = [
    (&["maxnewtokens", "maxgentoks", "maxoutputtokens", "maxcompletiontokens"], "write max_tokens"),
    (
        &["stops", "until", "stopsequence", "stopsequences", "stopstring", "stopstrings"],
        "write stop",
    ),
    (
        &["system", "systemprompt", "systemmessage", "systeminstruction"],
        "put its text into the context, or in JSON into messages with the role system",
    ),
    (
        &["regex", "regexp", "regexpattern", "answerregex", "answerpattern", "outputregex"],
        "an answer is compared as it is, so end it with stop, and give other right texts as aliases",
    ),
    (
        &["answers", "correctanswers", "acceptedanswers", "alias"],
        "give one answer, and the other right texts as aliases, or alias1, alias2 and so on",
    ),
    (&["dosample", "topp"], "answers are greedy, so remove it"),
    (&["ignorecase", "casesensitive"], "letter case counts, so give other spellings as aliases"),
];

/// The names that other tools give to a prompt, or to a part of one.
const PROMPT_PARTS: [&str; 8] =
    ["question", "prompt", "input", "query", "instruction", "instructions", "passage", "problem"];

/// No slip of the keys is longer than this, and longer names are slow to compare.
const LONGEST_SLIP: usize = 16;

impl Field {
    /// Refuses a name that was surely meant as a setting, rather than take it for a condition.
    pub fn named(name: &str) -> Result<Self> {
        let key = heading_key(name);
        let number_after = |word| key.strip_prefix(word)?.parse().ok();
        let numbered =
            number_after("choice").map(Self::Choice).or(number_after("alias").map(Self::Alias));
        Ok(match key.as_str() {
            "task" => Self::Task,
            "id" => Self::Id,
            "context" => Self::Context,
            "messages" => Self::Messages,
            "answer" => Self::Answer,
            "aliases" => Self::Aliases,
            "choices" => Self::Choices,
            "scoring" => Self::Scoring,
            "stop" => Self::Stop,
            "maxtokens" => Self::MaxTokens,
            _ => match (numbered, advice_on(&key)) {
                (Some(field), _) => field,
                (_, Some(advice)) => {
                    bail!("'{name:.80}' {advice}; or rename it, if it is a condition")
                }
                (None, None) => Self::Extra,
            },
        })
    }
}

fn advice_on(key: &str) -> Option<String> {
    let is_slip_of =
        |key: &str, word| key.len() <= LONGEST_SLIP && damerau_levenshtein(key, word) <= 1;
    let unnumbered = key.trim_end_matches(|c: char| c.is_ascii_digit() || ".#".contains(c));
    let is_of_a_series =
        key.strip_prefix("choice").is_some_and(|mark| matches!(mark.as_bytes(), [b'a'..=b'p']));
    if !is_of_a_series && (is_slip_of(unnumbered, "choice") || is_slip_of(unnumbered, "choices")) {
        return Some("looks like a choice; name the choices choice1, choice2 and so on, or list them in JSON as choices".into());
    }
    let slips = [("maxtokens", "write max_tokens"), ("scoring", "write scoring")];
    let slip = slips.into_iter().find(|(word, _)| is_slip_of(key, word)).map(|(_, fix)| fix);
    let foreign = FOREIGN.into_iter().find(|(names, _)| names.contains(&key)).map(|(_, fix)| fix);
    Some(format!("is not a setting; {}", slip.or(foreign)?))
}

pub fn names_a_prompt_part(name: &str) -> bool {
    PROMPT_PARTS.contains(&heading_key(name).as_str())
}
