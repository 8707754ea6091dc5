use std::collections::HashSet;
use std::io::Write;

use serde_json::{Value, json};

use super::NAME;
use super::stories::Materials;
use crate::testing::{
    assert_digits, assert_statistic, graded, items, play, prompt, reference_figures, say, setup,
    summary, task,
};
use crate::{Finish, Generation, Outcome, Reply, Request, Setup, Source, Trial};

const HEADINGS: &str =
    "Base,True Analogy Story,False Analogy Story,Literally similar story,Mere-Appearance Match\n";

/// Scores a target, given the source.
type Baseline = fn(&str, &str) -> f64;

fn words(story: &str) -> Vec<String> {
    let words = story.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

/// Returns Jaccard's index, over what `terms` makes of each story's words.
fn overlap(source: &str, target: &str, terms: fn(Vec<String>) -> HashSet<String>) -> f64 {
    let [source, target] = [source, target].map(|story| terms(words(story)));
    source.intersection(&target).count() as f64 / source.union(&target).count() as f64
}

/// Chance is 9 of the 18 sets, and a tie counts as half. A coin is within 2 of that three times in four.
#[track_caller]
fn assert_at_chance(baseline: Baseline) {
    let sets = Materials::bundled().sets;
    assert_eq!(sets.len(), 18);
    for near in [true, false] {
        let credit = sets.iter().map(|set| {
            let targets = if near { &set.near } else { &set.far };
            let [right, wrong] = [&targets.right, &targets.wrong].map(|t| baseline(&set.source, t));
            (f64::from(right > wrong) + f64::from(right >= wrong)) / 2.0
        });
        let solved: f64 = credit.sum();
        assert!((7.0..=11.0).contains(&solved), "it solves {solved} of 18 (near: {near})");
    }
}

fn file(text: &str) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

fn rows(count: usize) -> String {
    (1..=count)
        .map(|n| format!("Base {n}.,Far {n}.,Not far {n}.,Near {n}.,Not near {n}.\n"))
        .collect()
}

fn answered(setup: &Setup, reply: &str) -> Vec<Trial> {
    let episodes = task(NAME).episodes(setup).unwrap().all;
    episodes.flat_map(|mut episode| play(&mut *episode, |request| say(request, reply))).collect()
}

#[test]
fn word_overlap_is_at_chance_on_the_bundled_stories() {
    assert_at_chance(|source, target| overlap(source, target, HashSet::from_iter));
    assert_at_chance(|source, target| {
        overlap(source, target, |words| words.into_iter().filter(|word| word.len() > 3).collect())
    });
    assert_at_chance(|source, target| {
        overlap(source, target, |words| words.windows(2).map(|pair| pair.join(" ")).collect())
    });
}

#[test]
fn length_is_at_chance_on_the_bundled_stories() {
    assert_at_chance(|_, target| target.len() as f64);
    assert_at_chance(|_, target| target.split(' ').count() as f64);
    assert_at_chance(|source, target| -(source.len().abs_diff(target.len()) as f64));
}

#[test]
fn near_targets_look_more_like_their_source_than_far_ones() {
    let sets = Materials::bundled().sets;
    let [near, far] = [true, false].map(|near| {
        let overlaps = sets.iter().flat_map(|set| {
            let targets = if near { &set.near } else { &set.far };
            [&targets.right, &targets.wrong].map(|t| overlap(&set.source, t, HashSet::from_iter))
        });
        overlaps.sum::<f64>()
    });
    assert!(near > far, "{near} against {far}");
}

#[test]
fn a_set_is_asked_in_the_papers_words_and_order() {
    let file = file(&format!("{HEADINGS} Base. ,Far.,Not far.,Near.,Not near."));
    let trials =
        answered(&Setup { materials: Some(file.path()), ..setup(Source::Supplied, 0) }, "A");
    let targets =
        [("Far", "Not far"), ("Not far", "Far"), ("Near", "Not near"), ("Not near", "Near")];
    assert_eq!(
        Vec::from_iter(trials.iter().map(|trial| prompt(&trial.context))),
        targets.map(|(a, b)| [
            "Consider the following story:",
            "Story 1:  Base. ",
            "Now consider two more stories:",
            &format!("Story A: {a}."),
            &format!("Story B: {b}."),
            "Which of Story A and Story B is a better analogy to Story 1? Is the best answer Story A, Story B, or both are equally analogous?",
        ].join("\n\n"))
    );
    assert_eq!(Vec::from_iter(trials.iter().flat_map(|t| t.correct)), [true, false, true, false]);
}

#[test]
fn the_outcomes_are_kept_apart() {
    let always_b = &items(&*task(NAME), 0, 2)[1].answer;
    for (reply, shares, unparsed) in [
        (always_b.as_str(), [0.5, 0.5, 0.0], 0),
        ("Both are equally analogous.", [0.0, 0.0, 1.0], 0),
        ("Who knows.", [0.0, 0.0, 0.0], 72),
    ] {
        let summary = summary(NAME, Source::Bundled, &answered(&setup(Source::Bundled, 0), reply));
        let value = |metric| summary["metrics"][metric]["value"].as_f64().unwrap();
        assert_eq!(["accuracy", "wrong_story", "both"].map(value), shares);
        assert_eq!(summary["outcomes"]["unparsed"], unparsed);
        if reply == always_b {
            let by_key = |key| &summary["by"]["key"][key]["choice_accuracy"]["value"];
            assert_eq!(["A", "B"].map(by_key), [0.0, 1.0]);
        }
    }
}

#[test]
fn a_reply_that_is_cut_off_keeps_a_verdict_that_it_gave() {
    for (text, outcome) in [("Story A. It has", Outcome::Correct), ("Let me see", Outcome::CutOff)]
    {
        let mut episodes = task(NAME).episodes(&setup(Source::Bundled, 0)).unwrap().all;
        let trials = play(&mut *episodes.next().unwrap(), |request| match request {
            Request::Score { .. } => say(request, text),
            _ => Ok(Reply::Text(Generation { text: text.into(), finish: Finish::Length })),
        });
        assert_eq!(trials[0].outcome, Some(outcome));
    }
}

#[test]
fn only_a_row_without_stories_is_passed_over() {
    for (second_row, sets, first) in [
        ("", 18, "Base 1."),
        ("source,TA,FA,LS,MA\n", 18, "Base 1."),
        ("From experiment 2.,,,,\n", 18, "Base 1."),
        ("One.,Two.,Three.,Four.,Five.\n", 19, "One."),
    ] {
        let read =
            Materials::read(file(&format!("{HEADINGS}{second_row}{}", rows(18))).path(), &drop);
        let read = read.unwrap().sets;
        assert_eq!((read.len(), &*read[0].source), (sets, first));
    }
    for (second_row, words) in [
        ("One.,Two.,,Four.,Five.", "'False Analogy Story' is empty"),
        ("A.,B.,C.,D.,D.", "the same"),
    ] {
        let read =
            Materials::read(file(&format!("{HEADINGS}{second_row}\n{}", rows(2))).path(), &drop);
        let error = read.unwrap_err().to_string();
        assert!(error.starts_with("row 2 of") && error.contains(words), "{error}");
    }
}

#[test]
fn people_are_set_beside_the_papers_workbook_and_no_other() {
    for (base, is_the_papers) in [("A hawk gave a hunter feathers.", true), ("A wren sang.", false)]
    {
        let file = file(&format!("{HEADINGS}notes,,,,\n{}", rows(18).replace("Base 5.", base)));
        let setup = Setup { materials: Some(file.path()), ..setup(Source::Supplied, 0) };
        let summary = summary(NAME, Source::Supplied, &answered(&setup, "Story A"));
        assert_eq!(summary["trials"], 72);
        assert_eq!(
            summary["metrics"]["accuracy"]["references"]["people"].is_object(),
            is_the_papers
        );
        assert_eq!(summary["analyses"]["accuracy_against_people"].is_object(), is_the_papers);
    }
}

#[test]
#[ignore = "needs the published data"]
fn summaries_of_the_authors_marks_hold_the_papers_statistics() {
    let figures = &reference_figures("reference-analogies.json")["story_analogies"];
    for (file, model, who) in
        [("human_vs_gpt3_data", "gpt3", "GPT-3"), ("gpt4_data", "gpt4", "GPT-4")]
    {
        let trials = graded(NAME, &format!("emergent_analogies_LLM/story_analogies/{file}.csv"));
        let summary = summary(NAME, Source::Published, &trials);
        let analysis = |name: String| &summary["analyses"][name];
        for level in ["overall", "near", "far"] {
            let id = |group| format!("story.{group}.{level}");
            assert_statistic(
                &id(model),
                analysis(format!("accuracy_against_chance_{level}")),
                None,
            );
            assert_statistic(
                &id("human"),
                analysis(format!("people_against_chance_{level}")),
                None,
            );

            let metrics = summary["by"]["distance"].get(level).unwrap_or(&summary["metrics"]);
            let people = &figures["human"][level];
            let people =
                json!({"value": people["accuracy"], "n": people["total"], "sem": people["sem"]});
            let expected = json!({"wald95": figures[model][level]["wald95"], "references": {"people": people}});
            assert_digits(level, &metrics["accuracy"], &expected);
        }
        if model == "gpt3" {
            let fit = analysis("accuracy_against_people".into());
            assert_statistic("story.gpt3_vs_human", fit, Some("model"));
        }
        let values = |object: &Value| Vec::from_iter(object.as_object().unwrap().values().cloned());
        for level in
            values(&summary["by"]).iter().flat_map(values).chain([summary["metrics"].clone()])
        {
            assert_eq!(level["accuracy"]["value"], level["accuracy"]["references"][who]["value"]);
        }
    }
}
