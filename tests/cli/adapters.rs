//! LoRA adapters, against models that were merged here beforehand. `parity.rs` has peft's own.

use std::fs;

use corvid::{Model, Options, Request};
use corvid_models::fixtures::{self, Tensors, edit_weights};
use serde_json::{Value, json};

use crate::compare::{compare, pair};
use crate::parity::distance;
use crate::support::{Outcome, Sandbox, drift, list, number};

const QUERY: &str = "model.layers.0.self_attn.q_proj";
const DOWN: &str = "model.layers.1.mlp.down_proj";
const EMBEDDING: &str = "model.embed_tokens";
const ADAPTED: &str = "--model tiny --adapter lora";

/// An adapter for `tiny` in the making, and the weights that merging it must give.
struct Training {
    sandbox: Sandbox,
    adapter: Tensors,
    merged: Tensors,
}

impl Training {
    fn of(config: Value) -> Self {
        let (sandbox, mut merged) = (Sandbox::empty(), Tensors::new());
        sandbox.model("tiny", 0, config);
        edit(&sandbox, "tiny/model.safetensors", |tensors| merged = tensors.clone());
        Self { sandbox, adapter: Tensors::new(), merged }
    }

    /// The factors are cut from the matrix itself, which is random.
    fn lora(mut self, module: &str, rank: usize, scale: f64) -> Self {
        let is_embedding = module == EMBEDDING;
        let upright = |stored: &Tensors, name: &str| match is_embedding {
            true => stored[name].t().unwrap(),
            false => stored[name].clone(),
        };
        let name = format!("{module}.weight");
        let matrix = upright(&self.merged, &name);
        let [a, b] = [0, 1].map(|axis| matrix.narrow(axis, 5, rank).unwrap().contiguous().unwrap());
        let sum = (matrix + (b.matmul(&a).unwrap() * scale).unwrap()).unwrap();
        self.merged.insert(name.clone(), sum);
        self.merged.insert(name.clone(), upright(&self.merged, &name).contiguous().unwrap());
        for (letter, factor) in [("A", a), ("B", b)] {
            let end = match is_embedding {
                true => format!("lora_embedding_{letter}"),
                false => format!("lora_{letter}.weight"),
            };
            self.adapter.insert(format!("base_model.model.{module}.{end}"), factor);
        }
        self
    }

    /// Trains a whole tensor, which gets `more` rows.
    fn whole(mut self, name: &str, more: u32) -> Self {
        let stored = self.merged.get(name).unwrap_or(&self.merged["model.embed_tokens.weight"]);
        let rows = stored.dims()[0];
        let longer = stored.pad_with_same(0, 0, more as usize).unwrap();
        let trained = longer.roll(rows as i32 / 2, 0).unwrap().affine(0.9, 0.01).unwrap();
        self.adapter.insert(format!("base_model.model.{name}"), trained.clone());
        self.merged.insert(name.into(), trained);
        self
    }

    /// Writes the folders `lora` and `merged`, with these changes to their configs.
    fn save(self, settings: Value, merged_config: Value) -> Sandbox {
        let Self { sandbox, adapter, merged } = self;
        sandbox.model("merged", 0, sandbox.json("tiny/config.json"));
        set(&sandbox, "merged/config.json", merged_config);
        edit(&sandbox, "merged/model.safetensors", |tensors| *tensors = merged);
        fs::create_dir(sandbox.path("lora")).unwrap();
        fs::copy(sandbox.path("tiny/model.safetensors"), sandbox.path(WEIGHTS)).unwrap();
        edit(&sandbox, WEIGHTS, |tensors| *tensors = adapter);
        let usual = json!({
            "peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": "tiny", "r": 4,
            "lora_alpha": 2, "use_dora": false, "loftq_config": {}, "a_later_key": null,
        });
        fs::write(sandbox.path(CONFIG), usual.to_string()).unwrap();
        set(&sandbox, CONFIG, settings);
        sandbox
    }
}

const CONFIG: &str = "lora/adapter_config.json";
const WEIGHTS: &str = "lora/adapter_model.safetensors";

pub fn plain() -> Sandbox {
    Training::of(json!({})).lora(QUERY, 4, 0.5).lora(DOWN, 4, 0.5).save(json!({}), json!({}))
}

fn edit(sandbox: &Sandbox, file: &str, change: impl FnOnce(&mut Tensors)) {
    edit_weights(&sandbox.path(file), change).unwrap();
}

fn set(sandbox: &Sandbox, file: &str, changes: Value) {
    let changes = changes.as_object().unwrap().clone();
    sandbox.edit_json(file, |content| content.as_object_mut().unwrap().extend(changes));
}

