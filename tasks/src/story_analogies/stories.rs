//! The story sets: ours, or those in a user's workbook.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use super::SETS;
use crate::files::{Row, Table};
use crate::notices::Notify;

/// The headings as the authors' script has them: the source, then right and wrong, near and far.
const HEADINGS: [&str; 5] = [
    "Base",
    "Literally similar story",
    "Mere-Appearance Match",
    "True Analogy Story",
    "False Analogy Story",
];

/// The rows in which the paper's workbook has its sets.
const PAPERS_ROWS: RangeInclusive<usize> = 3..=20;

#[derive(Debug, Deserialize)]
pub struct StorySet {
    pub source: String,
    /// The targets with characters and objects like the source's.
    pub near: Targets,
    pub far: Targets,
}

/// Both targets share the source's events, and the right one its causal structure too.
#[derive(Debug, Deserialize)]
pub struct Targets {
    pub right: String,
    pub wrong: String,
}

#[derive(Debug)]
pub struct Materials {
    pub sets: Vec<StorySet>,
    pub are_the_papers: bool,
}

impl Materials {
    /// Returns the bundled stories, which a model wrote.
    pub fn bundled() -> Self {
        let sets = serde_json::from_str(include_str!("stories.json"));
        Self { sets: sets.expect("the bundled stories are well formed"), are_the_papers: false }
    }

    pub fn read(path: &Path, notify: Notify) -> Result<Self> {
        let table = Table::open(path, &HEADINGS)?;
        table.notices_given(&HEADINGS).into_iter().for_each(notify);
        let mut rows = Vec::from_iter(table.rows());
        let in_place = Vec::from_iter(table.rows().filter(|row| PAPERS_ROWS.contains(&row.number)));
        let are_the_papers = in_place.len() == SETS && in_place.iter().any(is_the_printed_set);
        if are_the_papers {
            if rows.len() > SETS {
                notify(format!(
                    "{} has the paper's layout, so only rows {} to {} are read; put other stories in a file of their own",
                    path.display(),
                    PAPERS_ROWS.start(),
                    PAPERS_ROWS.end()
                ));
            }
            rows = in_place;
        } else if let [first, second, ..] = &rows[..]
            && !holds_prose(first)
            && holds_prose(second)
        {
            let cause = "it is taken for labels, and passed over; end each story with a full stop";
            notify(rows.remove(0).error(cause).to_string());
        }
        if !are_the_papers && let Some(row) = rows.iter().find(|row| is_padded(row)) {
            let cause = "a story starts or ends with white space, which is sent with it; remove it \
                         here and in any later row";
            notify(row.error(cause).to_string());
        }
        Ok(Self { sets: rows.iter().map(story_set).collect::<Result<_>>()?, are_the_papers })
    }
}

/// The paper's workbook has no published checksum, but the paper prints one of its sets.
fn is_the_printed_set(row: &Row) -> bool {
    let source = row.get(HEADINGS[0]).unwrap_or_default().to_lowercase();
    ["hawk", "hunter", "feathers"].iter().all(|word| source.contains(word))
}

/// Tells whether the row holds stories. A second row of headings does not, nor does a remark.
fn holds_prose(row: &Row) -> bool {
    let cells = HEADINGS.iter().filter_map(|heading| row.get(heading).ok());
    HashSet::<_>::from_iter(cells.filter(|text| text.contains(['.', '!', '?', '。']))).len() > 1
}

fn is_padded(row: &Row) -> bool {
    HEADINGS.iter().filter_map(|heading| row.get(heading).ok()).any(|text| text.trim() != text)
}

/// The text is not trimmed, as in the authors' script.
fn story_set(row: &Row) -> Result<StorySet> {
    let story = |heading| match row.get(heading)? {
        text if text.trim().is_empty() => {
            Err(row.error(format!("'{heading}' is empty; add its story")))
        }
        text => Ok(text.to_owned()),
    };
    let targets = |right, wrong| {
        let targets = Targets { right: story(right)?, wrong: story(wrong)? };
        if targets.right.trim() == targets.wrong.trim() {
            return Err(
                row.error(format!("'{right}' and '{wrong}' are the same story; change one"))
            );
        }
        Ok(targets)
    };
    let [source, near_right, near_wrong, far_right, far_wrong] = HEADINGS;
    Ok(StorySet {
        source: story(source)?,
        near: targets(near_right, near_wrong)?,
        far: targets(far_right, far_wrong)?,
    })
}
