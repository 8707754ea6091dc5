//! Chooses the tokens that mixes are measured on.

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, refuse};
use corvid_models::{Model, Sequence};
use corvid_tasks::{Item, Request};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::backends::engine::token_ids;
use crate::context::JobContext;
use crate::jobs::compare::{TextSpec, Windows};
use crate::jobs::items::ItemSpec;
use crate::records::mixes::SampleRecord;

/// A longer item keeps only its end, so that a few such items do not fill a whole sample.
const ITEM_TOKENS: usize = 512;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Corpus {
    Text(TextSpec),
    /// Each episode gives its last prompt, with the right answer.
    Tasks(ItemSpec),
}

/// It has at least one sequence.
pub struct Sample {
    source: String,
    pub sequences: Vec<Sequence>,
}

impl Sample {
    pub fn record(&self) -> SampleRecord {
        let positions = self.sequences.iter().map(Sequence::scored).sum();
        SampleRecord { source: self.source.clone(), sequences: self.sequences.len(), positions }
    }
}

impl Corpus {
    pub const TEXT_REPLACES_TASKS: &str =
        "--text takes the place of the tasks here, so the flags that choose items have no effect";

    /// Returns about that many tokens from its start. A text's are those that `compare` scores.
    pub(in crate::jobs) fn sample(
        &self,
        tokens: usize,
        model: &Model,
        context: &JobContext,
    ) -> Result<Sample> {
        let (source, sequences) = match self {
            Self::Text(text) => {
                let windows = Windows::read(text, model)?.0.into_iter().map(second_half);
                let windows = Vec::from_iter(windows);
                let count = tokens.div_ceil(windows[0].scored());
                (text.path.display().to_string(), windows.into_iter().take(count).collect())
            }
            Self::Tasks(items) => {
                let (source, rounds) = rounds(items, tokens, model, context)?;
                (source, rounds.concat())
            }
        };
        if sequences.is_empty() {
            refuse!("there are no tokens of {source} to measure; raise --kl-tokens");
        }
        Ok(Sample { source, sequences })
    }

    /// Returns a sample to search on, and one whose scored positions that search does not see.
    pub(in crate::jobs) fn split(
        &self,
        [searched, held_out]: [usize; 2],
        model: &Model,
        context: &JobContext,
    ) -> Result<[Sample; 2]> {
        let (source, halves) = match self {
            Self::Text(text) => {
                let windows = Windows::read(text, model)?.0;
                let (first, second) = windows.split_at(windows.len() / 2);
                let whole =
                    |tokens: &Vec<u32>| Sequence { tokens: tokens.clone(), first_scored: 0 };
                let first = spread(first.iter().map(whole).collect(), searched);
                let second = second.iter().cloned().map(second_half);
                let second = second.filter_map(|own| unseen_part(own, &first));
                let second = spread(second.collect(), held_out);
                (text.path.display().to_string(), [first, second])
            }
            Self::Tasks(items) => {
                let (source, rounds) = rounds(items, searched + held_out, model, context)?;
                let enough = (1..).find(|&count| {
                    count >= rounds.len() / 2 || length(&rounds[..count].concat()) >= searched
                });
                let (first, second) = rounds.split_at(enough.unwrap_or(0).min(rounds.len()));
                (source, [first.concat(), second.concat()])
            }
        };
        if halves.iter().any(Vec::is_empty) {
            refuse!(
                "there is too little of {source} to search on one part and measure on another; pass a longer --text, a lower --text-window or more items"
            );
        }
        Ok(halves.map(|sequences| Sample { source: source.clone(), sequences }))
    }
}

/// A window's last token is only ever predicted.
fn second_half(mut window: Vec<u32>) -> Sequence {
    let first_scored = window.len() / 2;
    window.pop();
    Sequence { tokens: window, first_scored }
}