fn score(sandbox: &Sandbox, options: &str) -> Outcome {
    let requests = r#"{"context": "the [1] theme of", "choices": [" the end", " x"]}
        {"messages": [{"role": "user", "content": "Is it <new>?"}], "choices": ["Yes", "No"]}"#;
    sandbox.feed(&format!("score - {options}"), requests)
}

fn replies(sandbox: &Sandbox, options: &str) -> Vec<Value> {
    score(sandbox, options).succeeded().lines()
}

/// Returns what the adapted model printed on standard error.
#[track_caller]
fn assert_merges(sandbox: &Sandbox) -> String {
    let (adapted, merged) =
        (score(sandbox, ADAPTED).succeeded(), replies(sandbox, "--model merged"));
    let error = distance(&adapted.lines(), &merged);
    assert!(error < 1e-4, "off by {error}");
    assert!(drift(&replies(sandbox, "--model tiny"), &merged) > 0.05, "the adapter does nothing");
    adapted.stderr
}

#[test]
fn ranks_and_alphas_go_by_the_first_pattern_that_matches() {
    let settings = json!({
        "rank_pattern": {"proj": 1, r"1\.mlp\..*": 9, "down_proj": 2},
        "alpha_pattern": {"^model.embed_tokens": 1.5, "down_proj": 6},
    });
    for (is_stabilized, scales) in [(false, [0.5, 6.0 / 9.0, 0.375]), (true, [1.0, 2.0, 0.75])] {
        let training = Training::of(json!({})).lora(QUERY, 4, scales[0]).lora(DOWN, 9, scales[1]);
        let sandbox = training.lora(EMBEDDING, 4, scales[2]).save(settings.clone(), json!({}));
        set(&sandbox, CONFIG, json!({"use_rslora": is_stabilized}));
        let notices = assert_merges(&sandbox);
        assert!(!notices.contains("warning:") && !notices.contains("note:"), "{notices}");
    }
}

#[test]
fn names_may_differ_in_what_holds_the_network() {
    let sandbox = plain();
    edit(&sandbox, WEIGHTS, |tensors| {
        let moved = |name: String| name.replace("layers", "language_model._orig_mod.layers");
        *tensors = tensors.drain().map(|(name, tensor)| (moved(name), tensor)).collect();
        let any = tensors.values().next().unwrap().clone();
        tensors.insert("base_model.model.model.vision_tower.fc.lora_A.weight".into(), any);
    });
    assert_merges(&sandbox);
}

#[test]
fn saved_modules_and_biases_replace_the_bases() {
    let training = Training::of(json!({"attention_bias": true})).lora(QUERY, 4, 0.5);
    let training = training.whole(&format!("{QUERY}.bias"), 0).whole("model.norm.weight", 0);
    assert_merges(&training.save(json!({"modules_to_save": ["norm", "score"]}), json!({})));
}

#[test]
fn a_tied_matrix_takes_a_lora_at_both_ends_and_a_saved_module_at_one() {
    let tied = || Training::of(json!({"tie_word_embeddings": true}));
    let notices = assert_merges(&tied().lora(EMBEDDING, 4, 0.5).save(json!({}), json!({})));
    assert!(notices.contains("goes into both"), "{notices}");

    let settings = json!({"modules_to_save": ["lm_head"]});
    let training = tied().whole("lm_head.weight", 0).lora(EMBEDDING, 4, 0.5);
    let notices = assert_merges(&training.save(settings, json!({"tie_word_embeddings": false})));
    assert!(!notices.contains("tie"), "{notices}");
}

#[test]
fn a_larger_vocabulary_comes_with_the_adapters_tokenizer_and_template() {
    let resized = || Training::of(json!({"vocab_size": 264})).whole("model.embed_tokens.weight", 8);
    let settings = json!({"modules_to_save": ["embed_tokens", "lm_head"]});
    let sandbox = resized().whole("lm_head.weight", 8).save(settings, json!({"vocab_size": 272}));
    let added = json!({"added_tokens_decoder": {"264": {"content": "<new>", "special": true}}});
    set(&sandbox, "merged/tokenizer_config.json", added);
    fs::write(sandbox.path("merged/chat_template.jinja"), "{{ messages[0].content }}:").unwrap();
    for file in ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"] {
        fs::copy(sandbox.path("merged").join(file), sandbox.path("lora").join(file)).unwrap();
    }
    let notices = assert_merges(&sandbox);
    assert!(notices.contains("tokenizer of its own") && notices.contains("template of its own"));
    assert_eq!(sandbox.feed("tokenize --model lora", "<new>").succeeded().stdout, "[0,264]\n");

    let half_saved = resized().save(json!({}), json!({}));
    score(&half_saved, ADAPTED).refused(&["vocabulary of 272", "lm_head", "save_embedding_layers"]);
}

