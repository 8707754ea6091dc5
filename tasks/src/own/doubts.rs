//! What is allowed in an item, but is more often a mistake.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::is_nfc;

use super::keys::{as_replied, fewest_tokens, holds_a_stop};
use crate::Item;

const REPEATED_CHOICE: &str = "two choices are the same, so the item is easier than it looks; \
                               change one";
const REPEATED_ITEM: &str = "an earlier item has the same prompt and choices, and intervals take \
                             the two for independent; remove one";
const EMPTY_PROMPT: &str = "the prompt is empty; fill it in";
const EMPTY_ANSWER: &str = "the answer is empty, so only an empty reply is right; fill it in";
const LONG_ANSWER: &str = "the answer needs more tokens than max_tokens allows, so no reply can be \
                           right; raise max_tokens";
const STOPPED: &str = "the answer holds its stop string, by default a newline, so no reply can \
                       equal it; set another stop, or max_tokens to 0 to score only choices";
const ESCAPED_STOP: &str = "a stop string holds a backslash and a letter, not a newline or a tab; \
                            write the character itself";
const MANGLED: &str = "an answer or a choice looks like what a spreadsheet or pandas makes of a \
                       value, such as 2-Jan for 1/2, 1.2E+11, 4.0, TRUE, nan or #NAME?; it is used \
                       as it stands, so check it, and keep such columns as text";
const LISTED: &str = "the answer looks like a list, but is read as one text; give the other right \
                      texts as aliases, or alias1, alias2 and so on";
const GARBLED: &str = "it holds text such as Ã© or �, which comes of reading a file in the wrong \
                       encoding; restore the characters";
const INVISIBLE: &str = "the answer holds an invisible character, a no-break space or an accent \
                         apart from its letter, which a reply that looks the same will lack; type \
                         it again";
const DISGUISED: &str = "the prompt or a choice holds an invisible character or a no-break space, \
                         which is sent and changes its tokens; remove any that is not meant";
const CUT_NUMBER: &str = "the answer is a number and the stop can be part of one, so that 5.5 or \
                          5,000 would pass for 5; set another stop";
const ALL_RIGHT: &str = "every choice is right, so the item cannot be failed; add a wrong one";
const CHAT_AS_TEXT: &str = "the context looks like a chat in JSON, but is sent as plain text; write \
                            the task in JSON, with that list as messages";
const PLACEHOLDER: &str = "the context holds a column's name in braces, and is sent as it is; \
                           write the column's text in its place";

/// Joiners are not among these, since Persian, Indic scripts and emoji are written with them.
const INVISIBLE_CHARACTERS: [char; 8] =
    ['\u{a0}', '\u{ad}', '\u{200b}', '\u{200e}', '\u{200f}', '\u{202f}', '\u{2060}', '\u{feff}'];

static CHAT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^\s*(\{\s*["']messages["']\s*:\s*)?\[\s*\{\s*["'](role|content)["']"#)
        .expect("the pattern is valid")
});

static NAME_IN_BRACES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{ *([^{}]{1,40}?) *\}").expect("the pattern is valid"));

static SPREADSHEET_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    let month = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)";
    let forms = [
        r"#(NAME\?|VALUE!|REF!|DIV/0!|NUM!|NULL!|N/A|ERROR!|###+)|Err:[0-9]{3}|TRUE|FALSE|nan|NaN",
        r#"-?[0-9]([.,][0-9]+)?E[+-][0-9]{2}|-?[0-9]+\.0|-?[0-9]+\.[0-9]{15,}|=".*"|'[-+=0-9][^']*"#,
        &format!("[0-9]{{1,2}}[-.] ?{month}(-[0-9]{{2}})?|{month}-[0-9]{{2}}|.* 00:00:00"),
    ];
    Regex::new(&format!("^({})$", forms.join("|"))).expect("the pattern is valid")
});

static WRONG_ENCODING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("[ÃÂ][\u{a0}-\u{bf}]|â€|\u{fffd}").expect("the pattern is valid"));

/// Returns the doubts about each item in turn.
pub fn of_each(items: &[Item]) -> impl Iterator<Item = Vec<&'static str>> {
    let mut asked = HashSet::new();
    items.iter().map(move |item| {
        let is_new = asked.insert((Vec::from_iter(item.context.texts()), &item.choices));
        about(item).chain((!is_new).then_some(REPEATED_ITEM)).collect()
    })
}

/// Returns those that one item gives by itself.
pub fn about(item: &Item) -> impl Iterator<Item = &'static str> + use<> {
    checks(item).into_iter().filter_map(|(doubt, holds)| holds.then_some(doubt))
}

fn checks(item: &Item) -> [(&'static str, bool); 15] {
    let Item { context, choices, stop, max_tokens, .. } = item;
    let (answer, is_free) = (item.answer.trim(), *max_tokens > 0);
    let distinct = HashSet::<_>::from_iter(choices.iter().map(|choice| choice.trim()));
    let values = || item.right_answers().chain(choices);
    let is_too_long = |key: &String| fewest_tokens(as_replied(key, stop)) > *max_tokens;
    let is_escaped = |stop: &String| ["\\n", "\\t", "\\r"].iter().any(|mark| stop.contains(mark));
    let is_disguised = |key: &String| key.trim().contains(INVISIBLE_CHARACTERS) || !is_nfc(key);
    let is_number = as_replied(answer, stop).parse::<i128>().is_ok();
    [
        (REPEATED_CHOICE, distinct.len() < choices.len()),
        (EMPTY_PROMPT, context.texts().all(|text| text.trim().is_empty())),
        (EMPTY_ANSWER, choices.is_empty() && as_replied(answer, stop).is_empty()),
        (LONG_ANSWER, is_free && item.right_answers().all(is_too_long)),
        (STOPPED, holds_a_stop(item)),
        (ESCAPED_STOP, is_free && stop.iter().any(is_escaped)),
        (MANGLED, values().any(|value| SPREADSHEET_VALUE.is_match(value.trim()))),
        (LISTED, choices.is_empty() && is_a_list(answer)),
        (GARBLED, context.texts().chain(values()).any(|text| WRONG_ENCODING.is_match(text))),
        (INVISIBLE, is_free && item.right_answers().all(is_disguised)),
        (DISGUISED, context.texts().chain(choices).any(|text| text.contains(INVISIBLE_CHARACTERS))),
        (CUT_NUMBER, is_free && is_number && stop.iter().any(|stop| stop == "." || stop == ",")),
        (ALL_RIGHT, !choices.is_empty() && choices.iter().all(|own| item.accepts_choice(own))),
        (CHAT_AS_TEXT, context.texts().any(|text| CHAT.is_match(text))),
        (PLACEHOLDER, has_a_placeholder(item)),
    ]
}

fn has_a_placeholder(Item { context, condition, .. }: &Item) -> bool {
    let mut names = context.texts().flat_map(|text| NAME_IN_BRACES.captures_iter(text));
    names.any(|name| {
        condition.contains_key(&name[1]) || condition.contains_key(&name[1].to_lowercase())
    })
}

/// Tells whether the text is a list of strings, as JSON or Python writes one.
pub fn is_a_list(text: &str) -> bool {
    ['\'', '"'].into_iter().any(|quote| {
        let inside = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        inside.is_some_and(|inside| inside.starts_with(quote) && inside.ends_with(quote))
    })
}
