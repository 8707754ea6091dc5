//! Grading answers that were recorded elsewhere.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{
    Answers, Failure, Finish, Generation, Recorded, Recording, Setup, Source, Task, Trial, files,
};

/// A generator never ends, so the search for an id stops after this many episodes without any.
const PATIENCE: usize = 20_000;

/// Grades JSON Lines, or one of the authors' files. Returns each answered episode's index and
/// trials, and sets the source to the one that the answers belong to.
pub fn grade(task: &dyn Task, path: &Path, setup: &mut Setup) -> Result<Vec<(usize, Vec<Trial>)>> {
    let publishes = task.info().sources.contains(&Source::Published);
    let answers = match json_lines(path)? {
        Some(recording) => {
            let mark = Source::Published.id("");
            if publishes
                && !recording.is_empty()
                && recording.keys().all(|id| id.starts_with(&mark))
            {
                setup.source = Source::Published;
            }
            Answers::Replies(recording)
        }
        None => {
            setup.source = Source::Published;
            task.authors_answers(path, setup)?
        }
    };
    let graded = match answers {
        Answers::Replies(recording) => replay(task, path, setup, recording)?,
        Answers::Graded(graded) => graded,
    };
    ensure!(!graded.is_empty(), "{} holds no answers; pass another --answers", path.display());
    Ok(graded)
}

fn replay(
    task: &dyn Task,
    path: &Path,
    setup: &Setup,
    mut recording: Recording,
) -> Result<Vec<(usize, Vec<Trial>)>> {
    let (mut graded, mut last_found) = (Vec::new(), 0);
    for (index, mut episode) in setup.episodes(task)?.all.enumerate() {
        if recording.is_empty() || index > last_found + PATIENCE {
            break;
        }
        let trials = episode.replay(&recording);
        trials.iter().for_each(|trial| _ = recording.remove(&trial.id));
        if !trials.is_empty() {
            graded.push((index, trials));
            last_found = index;
        }
    }
    if let Some(first) = recording.keys().min() {
        bail!(
            "{} has {} ids that no {} item of {} has, such as '{first:.80}'; pass the --task, --source \
             and --materials that the items were exported with",
            path.display(),
            recording.len(),
            setup.source.name(),
            task.info().name
        );
    }
    Ok(graded)
}

/// Returns `None` if the path is something else, such as one of the authors' files.
fn json_lines(path: &Path) -> Result<Option<Recording>> {
    if path.is_dir() {
        return Ok(None);
    }
    let (bytes, shown) = (files::read(path)?, path.display().to_string());
    let by_name = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("jsonl"));
    let text = match files::decode(&shown, &bytes) {
        Ok(text) if by_name || opens_with_an_id(&text) => text,
        Err(error) if by_name => return Err(error),
        _ => return Ok(None),
    };
    let mut recording = Recording::new();
    for (number, line) in files::json_lines(&shown, &text)? {
        let (id, recorded) = parse_line(line).map_err(|cause| {
            anyhow!("line {number} of {shown}: {cause}; write each line as {{\"id\": .., \"response\": ..}}")
        })?;
        if recording.insert(id.clone(), recorded).is_some() {
            bail!(
                "line {number} of {shown} answers '{id:.80}' again; keep one answer to each item"
            );
        }
    }
    Ok(Some(recording))
}

fn opens_with_an_id(text: &str) -> bool {
    #[derive(Deserialize)]
    struct Line {
        #[serde(rename = "id")]
        _id: IgnoredAny,
    }
    let first = text.trim_start().lines().next().unwrap_or_default();
    first.starts_with('{') && serde_json::from_str::<Line>(first).is_ok()
}

/// Also takes what `corvid score` prints for a generation.
fn parse_line(line: &str) -> Result<(String, Recorded)> {
    #[derive(Deserialize)]
    struct Line {
        id: files::Text,
        #[serde(alias = "text", default, deserialize_with = "present")]
        response: Option<Option<files::Text>>,
        choice: Option<files::Text>,
        finish: Option<String>,
        error: Option<String>,
    }
    /// Tells a null from a missing field.
    fn present<'de, D: serde::Deserializer<'de>>(
        field: D,
    ) -> Result<Option<Option<files::Text>>, D::Error> {
        Option::deserialize(field).map(Some)
    }
    let Line { id, response, choice, finish, error } = serde_json::from_str(line)
        .map_err(|cause| anyhow!(cause.to_string().replace("at line 1 column", "at column")))?;
    let finish = if finish.as_deref() == Some("length") { Finish::Length } else { Finish::Eos };
    let reply = match (response, error) {
        (Some(Some(text)), _) => Ok(Generation { text: text.0, finish }),
        (_, Some(cause)) => Err(Failure::Other(cause)),
        (Some(None), None) => Err(Failure::Other("no response was recorded".into())),
        (None, None) => bail!("it has no 'response'"),
    };
    Ok((id.0, Recorded { reply, choice: choice.map(|choice| choice.0) }))
}
