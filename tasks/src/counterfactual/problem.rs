//! The twelve sets, and how a problem of each is drawn.

use crate::item::condition;
use crate::letter_strings::analogy::{self, Analogy, Transformation};
use crate::seed::Random;
use crate::{Condition, Source};

const LETTERS: usize = 26;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Set {
    pub transformation: Transformation,
    /// The step between letters, which is 1 or 2.
    pub interval: usize,
}

impl Set {
    /// Lists the sets so that any two in a row have both intervals, and any six from the start have
    /// every transformation.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..12).map(|turn| Self {
            transformation: Transformation::ALL[(turn + turn / 6) % 6],
            interval: 1 + turn % 2,
        })
    }

    pub fn name(self) -> String {
        format!("int{}_{}", self.interval, self.transformation.name())
    }

    pub fn id(self, source: Source, number: usize) -> String {
        source.id(format!("{}-{number}", self.name()))
    }

    pub fn condition(self) -> Condition {
        condition([
            ("interval", self.interval.into()),
            ("transformation", self.transformation.name().into()),
            ("set", self.name().into()),
        ])
    }

    pub fn draw(self, random: &mut Random) -> Analogy {
        let Self { transformation, interval } = self;
        let offsets = match (interval, transformation) {
            (1, _) => [0, 1, 2, 3, 4],
            (_, Transformation::Succ | Transformation::AddLetter) => [0, 1, 2, 3, 5],
            (_, Transformation::Pred) => [0, 2, 3, 4, 5],
            _ => [0, 2, 4, 6, 8],
        };
        let source = analogy::run(&offsets, LETTERS, None, random);
        let target = analogy::run(&offsets, LETTERS, Some(source[0]), random);
        let [source, target] =
            [source, target].map(|run| transformation.apply(&run, LETTERS, random));
        Analogy { transformation, source, target }
    }
}

/// Tells whether the analogy goes round the alphabet's end, as only some published problems do.
pub fn wraps(analogy: &Analogy) -> bool {
    !(analogy.source.after.is_sorted() && analogy.target.after.is_sorted())
}