#[test]
fn the_sum_is_rounded_once_to_the_precision_that_runs() {
    let mut training = Training::of(json!({}));
    let rounded = |tensors: &Tensors, dtype: &str| {
        let dtype = dtype.parse().unwrap();
        Tensors::from_iter(
            tensors.iter().map(|(name, own)| (name.clone(), own.to_dtype(dtype).unwrap())),
        )
    };
    let stored = rounded(&training.merged, "bf16");
    training.merged = rounded(&stored, "f32");
    edit(&training.sandbox, "tiny/model.safetensors", |tensors| *tensors = stored);
    // One term leaves no order of summation to differ in.
    let sandbox = training.lora(DOWN, 1, 2.0).save(json!({"r": 1}), json!({}));
    for (asked, same) in [("auto", "bf16"), ("f32", "f32"), ("q8_0", "q8_0"), ("q4_0", "q4_0")] {
        let adapted = replies(&sandbox, &format!("{ADAPTED} --precision {asked} --threads 3"));
        let merged = replies(&sandbox, &format!("--model merged --precision {same}"));
        assert_eq!(adapted, merged, "{asked}");
    }
}

#[test]
fn an_adapter_finds_its_base() {
    let sandbox = plain();
    let expected = replies(&sandbox, ADAPTED);
    assert_eq!(replies(&sandbox, "--model lora"), expected);
    fs::copy(sandbox.path("tiny/config.json"), sandbox.path("lora/config.json")).unwrap();
    let outcome = score(&sandbox, "--model lora").succeeded();
    assert!(outcome.lines() == expected && outcome.stderr.contains("'config.json', which merging"));

    score(&sandbox, "--model lora --adapter lora").refused(&["an adapter itself"]);
    set(&sandbox, CONFIG, json!({"base_model_name_or_path": "/gone/other"}));
    score(&sandbox, "--model lora").refused(&["/gone/other", "--adapter lora"]);
    assert!(score(&sandbox, ADAPTED).succeeded().stderr.contains("was trained on /gone/other"));
    set(&sandbox, CONFIG, json!({"base_model_name_or_path": "lora"}));
    score(&sandbox, "--model lora").refused(&["only an adapter"]);
    set(&sandbox, CONFIG, json!({"base_model_name_or_path": null}));
    score(&sandbox, "--model lora").refused(&["base_model_name_or_path", "--adapter lora"]);
}

#[test]
fn other_methods_and_unfit_configs_are_refused_by_name() {
    let sandbox = plain();
    let usual = sandbox.read(CONFIG);
    for (settings, word) in [
        (json!({"peft_type": "IA3"}), "IA3"),
        (json!({"peft_type": "PROMPT_TUNING"}), "PROMPT_TUNING"),
        (json!({"task_type": "SEQ_CLS"}), "SEQ_CLS"),
        (json!({"use_dora": true}), "DoRA"),
        (json!({"alora_invocation_tokens": [1]}), "aLoRA"),
        (json!({"target_parameters": ["experts.up"]}), "target_parameters"),
        (json!({"layer_replication": [[0, 1]]}), "layer_replication"),
        (json!({"trainable_token_indices": [3]}), "trainable_token_indices"),
        (json!({"a_later_key": 0}), "a_later_key"),
        (json!({"init_lora_weights": "pissa_niter_4"}), "pissa"),
        (json!({"init_lora_weights": "loftq"}), "loftq"),
        (json!({"r": 8}), "rank 4"),
        (json!({"lora_alpha": "2"}), "lora_alpha"),
        (json!({"rank_pattern": {"(": 2}}), "rank_pattern"),
        (json!({"target_modules": ["q_proj"]}), DOWN),
        (json!({"target_modules": "(?!.*attn).*"}), QUERY),
        (json!({"exclude_modules": ["down_proj"]}), DOWN),
        (json!({"target_modules": ["q_proj", "down_proj"], "layers_to_transform": 1}), QUERY),
        (json!({"modules_to_save": ["lm_head"]}), "'lm_head' in 'modules_to_save'"),
    ] {
        fs::write(sandbox.path(CONFIG), &usual).unwrap();
        set(&sandbox, CONFIG, settings);
        score(&sandbox, ADAPTED).refused(&["lora", word]);
    }
}

