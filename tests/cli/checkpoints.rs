//! Checkpoints as people save them: each file, tensor and key is used, refused, or named.

use std::fs;
use std::path::Path;

use corvid_models::fixtures::{Tensors, edit_weights};
use serde_json::{Value, json};

use crate::support::{Outcome, Sandbox, finish, list, number};

const REQUEST: &str = r#"{"context": "the <b> theme", "choices": [" the", "x"]}"#;
const WEIGHTS: &str = "tiny/model.safetensors";

fn score(sandbox: &Sandbox) -> Outcome {
    sandbox.feed("score --model tiny -", REQUEST)
}

fn write(sandbox: &Sandbox, name: &str, content: Value) {
    fs::write(sandbox.path("tiny").join(name), content.to_string()).unwrap();
}

fn set(sandbox: &Sandbox, name: &str, changes: Value) {
    sandbox.edit_json(&format!("tiny/{name}"), |content| {
        content.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone())
    });
}

fn edit(sandbox: &Sandbox, change: impl FnOnce(&mut Tensors)) {
    edit_weights(&sandbox.path(WEIGHTS), change).unwrap();
}

fn add_tensor(sandbox: &Sandbox, name: &str) {
    edit(sandbox, |tensors| {
        drop(tensors.insert(name.into(), tensors["model.norm.weight"].clone()))
    });
}

/// Returns the notices that are about the model's files.
fn notices<'a>(outcome: &'a Outcome, model: &str) -> Vec<&'a str> {
    let is_notice = |line: &&str| line.starts_with("note:") || line.starts_with("warning:");
    outcome.stderr.lines().filter(is_notice).filter(|line| line.contains(model)).collect()
}

/// After the change, the model answers as before, with one notice that holds the words or with none.
#[track_caller]
fn changes_nothing(words: Option<&str>, change: impl FnOnce(&Sandbox)) {
    let sandbox = Sandbox::new();
    let before = score(&sandbox).succeeded();
    change(&sandbox);
    let after = score(&sandbox).succeeded();
    assert_eq!(after.stdout, before.stdout, "{words:?}");
    let notices = notices(&after, "tiny");
    let is_named = |notice: &&str| words.is_some_and(|words| notice.contains(words));
    assert!(
        notices.len() == usize::from(words.is_some()) && notices.iter().all(is_named),
        "{words:?}: {notices:?}"
    );
}

