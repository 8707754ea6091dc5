//! The columns that mean nothing else: which are conditions, which are labels, and which are choices
//! under another name.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, bail};
use serde_json::Value;

use super::keys::Labelling;
use crate::Item;
use crate::files::heading_key;
use crate::notices::{RESPELLED, has_respellings, quoted};

/// A column of so few values is a condition, even if each has one item.
const FEW_LEVELS: usize = 4;

/// A breakdown by more levels would outgrow the summary.
const MAX_LEVELS: usize = 1000;

pub struct Columns {
    /// The conditions that vary, the one with the fewest levels first.
    pub factors: Vec<String>,
    /// The columns that tell items apart rather than group them, in order of name.
    pub labels: Vec<String>,
    /// The conditions that some items have no level of.
    gapped: Vec<String>,
    /// The conditions with two levels that were probably meant as one.
    respelled: Vec<String>,
}

impl Columns {
    pub fn of(items: &[Item]) -> Self {
        let mut columns = BTreeMap::<&String, (HashSet<&Value>, usize)>::new();
        for (name, level) in items.iter().flat_map(|item| &item.condition) {
            let (levels, filled) = columns.entry(name).or_default();
            levels.insert(level);
            *filled += 1;
        }
        let (mut factors, mut labels) = (Vec::new(), Vec::new());
        let (mut gapped, mut respelled) = (Vec::new(), Vec::new());
        for (name, (levels, filled)) in columns {
            let count = levels.len();
            if count > MAX_LEVELS || (count > FEW_LEVELS && 10 * count > 9 * filled) {
                labels.push(name.clone());
            } else if count > 1 || filled < items.len() {
                factors.push((count, name.clone()));
                gapped.extend((filled < items.len()).then(|| name.clone()));
                respelled
                    .extend(has_respellings(levels.into_iter().map(text)).then(|| name.clone()));
            }
        }
        factors.sort();
        Self {
            factors: factors.into_iter().map(|(_, name)| name).collect(),
            labels,
            gapped,
            respelled,
        }
    }

    /// Says how the `extras` were read, since one of them may have been meant as a setting.
    pub fn notice(&self, origin: &str, extras: &BTreeSet<String>) -> Option<String> {
        let is_condition = |name: &&String| self.labels.binary_search(name).is_err();
        let conditions = quoted(extras.iter().filter(is_condition));
        let conditions = conditions.map(|names| format!("Results are broken down by {names}."));
        let labels = quoted(&self.labels).map(|names| {
            format!("With too many values for a condition, {names} only labels each trial.")
        });
        let uses = Vec::from_iter(conditions.into_iter().chain(labels)).join(" ");
        (!uses.is_empty()).then(|| {
            format!("in {origin}, further columns are neither sent nor used in grading. {uses}")
        })
    }

    /// Names the `extras` whose breakdown may not be the one that was meant.
    pub fn doubts(&self, origin: &str, extras: &BTreeSet<String>) -> Vec<String> {
        let doubts = [
            (
                &self.gapped,
                "some items have no level, and are in no group; fill in every row, \
                            since neither an empty nor a merged cell repeats the one above",
            ),
            (&self.respelled, RESPELLED),
        ];
        Vec::from_iter(doubts.into_iter().filter_map(|(names, doubt)| {
            let names = quoted(names.iter().filter(|&name| extras.contains(name)))?;
            Some(format!("in {origin}, under {names}, {doubt}"))
        }))
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Refuses columns such as A to D, or a list such as `endings`, that the answers point into.
pub fn check_no_hidden_choices(
    origin: &str,
    items: &[Item],
    extras: &BTreeSet<String>,
) -> Result<()> {
    let unchosen = Vec::from_iter(items.iter().filter(|item| item.choices.is_empty()));
    // One pass over the cells, since a file may have as many columns as rows.
    let mut votes = BTreeMap::<String, (usize, Vec<&String>)>::new();
    for item in &unchosen {
        for (stem, series) in series(item, extras) {
            if series.holds_the_answer_to(item) {
                votes.entry(stem).or_insert((0, series.names)).0 += 1;
            }
        }
    }
    let winner = votes.into_values().find(|(votes, _)| 2 * votes > unchosen.len());
    if let Some(names) = winner.and_then(|(_, names)| quoted(names)) {
        bail!(
            "in {origin}, the choices seem to be in {names}, which the model would never see; name \
             them choice1, choice2 and so on, or list them in JSON as choices, and write the right \
             one's own text as the answer"
        );
    }
    Ok(())
}

/// A list, or columns whose names differ only in a last letter or digit.
#[derive(Default)]
struct Series<'a> {
    names: Vec<&'a String>,
    texts: Vec<String>,
}

fn series<'a>(item: &'a Item, extras: &BTreeSet<String>) -> BTreeMap<String, Series<'a>> {
    let mut all = BTreeMap::<String, Series>::new();
    for (name, value) in item.condition.iter().filter(|(name, _)| extras.contains(*name)) {
        let mut stem = heading_key(name);
        let texts = match value {
            Value::Array(values) => values.iter().map(text).collect(),
            Value::Object(values) => values.values().map(text).collect(),
            _ if stem.pop().is_some_and(|last| matches!(last, 'a'..='j' | '0'..='9')) => {
                vec![text(value)]
            }
            _ => continue,
        };
        let series = all.entry(stem).or_default();
        series.names.push(name);
        series.texts.extend(texts);
    }
    all
}

impl Series<'_> {
    /// Where the prompt shows them all, a free answer is a fair way to ask.
    fn holds_the_answer_to(&self, item: &Item) -> bool {
        let count = self.texts.len();
        let is_shown = |text: &String| item.context.texts().any(|sent| sent.contains(text.trim()));
        let is_label = Labelling::ALL.iter().any(|way| way.index(&item.answer, count).is_some());
        let is_text = self.texts.iter().any(|text| text.trim() == item.answer.trim());
        count > 1 && (is_label || is_text) && !self.texts.iter().all(is_shown)
    }
}