/// Takes evenly spaced windows, with about that many tokens to score.
fn spread(windows: Vec<Sequence>, tokens: usize) -> Vec<Sequence> {
    let each = windows.iter().map(Sequence::scored).max().unwrap_or(1);
    let count = tokens.div_ceil(each).min(windows.len());
    (0..count).map(|index| windows[index * windows.len() / count].clone()).collect()
}

/// Leaves unscored what the sequence shares with an earlier one, such as a task's instruction.
fn unseen_part(Sequence { tokens, first_scored }: Sequence, seen: &[Sequence]) -> Option<Sequence> {
    let shared =
        |other: &Sequence| tokens.iter().zip(&other.tokens).take_while(|(a, b)| a == b).count();
    let first_scored = seen.iter().map(shared).fold(first_scored, usize::max);
    (first_scored < tokens.len()).then_some(Sequence { tokens, first_scored })
}

fn length(sequences: &[Sequence]) -> usize {
    sequences.iter().map(|sequence| sequence.tokens.len()).sum()
}

/// Names the tasks, and takes rounds of one episode from each until they hold that many tokens.
fn rounds(
    items: &ItemSpec,
    tokens: usize,
    model: &Model,
    context: &JobContext,
) -> Result<(String, Vec<Vec<Sequence>>)> {
    const FEWEST_ROUNDS: usize = 2;
    let mut tasks = items.select(context)?;
    let (mut rounds, mut seen) = (Vec::new(), Vec::new());
    while length(&seen) < tokens || rounds.len() < FEWEST_ROUNDS {
        context.monitor.check()?;
        let episodes = Vec::from_iter(tasks.iter_mut().filter_map(|task| task.episodes.next()));
        if episodes.is_empty() {
            break;
        }
        let start = seen.len();
        for item in episodes.iter().filter_map(|episode| episode.items().pop()) {
            let sequence = Sequence { tokens: answered(item, model)?, first_scored: 0 };
            seen.extend(unseen_part(sequence, &seen));
        }
        rounds.extend((seen.len() > start).then(|| seen[start..].to_vec()));
    }
    Ok((tasks.iter().map(|task| &task.name).join(", "), rounds))
}

/// Returns the tokens of the item's prompt and its answer.
fn answered(Item { task, id, context, answer, .. }: Item, model: &Model) -> Result<Vec<u32>> {
    let request = if answer.is_empty() {
        Request::Generate { context, stop: Vec::new(), max_tokens: 1, sampling: None }
    } else {
        Request::Score { context, choices: vec![answer] }
    };
    let tokens = token_ids(model, &Request::Truncated(request.into()));
    let mut tokens = tokens.or_refuse(|cause| format!("item {id} of {task}: {cause}"))?.concat();
    if tokens.iter().any(|&token| token as usize >= model.architecture.vocabulary) {
        refuse!(
            "item {id} of {task} holds a token that the model has no row for; check that the tokenizer belongs to the model"
        );
    }
    let limit = ITEM_TOKENS.min(model.architecture.context);
    if tokens.len() > limit {
        model
            .monitor
            .note(format!("the longer items of {task} keep only their last {limit} tokens"));
        let bos = model.tokenizer.bos_tokens();
        let bos = &bos[..bos.len().min(limit)];
        tokens = [bos, &tokens[tokens.len() - limit + bos.len()..]].concat();
    }
    Ok(tokens)
}

#[test]
fn only_what_follows_the_longest_shared_prefix_is_scored() {
    let sequence = |tokens: &[u32], first_scored| Sequence { tokens: tokens.into(), first_scored };
    let seen = [sequence(&[1, 2, 9], 0), sequence(&[1, 2, 3, 4], 2)];
    let first =
        |tokens, first| unseen_part(sequence(tokens, first), &seen).map(|own| own.first_scored);
    assert_eq!(first(&[1, 2, 3, 5, 6], 0), Some(3));
    assert_eq!(first(&[1, 7, 3, 4], 2), Some(2));
    assert_eq!(first(&[1, 2, 3], 0), None);
}