#[test]
fn the_recorded_cases_get_transformers_values() {
    let cases = [
        ("added-tokens-in-config", [-8.1024, -9.8957], None),
        ("bos-flag-against-tokenizer-json", [-6.2415, -6.5756], Some("'add_bos_token'")),
        ("vocab-and-merges", [-8.0798, -5.2019], None),
        ("yarn-attn-factor", [-4.4046, -5.4309], Some("'attn_factor'")),
    ];
    for (case, expected, named) in cases {
        let (sandbox, folder) =
            (Sandbox::empty(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases"));
        let mut command = sandbox.command("score --model model --precision f32 request.jsonl");
        let outcome = finish(command.current_dir(folder.join(case)), b"").succeeded();
        let reply = &outcome.lines()[0];
        for (choice, expected) in list(&reply["choices"]).iter().zip(expected) {
            assert!((number(&choice["logprob"]) - expected).abs() < 1e-3, "{case}: {reply}");
        }
        let notices = notices(&outcome, " of model");
        assert_eq!(notices.len(), usize::from(named.is_some()), "{case}: {notices:?}");
        assert!(named.is_none_or(|key| notices[0].contains(key)), "{case}: {notices:?}");
    }
}

#[test]
fn an_adapter_is_named_wherever_it_lies() {
    let adapt = |sandbox: &Sandbox| {
        write(sandbox, "adapter_config.json", json!({"base_model_name_or_path": "org/base"}));
        fs::copy(sandbox.path(WEIGHTS), sandbox.path("tiny/adapter_model.safetensors")).unwrap();
    };
    changes_nothing(Some("'adapter_model.safetensors'), which is not applied"), adapt);

    let sandbox = Sandbox::new();
    add_tensor(&sandbox, "model.layers.0.self_attn.q_proj.lora_A.default.weight");
    score(&sandbox).refused(&["unmerged adapter", "lora_A", "merge_and_unload"]);
    edit(&sandbox, |tensors| {
        let wrapped = |name: String| {
            format!(
                "base_model.model.{}",
                name.replace("q_proj.weight", "q_proj.base_layer.weight")
            )
        };
        *tensors = tensors.drain().map(|(name, tensor)| (wrapped(name), tensor)).collect();
    });
    score(&sandbox).refused(&["unmerged adapter", "base_layer"]);
    fs::rename(sandbox.path(WEIGHTS), sandbox.path("tiny/adapter_model.safetensors")).unwrap();
    score(&sandbox).refused(&["only an adapter", "adapter_config.json"]);
}

#[test]
fn every_tensor_is_used_harmless_named_or_refused() {
    for name in ["model.layers.0.self_attn.rotary_emb.inv_freq", "vision_tower.probe"] {
        changes_nothing(None, |sandbox| add_tensor(sandbox, name));
    }
    for name in [
        "v_head.summary.weight",
        "model.layers.2.mlp.up_proj.weight",
        "ema.layers.0.input_layernorm.weight",
    ] {
        changes_nothing(Some(name), |sandbox| add_tensor(sandbox, name));
    }
    for name in [
        "lm_head.bias",
        "model.layers.1.self_attn.q_norm.weight",
        "model.layers.0.mlp.up_proj.bias",
    ] {
        let sandbox = Sandbox::new();
        add_tensor(&sandbox, name);
        score(&sandbox).refused(&[name, "no place"]);
    }
}

#[test]
fn a_trainers_wrappers_are_seen_through() {
    changes_nothing(None, |sandbox| {
        edit(sandbox, |tensors| {
            let wrapped = |name: String| {
                format!("module._orig_mod.{}", name.replace(".1.", ".1._fsdp_wrapped_module."))
            };
            *tensors = tensors.drain().map(|(name, tensor)| (wrapped(name), tensor)).collect();
        })
    });
}

#[test]
fn a_tied_model_may_store_either_matrix_or_two_that_differ() {
    changes_nothing(Some("'tie_word_embeddings'"), |sandbox| {
        set(sandbox, "config.json", json!({"tie_word_embeddings": true}))
    });
    let sandbox = Sandbox::empty();
    sandbox.model("tiny", 0, json!({"tie_word_embeddings": true}));
    let expected = score(&sandbox).succeeded().stdout;
    edit(&sandbox, |tensors| {
        let embedding = tensors.remove("model.embed_tokens.weight").unwrap();
        tensors.insert("lm_head.weight".into(), embedding);
    });
    assert_eq!(score(&sandbox).succeeded().stdout, expected);
}

#[test]
fn weights_that_are_not_read_are_named_unless_they_are_a_copy() {
    const SHARD: &str = "model-00001-of-00001.safetensors";
    for (seed, words) in [(0, None), (1, Some(SHARD))] {
        changes_nothing(words, |sandbox| {
            sandbox.model("other", seed, json!({}));
            fs::rename(sandbox.path("other/model.safetensors"), sandbox.path("tiny").join(SHARD))
                .unwrap();
        });
    }
    let sandbox = Sandbox::new();
    fs::copy(sandbox.path(WEIGHTS), sandbox.path("tiny/a.safetensors")).unwrap();
    fs::rename(sandbox.path(WEIGHTS), sandbox.path("tiny/b.safetensors")).unwrap();
    score(&sandbox).refused(&["no weights", "only 'a.safetensors', 'b.safetensors'"]);
    let stale = json!({"weight_map": {"lm_head.weight": "c.safetensors"}});
    write(&sandbox, "model.safetensors.index.json", stale);
    score(&sandbox).refused(&["no c.safetensors", "'a.safetensors'", "stale"]);
    let places = json!({"lm_head.weight": "a.safetensors", "model.norm.weight": "b.safetensors"});
    write(&sandbox, "model.safetensors.index.json", json!({"weight_map": places}));
    score(&sandbox).refused(&["b.safetensors", "second copy of"]);
}

#[test]
fn only_config_keys_that_could_change_a_number_are_named() {
    let cases = [
        (json!({"attention_dropout": 0.5, "unsloth_version": "1", "use_mrope": false}), None),
        (json!({"rope_scaling": {"type": "dynamic", "factor": 2.0}}), None),
        (json!({"rope_scaling": {}, "max_position_embeddings": 256.0}), None),
        (json!({"qk_layernorm": true}), Some("'qk_layernorm'")),
        (json!({"repetition_penalty": 1.2, "num_beams": 1}), Some("'repetition_penalty', which")),
        (json!({"auto_map": {"AutoModelForCausalLM": "own.Model"}}), Some("'auto_map'")),
        (
            json!({"rope_theta": 5.0, "rope_parameters": {"rope_theta": 1e4}}),
            Some("'rope_theta' twice"),
        ),
    ];
    for (changes, words) in cases {
        changes_nothing(words, |sandbox| set(sandbox, "config.json", changes));
    }
}

#[test]
fn settings_for_training_never_act() {
    changes_nothing(Some("'dropout'"), |sandbox| {
        sandbox.edit_json("tiny/tokenizer.json", |file| file["model"]["dropout"] = json!(1.0))
    });
    changes_nothing(Some("'add_eos_token'"), |sandbox| {
        set(sandbox, "tokenizer_config.json", json!({"add_eos_token": true, "model_max_length": 2}))
    });
}

#[test]
fn tokenizer_settings_that_yield_to_the_file_are_named() {
    let cases = [
        (json!({"fix_mistral_regex": false, "do_lower_case": false, "bos_token": "<s>"}), None),
        (json!({"fix_mistral_regex": true}), Some("'fix_mistral_regex'")),
        (json!({"do_lower_case": true}), Some("'do_lower_case'")),
        (json!({"auto_map": {"AutoTokenizer": ["own.Tokenizer", null]}}), Some("'auto_map'")),
        (json!({"bos_token": "</s>"}), Some("opens each text with the ids [0]")),
    ];
    for (changes, words) in cases {
        changes_nothing(words, |sandbox| set(sandbox, "tokenizer_config.json", changes));
    }
}

#[test]
fn weights_that_a_trainer_never_gathered_are_refused_with_the_fix() {
    const NAME: &str = "model.layers.1.mlp.up_proj.weight";
    let sandbox = Sandbox::new();
    edit(&sandbox, |tensors| {
        let empty = tensors[NAME].flatten_all().unwrap().narrow(0, 0, 0).unwrap();
        tensors.insert(NAME.into(), empty);
    });
    score(&sandbox).refused(&[NAME, "is empty", "zero_to_fp32.py"]);
}

#[test]
fn a_token_from_any_file_acts_and_only_then_changes_the_fingerprint() {
    // The fixture's vocabulary has 264 tokens.
    let cases = [
        (
            "tokenizer_config.json",
            json!({"added_tokens_decoder": {"264": {"content": "<b>"}}}),
            true,
        ),
        ("tokenizer_config.json", json!({"pad_token": "<b>"}), true),
        ("added_tokens.json", json!({"<b>": 264}), true),
        ("special_tokens_map.json", json!({"additional_special_tokens": ["<b>"]}), true),
        ("added_tokens.json", json!({"</s>": 1}), false),
        ("special_tokens_map.json", json!({"eos_token": "</s>", "pad_token": "</s>"}), false),
    ];
    for (file, content, acts) in cases {
        let sandbox = Sandbox::new();
        let run = "run --model tiny --task digit-matrices --limit 1 --out run";
        sandbox.corvid(run).succeeded();
        write(&sandbox, file, content);
        let ids = sandbox.feed("tokenize --model tiny", "<b>").succeeded().lines().remove(0);
        assert_eq!(ids == json!([0, 264]), acts, "{file}: {ids}");
        let resumed = sandbox.corvid(run);
        if acts {
            resumed.refused(&["hash"])
        } else {
            resumed.succeeded()
        };
    }
}
