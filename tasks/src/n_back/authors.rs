//! The authors' result files. They hold the sequences too, and only they hold the noise.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use regex::Regex;
use serde::Deserialize;

use super::block::{Block, Cue, Kind};
use super::conversation::{Answering, Conversation};
use super::figures::{self, RUNS, Run};
use super::options::{is_forced_choice, values_of_n};
use super::scores::{DEMONSTRATIONS, PARSED};
use super::variant::Variant;
use super::{MATCH, NON_MATCH, PAPERS_N, STUDY, label};
use crate::{Answers, Message, Options, Outcome, Published, Recorded, Source, Trial, files};

#[derive(Deserialize)]
struct Entry {
    stimulus: String,
    target: String,
    /// The response is empty where the trial was never run.
    response: String,
}

struct Stored {
    number: usize,
    block: Block,
    responses: Vec<String>,
}

/// Returns the sequences of the variant's first run, with their stored labels.
pub fn blocks(variant: Variant, published: &Published, values: &[usize]) -> Result<Vec<Block>> {
    if let Some(n) = values.iter().find(|n| !PAPERS_N.contains(n)) {
        bail!("the authors made no {n}-back blocks; pass --source generated");
    }
    let path = format!("results/{}", first_run(variant)?.file());
    let stored = read(variant, &path, &published.file(STUDY, &path)?)?;
    let blocks = stored.into_iter().map(|stored| stored.block);
    Ok(blocks.filter(|block| values.contains(&block.n)).collect())
}

pub fn answers(variant: Variant, path: &Path, options: &Options) -> Result<Answers> {
    ensure!(
        !is_forced_choice(options),
        "the authors' answers were generated; leave out --forced-choice"
    );
    let (name, bytes) = pick(variant, path)?;
    let (values, mut graded) = (values_of_n(options), Vec::new());
    for stored in read(variant, &name, &bytes)? {
        let n = stored.block.n;
        let turn = values.iter().position(|&own| own == n);
        let turn =
            turn.with_context(|| format!("{name} holds {n}-back blocks; pass --n with {n}"))?;
        if stored.responses.iter().any(|response| !response.is_empty()) {
            graded.push((stored.number * values.len() + turn, stored.grade()));
        }
    }
    Ok(Answers::Graded(graded))
}

fn first_run(variant: Variant) -> Result<&'static Run> {
    let run = figures::runs_of(&variant).next();
    run.with_context(|| format!("the authors did not run {}; pass another --task", variant.name))
}

/// Returns the run that a file is named after. Its `*`, which Windows forbids, may have been
/// replaced.
fn run_of(path: &str) -> Option<&'static Run> {
    let plain = |name: &str| name.to_lowercase().replace(['*', 'x', '_', '-'], "");
    let own = plain(path.rsplit('/').next()?);
    RUNS.iter().find(|run| plain(&run.file()) == own)
}

/// Returns the one file that answers the variant, with a name to call it by.
fn pick(variant: Variant, path: &Path) -> Result<(String, Vec<u8>)> {
    let (shown, usual) = (path.display(), first_run(variant)?.file());
    let own_name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut found = files::gather(path, &|name| name == own_name || run_of(name).is_some())?;
    if path.is_file()
        && let Some(bytes) = found.remove(&*own_name)
    {
        if let Some(run) = run_of(&own_name).filter(|run| run.task != variant.name) {
            bail!("{shown} answers {0}; pass --task {0}", run.task);
        }
        return Ok((shown.to_string(), bytes));
    }
    let mut found = Vec::from_iter(found);
    found.retain(|(name, _)| run_of(name).is_some_and(|run| run.task == variant.name));
    found.dedup_by(|a, b| a.1 == b.1);
    ensure!(
        found.len() < 2,
        "{shown} holds {} runs of {}; pass one of these files by itself: {}",
        found.len(),
        variant.name,
        Vec::from_iter(found.iter().map(|(name, _)| name.as_str())).join(", ")
    );
    let (name, bytes) = found.pop().with_context(|| {
        format!(
            "{shown} holds no run of {}, such as {usual}; pass another --answers or --task",
            variant.name
        )
    })?;
    Ok((format!("{shown}/{name}"), bytes))
}

