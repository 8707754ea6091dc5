//! Counts from the data of Webb, Holyoak and Lu (2024), arXiv 2404.13070v2. GPT-4 is
//! `gpt-4-0125-preview`, and a rerun is from their repository's state in 2025.

use super::problem::Set;
use crate::stats::Proportion;
use crate::{Level, Reference};

/// A published result: whose it is, the trials in a set at each interval, and the right answers by
/// interval and transformation.
pub struct Scores(pub &'static str, [usize; 2], [[usize; 6]; 2]);

/// The results of 99 people at interval 1 and 97 others at interval 2. Each had one problem of each
/// transformation.
pub const PEOPLE: Scores =
    Scores("people", [99, 97], [[86, 88, 84, 84, 42, 37], [63, 60, 65, 70, 22, 20]]);

pub const ANSWER_ONLY: Scores =
    Scores("GPT-4", [50; 2], [[38, 2, 50, 29, 14, 5], [4, 1, 0, 31, 2, 3]]);
pub const OLDER_ENGINE: Scores =
    Scores("GPT-4 1106", [50; 2], [[36, 2, 50, 20, 9, 3], [1, 1, 1, 26, 1, 5]]);
pub const PUZZLE_PROMPT: Scores =
    Scores("GPT-4", [50; 2], [[28, 2, 47, 12, 12, 2], [2, 0, 0, 22, 2, 1]]);
pub const CHAIN_OF_THOUGHT: Scores =
    Scores("GPT-4", [10; 2], [[9, 1, 10, 8, 0, 0], [1, 2, 0, 9, 0, 1]]);
pub const CODE: Scores = Scores("GPT-4", [10; 2], [[10, 8, 10, 9, 0, 3], [9, 8, 1, 9, 0, 3]]);
pub const CODE_RERUN: Scores =
    Scores("GPT-4 rerun", [10; 2], [[10, 8, 10, 8, 0, 4], [9, 9, 3, 9, 0, 3]]);
pub const CODE_SECOND_ALPHABET: Scores =
    Scores("GPT-4", [10; 2], [[9, 8, 10, 7, 0, 2], [9, 7, 2, 9, 0, 2]]);
pub const CODE_CONTROL: Scores =
    Scores("GPT-4", [50; 2], [[27, 2, 46, 20, 15, 2], [0, 1, 0, 19, 1, 2]]);

impl Scores {
    pub fn at(&self, level: Option<Level>) -> Proportion {
        let is_within = |set: &Set| match level {
            None => true,
            Some(Level { factor: "interval", name }) => set.interval.to_string() == name,
            Some(Level { name, .. }) => set.transformation.name() == name || set.name() == name,
        };
        let shares = Set::all().filter(is_within).map(|Set { transformation, interval }| {
            Proportion::new(self.2[interval - 1][transformation as usize], self.1[interval - 1])
        });
        shares.sum()
    }
}

/// Returns the accuracy of people, and of the published runs in `models`.
pub fn accuracies(models: &[Scores], level: Option<Level>) -> Vec<Reference> {
    let people = PEOPLE.at(level);
    let people = Reference::share(PEOPLE.0, people, Some(peoples_error(people, level)));
    let models = models.iter().map(|own| Reference::share(own.0, own.at(level), None));
    [people].into_iter().chain(models).filter(|reference| reference.n > 0).collect()
}

/// Returns the share of errors with code that follow another rule, as the authors marked them.
pub fn other_rules_with_code() -> Vec<Reference> {
    vec![
        Reference::share(CODE.0, Proportion::new(23, 50), None),
        Reference::share(CODE_RERUN.0, Proportion::new(18, 47), None),
    ]
}

/// Returns the standard error over participants.
fn peoples_error(share: Proportion, level: Option<Level>) -> f64 {
    match level {
        None => 0.01953,
        Some(Level { factor: "interval", name: "1" }) => 0.02312,
        Some(Level { factor: "interval", .. }) => 0.02849,
        // Here each trial is another person's.
        _ => (share.value() * (1.0 - share.value()) / (share.trials as f64 - 1.0)).sqrt(),
    }
}
