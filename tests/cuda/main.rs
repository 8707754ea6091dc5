//! The CUDA build, with the shim in place of NVIDIA's libraries. `.ci/gpu shim` runs these.

mod faults;
mod launches;

use std::fs;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder with a Llama's config, a request and a task. Commands run in it, on random weights.
struct Folder(TempDir);

impl Folder {
    /// The model has the proportions of Llama-3.1-8B, with one KV head.
    fn with_model(width: usize) -> Self {
        let folder = Self(TempDir::new().unwrap());
        let config = json!({
            "model_type": "llama", "vocab_size": 300, "hidden_size": width, "intermediate_size": width * 7 / 2,
            "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 1, "max_position_embeddings": 512,
        });
        folder.write("model/config.json", &config.to_string());
        let item = |number| json!({"context": format!("{number} ravens sat on a tree, and then"), "choices": [" flew", " sang"], "answer": 0});
        folder.write(
            "items.jsonl",
            &String::from_iter((0..4).map(|number| format!("{}\n", item(number)))),
        );
        folder
    }

    /// Sets some keys of the model's config.
    fn changed(self, changes: &Value) -> Self {
        let mut config = self.json("model/config.json");
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.write("model/config.json", &config.to_string());
        self
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    fn corvid(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_corvid"));
        command.current_dir(&self.0).args(line.split(' '));
        if !line.starts_with("doctor") {
            command.args(["--model", "model", "--random-weights", "--kv-memory", "4"]);
        }
        command
    }
}

fn with_experts(count: usize) -> Folder {
    Folder::with_model(128).changed(&json!({
        "model_type": "qwen3_moe", "num_experts": count, "num_experts_per_tok": 2, "moe_intermediate_size": 64,
    }))
}

/// The model's first and last layers are recurrent.
fn with_recurrence() -> Folder {
    Folder::with_model(128).changed(&json!({
        "model_type": "qwen3_5_text", "head_dim": 32, "full_attention_interval": 2, "linear_num_key_heads": 1,
        "linear_num_value_heads": 2, "linear_key_head_dim": 32, "linear_value_head_dim": 32,
    }))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

#[track_caller]
fn succeeds(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    output
}

/// Returns all that it printed.
#[track_caller]
fn fails(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let printed = text(&output.stdout) + &text(&output.stderr);
    assert!(!output.status.success() && !printed.contains("panicked"), "{printed}");
    printed
}

#[track_caller]
fn assert_same_scores(got: &Output, expected: &Output, tolerance: f64) {
    let scores = |output: &Output| {
        let replies = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
        let choices =
            replies.flat_map(|reply| reply.unwrap()["choices"].as_array().unwrap().clone());
        Vec::from_iter(choices.map(|choice| choice["logprob"].as_f64().unwrap()))
    };
    let (got, expected) = (scores(got), scores(expected));
    assert!(
        got.len() == 8 && got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < tolerance),
        "{got:?}, not {expected:?}"
    );
}

#[test]
#[ignore = "needs the shim"]
fn one_build_scores_as_the_cpu_does_on_each_generation_and_on_two_gpus() {
    let folder = Folder::with_model(128);
    let score = |flags: &str| {
        folder.corvid(&format!("score items.jsonl --precision f16 --stats stats.json {flags}"))
    };
    let on_cpu = succeeds(&mut score("--device cpu"));
    for (capability, flags, kernels) in [
        ("75", "--device cuda", "cuda-plain"),
        ("80", "--device auto", "cuda"),
        ("89", "--device cuda:0,cuda:1", "cuda"),
        ("90", "--device cuda:0,cuda:1 --split", "cuda"),
        ("90", "--device cuda --kernels portable", "cuda-plain"),
    ] {
        assert_same_scores(
            &succeeds(score(flags).env("SHIM_CAPABILITY", capability)),
            &on_cpu,
            0.02,
        );
        assert_eq!(folder.json("stats.json")["kernels"], kernels, "{capability} {flags}");
    }
    assert!(
        fails(score("--device cuda").env("SHIM_CAPABILITY", "70")).contains("7.5 is the least")
    );
}

#[test]
#[ignore = "needs the shim"]
fn each_kind_of_layer_scores_as_on_the_cpu() {
    let with_sinks = Folder::with_model(128).changed(&json!({
        "model_type": "gpt_oss", "head_dim": 32, "num_local_experts": 5, "num_experts_per_tok": 2,
        "intermediate_size": 64, "sliding_window": 9, "max_position_embeddings": 131_072,
    }));
    let with_two_shapes = Folder::with_model(128).changed(&json!({
        "model_type": "gemma4_text", "num_hidden_layers": 4, "num_attention_heads": 2, "head_dim": 256,
        "global_head_dim": 512, "num_kv_shared_layers": 2, "sliding_window": 9, "hidden_size_per_layer_input": 16,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "full_attention"],
        "enable_moe_block": true, "num_experts": 5, "top_k_experts": 2, "moe_intermediate_size": 64,
    }));
    for folder in [with_sinks, with_two_shapes, with_recurrence()] {
        let score = |device: &str| {
            let line =
                format!("score items.jsonl --precision f16 --batch-tokens 64 --device {device}");
            succeeds(&mut folder.corvid(&line))
        };
        assert_same_scores(&score("cuda"), &score("cpu"), 0.05);
    }
}

#[test]
#[ignore = "needs the shim, on a machine without NVIDIA's driver"]
fn without_a_driver_or_a_card_it_says_so_and_runs_on_the_cpu() {
    let folder = Folder::with_model(128);
    for (variable, value, cause) in [
        ("LD_LIBRARY_PATH", "", "libcuda, is not installed"),
        ("SHIM_NO_DEVICE", "1", "CUDA_ERROR_NO_DEVICE"),
    ] {
        assert!(
            fails(folder.corvid("score items.jsonl --device cuda").env(variable, value))
                .contains(cause)
        );
        let notes = text(&succeeds(folder.corvid("score items.jsonl").env(variable, value)).stderr);
        assert!(notes.contains(cause) && notes.contains("on the CPU"), "{notes}");
    }
}

#[test]
#[ignore = "needs the shim"]
fn bench_and_compare_report_the_gpus_memory_and_energy() {
    let folder = Folder::with_model(512);
    let output =
        succeeds(&mut folder.corvid("bench --precision bf16 -p 0 -n 64 --limit 0 -r 2 --json"));
    let record: Value = serde_json::from_slice(&output.stdout).unwrap();
    // Beside the weights there are 4 MiB of KV cache, and a batch's activations.
    let beyond =
        record["gpu_peak_bytes"].as_f64().unwrap() - record["weight_bytes"].as_f64().unwrap();
    assert!((4.0..7.0).contains(&(beyond / f64::from(1 << 20))), "{record}");
    // The shim's cards draw 300 W.
    let decode = &record["decode"];
    let watts =
        decode["joules_per_token"].as_f64().unwrap() * decode["spread"]["max"].as_f64().unwrap();
    assert!((290.0..1200.0).contains(&watts), "{decode}");

    let output =
        succeeds(&mut folder.corvid(
            "compare --precision bf16,q8_0 --task items.jsonl --timing-rounds 0 --out both",
        ));
    assert!(text(&output.stdout).contains("GPU memory"));
    let sides = &folder.json("both/comparison.json")["sides"];
    assert!(
        sides[1]["gpu_peak_bytes"].as_u64().unwrap() < sides[0]["gpu_peak_bytes"].as_u64().unwrap()
    );
}