/// Reads the blocks in the order of a run's episodes.
fn read(variant: Variant, name: &str, bytes: &[u8]) -> Result<Vec<Stored>> {
    // Python writes the time of a demonstration as a bare word, which JSON does not have.
    let text = files::decode(name, bytes)?;
    files::check_json(name, &text)?;
    let text = Regex::new(r":\s*(Infinity|NaN)\b")?.replace_all(&text, ": null");
    let blocks: BTreeMap<String, Vec<Entry>> = serde_json::from_str(&text).map_err(|cause| {
        anyhow!(
            "{name} is not one of the authors' result files ({cause}); pass one, or JSON Lines of \
             {{\"id\": .., \"response\": ..}}"
        )
    })?;
    let mut stored = Vec::new();
    for (key, entries) in blocks {
        let mut own = Stored::new(variant, &key, entries).map_err(|cause| {
            anyhow!(
                "block '{key}' of {name} {cause}; check that the file belongs to {}",
                variant.name
            )
        })?;
        // This run's sequences are not those of the other models, and must not be paired with them.
        if run_of(name).is_some_and(|run| run.who == "GPT-4") {
            own.block.id += "-gpt-4";
        }
        stored.push(own);
    }
    stored.sort_by_key(|stored| (stored.number, stored.block.n));
    Ok(stored)
}

impl Stored {
    fn new(variant: Variant, key: &str, entries: Vec<Entry>) -> Result<Self> {
        let named = key.split_once("back_").and_then(|(n, number)| {
            Some((usize::from(n.parse::<u8>().ok()?), usize::from(number.parse::<u16>().ok()?)))
        });
        let named = named.filter(|(n, number)| key == format!("{n}back_{number}"));
        let (n, number) = named.filter(|&(n, _)| n > 0).context("is not named like 2back_17")?;
        let length = variant.design().trials();
        ensure!(entries.len() == length, "has {} trials, not {length}", entries.len());

        let (mut stimuli, mut cues, mut responses) = (Vec::new(), Vec::new(), Vec::new());
        for (place, Entry { stimulus: shown, target, response }) in entries.into_iter().enumerate()
        {
            let fault = |field, value: &str| anyhow!("has the {field} {value:?} at trial {place}");
            let stimulus =
                variant.material.read(&shown).ok_or_else(|| fault("stimulus", &shown))?;
            let is_match =
                place >= n && variant.material.matches(variant.rule, stimuli[place - n], stimulus);
            // The authors' generator leaves trial n unchecked, and no other.
            let wrong_label = is_match && place == n && target == NON_MATCH;
            ensure!(wrong_label || target == label(is_match), fault("wrong target", &target));
            ensure!([MATCH, NON_MATCH, ""].contains(&&*response), fault("response", &response));
            let kind = if target == MATCH { Kind::Match } else { Kind::NonMatch };
            stimuli.push(stimulus);
            cues.push(Cue { shown, kind, wrong_label });
            responses.push(response);
        }
        let id = Source::Published.id(Block::id(n, number));
        Ok(Self { number, block: Block { variant, n, id, cues }, responses })
    }

    /// The authors' instruction is not in their files, so a trial shows only its stimulus.
    fn grade(self) -> Vec<Trial> {
        let cues = &self.block.cues;
        let shown = Vec::from_iter(cues.iter().map(|cue| Message::user(&cue.shown)));
        let demonstrations = &cues[..self.block.variant.design().demonstrations];
        let labels =
            Vec::from_iter(demonstrations.iter().map(|cue| label(cue.kind == Kind::Match)));
        let conversation = Conversation::new(self.block, Answering::Greedy);
        let mut trials = Vec::from_iter(conversation.places().map(|place| {
            let (item, mut trial) = conversation.unanswered(place, vec![shown[place].clone()]);
            match self.responses[place].as_str() {
                "" => trial.record_failure(&Recorded::missing()),
                answer => trial.record_response(answer.into(), Outcome::of(answer == item.answer)),
            }
            trial.flag(PARSED);
            trial
        }));
        if !labels.is_empty() {
            trials[0].details.insert(DEMONSTRATIONS.into(), labels.into());
        }
        trials
    }
}
