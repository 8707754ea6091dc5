//! Making new items: models write themes, then examples, then judge them all.
//!
//! Nothing here talks to a model. A [`Plan`] lists the calls that the replies so far call for, and
//! makes the items from those replies alone, so a run can stop and resume anywhere.

mod assembly;
mod filter;
mod prompts;
mod replies;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};

use rand::Rng;
use serde::{Deserialize, Serialize};

pub use super::materials::Material;
use super::materials::identity;
use crate::{Context, Finish, Generation, Message, Request, Sampling, seed};

/// The version is raised whenever the requests change.
pub const VERSION: u32 = 1;

const NAME: &str = "forge";
const EXAMPLES: usize = 4;
const ANTI_EXAMPLES: usize = 20;

/// One judge's scores for a set: the examples, then the anti-examples.
type Scores = [u32; EXAMPLES + ANTI_EXAMPLES];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Themes,
    Examples,
    Judging,
}

impl Stage {
    /// The stages, in order. Each needs the replies to those before it.
    pub const ALL: [Self; 3] = [Self::Themes, Self::Examples, Self::Judging];

    pub fn name(self) -> &'static str {
        match self {
            Self::Themes => "themes",
            Self::Examples => "examples",
            Self::Judging => "judging",
        }
    }
}

/// One request to one model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub stage: Stage,
    /// The number of the theme, from 1.
    pub set: usize,
    pub model: usize,
}

pub type Replies = HashMap<Call, Generation>;

/// A set's calls do not depend on how many sets there are.
pub struct Plan {
    pub seed: u64,
    pub themes: usize,
    /// The caller's numbers for the models. There is at least one of each.
    pub writers: Vec<usize>,
    pub judges: Vec<usize>,
    /// The writers' temperature. The judges are greedy.
    pub temperature: f32,
    pub max_tokens: usize,
}

/// Why a set gave no item.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    Failed,
    CutOff,
    NoTheme,
    RepeatedTheme,
    Declined,
    WrongCount,
    RepeatedEntries,
    Unscored,
    WeakExample,
    WeakAntiExamples,
    UnmatchedLengths,
}

impl Loss {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Failed => "a request failed",
            Self::CutOff => "the token limit cut a reply off",
            Self::NoTheme => "the reply held no theme in tags",
            Self::RepeatedTheme => "the theme repeats an earlier one",
            Self::Declined => "the writer found no examples",
            Self::WrongCount => "the reply did not hold 4 examples and 20 anti-examples in tags",
            Self::RepeatedEntries => "too many entries repeat",
            Self::Unscored => "a judge did not give all 24 scores",
            Self::WeakExample => "a judge scored an example far below its usual",
            Self::WeakAntiExamples => "the anti-examples are in the weaker half",
            Self::UnmatchedLengths => "length would give the answer away",
        }
    }
}

/// The forged items, and why each other set gave none.
pub struct Output {
    pub items: Vec<Material>,
    pub losses: BTreeMap<usize, Loss>,
}

/// A theme and its entries, as they were written.
#[derive(Debug, Clone)]
struct Set {
    theme: String,
    examples: Vec<String>,
    anti_examples: Vec<String>,
}

/// The sets that are left after a stage, by their numbers.
type Survivors<T> = BTreeMap<usize, T>;
type Losses = BTreeMap<usize, Loss>;

impl Plan {
    /// Returns all of a stage's calls, whether or not they have replies yet.
    pub fn calls(&self, stage: Stage, replies: &Replies) -> Vec<(Call, Request)> {
        let losses = &mut Losses::new();
        let prompts: Vec<(Call, String)> = match stage {
            Stage::Themes => Vec::from_iter((1..=self.themes).map(|set| {
                (self.theme_call(set), prompts::theme(&mut self.random("phrases", set)))
            })),
            Stage::Examples => (self.themes(replies, losses).iter())
                .map(|(&set, theme)| (self.examples_call(set), prompts::examples(theme)))
                .collect(),
            Stage::Judging => (self.sets(replies, losses).iter())
                .flat_map(|(&number, set)| {
                    self.judging_calls(number).map(|call| (call, prompts::judging(set)))
                })
                .collect(),
        };
        prompts.into_iter().map(|(call, prompt)| (call, self.request(call, prompt))).collect()
    }

