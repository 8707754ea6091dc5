//! A block: a sequence of stimuli, and the right answer to each.

use rand::seq::{IndexedRandom, SliceRandom};

use super::stimuli::{Rule, Stimulus};
use super::variant::{Manipulation, Variant};
use crate::seed::{self, Random};

pub struct Block {
    pub variant: Variant,
    pub n: usize,
    pub id: String,
    /// The demonstrations come first.
    pub cues: Vec<Cue>,
}

pub struct Cue {
    pub shown: String,
    pub kind: Kind,
    /// The authors' files give the cue this kind against their own rule.
    pub wrong_label: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Match,
    NonMatch,
    /// A non-match that repeats the stimulus n - 1 turns back.
    EarlyLure,
    /// A non-match that repeats the stimulus n + 1 turns back.
    LateLure,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Match => "match",
            Self::NonMatch => "non_match",
            Self::EarlyLure => "early_lure",
            Self::LateLure => "late_lure",
        }
    }
}

impl Block {
    pub fn id(n: usize, number: usize) -> String {
        format!("{n}back-{number}")
    }

    pub fn draw(variant: Variant, n: usize, number: usize, seed: u64) -> Self {
        let id = Self::id(n, number);
        let random = &mut seed::stream(variant.sequences(), &id, seed);
        // Only lures can leave a place with no stimulus that fits.
        let (kinds, stimuli) = loop {
            let kinds = plan(variant, n, random);
            if let Some(stimuli) = fill(variant, n, &kinds, random) {
                break (kinds, stimuli);
            }
        };
        let cues = kinds.into_iter().zip(stimuli).map(|(kind, stimulus)| {
            let shown = match variant.manipulation {
                Manipulation::Noise => variant.material.show_with_noise(stimulus, random),
                _ => variant.material.show(stimulus),
            };
            Cue { shown, kind, wrong_label: false }
        });
        Self { variant, n, id, cues: cues.collect() }
    }
}

/// Scatters the matches and lures over the places that have a stimulus n turns before them.
fn plan(variant: Variant, n: usize, random: &mut Random) -> Vec<Kind> {
    let design = variant.design();
    let early = if n == 1 { 0 } else { design.lures / 2 };
    let mut kinds = [
        vec![Kind::NonMatch; design.trials() - design.matches - design.lures],
        vec![Kind::Match; design.matches],
        vec![Kind::EarlyLure; early],
        vec![Kind::LateLure; design.lures - early],
    ]
    .concat();
    kinds[n..].shuffle(random);
    kinds
}

/// Draws each stimulus evenly from those that make its trial the planned kind.
fn fill(variant: Variant, n: usize, kinds: &[Kind], random: &mut Random) -> Option<Vec<Stimulus>> {
    let Variant { material, rule, manipulation, .. } = variant;
    let mut stimuli = Vec::new();
    for &kind in kinds {
        let back = |turns: usize| stimuli.get(stimuli.len().checked_sub(turns)?).copied();
        let fits = |&stimulus: &Stimulus| {
            let repeats = |turns| back(turns) == Some(stimulus);
            if back(n).is_some_and(|earlier| material.matches(rule, earlier, stimulus)) {
                kind == Kind::Match
            } else if manipulation == Manipulation::Lures {
                match (repeats(n - 1), repeats(n + 1)) {
                    (false, false) => kind == Kind::NonMatch,
                    (true, false) => kind == Kind::EarlyLure,
                    (false, true) => kind == Kind::LateLure,
                    (true, true) => false,
                }
            } else {
                kind == Kind::NonMatch && (rule == Rule::Same || !repeats(1))
            }
        };
        let fitting = Vec::from_iter((0..material.count()).filter(fits));
        stimuli.push(*fitting.choose(random)?);
    }
    Some(stimuli)
}
