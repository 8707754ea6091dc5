use std::collections::HashSet;

use super::items;
use crate::Item;
use crate::testing::{prompt, task};

/// Returns the letters in each pair of brackets: the alphabet, then any strings.
fn lists(item: &Item) -> Vec<Vec<&str>> {
    let lists = prompt(&item.context).split('[').filter_map(|part| part.split_once(']'));
    lists.map(|(list, _)| list.split(' ').collect()).collect()
}

/// Reads only the prompt, and shares no code with the generator. It cannot wrap.
fn solve(item: &Item) -> String {
    let lists = lists(item);
    let rank = |letter: &&str| lists[0].iter().position(|own| own == letter).unwrap() as i32;
    let [a, b, mut c] = [1, 2, 3].map(|index| Vec::from_iter(lists[index].iter().map(rank)));
    let differing = |x: &[i32], y: &[i32]| x.iter().zip(y).filter(|(x, y)| x != y).count();
    match (a.len(), b.len()) {
        (4, 4) => (0..4).for_each(|i| c[i] += b[i] - a[i]),
        (4, 5) => c.push(c[3] + b[4] - a[3]),
        (6, 5) => c.dedup(),
        _ if differing(&a, &b) == 2 => c.sort(),
        _ => {
            let lines = (0..26).map(|start| Vec::from_iter(b.iter().map(|own| start + own - b[0])));
            [c] = Vec::from_iter(lines.filter(|line| differing(line, &c) == 1)).try_into().unwrap();
        }
    }
    Vec::from_iter(c.iter().map(|&rank| lists[0][rank as usize])).join(" ")
}

#[test]
fn a_solver_that_reads_only_the_prompt_agrees_with_every_key() {
    for variant in ["", "/second-alphabet", "/fresh-alphabet", "/code-execution"] {
        let items = items(variant, 3, 10_000);
        let prompts = HashSet::<&str>::from_iter(items.iter().map(|item| prompt(&item.context)));
        assert_eq!(prompts.len(), 10_000, "{variant} repeats a problem, or runs out");
        items.iter().for_each(|item| assert_eq!(solve(item), item.answer, "{item:?}"));
    }
}

#[test]
fn the_widest_step_of_a_source_is_its_interval() {
    for item in items("", 0, 600) {
        let lists = lists(&item);
        let rank = |letter: &&str| lists[0].iter().position(|own| own == letter).unwrap();
        let after = Vec::from_iter(lists[2].iter().map(rank));
        let widest = after.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
        // A moved letter also leaves its own place empty.
        let moves = lists[2].len() == 4;
        assert_eq!(item.condition["interval"], widest - usize::from(moves), "{item:?}");
    }
}

#[test]
fn sizes_are_the_papers_and_spread_evenly() {
    for (variant, per_set) in
        [("", 50), ("/chain-of-thought", 10), ("/code-execution", 10), ("/code-control", 50)]
    {
        let size = task(&format!("counterfactual{variant}")).info().default_size;
        let items = items(variant, 0, size);
        assert_eq!(items.len(), 12 * per_set);
        for round in items.chunks(12) {
            let distinct = |items: &[Item], factor: &str| {
                HashSet::<String>::from_iter(
                    items.iter().map(|own| own.condition[factor].to_string()),
                )
                .len()
            };
            assert_eq!(distinct(round, "set"), 12);
            assert_eq!(
                [distinct(&round[..2], "interval"), distinct(&round[..6], "transformation")],
                [2, 6]
            );
        }
    }
}

#[test]
fn every_alphabet_has_the_same_problems_letter_for_letter() {
    let ranks = |item: &Item| {
        let lists = lists(item);
        let rank = |letter| lists[0].iter().position(|own| own == letter);
        Vec::from_iter(lists[1..].iter().flatten().map(rank))
    };
    let variants = ["", "/second-alphabet", "/fresh-alphabet"].map(|own| items(own, 5, 24));
    let alphabets =
        HashSet::<Vec<&str>>::from_iter(variants.iter().flatten().map(|own| lists(own).remove(0)));
    assert_eq!(alphabets.len(), 3);
    for other in &variants[1..] {
        assert!(variants[0].iter().map(ranks).eq(other.iter().map(ranks)));
    }
}

#[test]
fn the_comprehension_check_asks_all_98_pairs() {
    let items = items("/comprehension", 0, 1000);
    assert_eq!(items.len(), 98);
    for item in &items {
        let (_, question) = prompt(&item.context).split_once("direction) from ").unwrap();
        let rank = |at: usize| {
            lists(item)[0].iter().position(|&own| own == &question[at..=at]).unwrap() as i32
        };
        assert_eq!(item.answer, format!("{:+}", rank("x to ".len()) - rank(0)));
    }
}

/// A change here changes everyone's items, and needs a new task version.
#[test]
fn seeds_are_pinned() {
    let last = |seed| {
        let item = items("/fresh-alphabet", seed, 29).pop().unwrap();
        Vec::from_iter(lists(&item).iter().map(|list| list.concat())).join(" ")
    };
    assert_eq!(last(0), "jeivgoktwmqclfhrudabxszynp xszon xszyn jeicg ?");
    assert_eq!(last(1), "whjqopxkigsbuzfncrveltymad zfnpr zfncr rveht ?");
}
