//! The authors' marks for GPT-3 and GPT-4. They kept no replies.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::SETS;
use super::comparison::{CELLS, Comparison};
use crate::files::{Row, Table};
use crate::{Answers, Outcome, Source, Trial};

const MARK: &str = "correct_pred";
const NEAR: &str = "analogy_vs_similarity";

/// Takes `gpt4_data.csv`, or `human_vs_gpt3_data.csv`, whose people are passed over.
pub fn marks(path: &Path) -> Result<Answers> {
    let table = Table::open(path, &["prob_ID", MARK, NEAR])?;
    let mut trials = BTreeMap::new();
    for row in table.rows() {
        if row.get("human_vs_gpt")?.trim() == "0" {
            continue;
        }
        let set = row.get("prob_ID")?.trim().parse().ok().filter(|set| (1..=SETS).contains(set));
        let set = set.ok_or_else(|| row.error(format!("write a prob_ID from 1 to {SETS}")))?;
        let as_a = (set - 1) * CELLS.len() + 2 * usize::from(bit(row, NEAR)?);
        // GPT-3's file has no column for the order. Its trials with the key A come first.
        let is_b = match row.get("correct_AB")? {
            "" => trials.contains_key(&as_a),
            _ => bit(row, "correct_AB")?,
        };
        let episode = as_a + usize::from(is_b);
        let comparison =
            Comparison { set, cell: CELLS[episode % CELLS.len()], are_the_papers: true };
        let mut trial = Trial::unanswered(&comparison.item(String::new(), ""));
        let right = bit(row, MARK)?;
        trial.id = Source::Published.id(&trial.id);
        (trial.outcome, trial.correct) = (Some(Outcome::of(right)), Some(right));
        trial.flag("marked_by_the_authors");
        if trials.insert(episode, vec![trial]).is_some() {
            return Err(row.error("it marks a trial again; keep one model's marks in the file"));
        }
    }
    Ok(Answers::Graded(trials.into_iter().collect()))
}

fn bit(row: Row, column: &str) -> Result<bool> {
    match row.get(column)?.trim() {
        "0" => Ok(false),
        "1" => Ok(true),
        other => Err(row.error(format!("'{column}' is {other:?}; write 0 or 1"))),
    }
}
