//! The author's prompt files and response files.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::NAME;
use super::puzzle::{CANDIDATES, Puzzle};
use crate::{Published, Recorded, Recording, Source, files};

/// This mark ends the line of the answer.
const MARK: &str = " <<LEFTOVER>>";

const RESPONSE: &str = "pick_response_";

/// Reads the puzzles in the order of their numbers. Only the entries are taken from each prompt.
pub fn puzzles(published: &Published) -> Result<Vec<Puzzle>> {
    let mut puzzles = BTreeMap::new();
    for (name, bytes) in published.folder(NAME, "v1/pick/")? {
        let (number, text) = (file_number(&name, "pick_prompt_"), files::decode(&name, &bytes)?);
        let numbered = number.and_then(|number| Some((number, puzzle(number, &text)?)));
        puzzles.extend([numbered.with_context(|| format!("the published {name} is not an item"))?]);
    }
    Ok(puzzles.into_values().collect())
}

fn puzzle(number: usize, prompt: &str) -> Option<Puzzle> {
    let lists = prompt.split("\n\n").map(|paragraph| paragraph.lines().skip(1).map(String::from));
    let [examples, anti_examples, _, _, lines]: [Vec<_>; 5] =
        Vec::from_iter(lists.map(Vec::from_iter)).try_into().ok()?;
    let candidate = |line: &String| Some(line.split_once(". ")?.1.trim_end_matches(MARK).into());
    (lines.len() == CANDIDATES).then_some(Puzzle {
        id: Source::Published.id(number),
        examples,
        anti_examples,
        candidates: lines.iter().map(candidate).collect::<Option<_>>()?,
        key: lines.iter().position(|line| line.ends_with(MARK))?,
    })
}

/// Reads one model's replies, from a folder, an archive or a single file.
pub fn answers(path: &Path) -> Result<Recording> {
    let found = files::gather(path, &|name| file_number(name, RESPONSE).is_some())?;
    ensure!(
        !found.is_empty(),
        "{} is not JSON Lines and has no {RESPONSE}ID.txt; pass one model's folder or .tar.gz from \
         v1/pick_res, or a line of {{\"id\": .., \"response\": ..}} for each item",
        path.display()
    );
    let (mut recording, mut origins) = (Recording::new(), BTreeMap::new());
    for (name, bytes) in &found {
        let Some(number) = file_number(name, RESPONSE) else { continue };
        if let Some(earlier) = origins.insert(number, name) {
            bail!(
                "{} answers item {number} twice, in {earlier} and {name}; pass one model's answers",
                path.display()
            );
        }
        let text = files::decode(name, bytes)?;
        let reply = text.strip_prefix(&format!("{RESPONSE}{number}.txt\n")).unwrap_or(&text);
        recording.insert(Source::Published.id(number), Recorded::text(reply));
    }
    Ok(recording)
}

/// Returns the number in a path that ends in `<prefix><number>.txt`.
pub fn file_number(path: &str, prefix: &str) -> Option<usize> {
    path.rsplit('/').next()?.strip_prefix(prefix)?.strip_suffix(".txt")?.parse().ok()
}
