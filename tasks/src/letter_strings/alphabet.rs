//! Ordered symbols to spell places with.

use anyhow::{Context, Result};
use rand::seq::SliceRandom;

use super::analogy::Places;
use crate::files::Text;
use crate::seed::Random;

pub const LATIN: &str = "a b c d e f g h i j k l m n o p q r s t u v w x y z";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Alphabet(Vec<&'static str>);

impl Alphabet {
    /// Takes the symbols with a space between them.
    pub fn new(symbols: &'static str) -> Self {
        Self(symbols.split(' ').collect())
    }

    pub fn shuffled(mut self, random: &mut Random) -> Self {
        self.0.shuffle(random);
        self
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn symbol(&self, place: usize) -> &'static str {
        self.0[place]
    }

    pub fn place(&self, symbol: &str) -> Option<usize> {
        self.0.iter().position(|&own| own == symbol)
    }

    pub fn spell(&self, places: &[usize]) -> String {
        Vec::from_iter(places.iter().map(|&place| self.symbol(place))).join(" ")
    }

    pub fn read<'a>(&self, symbols: impl IntoIterator<Item = &'a Text>) -> Result<Places> {
        let place = |Text(symbol): &Text| {
            self.place(symbol).with_context(|| format!("'{symbol}' is not one of {self}"))
        };
        symbols.into_iter().map(place).collect()
    }

    /// Returns the sentence that gives a model an order that it cannot know.
    pub fn introduction(&self) -> String {
        format!("Use this fictional alphabet: {self}. ")
    }
}

impl std::fmt::Display for Alphabet {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "[{}]", self.0.join(" "))
    }
}
