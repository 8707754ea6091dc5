//! Our grading, on the author's items and recorded replies.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use crate::stats::pearson;
use crate::testing::{
    assert_digits, graded, prompt, published_path, reference_figures, setup, summary,
};
use crate::thematic::grading::{Standing, Top};
use crate::thematic::{Method, authors};
use crate::{Source, Trial};

fn figures() -> Value {
    reference_figures("reference-memory-themes.json")["thematic"].take()
}

#[test]
#[ignore = "needs the published data"]
fn four_models_replies_give_every_recomputed_figure() {
    let figures = figures();
    let mut runs = BTreeMap::new();
    for (model, expected) in figures["recomputed"]["models"].as_object().unwrap() {
        let trials = graded("thematic", expected["file"].as_str().unwrap());
        let summary = summary("thematic", Source::Published, &trials);
        let metrics = &summary["metrics"];
        let mut skipped =
            Vec::from_iter(trials.iter().filter(|trial| trial.correct.is_none()).map(|trial| {
                trial.id.strip_prefix("published-").unwrap().parse::<usize>().unwrap()
            }));
        skipped.sort_unstable();
        let ours = json!({
            "mean_rank": metrics["mean_rank"]["value"],
            "n": metrics["mean_rank"]["n"],
            "sem": metrics["mean_rank"]["sem"],
            "skipped": metrics["skipped"]["value"],
            "skipped_ids": skipped,
            "rank_sum": trials.iter().filter_map(|trial| detail(trial, "rank")).sum::<f64>(),
            "rank_counts": summary["analyses"]["ranks"]["counts"],
            "mean_rank_skips_at_chance": metrics["mean_rank_skips_at_chance"]["value"],
            "strictly_top": metrics["strictly_top"]["correct"],
            "tied_top": metrics["tied_top"]["correct"],
            "not_top": metrics["not_top"]["correct"],
            "mean_difference": metrics["difference"]["value"],
        });
        for (name, value) in
            expected.as_object().unwrap().iter().filter(|(name, _)| *name != "file")
        {
            assert_digits(&format!("{model}.{name}"), &ours[name], value);
        }
        let by_length = &figures["recomputed"]["items"]["score_by_character_count"]["mean_rank"];
        assert_digits("length", &metrics["length_only_rank"]["value"], by_length);
        runs.insert(model.as_str(), trials);
    }
    for (pair, expected) in figures["recomputed"]["correlation"].as_object().unwrap() {
        let (first, second) = pair.split_once(" x ").unwrap();
        let pairs = runs[first].iter().zip(&runs[second]);
        let pairs = pairs.filter_map(|(a, b)| detail(a, "difference").zip(detail(b, "difference")));
        assert_digits(pair, &json!(pearson(pairs).unwrap()), expected);
    }

    let summary = summary("thematic", Source::Published, &runs["qwq"]);
    let rows = figures["published_leaderboard"]["rows"].as_array().unwrap().iter().map(|row| {
        let mean_rank: f64 = row[2].as_str().unwrap().parse().unwrap();
        json!({"model": row[0], "mean_rank": mean_rank, "skipped": row[3]})
    });
    assert_eq!(summary["analyses"]["leaderboard"]["models"], Value::from_iter(rows));
}

fn detail(trial: &Trial, key: &str) -> Option<f64> {
    trial.details.get(key)?.as_f64()
}

#[test]
#[ignore = "needs the published data"]
fn the_published_items_are_read_whole_and_without_their_mark() {
    let puzzles = authors::puzzles(setup(Source::Published, 0).published).unwrap();
    let (mut places, mut repeating, mut longest) = ([0; 8], Vec::new(), 0);
    for puzzle in &puzzles {
        places[puzzle.key] += 1;
        let entries = [&puzzle.examples[..], &puzzle.anti_examples, &puzzle.candidates].concat();
        assert_eq!(entries.len(), 14);
        if HashSet::<&String>::from_iter(&entries).len() < 14 {
            repeating.push(puzzle.id.trim_start_matches("published-").parse::<usize>().unwrap());
        }
        longest +=
            usize::from(Standing::by_length(&puzzle.candidates, puzzle.key).top == Top::Alone);
        assert!(!prompt(&puzzle.item(Method::Rating).context).contains("<<"));
    }
    let expected = &figures()["recomputed"]["items"];
    assert_eq!(json!(puzzles.len()), expected["count"]);
    assert_eq!(json!(places), expected["answer_at_position_1_to_8"]);
    assert_eq!(json!(repeating), expected["ids_with_a_repeated_entry"]);
    assert_eq!(json!(longest), expected["score_by_character_count"]["strictly_top"]);
}

#[test]
#[ignore = "needs the published data"]
fn a_folder_of_several_models_or_of_none_is_refused() {
    let error = |path| authors::answers(&published_path(path)).unwrap_err().to_string();
    assert!(error("generalization/v1/pick_res").contains("one model's answers"));
    assert!(error("generalization/v1/pick.tar.gz").contains("has no pick_response_"));
}
