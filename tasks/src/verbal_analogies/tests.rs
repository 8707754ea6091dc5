use std::collections::HashSet;

use serde_json::json;

use super::analogy::{Analogy, DISTANCES, Form, RELATIONS};
use super::chain::Chain;
use super::{NAME, ucla};
use crate::files::Npz;
use crate::testing::{
    assert_digits, graded, items, numbered, play, prompt, published_path, reference_figures, say,
    setup, summary, task,
};
use crate::{ChoiceScore, Failure, Reply, Request, Source, Trial};

const RESULTS: &str = "emergent_analogies_LLM/UCLA_VAT/UCLA_VAT_results.npz";

fn read(form: Form, table: &str) -> anyhow::Result<Vec<Analogy>> {
    form.read("t.csv", table.as_bytes(), &drop)
}

fn chain() -> Chain {
    let table = "A,B,C,D,D'\nup,down,in,out,on\ncat,mew,dog,bark,bone\nday,sun,night,moon,bed";
    Chain::new(NAME, read(Form::TwoChoice, table).unwrap(), Source::Supplied, 0)
}

/// Plays with these log-probabilities for each candidate's tokens.
fn scored(chain: &mut Chain, tokens: impl Fn(&str) -> Vec<f32>) -> Vec<Trial> {
    play(chain, |request| {
        let Request::Score { choices, .. } = request else { panic!("{request:?}") };
        let scores = choices.iter().map(|choice| ChoiceScore::new(tokens(choice)));
        Ok(Reply::Scores(scores.collect()))
    })
}

/// Returns A : B and C : D, each in alphabetical order.
fn pairs(analogy: &Analogy) -> [Vec<String>; 2] {
    let whole = format!("{}{}", analogy.stem, analogy.key);
    <[&str; 2]>::from(whole.split_once(" :: ").unwrap()).map(|pair| {
        let mut terms = Vec::from_iter(pair.split(" : ").map(String::from));
        terms.sort();
        terms
    })
}

fn all_bundled() -> Vec<Analogy> {
    [Form::TwoChoice.bundled(), Form::FivePair.bundled()].concat()
}

#[test]
fn each_bundled_context_is_balanced_over_relations_and_distances() {
    let all = items(&*task(NAME), 3, usize::MAX);
    assert_eq!(all.len(), 210);
    for context in all.chunks(70) {
        assert!(!prompt(&context[0].context).contains('\n'));
        for (relation, distance) in RELATIONS.iter().flat_map(|r| DISTANCES.map(|d| (r, d))) {
            let condition = json!({"relation": relation, "distance": distance});
            assert_eq!(context.iter().filter(|item| json!(item.condition) == condition).count(), 5);
        }
    }
    assert_ne!(all[0].id, items(&*task(NAME), 4, 1)[0].id);
    assert_eq!(items(&*task("verbal-analogies/five-pair"), 0, usize::MAX).len(), 30);
}

/// An earlier item in the context would give the later one away.
#[test]
fn no_bundled_pair_comes_twice() {
    let mut seen = HashSet::new();
    for pair in all_bundled().iter().flat_map(pairs) {
        assert!(seen.insert(pair.clone()), "{pair:?}");
    }
}

#[test]
fn neither_length_nor_position_points_to_a_bundled_key() {
    for (name, form) in [(NAME, Form::TwoChoice), ("verbal-analogies/five-pair", Form::FivePair)] {
        let all = Vec::from_iter((0..5).flat_map(|seed| items(&*task(name), seed, usize::MAX)));
        let rules: [fn(usize, &str) -> isize; 4] = [
            |_, text| text.len() as isize,
            |_, text| -(text.len() as isize),
            |place, _| place as isize,
            |place, _| -(place as isize),
        ];
        for rule in rules {
            let credit = all.iter().map(|item| {
                let merits = item.choices.iter().enumerate().map(|(place, text)| rule(place, text));
                let top = merits.clone().max();
                let best = item.choices.iter().zip(merits).filter(|(_, merit)| Some(*merit) == top);
                let best = Vec::from_iter(best.map(|(text, _)| text));
                f64::from(best.contains(&&item.answer)) / best.len() as f64
            });
            let accuracy = credit.sum::<f64>() / all.len() as f64;
            assert!((accuracy - form.chance()).abs() < 0.06, "{name}: {accuracy}");
        }
    }
}

