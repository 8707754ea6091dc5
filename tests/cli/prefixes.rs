//! Each prefix is computed once, in whatever order its items come.

use std::collections::HashSet;
use std::fs;

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::support::{Sandbox, number, to_lines};

/// Each byte is a token, whose keys and values take 4 KiB. So 1 MiB holds four of the longest prefixes.
#[test]
fn with_room_for_four_prefixes_any_order_computes_each_token_about_once() {
    const PREFIX: usize = 64;
    let sandbox = Sandbox::empty();
    let config = json!({
        "model_type": "llama", "vocab_size": 256, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1,
        "num_attention_heads": 4, "head_dim": 128, "max_position_embeddings": 256,
    });
    fs::create_dir(sandbox.path("model")).unwrap();
    fs::write(sandbox.path("model/config.json"), config.to_string()).unwrap();
    for seed in 0..4 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let (subjects, each) = (random.random_range(8..30), random.random_range(3..12));
        let mut text =
            |length| String::from_iter((0..length).map(|_| random.random_range('a'..='z')));
        let mut contexts = Vec::new();
        for subject in 0..subjects {
            let prefix = text(PREFIX);
            contexts.extend((0..each).map(|item| (subject, format!("{prefix}{}", text(1 + item)))));
        }
        contexts.shuffle(&mut random);
        let scored = Vec::from_iter(contexts.iter().map(|(_, context)| format!("{context} ")));
        let distinct = HashSet::<_>::from_iter(
            scored.iter().flat_map(|own| (1..=own.len()).map(|end| &own[..end])),
        )
        .len() as f64;
        let items = contexts.iter().enumerate().map(|(id, (subject, context))| {
            json!({"id": id, "context": context, "choices": [" a", " b"], "answer": " a", "max_tokens": 0, "condition": {"subject": subject}})
        });
        fs::write(sandbox.path("items.jsonl"), to_lines(&Vec::from_iter(items))).unwrap();

        let model =
            "--model model --random-weights --precision f32 --kv-memory 1 --batch-tokens 48";
        sandbox.corvid(&format!("run {model} --task items.jsonl --out {seed}")).succeeded();
        let launch = &sandbox.json(&format!("{seed}/manifest.json"))["launches"][0];
        assert_eq!(launch["settings"]["kv_tokens"], 4 * PREFIX);
        let replies = sandbox
            .corvid(&format!("score {model} items.jsonl --stats stats.json"))
            .succeeded()
            .lines();
        assert!(replies.iter().enumerate().all(|(id, reply)| reply["id"] == id));
        for usage in [launch, &sandbox.json("stats.json")] {
            let share = number(&usage["tokens_computed"]) / distinct;
            assert!((1.0..=1.05).contains(&share), "seed {seed}: {share}");
        }
    }
}

/// A request of one choice is tokenized whole.
#[test]
fn a_context_that_is_tokenized_once_scores_as_it_does_with_each_choice_alone() {
    let (sandbox, mut random) = (Sandbox::new(), ChaCha8Rng::seed_from_u64(0));
    sandbox.model("long", 0, json!({"max_position_embeddings": 1024}));
    let pieces =
        ["the", " the", "e", " ", "  ", "\n", "0", "12", "é", "語", ".", "'s", "</s>", "<"];
    let mut text =
        |count| String::from_iter((0..count).map(|_| pieces[random.random_range(0..pieces.len())]));
    let cases = Vec::from_iter((0..12).map(|case| {
        (text(330) + &pieces[case].repeat(case % 3 * 30), [text(1) + "a", text(2) + "a"])
    }));
    let together = Vec::from_iter(
        cases.iter().map(|(context, choices)| json!({"context": context, "choices": choices})),
    );
    let alone = cases.iter().flat_map(|(context, choices)| {
        choices.iter().map(move |own| json!({"context": context, "choices": [own]}))
    });
    let scores = |requests: &[_]| {
        let replies = sandbox.score("--model long", requests).into_iter();
        Vec::from_iter(replies.flat_map(|reply| reply["choices"].as_array().unwrap().clone()))
    };
    assert_eq!(scores(&together), scores(&Vec::from_iter(alone)));
}
