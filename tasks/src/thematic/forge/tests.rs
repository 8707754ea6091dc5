use std::collections::{BTreeMap, BTreeSet};

use rand::Rng;
use serde_json::json;

use super::filter::{self, JudgeNorms, OF_ANTI_EXAMPLES, OF_EXAMPLES, ScoresBySet};
use super::*;
use crate::testing::{assert_digits, published_path, reference_figures, setup};
use crate::thematic::authors::{self, file_number};
use crate::thematic::grading::Standing;
use crate::thematic::materials;
use crate::{Source, files};

fn entries(examples: &[&str], anti_examples: usize) -> String {
    let examples = examples.iter().map(|text| format!("<example>{text}</example>\n"));
    let anti_examples =
        (1..=anti_examples).map(|n| format!("<anti_example>{n}. decoy\n{n}</anti_example>\n"));
    examples.chain(anti_examples).collect()
}

fn ratings(score: impl Fn(u32) -> u32) -> String {
    (1..=24).map(|n| format!("<number>{n}</number><score>{}</score>\n", score(n))).collect()
}

fn length_rank(item: &Material) -> f64 {
    Standing::by_length(&[std::slice::from_ref(&item.answer), &item.distractors].concat(), 0).rank
}

/// Checks that the items pass the checks on a user's file, and together give length no advantage.
#[track_caller]
fn assert_fair(items: &[Material]) {
    let lines = String::from_iter(items.iter().map(|item| format!("{}\n", json!(item))));
    assert_eq!(materials::parse("forged", &lines, &drop).unwrap(), items);
    let excess: f64 = items.iter().map(|item| length_rank(item) - 4.5).sum();
    assert!(excess.abs() <= 0.5, "{excess}");
}

#[test]
fn a_writers_reply_is_read_or_lost_for_a_reason() {
    let read = |reply: &str| replies::set(String::new(), reply);
    let good = entries(&["a", "b", "c", "1.5 m"], 20);
    let set = read(&format!("<think><example>no</example></think>{good}")).unwrap();
    assert_eq!([&set.examples[3], &set.anti_examples[19]], ["1.5 m", "decoy 20"]);
    for (reply, loss) in [
        ("N/A".into(), Loss::Declined),
        (entries(&["a", "b", "c", "N/A"], 20), Loss::Declined),
        (entries(&["a", "b", "c"], 20), Loss::WrongCount),
        (entries(&["a", "b", "c", "d"], 21), Loss::WrongCount),
        (entries(&["ox", "b", "c", "An ox"], 20), Loss::RepeatedEntries),
        (entries(&["a", "b", "c", "d"], 4) + &entries(&[], 4).repeat(4), Loss::RepeatedEntries),
    ] {
        assert_eq!(read(&reply).unwrap_err(), loss);
    }
    assert_eq!(
        replies::theme("between <theme> and </theme>: <theme> A\nB </theme>").unwrap(),
        "A B"
    );
    assert_eq!(replies::theme("<theme>...</theme> <theme>open"), Err(Loss::NoTheme));
}

#[test]
fn a_stray_tag_does_not_shift_a_judges_scores() {
    let clean = ratings(|n| n % 11);
    let stray = clean.replace("<number>9<", "<score>4</score><number>9<");
    assert_eq!(replies::scores(&stray).unwrap(), std::array::from_fn(|i| (i as u32 + 1) % 11));
    assert_eq!(replies::scores(&ratings(|n| n)), Err(Loss::Unscored));
}

#[test]
fn every_set_ends_as_an_item_or_a_loss() {
    let plan = Plan {
        seed: 0,
        themes: 8,
        writers: vec![0, 1],
        judges: vec![1, 2],
        temperature: 1.0,
        max_tokens: 9,
    };
    let mut replies = Replies::new();
    for stage in Stage::ALL {
        for (call, _) in plan.calls(stage, &replies) {
            let (text, finish) = match (stage, call.set) {
                (Stage::Themes, 1) => continue,
                (Stage::Themes, 3) => ("<theme>Theme 2.</theme>".into(), Finish::Eos),
                (Stage::Themes, set) => (format!("<theme>theme {set}</theme>"), Finish::Eos),
                (Stage::Examples, 4) => (entries(&["a"], 0), Finish::Length),
                (Stage::Examples, _) => {
                    (entries(&["decoy 01", "decoy 02", "decoy 03", "decoy 1"], 20), Finish::Eos)
                }
                (Stage::Judging, 5) if call.model == 2 => ("Fine.".into(), Finish::Eos),
                // One judge tells nothing apart, and the other dislikes one example.
                (Stage::Judging, _) if call.model == 1 => (ratings(|_| 5), Finish::Eos),
                (Stage::Judging, 6) => (ratings(|n| if n == 1 { 0 } else { 9 }), Finish::Eos),
                (Stage::Judging, set) => {
                    (ratings(|n| if n <= 4 { 9 } else { set as u32 }), Finish::Eos)
                }
            };
            replies.insert(call, Generation { text, finish });
        }
    }
    let Output { items, losses } = plan.output(&replies);
    let expected = [
        (1, Loss::Failed),
        (2, Loss::WeakAntiExamples),
        (3, Loss::RepeatedTheme),
        (4, Loss::CutOff),
        (5, Loss::Unscored),
        (6, Loss::WeakExample),
    ];
    assert_eq!(losses, expected.into());
    assert_eq!(Vec::from_iter(items.iter().map(|item| &item.id)), ["forged-7", "forged-8"]);
    assert_fair(&items);
}