#[test]
fn the_context_keeps_what_was_chosen_and_a_tie_goes_to_the_foil() {
    let trials = scored(&mut chain(), |choice| match choice {
        "on" | "bark" | "bone" | "moon" => vec![-1.0],
        _ => vec![-2.0],
    });
    assert_eq!(
        prompt(&trials[2].context),
        "up : down :: in : on\n\ncat : mew :: dog : bone\n\nday : sun :: night : "
    );
    assert_eq!(Vec::from_iter(trials.iter().flat_map(|t| t.choice_correct)), [false, false, true]);
    assert_eq!(trials[1].flags, ["tie"]);
}

#[test]
fn the_mean_decides_and_the_sum_is_reported_beside_it() {
    let trials = scored(&mut chain(), |choice| match choice {
        "out" | "bark" | "moon" => vec![-1.0; 3],
        _ => vec![-2.0],
    });
    let metrics = &summary(NAME, Source::Supplied, &trials)["metrics"];
    assert_eq!(metrics["choice_accuracy"]["value"], 1.0);
    assert_eq!(metrics["choice_accuracy_by_sum"]["value"], 0.0);
    assert_eq!(metrics["choice_accuracy"]["references"], json!({}));
}

#[test]
fn a_failed_item_is_neither_wrong_nor_in_the_context() {
    let trials = play(&mut chain(), |request| match prompt(request.context()) {
        text if text.ends_with("dog : ") => Err(Failure::Other("down".into())),
        _ => say(request, "out"),
    });
    assert_eq!((trials[1].choice_correct, trials[1].error.as_deref()), (None, Some("down")));
    assert_eq!(prompt(&trials[2].context), "up : down :: in : out\n\nday : sun :: night : ");
}

#[test]
fn the_analyses_find_an_effect_of_distance_and_of_context() {
    let run = |name: &str, far_misses: usize| {
        let episodes = task(name).episodes(&setup(Source::Bundled, 0)).unwrap().all;
        numbered(episodes.enumerate().map(|(index, mut episode)| {
            let mut items = episode.items().into_iter();
            let trials = play(&mut *episode, |request| {
                let item = items.next().unwrap();
                // The table holds each condition's 15 items together.
                let misses = if item.condition["distance"] == "far" { far_misses } else { 3 };
                let right = item.id.parse::<usize>().unwrap() % 15 >= misses;
                say(request, item.choices.iter().find(|c| (**c == item.answer) == right).unwrap())
            });
            (index, trials)
        }))
    };
    let trials = [run(NAME, 3), run("verbal-analogies/fresh", 5)].concat();
    let analyses = &summary("verbal-analogies/fresh", Source::Bundled, &trials)["analyses"];
    // The odds are 12 to 3 against 10 to 5.
    assert_digits("near", &analyses["distance"]["terms"]["near"]["odds_ratio"], &json!(2.0));
    assert_digits(
        "paired",
        &analyses["against_growing"],
        &json!({"n": 210, "lost": 14, "gained": 0}),
    );
}

#[test]
fn a_table_gives_stems_candidates_and_conditions() {
    let table = "Relation,Distance,A,B,C,D,D'\nLinear order,Far,a,b, c ,ice  cream,e\n,,f,g,h,i,j";
    let [first, second] = &read(Form::TwoChoice, table).unwrap()[..] else { panic!() };
    assert_eq!(
        (&*first.stem, &*first.key, first.distance),
        ("a : b :: c : ", "ice cream", Some("far"))
    );
    assert_eq!((second.relation.as_deref(), second.distance), (Some("linear_order"), None));

    let table = "A,B,C,D,C2,D2,C3,D3,C4,D4,C5,D5\na,b,c,d,e,f,g,h,i,j,k,l";
    let five = read(Form::FivePair, table).unwrap().remove(0);
    assert_eq!([five.stem, five.key], ["a : b :: ", "c : d"]);
    assert_eq!(five.foils, ["e : f", "g : h", "i : j", "k : l"]);
}

