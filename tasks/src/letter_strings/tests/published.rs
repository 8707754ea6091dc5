//! Our items, grading and statistics, on the authors' data.

use serde_json::Value;

use super::solver::solve;
use crate::files::{Mark, Npz, Text};
use crate::letter_strings::authors;
use crate::letter_strings::problem::Set;
use crate::testing::{
    assert_statistic, graded, prompt, published_path, reference_figures, setup, summary, task,
};
use crate::{Item, Source, Trial};

const FOLDER: &str = "emergent_analogies_LLM/letter_string";

/// Our name for each format, the authors' and the reference file's.
const FORMATS: [(&str, &str, &str); 3] = [
    ("letter-strings", "", "standard"),
    ("letter-strings/no-prompt", "_noprompt", "no_prompt"),
    ("letter-strings/sentence", "_sentence", "sentence"),
];

fn gpt3(name: &str, suffix: &str) -> Vec<Trial> {
    graded(name, &format!("{FOLDER}/gpt3_letterstring_results{suffix}.npz"))
}

fn published_items(name: &str) -> Vec<Item> {
    let episodes = task(name).episodes(&setup(Source::Published, 0)).unwrap();
    episodes.all.flat_map(|episode| episode.items()).collect()
}

#[test]
#[ignore = "needs the published data"]
fn published_items_are_spelled_as_they_were_stored() {
    let stored = authors::stored(setup(Source::Published, 0).published).unwrap();
    let items = published_items("letter-strings/no-prompt");
    assert_eq!(items.len(), 2800);
    let join = |items: &Vec<Text>| Vec::from_iter(items.iter().map(|item| &*item.0)).join(" ");
    for item in &items {
        let (set, number) = item.id["published-".len()..].rsplit_once('-').unwrap();
        let [[a, b], [c, d]] = &stored[set].prob[number.parse::<usize>().unwrap()];
        assert_eq!(prompt(&item.context), format!("[{}] [{}]\n[{}] [", join(a), join(b), join(c)));
        assert_eq!(item.answer, join(d));
        // The solver misses only where the prompt hides the run's direction.
        let subtype = item.condition["subtype"].as_str().unwrap_or_default();
        if !(subtype.starts_with("sort") && subtype.ends_with("reverse")) {
            assert_eq!(solve(prompt(&item.context)), item.answer);
        }
    }
    let problems = stored.into_values().flat_map(|set| set.problems().unwrap());
    assert_eq!(problems.filter(|problem| problem.holds_its_filler()).count(), 84);
    assert!(published_items("letter-strings/greek").len() >= 1200);
}

#[test]
#[ignore = "needs the published data"]
fn our_marks_are_the_authors_but_for_one_doubled_space() {
    let mut differing = Vec::new();
    for (name, suffix, _) in FORMATS {
        let path = published_path(&format!("{FOLDER}/GPT3_results{suffix}/ind_trial_results.npz"));
        let marks: Vec<Vec<Mark>> =
            Npz::open(&path).unwrap().get("all_prob_type_correct_pred").unwrap();
        let trials = gpt3(name, suffix);
        assert_eq!(trials.len(), 1400);
        for trial in trials {
            let row = Set::all().iter().position(|set| trial.condition["set"] == set.name());
            if trial.correct != Some(marks[row.unwrap()][trial.episode / 28].0) {
                differing.push((name, trial.id));
            }
        }
    }
    assert_eq!(differing, [("letter-strings/sentence", "published-realworld_succ-16".into())]);
}

#[test]
#[ignore = "needs the published data"]
fn gpt3s_answers_give_its_published_score_at_every_level() {
    let summary = summary("letter-strings", Source::Published, &gpt3("letter-strings", ""));
    let count =
        |metrics: &Value| ["correct", "n"].map(|key| metrics["accuracy"][key].as_u64().unwrap());
    assert_eq!(count(&summary["metrics"]), [665, 1400]);
    assert_eq!(count(&summary["by"]["targets"]["alphanumeric"]), [545, 1200]);
    for (factor, levels) in [("generalizations", 5), ("targets", 2), ("set", 28), ("subtype", 244)]
    {
        let by = summary["by"][factor].as_object().unwrap();
        assert_eq!(by.len(), levels);
        for accuracy in by.values().map(|metrics| &metrics["accuracy"]) {
            assert_eq!(accuracy["value"], accuracy["references"]["GPT-3"]["value"]);
            assert!(accuracy["references"].get("people").is_none_or(|own| own["value"].is_f64()));
        }
    }
}

#[test]
#[ignore = "needs the published data"]
fn summaries_of_gpt3s_answers_hold_all_of_the_papers_statistics() {
    let mut matched = Vec::new();
    let mut check = |id: String, analysis: &Value, term| {
        assert_statistic(&id, analysis, term);
        matched.push(id);
    };
    let [standard, ..] = FORMATS.map(|(name, suffix, theirs)| {
        let analyses = summary(name, Source::Published, &gpt3(name, suffix))["analyses"].take();
        check(
            format!("letter.subtype_correlation.{theirs}"),
            &analyses["subtype_correlation"],
            None,
        );
        analyses
    });
    for (theirs, ours, term) in [
        ("subtype_correlation.standard.min5", "subtype_correlation_min5", None),
        ("gpt3_vs_human", "accuracy_against_people", Some("model")),
        ("gpt3_vs_human.additive", "accuracy_against_people_additive", Some("model")),
        ("generalizations.gpt3", "generalizations_model", Some("generalizations")),
        ("generalizations.human", "generalizations_people", Some("generalizations")),
    ] {
        check(format!("letter.{theirs}"), &standard[ours], term);
    }
    for count in 0..4 {
        let ours = &standard[format!("accuracy_against_people_at_{count}")];
        check(format!("letter.gpt3_vs_human.gen{count}"), ours, Some("model"));
    }
    let entries = reference_figures("reference-analogies.json")["statistics"].take();
    let ids = entries.as_array().unwrap().iter().map(|entry| entry["id"].as_str().unwrap());
    assert_eq!(ids.filter(|id| id.starts_with("letter.")).count(), matched.len());
}
