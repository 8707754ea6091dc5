//! Choosing devices, copying or splitting a model over several, and `corvid doctor`.

use serde_json::json;

use crate::support::{Sandbox, drift, finish, number, workload};

#[test]
fn a_model_split_over_devices_gives_the_same_answers() {
    let sandbox = Sandbox::new();
    let requests = [&workload("mc.jsonl")[..6], &workload("gen.jsonl")[..3]].concat();
    for tied in [false, true] {
        sandbox.model("deep", 1, json!({"num_hidden_layers": 5, "tie_word_embeddings": tied}));
        for kernels in ["auto", "portable"] {
            let on = |devices| {
                sandbox.score(
                    &format!("--model deep --kernels {kernels} --split --device {devices}"),
                    &requests,
                )
            };
            let whole = on("cpu");
            assert_eq!(on("cpu,cpu"), whole);
            assert_eq!(on("cpu,cpu,cpu,cpu,cpu"), whole);
        }
    }
    let scored = |options| sandbox.score(&format!("--model deep {options}"), &requests[..6]);
    assert!(
        drift(
            &scored("--split --device cpu,cpu --kernels portable --batch-tokens 7"),
            &scored("--device cpu")
        ) < 1e-3
    );
}

#[test]
fn replicas_give_the_same_answers_and_keep_each_conversation_on_one() {
    let sandbox = Sandbox::new();
    sandbox.model("tiny", 0, json!({"max_position_embeddings": 4096}));
    let requests = [workload("mc.jsonl"), workload("gen.jsonl")].concat();
    let alone = sandbox.score("--model tiny --device cpu", &requests);
    assert_eq!(sandbox.score("--model tiny --device cpu,cpu,cpu", &requests), alone);

    let run = |out: &str, devices: &str| {
        let items = "--task digit-matrices,n-back/verbal --forced-choice --limit 9";
        let notices =
            sandbox.corvid(&format!("run --model tiny {items} --out {out} --device {devices}"));
        (
            notices.succeeded().stderr,
            sandbox.json(&format!("{out}/manifest.json"))["launches"][0].clone(),
        )
    };
    let ((_, one), (notices, two)) = (run("one", "cpu"), run("two", "cpu,cpu"));
    sandbox.assert_same_results("two", "one");
    assert!(notices.contains("on each of cpu, cpu"), "{notices}");
    assert_eq!(two["settings"]["replicas"], 2);
    assert_eq!(two["tokens_requested"], one["tokens_requested"]);
    // Each replica computes the shared instructions for itself, and no history twice.
    let growth = number(&two["tokens_computed"]) / number(&one["tokens_computed"]);
    assert!(growth > 1.0 && growth < 1.5, "{growth}");
}

#[test]
fn a_run_says_and_records_where_it_ran() {
    let sandbox = Sandbox::new();
    let run = "run --model tiny --task digit-matrices --limit 2 --out a --split --device cpu,CPU";
    assert!(sandbox.corvid(run).succeeded().stderr.contains("on cpu, cpu with 1 and 1 layers"));
    let settings = &sandbox.json("a/manifest.json")["launches"][0]["settings"];
    assert_eq!(
        (&settings["device"], &settings["layers_by_device"]),
        (&json!("cpu, cpu"), &json!([1, 1]))
    );
}

#[test]
fn a_device_that_cannot_be_had_is_refused_with_the_fix() {
    let sandbox = Sandbox::new();
    let refused = |device: &str, words: &[&str]| {
        for dry_run in ["", "--dry-run"] {
            sandbox
                .corvid(&format!("score - --model tiny {dry_run} --device {device}"))
                .refused(words);
        }
    };
    for (platform, built) in [("cuda", cfg!(feature = "cuda")), ("metal", cfg!(feature = "metal"))]
    {
        let command = format!("cargo build --release --features {platform}");
        refused(&format!("{platform}:99"), &[if built { "no GPU answers" } else { &command }]);
    }
    for nonsense in ["tpu", "cuda:", "cuda:-1", "cpu:1", "cpu,", "auto,cpu"] {
        refused(nonsense, &["names no device", "cuda:0,cuda:1"]);
    }
    refused("cpu --kernels cuda", &["do not run on cpu", "--kernels auto"]);
    refused("cpu,cuda", &["only GPUs"]);
    refused("cuda,cuda:0", &["cuda:0 twice"]);
    sandbox
        .corvid("score - --model tiny --split --device cpu,cpu,cpu")
        .refused(&["2 layers", "3 devices"]);
}

#[test]
#[cfg(not(any(feature = "cuda", feature = "metal")))]
fn beside_an_nvidia_driver_the_cpu_build_names_the_faster_one_once() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path(&format!("nvidia-smi{}", std::env::consts::EXE_SUFFIX)), "")
        .unwrap();
    let mentions = |options| {
        let mut command = sandbox.command(&format!("score - --model tiny {options}"));
        finish(command.env("PATH", sandbox.path("")), b"")
            .succeeded()
            .stderr
            .matches("--features cuda")
            .count()
    };
    assert_eq!([mentions(""), mentions("--device cpu")], [1, 0]);
}

/// In a build with a GPU, this is the test of that GPU.
#[test]
fn the_doctor_lists_the_machine_and_passes_each_kind_of_model() {
    let report = finish(&mut Sandbox::new().command("doctor"), b"");
    println!("{}", report.stdout);
    let report = report.succeeded().stdout;
    for part in [
        "cores",
        "portable",
        "gemma2",
        "bloom",
        "gpt_oss",
        "qwen3_5",
        "q4_k_m",
        "All checks passed",
    ] {
        assert!(report.contains(part), "{part} is not in {report}");
    }
}

#[test]
fn the_doctor_passes_tied_embeddings_and_shared_keys_on_two_devices() {
    let report = finish(&mut Sandbox::new().command("doctor --device cpu,cpu"), b"");
    assert!(report.succeeded().stdout.contains("split by layers"));
}
