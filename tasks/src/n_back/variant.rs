//! The paper's experiments, and one of our own.

use super::stimuli::{Material, Rule};

#[derive(Clone, Copy)]
pub struct Variant {
    pub name: &'static str,
    pub summary: &'static str,
    pub main: bool,
    pub material: Material,
    pub rule: Rule,
    pub manipulation: Manipulation,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Manipulation {
    Plain,
    Noise,
    Feedback,
    ChainOfThought,
    /// The paper's comparison of models.
    Demonstrations,
    Lures,
}

/// The number of trials of a block that the model answers, in every design.
pub const SCORED_TRIALS: usize = 24;

pub struct Design {
    /// The number of blocks for each n.
    pub blocks: usize,
    /// The first trials of a block, whose right answers are filled in.
    pub demonstrations: usize,
    pub matches: usize,
    pub lures: usize,
}

impl Design {
    pub fn trials(&self) -> usize {
        self.demonstrations + SCORED_TRIALS
    }
}

impl Variant {
    pub fn design(&self) -> Design {
        let usual = Design { blocks: 50, demonstrations: 0, matches: 8, lures: 0 };
        match self.manipulation {
            Manipulation::Demonstrations => {
                Design { blocks: 30, demonstrations: 6, matches: 10, ..usual }
            }
            Manipulation::Lures => Design { lures: 6, ..usual },
            _ => usual,
        }
    }

    /// Returns the task whose sequences this one shows. A change in how they are shown leaves them
    /// as they are.
    pub fn sequences(&self) -> &'static str {
        match (self.manipulation, self.material) {
            (Manipulation::Plain | Manipulation::Demonstrations | Manipulation::Lures, _) => {
                self.name
            }
            (_, Material::Letters) => VERBAL.name,
            (_, Material::Grid(_)) => SPATIAL.name,
        }
    }

    const fn varied(self, name: &'static str, summary: &'static str) -> Self {
        Self { name, summary, main: false, ..self }
    }

    const fn manipulated(
        self,
        manipulation: Manipulation,
        name: &'static str,
        summary: &'static str,
    ) -> Self {
        Self { manipulation, ..self.varied(name, summary) }
    }
}

const VERBAL: Variant = Variant {
    name: "n-back/verbal",
    summary: "Say whether each letter is the same as the one n turns back",
    main: true,
    material: Material::Letters,
    rule: Rule::Same,
    manipulation: Manipulation::Plain,
};

const SPATIAL: Variant = Variant {
    name: "n-back/spatial",
    summary: "Say whether the X in a 3 x 3 grid is where it was n turns back",
    material: Material::Grid(3),
    ..VERBAL
};

const fn abstracted(rule: Rule, name: &'static str, summary: &'static str) -> Variant {
    Variant { rule, ..SPATIAL.varied(name, summary) }
}

const fn resized(side: usize, name: &'static str, summary: &'static str) -> Variant {
    Variant { material: Material::Grid(side), ..SPATIAL.varied(name, summary) }
}

const NOISE: &str = "With stray symbols to ignore";
const FEEDBACK: &str = "Told at each turn whether its last answer was right";
const REASONS: &str = "Asked for its reasoning, after each answer";

#[rustfmt::skip]
pub const VARIANTS: [Variant; 15] = [
    VERBAL,
    VERBAL.manipulated(Manipulation::Noise, "n-back/verbal/noise", NOISE),
    VERBAL.manipulated(Manipulation::Feedback, "n-back/verbal/feedback", FEEDBACK),
    VERBAL.manipulated(Manipulation::ChainOfThought, "n-back/verbal/chain-of-thought", REASONS),
    VERBAL.manipulated(Manipulation::Demonstrations, "n-back/verbal/demonstrations", "The paper's design for open models: six turns are answered for it"),
    SPATIAL,
    SPATIAL.manipulated(Manipulation::Noise, "n-back/spatial/noise", NOISE),
    SPATIAL.manipulated(Manipulation::Feedback, "n-back/spatial/feedback", FEEDBACK),
    SPATIAL.manipulated(Manipulation::ChainOfThought, "n-back/spatial/chain-of-thought", REASONS),
    abstracted(Rule::InLine, "n-back/spatial/abstract-1", "The same row or column is a match"),
    abstracted(Rule::InLineElsewhere, "n-back/spatial/abstract-2", "The same row or column is a match, but not the same cell"),
    resized(4, "n-back/spatial/4x4", "In a 4 x 4 grid"),
    resized(5, "n-back/spatial/5x5", "In a 5 x 5 grid"),
    resized(7, "n-back/spatial/7x7", "In a 7 x 7 grid"),
    VERBAL.manipulated(Manipulation::Lures, "n-back/lures", "Letters, some of which repeat one turn too early or too late"),
];