#[test]
fn a_faulty_table_is_refused_with_its_row() {
    for (form, table, words) in [
        (Form::TwoChoice, "A,B,C,D,D'\na,b,c,d,e\na,,c,d,e", "row 3 of t.csv: column B is empty"),
        (Form::TwoChoice, "A,B,C,D,D'\na,b,c,d,d", "row 2 of t.csv: it offers \"d\" twice"),
        (Form::TwoChoice, "A,B,C,D,D',Distance\na,b,c,d,e,1", "write near, far"),
        (Form::TwoChoice, "A,B,C,D\na,b,c,d", "headings A, B, C, D, D'"),
        (Form::FivePair, "A,B,C,D,D'\na,b,c,d,e", "2 choices; pass --task verbal-analogies"),
    ] {
        let error = read(form, table).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
#[ignore = "needs the published data"]
fn gpt3s_choices_rebuild_the_stored_context_byte_for_byte() {
    let stored: String = Npz::open(&published_path(RESULTS)).unwrap().get("context").unwrap();
    let mut choices = stored.split("\n\n").map(|line| line.rsplit(' ').next().unwrap());
    let mut episodes = task(NAME).episodes(&setup(Source::Published, 0)).unwrap().all;
    let played =
        play(&mut *episodes.next().unwrap(), |request| say(request, choices.next().unwrap()));
    for trials in [played, graded(NAME, RESULTS)] {
        let last = trials.last().unwrap();
        assert_eq!(last.choice_correct, Some(true));
        assert_eq!(format!("{}{}", prompt(&last.context), last.answer), stored);
        let wrong = trials.iter().filter(|trial| trial.choice_correct == Some(false));
        let expected = [17, 25, 35, 48, 51, 57].map(|number| format!("published-{number}"));
        assert_eq!(
            HashSet::from_iter(wrong.map(|trial| trial.id.clone())),
            HashSet::from(expected)
        );
    }
    let mut reordered = task(NAME).episodes(&setup(Source::Published, 1)).unwrap().all;
    let reordered = reordered.next().unwrap().items();
    assert_eq!(reordered.len(), 80);
    assert!(!stored.starts_with(prompt(&reordered[1].context)));
}

#[test]
#[ignore = "needs the published data"]
fn a_summary_of_gpt3s_marks_holds_the_papers_figures() {
    let summary = summary(NAME, Source::Published, &graded(NAME, RESULTS));
    let figures = &reference_figures("reference-analogies.json")["verbal_analogies"]["ucla_vat"];
    for level in ["overall", "synonym", "opposite", "function", "category"] {
        let metrics = summary["by"]["relation"].get(level).unwrap_or(&summary["metrics"]);
        let (gpt3, people) = (&figures["gpt3"][level], &figures["human"][level]);
        let expected = json!({
            "correct": gpt3["correct"], "n": gpt3["total"], "wald95": gpt3["wald95"],
            "references": {
                "GPT-3": {"value": gpt3["accuracy"], "n": gpt3["total"]},
                "people": {"value": people["accuracy"], "n": people["total"], "sem": people["sem"]},
            },
        });
        assert_digits(level, &metrics["choice_accuracy"], &expected);
    }
    let odds_ratio = &summary["analyses"]["against_people"]["terms"]["model"]["odds_ratio"];
    assert_digits("against_people", odds_ratio, &json!((74.0 / 6.0) / (3848.0 / 712.0)));
}

#[test]
#[ignore = "needs the published data"]
fn no_bundled_pair_is_in_the_ucla_set() {
    let theirs = ucla::analogies(setup(Source::Published, 0).published).unwrap();
    let theirs = HashSet::<_>::from_iter(theirs.iter().flat_map(pairs));
    assert!(theirs.len() > 150);
    for pair in all_bundled().iter().flat_map(pairs) {
        assert!(!theirs.contains(&pair), "{pair:?}");
    }
}
