//! The bundled items, and reading a user's.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::stats::{Mean, Proportion};
use crate::testing::{items, prompt, task};
use crate::thematic::grading::{Standing, Top};
use crate::thematic::materials::{Material, bundled, deal, parse};

fn words(entries: &[String]) -> HashSet<String> {
    let words = entries.iter().flat_map(|entry| entry.split(|c: char| !c.is_alphanumeric()));
    words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

fn shared_words(candidate: &str, entries: &[String]) -> f64 {
    words(&[candidate.into()]).intersection(&words(entries)).count() as f64
}

#[test]
fn neither_length_nor_shared_words_find_the_bundled_answers() {
    type Shortcut = fn(&str, &Material) -> f64;
    let shortcuts: [(&str, Shortcut); 6] = [
        ("longest", |text, _| text.chars().count() as f64),
        ("shortest", |text, _| -(text.chars().count() as f64)),
        ("most words", |text, _| text.split(' ').count() as f64),
        ("like the examples", |text, item| shared_words(text, &item.examples)),
        ("unlike the anti-examples", |text, item| -shared_words(text, &item.anti_examples)),
        ("both", |text, item| {
            shared_words(text, &item.examples) - shared_words(text, &item.anti_examples)
        }),
    ];
    let materials = bundled().unwrap();
    assert!(materials.len() >= 60);
    for (name, shortcut) in shortcuts {
        let standings = Vec::from_iter(materials.iter().map(|item| {
            let candidates = [&item.answer].into_iter().chain(&item.distractors);
            Standing::new(&Vec::from_iter(candidates.map(|text| shortcut(text, item))), 0)
        }));
        let rank = Mean::of(&Vec::from_iter(standings.iter().map(|own| own.rank))).unwrap().value;
        let wins = Proportion::of(standings.iter().map(|own| own.top == Top::Alone)).value();
        assert!((rank - 4.5).abs() < 0.2 && wins <= 0.125, "{name}: rank {rank}, first in {wins}");
    }
}

#[test]
fn the_answer_takes_each_place_equally_often_and_the_seed_moves_it() {
    let keys = |seed| Vec::from_iter(deal(bundled().unwrap(), seed).iter().map(|own| own.key));
    for place in 0..8 {
        assert_eq!(keys(3).iter().filter(|&&key| key == place).count() * 8, keys(3).len());
    }
    assert_ne!(keys(3), keys(4));
}

#[test]
fn a_prompt_shows_the_entries_and_never_the_theme() {
    let materials = bundled().unwrap();
    let [rated, scored] =
        ["thematic", "thematic/likelihood"].map(|name| items(&*task(name), 0, usize::MAX));
    for ((material, rated), scored) in materials.iter().zip(rated).zip(scored) {
        let (asked, opened) = (prompt(&rated.context), prompt(&scored.context));
        assert_eq!(asked.split("\n\n").count(), 5);
        for entry in material.entries() {
            let is_shown = |line: &&str| line == entry || line.get(3..) == Some(entry);
            assert_eq!(asked.lines().filter(is_shown).count(), 1, "{entry}");
            assert_ne!(
                opened.contains(&format!("- {entry}\n")),
                scored.choices.contains(&format!(" {entry}"))
            );
        }
        assert!(!asked.contains(&material.theme) && !opened.contains(&material.theme));
        assert_eq!([&rated.answer, scored.answer.trim()], [&material.answer; 2]);
    }
}

fn line(changes: Value) -> String {
    let mut item = json!({
        "examples": [4, 9, " 16\n"], "anti_examples": [8, 27, 2], "answer": 25,
        "distractors": [3, 5, 6, 7, 10, 11, 12],
    });
    item.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    format!("{item}\n")
}

#[test]
fn a_file_needs_no_ids_or_themes() {
    let materials = parse("f", &[line(json!({})), line(json!({}))].join(" \n"), &drop).unwrap();
    assert_eq!([&materials[0].id, &materials[1].id], ["1", "2"]);
    assert_eq!(materials[0].examples, ["4", "9", "16"]);
}

#[test]
fn a_faulty_item_is_named_with_its_fault() {
    for (changes, fault) in [
        (json!({"examples": [4, 9]}), "2 examples; give 3"),
        (json!({"distractors": [3, 5, 6, 7, 10, 11, 12, 25]}), "8 distractors; give 7"),
        (json!({"answer": 8}), "'8' twice"),
        (json!({"anti_examples": ["An ox", "the Ox.", 2]}), "'the Ox.' twice"),
        (json!({"answer": " "}), "empty entry"),
        (json!({"answer": null}), "not text"),
        (json!({"id": 1}), "the id '1' again"),
        (json!({"id": "published-6"}), "is taken"),
    ] {
        let error = parse("f", &(line(json!({})) + &line(changes)), &drop).unwrap_err().to_string();
        assert!(error.starts_with("line 2 of f") && error.contains(fault), "{error}");
    }
    assert!(parse("f", "\n", &drop).unwrap_err().to_string().contains("no items"));
}
