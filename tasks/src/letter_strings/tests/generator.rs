use std::collections::{HashMap, HashSet};

use super::items;
use super::solver::solve;
use crate::letter_strings::figures;
use crate::testing::{play, prompt, say, setup, task};
use crate::{Item, Source};

fn counts(items: &[Item], factor: &str) -> HashMap<String, usize> {
    let mut counts = HashMap::new();
    for item in items {
        *counts.entry(item.condition[factor].to_string().replace('"', "")).or_default() += 1;
    }
    counts
}

#[test]
fn a_solver_that_reads_only_the_prompt_agrees_with_every_key() {
    for variant in ["", "/no-prompt", "/sentence", "/greek", "/symbols"] {
        let items = items(&format!("letter-strings{variant}"), 3, 10_000);
        let prompts = HashSet::<&str>::from_iter(items.iter().map(|item| prompt(&item.context)));
        assert_eq!(prompts.len(), 10_000, "{variant} repeats a problem, or runs out");
        for item in &items {
            assert_eq!(solve(prompt(&item.context)), item.answer, "{item:?}");
        }
    }
}

#[test]
fn the_default_size_has_fifty_of_each_set_and_a_few_items_have_every_group() {
    let items = items("letter-strings", 0, task("letter-strings").info().default_size);
    let expected = figures::rows("set").map(|row| (row.level.clone(), 50));
    assert_eq!((items.len(), counts(&items, "set")), (1400, expected.collect()));
    assert_eq!(counts(&items[..6], "generalizations").len(), 5);
}

#[test]
fn a_long_run_has_all_of_the_papers_subtypes_and_every_real_world_problem() {
    let items = items("letter-strings", 0, 10_000);
    let mut subtypes = HashSet::<String>::from_iter(counts(&items, "subtype").into_keys());
    assert!(subtypes.remove("null"), "real-world problems have no subtype");
    assert_eq!(subtypes, figures::rows("subtype").map(|row| row.level.clone()).collect());
    // The set has 23 sources and 5 concepts.
    assert_eq!(counts(&items, "set")["realworld_succ"], 115);
}

#[test]
fn x_is_never_both_filler_and_item() {
    let items = items("letter-strings", 1, 5000);
    let spaced = items.iter().filter(|item| item.condition["set"] == "interleaved");
    let targets = spaced.flat_map(|item| {
        let target = prompt(&item.context).lines().last().unwrap();
        [target.trim_matches(['[', ']', ' ']), &item.answer]
    });
    let letters = HashSet::<&str>::from_iter(targets.flat_map(|own| own.split(' ').step_by(2)));
    assert!(letters.len() == 25 && !letters.contains("x"), "{letters:?}");
}

#[test]
fn a_respelled_problem_is_paired_with_itself_in_latin_letters() {
    for name in ["letter-strings/greek", "letter-strings/symbols"] {
        for mut episode in task(name).episodes(&setup(Source::Generated, 0)).unwrap().all.take(48) {
            let solver = |request: &crate::Request| say(request, &solve(prompt(request.context())));
            let trial = play(&mut *episode, solver).remove(0);
            let original = trial.original.as_ref().unwrap();
            assert_eq!([trial.correct, original.correct], [Some(true); 2]);
            let [own, latin] =
                [&trial, original].map(|own| prompt(&own.context).split_once("\n\n"));
            let (own, latin) = (own.unwrap().1, latin.unwrap().1);
            assert!(latin.is_ascii() && own != latin);
            // The same items are equal in both.
            let shape = |text: &str| {
                let items = Vec::from_iter(text.split(['[', ']', ' ', '\n']));
                Vec::from_iter(items.iter().map(|item| items.iter().position(|own| own == item)))
            };
            if !trial.level("subtype").unwrap().contains("interleaved") {
                assert_eq!(shape(own), shape(latin));
            }
        }
    }
}

/// A change here changes everyone's items, and needs a new task version.
#[test]
fn seeds_are_pinned() {
    let last = |seed| prompt(&items("letter-strings/no-prompt", seed, 59)[58].context).to_owned();
    assert_eq!(last(0), "[m n o p] [m n o p q]\n[6 8 10 12 14 16 18 20] [");
    assert_eq!(last(1), "[b t u v w] [s t u v w]\n[4 4 25 25 24 24 23 23 22 22] [");
}