    /// A call with no reply counts as failed.
    pub fn output(&self, replies: &Replies) -> Output {
        let mut losses = Losses::new();
        let sets = self.sets(replies, &mut losses);
        let scores = sets.keys().map(|&set| {
            let scores = self.judging_calls(set).map(|call| read(replies, call, replies::scores));
            (set, scores.collect())
        });
        let scores = sift(scores, &mut losses);
        let rankings = sift(filter::apply(&scores), &mut losses);
        let ranked = rankings.iter().map(|(&number, order)| (number, sets[&number].ranked(order)));
        let items = sift(assembly::assemble(ranked, self.seed), &mut losses);
        Output { items: items.into_values().collect(), losses }
    }

    fn themes(&self, replies: &Replies, losses: &mut Losses) -> Survivors<String> {
        let mut seen = HashSet::new();
        let themes = (1..=self.themes).map(|set| {
            let theme = read(replies, self.theme_call(set), replies::theme).and_then(|theme| {
                seen.insert(identity(&theme)).then_some(theme).ok_or(Loss::RepeatedTheme)
            });
            (set, theme)
        });
        sift(themes, losses)
    }

    fn sets(&self, replies: &Replies, losses: &mut Losses) -> Survivors<Set> {
        let sets = self.themes(replies, losses).into_iter().map(|(set, theme)| {
            (set, read(replies, self.examples_call(set), |text| replies::set(theme, text)))
        });
        sift(sets, losses)
    }

    /// The writers take turns.
    fn theme_call(&self, set: usize) -> Call {
        Call { stage: Stage::Themes, set, model: self.writers[(set - 1) % self.writers.len()] }
    }

    /// The examples' writer is drawn without regard to the theme's.
    fn examples_call(&self, set: usize) -> Call {
        let drawn = self.random("writer", set).random_range(0..self.writers.len());
        Call { stage: Stage::Examples, set, model: self.writers[drawn] }
    }

    fn judging_calls(&self, set: usize) -> impl Iterator<Item = Call> {
        self.judges.iter().map(move |&model| Call { stage: Stage::Judging, set, model })
    }

    fn request(&self, call: Call, prompt: String) -> Request {
        let sampled = call.stage != Stage::Judging && self.temperature > 0.0;
        // Some servers keep a seed in 32 bits, with a sign.
        let seed = self.random(call.stage.name(), call.set).random_range(0..1 << 31);
        Request::Generate {
            context: Context::Chat(vec![Message::user(prompt)]),
            stop: Vec::new(),
            max_tokens: self.max_tokens,
            sampling: sampled.then_some(Sampling { temperature: self.temperature, seed }),
        }
    }

    fn random(&self, purpose: &str, set: usize) -> seed::Random {
        seed::stream(NAME, &format!("{purpose} {set}"), self.seed)
    }
}

impl Set {
    /// Returns the set with its anti-examples in that order, and without those that repeat an
    /// earlier entry.
    fn ranked(&self, order: &[usize]) -> Self {
        let mut seen = HashSet::<_>::from_iter(self.examples.iter().map(|entry| identity(entry)));
        let ranked = order.iter().map(|&index| self.anti_examples[index].clone());
        let anti_examples = ranked.filter(|entry| seen.insert(identity(entry))).collect();
        Self { anti_examples, ..self.clone() }
    }
}

/// A reply that is incomplete because of the token limit is lost for that reason.
fn read<T>(
    replies: &Replies,
    call: Call,
    parse: impl FnOnce(&str) -> Result<T, Loss>,
) -> Result<T, Loss> {
    let reply = replies.get(&call).ok_or(Loss::Failed)?;
    let cut_off = reply.finish == Finish::Length;
    parse(super::grading::settled(reply)).map_err(|loss| if cut_off { Loss::CutOff } else { loss })
}

fn sift<T>(
    results: impl IntoIterator<Item = (usize, Result<T, Loss>)>,
    losses: &mut Losses,
) -> Survivors<T> {
    let survivors = results.into_iter().filter_map(|(set, result)| {
        Some((set, result.map_err(|loss| losses.insert(set, loss)).ok()?))
    });
    survivors.collect()
}