#[test]
fn every_tensor_is_used_or_refused() {
    let full = |end: &str| format!("base_model.model.{QUERY}.{end}");
    let (a, b) = (full("lora_A.weight"), full("lora_B.weight"));
    let refused = |word: &str, change: &dyn Fn(&mut Tensors)| {
        let sandbox = plain();
        edit(&sandbox, WEIGHTS, change);
        score(&sandbox, ADAPTED).refused(&[word]);
    };
    refused("without", &|own| drop(own.remove(&a)));
    refused("without", &|own| drop(own.remove(&b)));
    refused("no tensor", &|own| own.clear());
    refused("ZeRO-3", &|own| drop(own.insert(a.clone(), own[&a].narrow(0, 0, 0).unwrap())));
    refused("does not fit", &|own| drop(own.insert(b.clone(), own[&b].narrow(0, 0, 9).unwrap())));
    refused("not finite", &|own| drop(own.insert(b.clone(), (&own[&b] / 0.0).unwrap())));
    refused("second tensor", &|own| {
        own.extend([&a, &b].map(|name| (name.replace("base_model.model.", ""), own[name].clone())))
    });
    for end in ["lora_magnitude_vector", "lora_B.bias", "lora_A.other.weight"] {
        refused("the base lacks", &|own| drop(own.insert(full(end), own[&b].sum(1).unwrap())));
    }

    let sandbox = plain();
    set(&sandbox, CONFIG, json!({"target_modules": ["q_proj", "down_proj"]}));
    assert!(assert_merges(&sandbox).contains("'model.layers.0.mlp.down_proj', 'model.layers.1."));
}

#[test]
fn what_takes_no_adapter_says_so() {
    let sandbox = plain();
    fixtures::write_gguf(&sandbox.path("tiny.gguf"), json!({})).unwrap();
    score(&sandbox, "--model tiny.gguf --adapter lora").refused(&["GGUF", "--precision"]);
    score(&sandbox, "--model tiny --adapter tiny.gguf").refused(&["no adapter at"]);
    score(&sandbox, "--model tiny --adapter merged").refused(&["no adapter_config.json"]);
    score(&sandbox, "--model lora --random-weights").refused(&["--random-weights"]);
    fs::remove_file(sandbox.path(WEIGHTS)).unwrap();
    score(&sandbox, ADAPTED).refused(&["adapter_model.safetensors"]);
}

#[test]
fn a_run_records_its_adapter_and_resumes_with_no_other() {
    let sandbox = plain();
    let run =
        |options: &str| sandbox.corvid(&format!("run --task digit-matrices --limit 2 {options}"));
    assert!(run(ADAPTED).succeeded().stdout.contains("tiny + lora at f32"));
    let folder = "runs/tiny+lora-f32-digit-matrices-limit2-seed0";
    let model = &sandbox.json(&format!("{folder}/manifest.json"))["model"];
    assert_eq!([&model["name"], &model["adapter"]["name"]], ["tiny", "lora"]);
    let hash = model["adapter"]["sha256"].as_str().unwrap();
    assert!(sandbox.read(&format!("{folder}/report.html")).contains(hash));
    assert!(run("--model lora").succeeded().stderr.contains("kept"));

    run(&format!("--model tiny --out {folder}")).refused(&[&hash[..16], "not no adapter"]);
    set(&sandbox, CONFIG, json!({"lora_alpha": 3}));
    run(ADAPTED).refused(&[&hash[..16]]);
}

#[test]
fn a_comparison_holds_the_adapted_model_against_its_base() {
    let sandbox = plain();
    let compared =
        |models: &str| compare(&sandbox, &format!("{models} --limit 4 --timing-rounds 0"));
    let lora = sandbox.path("lora").display().to_string();
    let adapted = compared(&format!("--model tiny --adapter {lora} --out adapted"));
    let adapted = pair(&adapted, "choice_accuracy");
    assert_eq!(adapted["base"], "tiny at f32");
    assert_eq!(adapted["other"], format!("tiny + {lora} at f32"));
    assert!(!sandbox.read("adapted/report.html").contains(&lora), "the page shows a path");
    for other in ["merged", "lora"] {
        let found = compared(&format!("--model tiny --model {other}"));
        let kl = number(&pair(&found, "choice_accuracy")["kl"]);
        assert!(kl > 1e-3 && (kl - number(&adapted["kl"])).abs() < 1e-4, "{other}: {kl}");
    }
}

#[test]
fn a_benchmark_a_sweep_and_the_library_take_an_adapter() {
    let sandbox = plain();
    let speed = sandbox.corvid(&format!("bench {ADAPTED} -p 4 -n 0 --limit 0 -r 1")).succeeded();
    assert!(speed.stdout.contains("tiny + lora on"), "{}", speed.stdout);
    let scripts = sandbox.corvid(&format!("submit {ADAPTED} --dry-run")).succeeded().stdout;
    assert!(scripts.contains("--adapter=lora") && scripts.contains("tiny+lora-auto"), "{scripts}");

    let [tiny, lora] = ["tiny", "lora"].map(|name| sandbox.path(name).display().to_string());
    let mut model = Model::load_with(&tiny, &Options::default().adapter(&lora)).unwrap();
    let reply = &model.answer([Request::score("the [1] theme of", [" the end"])]).unwrap()[0];
    let expected = number(&list(&replies(&sandbox, "--model merged")[0]["choices"])[0]["logprob"]);
    assert!((reply.logprobs().unwrap()[0] - expected).abs() < 1e-4);
}
