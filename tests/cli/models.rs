//! What is loaded, what is refused, and what can be known without the weights.

use serde_json::{Value, json};

use crate::support::{Sandbox, drift, folder_from, workload};

fn config_only(sandbox: &Sandbox, name: &str, config: Value) {
    std::fs::create_dir_all(sandbox.path(name)).unwrap();
    std::fs::write(sandbox.path(name).join("config.json"), config.to_string()).unwrap();
}

#[test]
fn what_we_do_not_implement_is_named_and_never_ignored() {
    let sandbox = Sandbox::new();
    let changes = [
        (
            json!({"model_type": "deepseek_v3", "architectures": ["DeepseekV3ForCausalLM"]}),
            "DeepseekV3ForCausalLM",
        ),
        (json!({"model_type": "mamba2"}), "mamba2"),
        (json!({"model_type": "granitemoehybrid"}), "granitemoehybrid"),
        (json!({"model_type": "olmoe", "clip_qkv": 8.0}), "clip_qkv"),
        (
            json!({"model_type": "gemma4_text", "use_bidirectional_attention": "all"}),
            "bidirectional",
        ),
        (json!({"model_type": "qwen3_5_text", "layer_types": ["mamba", "mamba"]}), "mamba"),
        (json!({"model_type": "chatglm", "position_encoding_2d": true}), "chatglm-6b"),
        (json!({"num_local_experts": 8}), "num_local_experts"),
        (json!({"hidden_act": "relu2"}), "relu2"),
        (json!({"rope_parameters": {"rope_type": "proportional"}}), "proportional"),
        (json!({"per_layer_config": {"0": {"head_dim": 8}}}), "per_layer_config"),
        (
            json!({"rope_scaling": {"type": "linear", "factor": 2.0, "mrope_section": [1]}}),
            "mrope_section",
        ),
        (json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        (json!({"final_logit_softcapping": 30.0}), "final_logit_softcapping"),
        (json!({"model_type": "mistral", "attention_bias": true}), "attention_bias"),
        (json!({"model_type": "mistral", "layer_types": ["linear_attention"]}), "linear_attention"),
        (
            json!({"model_type": "gpt2", "scale_attn_by_inverse_layer_idx": true}),
            "scale_attn_by_inverse_layer_idx",
        ),
        (
            json!({"model_type": "gemma3_text", "use_bidirectional_attention": true}),
            "use_bidirectional_attention",
        ),
    ];
    let original = sandbox.json("tiny/config.json");
    for (change, found) in changes {
        let mut config = original.clone();
        config.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        config_only(&sandbox, "tiny", config);
        sandbox.corvid("score --model tiny -").refused(&[found, "--endpoint"]);
    }
}

#[test]
fn layers_that_do_not_fit_together_are_refused() {
    let sandbox = Sandbox::new();
    let hybrid = ["linear_attention", "full_attention"];
    let changes = [
        (json!({"model_type": "mixtral", "num_experts_per_tok": 9}), "experts for each token"),
        (json!({"model_type": "mixtral", "num_local_experts": 1_000_000}), "number of experts"),
        (json!({"model_type": "olmoe", "num_experts": 8, "num_local_experts": 9}), "disagree"),
        (json!({"model_type": "granite", "residual_multiplier": 0}), "residual_multiplier"),
        (json!({"model_type": "qwen3_5_text"}), "one layer must attend"),
        (
            json!({"model_type": "qwen3_5_text", "layer_types": hybrid, "linear_num_key_heads": 5}),
            "cannot share",
        ),
        (
            json!({"model_type": "qwen3_5_text", "layer_types": hybrid, "linear_conv_kernel_dim": 1}),
            "convolution",
        ),
        (json!({"model_type": "gemma4_text", "num_kv_shared_layers": 1}), "no earlier layer"),
        (json!({"model_type": "gemma4_text", "num_kv_shared_layers": 99}), "no earlier layer"),
        (json!({"model_type": "smollm3", "no_rope_layers": [1]}), "no_rope_layers"),
    ];
    let original = sandbox.json("tiny/config.json");
    for (change, cause) in changes {
        let mut config = original.clone();
        config.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        config_only(&sandbox, "tiny", config);
        sandbox.corvid("score --model tiny --random-weights -").refused(&[cause]);
    }
}

#[test]
fn an_untied_model_needs_its_output_layer() {
    let sandbox = Sandbox::new();
    sandbox.model("tied", 0, json!({"tie_word_embeddings": true}));
    sandbox.edit_json("tied/config.json", |config| config["tie_word_embeddings"] = json!(false));
    sandbox.corvid("score --model tied -").refused(&["lm_head.weight"]);
}

#[test]
fn a_dry_run_needs_no_weights_and_writes_nothing() {
    let sandbox = Sandbox::new();
    std::fs::remove_file(sandbox.path("tiny/model.safetensors")).unwrap();
    let first = &sandbox.corvid("tasks export digit-matrices --limit 1").succeeded().lines()[0];
    let first = first["context"].as_str().unwrap();
    let ids = sandbox.feed("tokenize --model tiny", first).succeeded().stdout;

    let shown =
        sandbox.corvid("run --task digit-matrices --model tiny --dry-run").succeeded().stdout;
    for part in [first, &ids.replace(',', ", "), "which fits the context of 256", "Memory needed"] {
        assert!(shown.contains(part), "{part} is missing from:\n{shown}");
    }
    assert!(!sandbox.path("runs").exists());

    sandbox.edit_json("tiny/config.json", |config| config["max_position_embeddings"] = json!(50));
    assert!(
        sandbox
            .corvid("run --task digit-matrices --model tiny --dry-run")
            .refused(&["context of 50"])
            .stdout
            .contains("does not fit")
    );
}

#[test]
fn a_model_too_large_is_refused_with_a_precision_that_fits() {
    let sandbox = Sandbox::new();
    sandbox.corvid("run --task digit-matrices --model tiny --limit 1 --out small").succeeded();
    let memory = sandbox.json("small/manifest.json")["launches"][0]["machine"]["memory_bytes"]
        .as_u64()
        .unwrap();
    // At f32 it takes 1.3 times the memory, nearly all of it in the MLP.
    let mlp_width = (memory * 13 / 10 / (4 * 3 * 500 * 1024)).next_multiple_of(256);
    sandbox.edit_json("tiny/config.json", |config| {
        (config["hidden_size"], config["head_dim"]) = (json!(1024), json!(16));
        (config["num_hidden_layers"], config["intermediate_size"]) = (json!(500), json!(mlp_width));
    });
    for options in ["", "--dry-run", "--random-weights"] {
        sandbox
            .corvid(&format!("run --task digit-matrices --model tiny {options}"))
            .refused(&["at f32", "pass --precision bf16"]);
    }
}

#[test]
fn random_weights_need_only_a_config_and_are_marked_everywhere() {
    let sandbox = Sandbox::new();
    let mut config = sandbox.json("tiny/config.json");
    (config["hidden_size"], config["intermediate_size"]) = (json!(256), json!(96));
    config_only(&sandbox, "bare", config);
    let model = "--model bare --random-weights --precision q4_k_m";

    let run =
        sandbox.corvid(&format!("run --task digit-matrices {model} --limit 2 --out a")).succeeded();
    assert!(run.stdout.contains("random weights") && run.stderr.contains("random weights"));
    let reply = &sandbox.score(
        &format!("{model} --stats stats.json"),
        &[json!({"context": "a", "choices": ["b"]})],
    )[0];
    let manifest = &sandbox.json("a/manifest.json")["model"];
    for record in [manifest, &sandbox.json("a/summary.json"), &sandbox.json("stats.json"), reply] {
        assert_eq!(record["random_weights"], true, "{record}");
    }
    let types = ["layers.0.mlp.up_proj", "layers.0.mlp.down_proj", "lm_head"];
    assert_eq!(
        types.map(|name| manifest["tensor_types"][format!("{name}.weight")].clone()),
        ["q4_k", "q5_0", "q6_k"]
    );
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn a_checkpoint_laid_out_like_vicuna_runs_as_it_is() {
    let (sandbox, model) =
        (Sandbox::new(), folder_from("CORVID_REFERENCE").join("families/vicuna"));
    sandbox
        .corvid(&format!("run --task digit-matrices --model {} --limit 4 --out a", model.display()))
        .succeeded();
    let record = &sandbox.json("a/manifest.json")["model"];
    assert_eq!(
        [&record["precision"], &record["chat_format"], &record["opening_tokens"]],
        [&json!("f16"), &json!("vicuna"), &json!([1])]
    );
}

#[test]
fn a_config_may_state_its_length_as_vicuna_16k_does_and_no_type() {
    let sandbox = Sandbox::new();
    sandbox.model("long", 0, json!({"max_sequence_length": 999, "torch_dtype": null}));
    let shown = sandbox
        .corvid("run --task digit-matrices --model long --dry-run --limit 1")
        .succeeded()
        .stdout;
    assert!(shown.contains("context of 999") && shown.contains("at f32"), "{shown}");
}

#[test]
fn the_tokenizers_file_decides_bos_and_the_name_does_not() {
    let sandbox = Sandbox::new();
    for (name, adds, opening) in [("gemma", false, json!([])), ("gpt2", true, json!([0]))] {
        sandbox.model(name, 0, json!({"_name_or_path": name}));
        if !adds {
            sandbox.edit_json(&format!("{name}/tokenizer.json"), |file| {
                file["post_processor"] = Value::Null
            });
        }
        assert_eq!(sandbox.corvid(&format!("tokenize --model {name}")).lines()[0], opening);
        let run = format!("run --task digit-matrices --limit 1 --model {name} --out {name}-run");
        sandbox.corvid(&run).succeeded();
        let manifest = sandbox.json(&format!("{name}-run/manifest.json"));
        assert_eq!(manifest["model"]["opening_tokens"], opening);
    }
}

#[test]
fn the_generation_config_gives_its_end_tokens_and_none_of_its_sampling() {
    let (sandbox, requests) = (Sandbox::new(), &workload("gen.jsonl")[..8]);
    let greedy = sandbox.score("--model tiny", requests);
    let with = |config: Value| {
        std::fs::write(sandbox.path("tiny/generation_config.json"), config.to_string()).unwrap();
        sandbox.score("--model tiny", requests)
    };
    let sampling = json!({"do_sample": true, "temperature": 5.0, "repetition_penalty": 5.0});
    assert_eq!(with(sampling), greedy);
    assert_ne!(greedy[0]["text"], "");
    for reply in with(json!({"eos_token_id": Vec::from_iter(0..270)})) {
        assert_eq!([&reply["text"], &reply["finish"]], ["", "eos"]);
    }
}

#[test]
fn rotation_stays_exact_far_into_a_prompt_at_16_bits() {
    let sandbox = Sandbox::new();
    sandbox.model("long", 0, json!({"max_position_embeddings": 2048}));
    let text = String::from_iter((0..400).map(|number| format!("{number} ")));
    let requests = Vec::from_iter(
        (1200..1232).map(|end| json!({"context": text[..end], "choices": [text[end..=end]]})),
    );
    let exact = sandbox.score("--model long", &requests);
    for options in ["bf16", "f16", "bf16 --kernels portable", "f16 --kernels portable"] {
        let rounded = sandbox.score(&format!("--model long --precision {options}"), &requests);
        let drift = drift(&exact, &rounded);
        println!("{options} drifts by {drift:.4}");
        assert!(drift < 0.1, "{options}");
    }
}

#[test]
fn auto_never_narrows_a_checkpoint_and_an_overflow_is_no_answer() {
    let sandbox = Sandbox::new();
    // The config is wrong about the type, and the values are beyond f16.
    sandbox.model("tiny", 0, json!({"torch_dtype": "float16"}));
    sandbox.set_weight("model.layers.0.input_layernorm.weight", 1e6);
    let request = [json!({"context": "abc", "max_tokens": 3})];
    sandbox.score("--model tiny --stats stats.json", &request);
    assert_eq!(sandbox.json("stats.json")["precision"], "f32");
    let narrow = sandbox.feed("score --model tiny --precision f16 -", request[0].to_string());
    assert!(narrow.refused(&["not finite", "--precision f32"]).lines()[0]["text"].is_null());
}
