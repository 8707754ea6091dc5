//! The order in which items are asked, so that any `--limit` is spread over their conditions.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;

use crate::Item;
use crate::episode::interleave;

/// Finer factors would only split single items.
const MAX_FACTORS: usize = 8;

pub fn by_factors(items: &[Item], factors: &[String]) -> Vec<usize> {
    over_levels(items.len(), factors.len(), |item, factor| {
        items[item].condition.get(&factors[factor])
    })
}

/// The levels of the first factor take turns, those of the second within each, and so on. It
/// returns the items' indices.
pub fn over_levels<K: Hash + Eq>(
    items: usize,
    factors: usize,
    level: impl Fn(usize, usize) -> K,
) -> Vec<usize> {
    spread(&level, (0..items).collect(), 0..factors.min(MAX_FACTORS), 0)
}

/// Whole conditions take turns as they first come, which keeps the order that a study gave them.
pub fn by_whole_conditions(items: &[Item]) -> Vec<usize> {
    let groups = grouped(0..items.len(), |index| &items[index].condition);
    interleave(groups.into_iter().map(Vec::into_iter)).collect()
}

/// Each group starts at another level, or a small limit would see only the first of a finer factor.
fn spread<K: Hash + Eq>(
    level: &impl Fn(usize, usize) -> K,
    indices: Vec<usize>,
    mut factors: Range<usize>,
    start: usize,
) -> Vec<usize> {
    let Some(factor) = factors.next() else { return indices };
    let mut groups = grouped(indices, |index| level(index, factor));
    let count = groups.len();
    groups.rotate_left(start % count);
    let groups = groups.into_iter().zip(start..);
    interleave(
        groups.map(|(group, start)| spread(level, group, factors.clone(), start).into_iter()),
    )
    .collect()
}

fn grouped<K: Hash + Eq>(
    indices: impl IntoIterator<Item = usize>,
    key: impl Fn(usize) -> K,
) -> Vec<Vec<usize>> {
    let (mut groups, mut places) = (Vec::<Vec<usize>>::new(), HashMap::new());
    for index in indices {
        let place = *places.entry(key(index)).or_insert(groups.len());
        groups.resize(groups.len().max(place + 1), Vec::new());
        groups[place].push(index);
    }
    groups
}
