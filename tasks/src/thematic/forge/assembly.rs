//! From judged sets to items on which length says nothing.
//!
//! Writers make examples longer than anti-examples. So each item is cut from its set to put the
//! answer at a chosen rank by length, and is matched by another item at the opposite rank.

use std::cmp::Ordering;

use rand::seq::SliceRandom;

use super::{EXAMPLES, Loss, Material, NAME, Set, Survivors};
use crate::seed;
use crate::thematic::puzzle::{CANDIDATES, SHOWN};

const DISTRACTORS: usize = CANDIDATES - 1;

/// The number of distinct anti-examples that an item takes.
pub const NEEDED: usize = SHOWN + DISTRACTORS;

/// The anti-examples past this place are never used: they are the likeliest to fit the theme.
const USABLE: usize = 16;

/// An answer's *depth* counts half ranks: 2 for each longer distractor, and 1 for each as long.
const DEEPEST: usize = 2 * DISTRACTORS;
const MIDDLE: usize = DISTRACTORS;

/// A set's number, and the item that it can give at each depth.
type ItemsByDepth = (usize, [Option<Material>; DEEPEST + 1]);

/// Takes sets whose anti-examples are distinct, the best first.
pub fn assemble(
    sets: impl Iterator<Item = (usize, Set)>,
    seed: u64,
) -> Survivors<Result<Material, Loss>> {
    let mut left = Vec::from_iter(sets.map(|(number, set)| cuts(number, set, seed)));
    // The sets with the fewest options go first, while there are others to match them.
    left.sort_by_key(|(_, cuts)| cuts.iter().flatten().count());
    let mut items = Survivors::new();
    // The whole ranks take turns, each with its opposite, until none can be filled.
    let mut depths = Vec::from_iter((0..MIDDLE).step_by(2).rev());
    while !depths.is_empty() {
        depths.retain(|&depth| take(&mut left, &[DEEPEST - depth, depth], &mut items));
    }
    // An item in the very middle needs no match, and neither does a single one beside it.
    while take(&mut left, &[MIDDLE], &mut items) {}
    [MIDDLE + 1, MIDDLE - 1].iter().any(|&depth| take(&mut left, &[depth], &mut items));

    let unmatched = left.iter().map(|&(number, _)| (number, Err(Loss::UnmatchedLengths)));
    items.into_iter().map(|(number, item)| (number, Ok(item))).chain(unmatched).collect()
}

/// Makes an item at each of the depths, each from a set of its own, or else none.
fn take(left: &mut Vec<ItemsByDepth>, depths: &[usize], items: &mut Survivors<Material>) -> bool {
    let mut taken = Survivors::new();
    for &depth in depths {
        let mut free = left.iter().filter(|(number, _)| !taken.contains_key(number));
        let offer = free.find_map(|(number, cuts)| Some((*number, cuts[depth].clone()?)));
        let Some((number, item)) = offer else { return false };
        taken.insert(number, item);
    }
    left.retain(|(number, _)| !taken.contains_key(number));
    items.extend(taken);
    true
}

fn cuts(number: usize, mut set: Set, seed: u64) -> ItemsByDepth {
    set.examples.shuffle(&mut seed::stream(NAME, &format!("assembly {number}"), seed));
    set.anti_examples.truncate(USABLE);
    let (shown, rest) = set.anti_examples.split_at(SHOWN);
    let cut = |depth| {
        let options = (0..EXAMPLES)
            .filter_map(|hidden| Some((hidden, distractors(&set.examples[hidden], rest, depth)?)));
        // This finds the answer that takes the best distractors.
        let (hidden, places) = options.min_by_key(|(_, places)| places.iter().sum::<usize>())?;
        let mut examples = set.examples.clone();
        Some(Material {
            id: format!("forged-{number}"),
            theme: set.theme.clone(),
            answer: examples.remove(hidden),
            examples,
            anti_examples: shown.into(),
            distractors: places.iter().map(|&place| rest[place].clone()).collect(),
        })
    };
    (number, std::array::from_fn(cut))
}

/// Returns the places of the best seven that put the answer at that depth.
fn distractors(answer: &str, ranked: &[String], depth: usize) -> Option<Vec<usize>> {
    let length = |text: &str| text.chars().count();
    let [longer, level, shorter] =
        [Ordering::Greater, Ordering::Equal, Ordering::Less].map(|side| {
            let is_on_side = |&place: &usize| length(&ranked[place]).cmp(&length(answer)) == side;
            Vec::from_iter((0..ranked.len()).filter(is_on_side))
        });
    let options = (0..=depth / 2).filter_map(|above| {
        let tied = depth - 2 * above;
        let below = DISTRACTORS.checked_sub(above + tied)?;
        Some([longer.get(..above)?, level.get(..tied)?, shorter.get(..below)?].concat())
    });
    options.min_by_key(|places| places.iter().sum::<usize>())
}
