//! The paper's 28 sets, and how a problem of each is drawn and spelled.

use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use serde::Deserialize;
use serde_json::Value;

use super::alphabet::Alphabet;
use super::analogy::{self, Analogy, Transformation};
use crate::Condition;
use crate::item::condition;
use crate::seed::Random;

pub const NUMBERS: &str = "1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26";

pub const CONCEPTS: [&str; 5] = [
    "cold cool warm hot",
    "love like dislike hate",
    "jack queen king ace",
    "penny nickel dime quarter",
    "second minute hour day",
];

const REAL_WORLD: &str = "real_world";

/// The place of `x`, which is also the filler.
const FILLER_PLACE: usize = 23;

/// A way in which the target differs from the source.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Generalization {
    LargerInt,
    LongerTarg,
    Group,
    Interleaved,
    Letter2num,
    Reverse,
    /// This generalization is never joined with another.
    Realworld,
}

use Generalization::{Group, Interleaved, LargerInt, Letter2num, LongerTarg, Realworld, Reverse};

impl Generalization {
    const ALPHANUMERIC: [Self; 6] =
        [LargerInt, LongerTarg, Group, Interleaved, Letter2num, Reverse];

    fn name(self) -> &'static str {
        match self {
            LargerInt => "larger_int",
            LongerTarg => "longer_targ",
            Group => "group",
            Interleaved => "interleaved",
            Letter2num => "letter2num",
            Reverse => "reverse",
            Realworld => "realworld",
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Set {
    Plain(Transformation),
    One(Generalization),
    /// A set with so many generalizations, in one of six arbitrary blocks.
    Several {
        count: usize,
        split: usize,
    },
    RealWorld(Transformation),
}

impl Set {
    /// Lists the sets in the order of the authors' files.
    pub fn all() -> Vec<Self> {
        use Transformation::{AddLetter, Pred, Sort, Succ};
        let splits = |count| (1..=6).map(move |split| Self::Several { count, split });
        let mut sets = Vec::from(Transformation::ALL.map(Self::Plain));
        sets.extend(Generalization::ALPHANUMERIC.map(Self::One));
        sets.extend(splits(2).chain(splits(3)));
        sets.extend([Succ, Pred, AddLetter, Sort].map(Self::RealWorld));
        sets
    }

    /// Returns an order whose first few hold every number of generalizations.
    pub fn mixed() -> Vec<Self> {
        let sets = Self::all();
        (0..sets.len()).map(|turn| sets[turn * 11 % sets.len()]).collect()
    }

    pub fn name(self) -> String {
        match self {
            Self::Plain(transformation) => transformation.name().into(),
            Self::One(generalization) => generalization.name().into(),
            Self::Several { count, split } => format!("{count}gen_split{split}"),
            Self::RealWorld(transformation) => format!("realworld_{}", transformation.name()),
        }
    }

    /// Draws a problem over the first `size` letters.
    pub fn draw(self, size: usize, random: &mut Random) -> Problem {
        let any = *Transformation::ALL.choose(random).expect("there are six");
        let (transformation, generalizations) = match self {
            Self::Plain(transformation) => (transformation, Vec::new()),
            Self::One(generalization) => (any, vec![generalization]),
            Self::Several { count, .. } => {
                let mut all = Generalization::ALPHANUMERIC;
                all.shuffle(random);
                all[..count].sort();
                (any, all[..count].to_vec())
            }
            Self::RealWorld(transformation) => (transformation, vec![Realworld]),
        };
        loop {
            let problem = Problem::draw(transformation, generalizations.clone(), size, random);
            if !problem.holds_its_filler() && !problem.hides_its_direction() {
                return problem;
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Problem {
    /// The analogy without fillers or doubling, which [`Self::spell_target`] adds.
    pub analogy: Analogy,
    /// The generalizations, in the order that they are declared.
    pub generalizations: Vec<Generalization>,
    /// The numbers or the concept that the target is spelled in, if not in the source's letters.
    pub target_symbols: Option<Alphabet>,
}

impl Problem {
    fn draw(
        transformation: Transformation,
        generalizations: Vec<Generalization>,
        size: usize,
        random: &mut Random,
    ) -> Self {
        let has = |generalization| generalizations.contains(&generalization);
        let consecutive = Vec::from_iter(0..if has(Realworld) { 4 } else { 5 });
        let source = analogy::run(&consecutive, size, None, random);
        let (mut target, target_symbols) = if has(Realworld) {
            (consecutive, Some(CONCEPTS[random.random_range(0..CONCEPTS.len())]))
        } else {
            let length = if has(LongerTarg) { 9 } else { 5 };
            let step = if has(LargerInt) { 2 } else { 1 };
            let offsets = Vec::from_iter((0..length).map(|index| index * step));
            let run = analogy::run(&offsets, size, Some(source[0]), random);
            (run, has(Letter2num).then_some(NUMBERS))
        };
        if has(Reverse) {
            target.reverse();
        }
        let [source, target] = [source, target].map(|run| transformation.apply(&run, size, random));
        Self {
            analogy: Analogy { transformation, source, target },
            generalizations,
            target_symbols: target_symbols.map(Alphabet::new),
        }
    }

    fn has(&self, generalization: Generalization) -> bool {
        self.generalizations.contains(&generalization)
    }

    pub fn holds_its_filler(&self) -> bool {
        self.has(Interleaved)
            && !self.has(Letter2num)
            && self.analogy.target.places().any(|place| place == FILLER_PLACE)
    }

    /// Tells whether a falling run is one swap from rising too, so that the same prompt has the
    /// opposite key in another set.
    fn hides_its_direction(&self) -> bool {
        let target = &self.analogy.target;
        let misplaced = target.before.iter().zip(target.after.iter().rev()).filter(|(a, b)| a != b);
        self.analogy.transformation == Transformation::Sort
            && self.has(Reverse)
            && misplaced.count() == 2
    }

    pub fn target_alphabet<'a>(&'a self, letters: &'a Alphabet) -> &'a Alphabet {
        self.target_symbols.as_ref().unwrap_or(letters)
    }

    pub fn spell_target(&self, places: &[usize], letters: &Alphabet) -> String {
        let filler = self.has(Interleaved).then_some(if self.has(Letter2num) { "0" } else { "x" });
        let symbols = places.iter().map(|&place| self.target_alphabet(letters).symbol(place));
        let items = symbols.flat_map(|symbol| [symbol].into_iter().chain(filler));
        let copies = if self.has(Group) { 2 } else { 1 };
        Vec::from_iter(items.flat_map(|item| std::iter::repeat_n(item, copies))).join(" ")
    }

    pub fn condition(&self, set: Set) -> Condition {
        let transformation = self.analogy.transformation.name();
        let (count, targets, subtype) = if self.has(Realworld) {
            (REAL_WORLD.into(), REAL_WORLD, Value::Null)
        } else {
            let names = self.generalizations.iter().map(|generalization| generalization.name());
            let subtype = Vec::from_iter([transformation].into_iter().chain(names)).join("+");
            (self.generalizations.len().into(), "alphanumeric", subtype.into())
        };
        condition([
            ("generalizations", count),
            ("targets", targets.into()),
            ("transformation", transformation.into()),
            ("set", set.name().into()),
            ("subtype", subtype),
        ])
    }
}
