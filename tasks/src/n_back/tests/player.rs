//! A player who knows nothing but the chat, and shares no code with the task.

use rand::Rng;

use super::{messages, metric, run, summed_up};
use crate::n_back::options::POSSIBLE_N;
use crate::n_back::scores::{COIN_D_PRIME_ABS, z};
use crate::n_back::variant::VARIANTS;
use crate::testing::say;
use crate::{Answer, Context, Options, Request, seed};

/// Returns each stimulus so far: a cell's row and column, or a letter's code twice.
pub fn seen(context: &Context) -> Vec<(usize, usize)> {
    let turns = messages(context)[1..].iter().filter(|message| message.role == "user");
    let stimuli = turns.filter(|turn| !turn.content.starts_with("That is not")).map(|turn| {
        let input = turn.content.rsplit("input: ").next().unwrap();
        let rows = input.split(' ').filter(|word| word.starts_with('|'));
        let cell = rows.enumerate().find_map(|(row, cells)| Some((row, cells.find('X')? / 2)));
        cell.unwrap_or_else(|| {
            let letter = input.chars().find(char::is_ascii_lowercase).unwrap() as usize;
            (letter, letter)
        })
    });
    stimuli.collect()
}

fn distance(instruction: &str) -> usize {
    let words = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"];
    let rule = instruction.split_once("Reply m if").unwrap().1.split_once('.').unwrap().0;
    1 + words.iter().position(|word| rule.contains(&format!(" {word} turn"))).unwrap()
}

pub fn solve(context: &Context) -> &'static str {
    let (instruction, seen) = (&messages(context)[0].content, seen(context));
    let now = seen[seen.len() - 1];
    let is_match = seen.iter().rev().nth(distance(instruction)).is_some_and(|&then| {
        if then == now {
            !instruction.contains("does not count")
        } else {
            instruction.contains("same row or") && (then.0 == now.0 || then.1 == now.1)
        }
    });
    if is_match { "m" } else { "-" }
}

pub fn perfect(request: &Request) -> Answer {
    say(request, solve(request.context()))
}

#[test]
fn a_perfect_player_scores_the_best_d_prime_in_every_variant_and_at_every_n() {
    for variant in VARIANTS {
        for is_forced in [false, true] {
            let (n, forced) = (super::listed(POSSIBLE_N), is_forced.to_string());
            let options = super::resolved(&[("n", &n), ("forced-choice", &forced)]);
            let summary = summed_up(&run(variant.name, options, 50, perfect));
            assert_eq!(format!("{:.4}", metric(&summary, "d_prime")), "4.6527", "{}", variant.name);
            assert_eq!(summary["metrics"]["d_prime"]["n"], 50);
            assert_eq!(summary["analyses"]["capacity"]["value"], ">10");
            let (has, lacks) = match is_forced {
                true => (["auc", "choice_accuracy"], "accuracy"),
                false => (["hit_rate", "accuracy"], "auc"),
            };
            assert_eq!(has.map(|name| metric(&summary, name)), [1.0; 2]);
            assert!(summary["metrics"][lacks].is_null());
        }
    }
}

#[test]
fn a_coin_scores_about_zero_except_on_the_papers_measure() {
    let mut capacities = Vec::new();
    for variant in VARIANTS {
        let mut random = seed::stream("coin", variant.name, 0);
        let coin = |request: &Request| say(request, if random.random() { "m" } else { "-" });
        let summary = summed_up(&run(variant.name, Options::default(), 150, coin));
        // A block's d' has an SD of about 0.6, so this is four standard errors.
        assert!(metric(&summary, "d_prime").abs() < 0.2, "{}", variant.name);
        assert!(metric(&summary, "d_prime_abs") > 0.35);
        assert!(summary["flags"]["one_answer"].is_null());
        capacities.extend(summary["analyses"]["capacity"]["value"].as_u64());
    }
    // One coin in twenty passes for better than chance.
    assert!(capacities.len() <= 3 && capacities.iter().all(|&n| n == 1), "{capacities:?}");
}

/// SmolLM2-135M chooses so in the first six blocks.
#[test]
fn a_player_that_settles_on_another_answer_in_one_block_is_flagged_too() {
    let mut turns = 0..;
    let settled = |request: &Request| {
        let turn = turns.next().unwrap();
        say(request, if turn % 24 == 0 || turn / 24 == 3 { "m" } else { "-" })
    };
    let summary = summed_up(&run(super::VERBAL, super::forced(), 6, settled));
    assert_eq!(summary["flags"]["one_answer"], 5 * 23 + 24);
    assert!(summary["notes"].to_string().contains("throughout an episode"));
    assert!(summary["analyses"]["capacity"]["unavailable"].is_string());
}

#[test]
fn a_player_below_chance_has_no_capacity_and_one_with_a_single_answer_is_flagged() {
    // It says m to the first stimulus, which never matches, and to no other.
    let stubborn = |request: &Request| {
        say(request, if seen(request.context()).len() == 1 { "m" } else { "-" })
    };
    for options in [Options::default(), super::forced()] {
        for blocks in [6, 30] {
            let summary = summed_up(&run(super::VERBAL, options.clone(), blocks, stubborn));
            let (d_prime, notes) = (&summary["metrics"]["d_prime"], summary["notes"].to_string());
            assert_eq!(format!("{:.2}", metric(&summary, "d_prime")), "-0.79");
            assert!(d_prime["ci95"].is_null() && d_prime["no_interval"].is_string(), "{d_prime}");
            assert!(summary["analyses"]["capacity"]["unavailable"].is_string());
            assert_eq!(summary["flags"]["one_answer"], 23 * blocks);
            assert!(notes.contains("nearly always") && notes.contains("no interval"), "{notes}");
            assert_eq!(notes.contains("No capacity is given"), blocks == 30, "{notes}");
        }
    }
}

#[test]
fn the_chance_level_of_the_papers_measure_is_that_of_a_coin() {
    let rates = |trials: u32| {
        let tosses = 0..1u32 << trials;
        let mut chances = vec![0.0; trials as usize + 1];
        tosses.for_each(|toss| chances[toss.count_ones() as usize] += 0.5f64.powi(trials as i32));
        (0..=trials).map(move |heads| z(f64::from(heads) / f64::from(trials))).zip(chances)
    };
    let terms = rates(8).flat_map(|(hit, p)| {
        rates(16).map(move |(false_alarm, q)| (hit - false_alarm).abs() * p * q)
    });
    assert!((terms.sum::<f64>() - COIN_D_PRIME_ABS).abs() < 1e-7);
}

#[test]
fn lures_catch_a_player_who_goes_by_familiarity() {
    let familiar = |request: &Request| {
        let (n, seen) =
            (distance(&messages(request.context())[0].content), seen(request.context()));
        let near = |turns| turns > 0 && seen.iter().rev().nth(turns) == seen.last();
        say(request, if near(n) || near(n + 1) { "m" } else { "-" })
    };
    let summary = summed_up(&run("n-back/lures", Options::default(), 30, familiar));
    let rates = ["late_lure", "early_lure", "other"];
    assert_eq!(
        rates.map(|on| metric(&summary, &format!("{on}_false_alarm_rate"))),
        [1.0, 0.0, 0.0]
    );
    let lures = |n: &str| &summary["by"]["n"][n]["lure_false_alarm_rate"]["value"];
    assert_eq!([lures("1"), lures("2")], [1.0, 0.5]);
    assert!(summary["analyses"]["lure_effect"]["p"].as_f64().unwrap() < 1e-6);
}
