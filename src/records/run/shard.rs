//! One part of a run that is shared among several processes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Takes every `count`th episode of each task, so a larger limit only adds to each shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    /// Shards count from 1.
    index: usize,
    count: usize,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 1, count: 1 };

    pub fn is_whole(&self) -> bool {
        *self == Self::WHOLE
    }

    pub fn holds(self, episode: usize) -> bool {
        episode % self.count == self.index - 1
    }

    /// Returns how many of the first `episodes` it holds.
    pub fn part_of(self, episodes: usize) -> usize {
        episodes.saturating_sub(self.index - 1).div_ceil(self.count)
    }

    /// Lists every shard of its run, itself included.
    pub fn siblings(self) -> impl ExactSizeIterator<Item = Self> {
        (0..self.count).map(move |index| Self { index: index + 1, ..self })
    }

    pub fn is_sibling_of(self, other: Self) -> bool {
        self.count == other.count
    }
}

impl Default for Shard {
    fn default() -> Self {
        Self::WHOLE
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok()));
        match numbers {
            Some((index, count)) if (1..=count).contains(&index) => Ok(Self { index, count }),
            _ => Err("pass I/N with I from 1 to N, such as 1/4"),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.index, self.count)
    }
}

impl TryFrom<String> for Shard {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

#[test]
fn each_episode_is_in_one_shard_and_counted_there() {
    for (count, episodes) in itertools::iproduct!(1..6, 0..13) {
        let shards = Vec::from_iter(Shard { index: 1, count }.siblings());
        assert_eq!(shards.iter().filter(|shard| shard.holds(episodes)).count(), 1);
        for shard in shards {
            let held = (0..episodes).filter(|&episode| shard.holds(episode));
            assert_eq!(shard.part_of(episodes), held.count());
        }
    }
}
