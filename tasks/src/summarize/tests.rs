//! What every task's summary may claim from tiny and degenerate samples.

use rand::Rng;
use serde_json::Value;

use crate::seed::{self, Random};
use crate::testing::{given, numbered, play, say, setup, summary, task};
use crate::{
    Answer, ChoiceScore, Failure, Measure, Options, Reply, Request, Setup, Task, Trial, catalogue,
};

/// The analyses whose p values are exact at any size.
const EXACT: [&str; 5] =
    ["against_chance", "against_original", "against_growing", "wilcoxon", "mann_whitney"];

#[derive(Clone, Copy)]
enum Player {
    Right,
    Constant,
    /// It is right, wrong or fails at random.
    Erratic,
}

impl Player {
    fn answer(self, request: &Request, key: &str, random: &mut Random) -> Answer {
        let (top, mood) = (random.random_range(1..=8), random.random_range(0..200));
        let tagged =
            |number| format!("<number>{number}</number><score>{}</score>", u8::from(number == top));
        match (self, request) {
            (Self::Right, _) => say(request, key),
            (Self::Constant, _) => say(request, "-"),
            (Self::Erratic, _) if mood == 0 => Err(Failure::Other("it failed".into())),
            (Self::Erratic, Request::Score { choices, .. }) => {
                let score = |_| ChoiceScore::new(vec![-random.random::<f32>()]);
                Ok(Reply::Scores(choices.iter().map(score).collect()))
            }
            (Self::Erratic, _) if mood < 80 => say(request, key),
            (Self::Erratic, _) => {
                say(request, &format!("m {}", String::from_iter((1..=8).map(tagged))))
            }
        }
    }
}

fn played(
    task: &dyn Task,
    options: &Options,
    player: Player,
    seed: u64,
    size: usize,
) -> Vec<Trial> {
    let setup = Setup { options: options.clone(), ..setup(task.info().sources[0], seed) };
    let mut random = seed::stream("player", &task.info().name, seed);
    let episodes = task.episodes(&setup).unwrap().all.take(size).map(|mut episode| {
        let items = episode.items();
        play(&mut *episode, |request| {
            let item = items.iter().find(|item| item.context == *request.context());
            player.answer(request, &item.unwrap_or(&items[0]).answer, &mut random)
        })
    });
    numbered(episodes.enumerate())
}

#[track_caller]
fn assert_sound(name: &str, measure: &Measure, metric: &Value) {
    let Some(value) = metric["value"].as_f64() else { return };
    let [lowest, highest] = measure.range.limits();
    let what = format!("{name}, {}: {metric}", measure.name);
    assert!((lowest..=highest).contains(&value), "{what}");
    match [0, 1].map(|end| metric["ci95"][end].as_f64()) {
        [Some(low), Some(high)] => {
            assert!(lowest <= low && low <= value && value <= high && high <= highest, "{what}");
            assert!(high - low > 1e-6, "{what}");
        }
        _ => assert!(metric["no_interval"].is_string() || metric.get("sem").is_none(), "{what}"),
    }
}

fn has_a_p_value(analysis: &Value) -> bool {
    analysis.as_object().is_some_and(|own| own.contains_key("p") || own.values().any(has_a_p_value))
}

#[test]
fn every_interval_is_within_its_range_and_every_small_test_is_exact() {
    let (mut means, mut withheld) = (0, 0);
    for task in catalogue() {
        let info = task.info();
        let mut modes = vec![Options::default()];
        if info.options.iter().any(|option| option.name == "forced-choice") {
            modes.push(
                Options::resolve(&info, false, &given(&[("forced-choice", "true")])).unwrap(),
            );
        }
        let players = [Player::Right, Player::Constant, Player::Erratic, Player::Erratic];
        for (options, (player, seed)) in
            modes.iter().flat_map(|mode| players.into_iter().zip(0..).map(move |own| (mode, own)))
        {
            let all = played(&*task, options, player, seed, 9);
            for size in [1, 2, 3, 5, 6, 9] {
                let trials = &all[..all.partition_point(|trial| trial.episode < size)];
                let summary = summary(&info.name, info.sources[0], trials);
                let factors = summary["by"].as_object().unwrap().values();
                let levels = factors.flat_map(|levels| levels.as_object().unwrap().values());
                for metrics in levels.chain([&summary["metrics"]]) {
                    for measure in &info.measures {
                        let metric = &metrics[measure.name];
                        assert_sound(&info.name, measure, metric);
                        means += usize::from(metric["sem"].is_f64() && metric["ci95"].is_array());
                        withheld += usize::from(metric["no_interval"].is_string());
                    }
                }
                // A chain's episode holds dozens of independent items, so it is no small sample.
                let is_small = info.trials_continue_a_chat || trials.len() < 10;
                for (name, analysis) in summary["analyses"].as_object().unwrap() {
                    let is_exact =
                        EXACT.iter().any(|exact| name.contains(exact)) && analysis["t"].is_null();
                    let is_of_people = name.ends_with("_people") && !name.contains("against");
                    let is_allowed = !is_small || is_exact || is_of_people;
                    assert!(
                        is_allowed || !has_a_p_value(analysis),
                        "{}: {name} {analysis}",
                        info.name
                    );
                }
            }
        }
    }
    assert!(means > 100 && withheld > 100, "{means} intervals, and {withheld} withheld");
}

#[test]
fn a_model_that_always_names_one_story_is_flagged() {
    let (name, options) = ("story-analogies", Options::default());
    let setup = setup(crate::Source::Bundled, 0);
    let episodes = task(name).episodes(&setup).unwrap().all.take(20);
    let always = |mut episode: Box<dyn crate::Episode>| {
        play(&mut *episode, |request| say(request, "\n\nThe best answer is Story A"))
    };
    let biased = summary(name, setup.source, &numbered(episodes.map(always).enumerate()));
    let notes = biased["notes"].to_string();
    assert!(notes.contains("always gave") && notes.contains("always chose"), "{notes}");
    assert_eq!(biased["flags"]["one_answer"], 20);

    let right = summary(name, setup.source, &played(&*task(name), &options, Player::Right, 0, 20));
    assert!(right["flags"]["one_answer"].is_null());
}