#[test]
fn length_stays_at_chance_however_the_writers_lean() {
    let mut random = seed::stream("test", "lengths", 0);
    for (lean, spread, fewest) in [(0, 1, 41), (0, 30, 38), (12, 30, 20), (40, 30, 0)] {
        let sets = (1..=41).map(|number| {
            let mut write = |marks: std::ops::Range<usize>, lean: usize| {
                let padded =
                    |mark| format!("{mark}{}", "x".repeat(lean + random.random_range(0..spread)));
                Vec::from_iter(marks.map(padded))
            };
            let (examples, anti_examples) = (write(10..14, lean), write(20..40, 0));
            (number, Set { theme: String::new(), examples, anti_examples })
        });
        let items = Vec::from_iter(assembly::assemble(sets, 0).into_values().flatten());
        if fewest == 0 {
            assert_eq!(items, []);
        } else {
            assert!(items.len() >= fewest, "{} items at a lean of {lean}", items.len());
            assert_fair(&items);
        }
    }
}

/// Returns the sets as the author's judges saw them, and their scores.
fn recorded() -> (Survivors<Set>, ScoresBySet) {
    let open = |name: &str| {
        let files =
            files::gather(&published_path(&format!("generalization/v1/{name}.tar.gz")), &|_| true);
        files.unwrap().into_iter().map(|(name, bytes)| (name, String::from_utf8(bytes).unwrap()))
    };
    let sets = open("double_check").map(|(name, text)| {
        let numbered = text.lines().filter_map(|line| line.split_once(". "));
        let numbered = numbered.filter(|(number, _)| number.parse::<u8>().is_ok());
        let mut examples = Vec::from_iter(numbered.map(|(_, entry)| crate::prose::one_line(entry)));
        let anti_examples = examples.split_off(EXAMPLES);
        let set = Set { theme: String::new(), examples, anti_examples };
        (file_number(&name, "dc_prompt_").unwrap(), set)
    });
    let mut pool = ScoresBySet::new();
    for (name, text) in open("double_check_res") {
        let scores = replies::scores(&text).expect(&name);
        pool.entry(file_number(&name, "dc_response_").unwrap()).or_default().push(scores);
    }
    (sets.collect(), pool)
}

#[test]
#[ignore = "needs the published data"]
fn the_recorded_judges_keep_exactly_the_published_items() {
    let figures = reference_figures("reference-memory-themes.json");
    let expected = &figures["thematic"]["recomputed"]["double_check"];
    let (sets, pool) = recorded();
    assert_eq!(json!(pool.len()), expected["sets"]);
    let missing = Vec::from_iter((0..2000).filter(|set| !pool.contains_key(set)));
    assert_eq!(json!(missing), expected["missing_ids"]);
    let [examples, anti_examples] =
        [OF_EXAMPLES, OF_ANTI_EXAMPLES].map(|entries| JudgeNorms::of_each_judge(&pool, entries));
    for (judge, (name, habits)) in expected["judges"].as_object().unwrap().iter().enumerate() {
        let ours = [&examples[judge], &anti_examples[judge]].map(|own| [own.mean, own.deviation]);
        assert_digits(name, &json!(ours.concat()), habits);
    }
    let mut merits = Vec::from_iter(filter::sound_sets(&pool).iter().map(|set| set.merit));
    merits.sort_by(f64::total_cmp);
    assert_eq!(json!(merits.len()), expected["left"]);
    let median = (merits[809] + merits[810]) / 2.0;
    assert_digits("median", &json!(median), &expected["median_seventh_best_z"]);

    let mut losses = Losses::new();
    let kept = sift(filter::apply(&pool), &mut losses);
    let weak = losses.values().filter(|&&loss| loss == Loss::WeakExample).count();
    assert_eq!(json!(weak), expected["dropped_for_an_example"]);
    let puzzles = authors::puzzles(setup(Source::Published, 0).published).unwrap();
    let ids = Vec::from_iter(kept.keys().map(|set| Source::Published.id(set)));
    assert_eq!(ids, Vec::from_iter(puzzles.iter().map(|puzzle| puzzle.id.clone())));
    assert_eq!(json!(ids.len()), expected["kept"]);

    let departing = kept.iter().zip(&puzzles).filter(|((set, order), puzzle)| {
        let ranked =
            Vec::from_iter(order.iter().map(|&index| sets[set].anti_examples[index].trim()));
        let mut distractors = BTreeSet::from_iter(puzzle.candidates.iter().map(String::as_str));
        distractors.remove(puzzle.candidates[puzzle.key].as_str());
        ranked[..3] != puzzle.anti_examples
            || distractors != ranked[3..10].iter().copied().collect()
    });
    let departing = Vec::from_iter(departing.map(|((set, _), _)| set));
    assert_eq!(json!(departing), expected["not_reproduced_ids"]);
}

#[test]
#[ignore = "needs the published data"]
fn the_recorded_sets_give_items_on_which_length_is_at_chance() {
    let (sets, pool) = recorded();
    let kept = sift(filter::apply(&pool), &mut Losses::new());
    let ranked = kept.iter().map(|(&number, order)| (number, sets[&number].ranked(order)));
    let items = Vec::from_iter(assembly::assemble(ranked, 0).into_values().flatten());
    assert_fair(&items);
    let mut ranks = BTreeMap::<String, usize>::new();
    items.iter().for_each(|item| *ranks.entry(length_rank(item).to_string()).or_default() += 1);
    println!("{} of {} sets give an item; ranks by length: {ranks:?}", items.len(), kept.len());
    assert!(items.len() > kept.len() / 2);
}
