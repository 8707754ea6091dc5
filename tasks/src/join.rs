//! Where a prompt meets its answer. A space too few or too many there changes every token after it.

use crate::{Context, Request};

const GLUED: &str = "no space parts the context from a choice, so they are scored as one word; \
                     start each choice with a space, unless it completes a word";
const DOUBLED: &str = "the context ends with a space and a choice starts with one, so two are \
                       scored; remove the context's";
const UNEVEN: &str = "only some choices start or end with white space, which can decide between \
                      them; write them all alike";
const TRAILING: &str = "the context ends with a space, which models expect as part of the next \
                        word and answer badly; remove it";
const ANSWERED: &str = "the last message is the assistant's, and the model is asked for a further \
                        reply; remove it if it is the answer";
const ROLE: &str = "a role is not system, user or assistant, and a chat template may drop its \
                    message; rename it";

impl Request {
    /// Returns the reasons that the model may not see what was meant, each with its fix.
    pub fn doubts(&self) -> Vec<&'static str> {
        match self {
            Self::Perplexity { .. }
            | Self::Loglikelihood { .. }
            | Self::Truncated(_)
            | Self::Think { .. }
            | Self::After { .. } => Vec::new(),
            Self::Score { context, choices } => doubts(context, choices, false),
            Self::Generate { context, .. } => doubts(context, &[], true),
        }
    }
}

pub fn doubts(context: &Context, choices: &[String], generates: bool) -> Vec<&'static str> {
    let edges = |choice: &String| {
        [choice.starts_with(char::is_whitespace), choice.ends_with(char::is_whitespace)]
    };
    let is_uneven = choices.iter().any(|choice| edges(choice) != edges(&choices[0]));
    let checks = match context {
        Context::Text(text) => {
            let is_spaced = text.ends_with(' ');
            vec![
                (GLUED, choices.iter().any(|choice| is_glued(text, choice))),
                (DOUBLED, is_spaced && choices.iter().any(|choice| choice.starts_with(' '))),
                (TRAILING, is_spaced && generates),
            ]
        }
        Context::Chat(messages) => {
            let is_known =
                |role| ["system", "developer", "user", "assistant", "tool"].contains(&role);
            vec![
                (ANSWERED, messages.last().is_some_and(|last| last.role == "assistant")),
                (ROLE, messages.iter().any(|message| !is_known(message.role.as_str()))),
            ]
        }
    };
    let checks = checks.into_iter().chain([(UNEVEN, is_uneven)]);
    checks.filter_map(|(doubt, holds)| holds.then_some(doubt)).collect()
}

fn is_glued(context: &str, choice: &str) -> bool {
    let ends_a_word = |last| is_spaced_script(last) || ".,:;?!=)".contains(last);
    let starts_a_word = |first| is_spaced_script(first) || "($-\"".contains(first);
    context.ends_with(ends_a_word) && choice.starts_with(starts_a_word)
}

/// Tells whether text that ends so is continued without a space.
pub fn takes_no_space(context: &str) -> bool {
    context.ends_with(|last| "([{“‘$".contains(last) || is_unspaced_script(last))
}

fn is_spaced_script(character: char) -> bool {
    character.is_alphanumeric() && !is_unspaced_script(character)
}

/// Thai, Lao, Burmese, Khmer, Chinese and Japanese put no space between words.
fn is_unspaced_script(character: char) -> bool {
    matches!(character,
        '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}'
        | '\u{3001}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ff00}'..='\u{ff9f}')
}
