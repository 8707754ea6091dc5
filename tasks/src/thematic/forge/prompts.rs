//! What the writers and the judges are asked.

use rand::seq::IndexedRandom;

use super::{ANTI_EXAMPLES, EXAMPLES, Set};
use crate::seed::Random;
use crate::thematic::puzzle::{TOP_SCORE, numbered};

/// A model wrote these phrases. Three at a time keep the themes apart.
const PHRASES: &str = include_str!("phrases.txt");

pub fn theme(random: &mut Random) -> String {
    let phrases = Vec::from_iter(PHRASES.lines());
    let drawn = Vec::from_iter(phrases.choose_multiple(random, 3).copied());
    format!(
        "Invent a theme for a guessing game. Take your cue from one or more of these unrelated \
         phrases:\n- {}\n\n\
         A theme is one sentence that marks out a small group of things. Anyone should be able to \
         check whether a thing belongs, and the boundary should be sharp. The group needs at least \
         {EXAMPLES} members, which may come from quite different fields. Thinking of a further \
         member should be hard, but possible. Favour concrete things over abstract patterns.\n\n\
         Themes in the right spirit:\n\
         Containers that must be broken to get at what they hold\n\
         Tools that are named after an animal which they resemble\n\
         Buildings that were put up for one event and then left standing\n\n\
         Write a new one between <theme> and </theme>, with no members and no remarks.",
        drawn.join("\n- ")
    )
}

pub fn examples(theme: &str) -> String {
    format!(
        "Players of a guessing game must work out this theme from examples alone:\n{theme}\n\n\
         First write {EXAMPLES} things that clearly belong to it. Make them unlike each other, and \
         word them so that the theme is not spelled out. Put each on its own line, between \
         <example> and </example>. If you cannot find {EXAMPLES}, reply N/A and nothing else.\n\n\
         Then write {ANTI_EXAMPLES} decoys: things that belong to a wider or neighbouring theme, \
         and would tempt a player, but clearly fall outside this one. Number them, and put each on \
         its own line, between <anti_example> and </anti_example>.\n\n\
         Use no entry twice. Write the decoys in the same style as the examples, about half of \
         them a little longer and half a little shorter, so that only meaning tells them apart."
    )
}

pub fn judging(set: &Set) -> String {
    format!(
        "You are checking material for a guessing game, whose hidden theme is:\n{theme}\n\n\
         These are meant to belong to the theme. Rate each for how surely it belongs without \
         spelling the theme out:\n{examples}\n\n\
         These are meant as decoys. Rate each for how surely it falls outside the theme while \
         belonging to a wider or neighbouring one:\n{anti_examples}\n\n\
         A rating is a whole number from 0 (useless) to {TOP_SCORE} (ideal). Reply with one line \
         for each of the {count} entries and nothing else, laid out like this:\n\
         <number>1</number><score>5</score>",
        theme = set.theme,
        examples = numbered(1, &set.examples),
        anti_examples = numbered(EXAMPLES + 1, &set.anti_examples),
        count = EXAMPLES + ANTI_EXAMPLES,
    )
}
