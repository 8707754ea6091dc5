//! Reading the writers' and the judges' replies.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::{ANTI_EXAMPLES, EXAMPLES, Loss, Scores, Set, assembly};
use crate::prose::one_line;
use crate::thematic::grading::complete_scores;
use crate::thematic::materials::identity;
use crate::thematic::puzzle::TOP_SCORE;

pub fn theme(reply: &str) -> Result<String, Loss> {
    tagged(reply, "theme").pop().ok_or(Loss::NoTheme)
}

pub fn set(theme: String, reply: &str) -> Result<Set, Loss> {
    let [examples, anti_examples] = ["example", "anti_example"].map(|tag| tagged(reply, tag));
    let declines = |text: &String| identity(text) == "n/a";
    if examples.iter().chain(&anti_examples).any(declines)
        || (examples.is_empty() && reply.contains("N/A"))
    {
        return Err(Loss::Declined);
    } else if examples.len() != EXAMPLES || anti_examples.len() != ANTI_EXAMPLES {
        return Err(Loss::WrongCount);
    }
    let mut seen = HashSet::new();
    let mut fresh =
        |entries: &[String]| entries.iter().filter(|e| seen.insert(identity(e))).count();
    if fresh(&examples) < EXAMPLES || fresh(&anti_examples) < assembly::NEEDED {
        return Err(Loss::RepeatedEntries);
    }
    Ok(Set { theme, examples, anti_examples })
}

/// This is stricter than the task's rule: over 24 lines, one stray tag would turn every later
/// number into a score.
pub fn scores(reply: &str) -> Result<Scores, Loss> {
    static PAIR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"<number>\s*([0-9]+)\s*(?:</\w+>\s*)?<score>\s*([0-9]+)")
            .expect("a valid pattern")
    });
    let pairs = PAIR.captures_iter(reply);
    let pairs = pairs.filter_map(|found| found[1].parse().ok().zip(found[2].parse().ok()));
    complete_scores(pairs.filter(|&(_, score)| score <= TOP_SCORE)).ok_or(Loss::Unscored)
}

/// Returns what stands between each pair of such tags, without a list's numbering. Reasoning is
/// passed over.
fn tagged(reply: &str, tag: &str) -> Vec<String> {
    static NUMBERING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[0-9]{1,2}[.)] ").expect("a valid pattern"));
    let reply = reply.rsplit("</think>").next().unwrap_or(reply);
    let (opening, closing) = (format!("<{tag}>"), format!("</{tag}>"));
    let entries = reply.split(&opening).skip(1).filter_map(|rest| rest.split_once(&closing));
    let entries = entries.map(|(entry, _)| NUMBERING.replace(&one_line(entry), "").into_owned());
    entries.filter(|entry| entry.contains(char::is_alphanumeric)).collect()
}
