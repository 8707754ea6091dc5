//! `corvid quantize`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use corvid_models::fixtures::{write_full_gguf, write_gguf};
use serde_json::{Value, json};

use crate::by_tensor::{compared, prose};
use crate::support::{Sandbox, finish, folder_from, number, workload};

const SEARCH: &str = "--text text --text-window 64 --search-tokens 256";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    write_full_gguf(&sandbox.path("full.gguf")).unwrap();
    fs::write(sandbox.path("text"), prose(16 * 64)).unwrap();
    sandbox
}

fn quantize(sandbox: &Sandbox, options: &str) -> Value {
    let printed = sandbox.corvid(&format!("quantize --json {options}")).succeeded().stdout;
    serde_json::from_str(&printed).unwrap()
}

fn bytes(sandbox: &Sandbox, name: &str) -> Vec<u8> {
    fs::read(sandbox.path(name)).unwrap()
}

fn mixes() -> PathBuf {
    folder_from("CORVID_REFERENCE").join("gguf/mixes")
}

#[test]
fn a_text_with_windows_line_ends_is_named_in_a_notice() {
    let sandbox = sandbox();
    for (end, is_named) in [("\n", false), ("\r\n", true)] {
        fs::write(sandbox.path("text"), [prose(64), prose(64)].join(end)).unwrap();
        let options =
            "--model full.gguf --precision q8_0 --text text --text-window 64 --out a.gguf";
        let notices = quantize(&sandbox, options)["notices"].to_string();
        assert_eq!(notices.contains("text has carriage returns"), is_named, "{notices}");
    }
}

#[test]
fn a_stock_mix_answers_as_quantizing_at_load_does() {
    let (sandbox, requests) = (sandbox(), &workload("mc.jsonl")[..2]);
    let record = quantize(&sandbox, "--model full.gguf --precision q4_k_m --out deep/small.gguf");
    assert_eq!(record["bytes"], bytes(&sandbox, "deep/small.gguf").len());
    assert_eq!(fs::read_dir(sandbox.path("deep")).unwrap().count(), 1);
    let written = sandbox.score("--model deep/small.gguf", requests);
    assert_eq!(written, sandbox.score("--model full.gguf --precision q4_k_m", requests));
    assert_ne!(written, sandbox.score("--model full.gguf", requests));
}

#[test]
fn a_searched_mix_fits_and_its_report_is_true_of_the_file_on_the_texts_second_half() {
    let sandbox = sandbox();
    let record =
        quantize(&sandbox, &format!("--model full.gguf --size 44kB {SEARCH} --out a.gguf"));
    let size = bytes(&sandbox, "a.gguf").len();
    assert!((43_000..=44_000).contains(&size) && record["bytes"] == size, "{record}");
    assert_eq!(record["mix"], "searched");

    let rival = record["nearest_stock"]["mix"].as_str().unwrap();
    quantize(&sandbox, &format!("--model full.gguf --precision {rival} --out b.gguf"));
    assert_eq!(record["nearest_stock"]["bytes"], bytes(&sandbox, "b.gguf").len());
    fs::write(sandbox.path("text"), &prose(16 * 64)[8 * 64..]).unwrap();
    for (file, reported) in [("a.gguf", &record), ("b.gguf", &record["nearest_stock"])] {
        let measured = compared(&sandbox, &format!("--model full.gguf --model {file}"));
        let ratio = number(&reported["kl"]) / number(&measured["divergence"]["kl"]);
        assert!((ratio - 1.0).abs() < 0.03, "{file}: {reported} against {measured}");
    }
}

#[test]
fn the_tasks_prompts_serve_without_a_text_and_a_larger_size_loses_less() {
    let sandbox = sandbox();
    let call = "--model full.gguf --search-tokens 300 --kl-tokens 600 --out a.gguf --size";
    let records = ["q4_0", "60kB", "1GB"].map(|size| quantize(&sandbox, &format!("{call} {size}")));
    let [small, large, whole] = records.each_ref().map(|record| number(&record["kl"]));
    assert!(small > large && large > whole && whole == 0.0, "{records:?}");
    assert!(records[0]["searched_on"]["source"].as_str().unwrap().contains("digit-matrices"));
    let text = sandbox.corvid(&format!("quantize {call} 44kB")).succeeded().stdout;
    assert!(text.contains("the search did not see") && text.contains("KL than"), "{text}");
}

#[test]
#[cfg(unix)]
fn a_full_disk_leaves_the_old_file_and_the_same_command_resumes() {
    let sandbox = sandbox();
    let call = format!("quantize --model full.gguf --size 60kB {SEARCH} --out a.gguf");
    let report = sandbox.corvid(&call).succeeded().stdout;
    let whole = bytes(&sandbox, "a.gguf");
    quantize(&sandbox, "--model full.gguf --precision q4_0 --out a.gguf");
    let old = bytes(&sandbox, "a.gguf");

    // Shells count in blocks of 512 or of 1,024 bytes, and either ends among the tensors.
    let failed = finish(&mut sandbox.shell("trap '' XFSZ; ulimit -f 56", &call), b"");
    assert!(failed.code == Some(1) && failed.stderr.contains("to resume"), "{}", failed.stderr);
    assert!(bytes(&sandbox, "a.gguf") == old);

    let resumed = sandbox.corvid(&format!("{call} --threads 3")).succeeded();
    for kept in ["kept a pass of probing", "of the file's 11 tensors"] {
        assert!(resumed.stderr.contains(kept), "{}", resumed.stderr);
    }
    assert!(bytes(&sandbox, "a.gguf") == whole && resumed.stdout == report);
    assert!(!sandbox.path("a.gguf.partial").exists());
}

#[test]
#[cfg(unix)]
fn nothing_is_resumed_once_the_weights_have_changed() {
    let sandbox = sandbox();
    let call = "quantize --model full.gguf --precision f16 --out a.gguf";
    assert_eq!(finish(&mut sandbox.shell("trap '' XFSZ; ulimit -f 90", call), b"").code, Some(1));
    let mut weights = bytes(&sandbox, "full.gguf");
    let end = weights.len();
    weights[end / 4 * 2..].fill(0);
    fs::write(sandbox.path("full.gguf"), weights).unwrap();
    assert!(!sandbox.corvid(call).succeeded().stderr.contains("kept"));
    quantize(&sandbox, "--model full.gguf --precision f16 --out b.gguf");
    assert!(bytes(&sandbox, "a.gguf") == bytes(&sandbox, "b.gguf"));
}

#[test]
fn bad_calls_are_refused_and_write_nothing() {
    let sandbox = sandbox();
    write_gguf(&sandbox.path("q8.gguf"), json!({})).unwrap();
    fs::write(sandbox.path("short"), prose(40)).unwrap();
    let before = (bytes(&sandbox, "full.gguf"), fs::read_dir(sandbox.path("")).unwrap().count());
    for (options, cause) in [
        ("tiny --precision q4_0 --out a.gguf", "convert_hf_to_gguf.py tiny --outtype auto"),
        ("q8.gguf --precision q4_0 --out a.gguf", "quantized already"),
        ("full.gguf --out a.gguf", "--size"),
        ("full.gguf --precision q4_0 --size 1GB --out a.gguf", "cannot be used"),
        ("full.gguf --precision auto --out a.gguf", "change nothing"),
        ("full.gguf --size 9kB --out a.gguf", "the smallest takes"),
        ("full.gguf --size lots --out a.gguf", "4.5GB"),
        ("full.gguf --size 44kB --text short --out a.gguf", "too little of short"),
        ("full.gguf --size 44kB --task digit-matrices --limit 1 --out a.gguf", "too little"),
        ("full.gguf --precision q4_0 --out ./full.gguf", "the model itself"),
        ("full.gguf --precision q4_0 --out text", "not replaced"),
        ("full.gguf --precision q4_0 --out tiny", "not replaced"),
    ] {
        sandbox.corvid(&format!("quantize --model {options}")).refused(&[cause]);
    }
    assert!(
        before == (bytes(&sandbox, "full.gguf"), fs::read_dir(sandbox.path("")).unwrap().count())
    );
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn each_stock_mix_is_llama_quantizes_file_byte_for_byte() {
    let (sandbox, mut unequal) = (Sandbox::empty(), Vec::new());
    for name in ["wide", "fused", "narrow", "eight-experts", "recurrent", "layer-inputs"] {
        let recorded = fs::read(mixes().join(format!("{name}.json"))).unwrap();
        let recorded: Value = serde_json::from_slice(&recorded).unwrap();
        assert!(recorded.get("Q4_K_M").is_some());
        for mix in recorded.as_object().unwrap().keys() {
            let full = mixes().join(format!("{name}.gguf"));
            quantize(
                &sandbox,
                &format!("--model {} --precision {mix} --out a.gguf", full.display()),
            );
            let theirs = fs::read(mixes().join(format!("{name}-{mix}.gguf"))).unwrap();
            unequal.extend((bytes(&sandbox, "a.gguf") != theirs).then(|| format!("{name}-{mix}")));
        }
    }
    assert!(unequal.is_empty(), "{unequal:?}");
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn a_split_model_becomes_the_file_that_the_whole_one_does() {
    let (sandbox, folder) = (Sandbox::empty(), mixes().join(".."));
    let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let mut parts = files.filter(|path| path.to_str().unwrap().contains("split-00002-"));
    for (model, out) in [(parts.next().unwrap(), "a.gguf"), (folder.join("qwen3.gguf"), "b.gguf")] {
        quantize(&sandbox, &format!("--model {} --precision q8_0 --out {out}", model.display()));
    }
    assert!(bytes(&sandbox, "a.gguf") == bytes(&sandbox, "b.gguf"));
}

#[test]
#[ignore = "needs llama.cpp's programs, and CORVID_REFERENCE"]
fn llama_cpp_runs_a_searched_mix_to_our_perplexity() {
    let sandbox = sandbox();
    // The two programs round activations differently, which at times picks other random experts.
    for (name, tolerance) in [("wide", 0.005), ("recurrent", 0.1)] {
        let full = format!("--model {}", mixes().join(format!("{name}.gguf")).display());
        let record = quantize(&sandbox, &format!("{full} --size q4_k_m {SEARCH} --out a.gguf"));
        assert_eq!(record["mix"], "searched", "{name}");
        let ours = number(&compared(&sandbox, &format!("{full} --model a.gguf"))["perplexity"]);

        let program = folder_from("CORVID_LLAMA_SERVER").with_file_name("llama-perplexity");
        let mut command = Command::new(program);
        command.args("-m a.gguf -f text -c 64 -b 64 -t 1".split(' ')).current_dir(sandbox.path(""));
        // The program's logger sometimes loses its last lines at the exit.
        let estimate = (0..20).find_map(|_| {
            let output = command.output().unwrap();
            let log =
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            assert!(output.status.success(), "{log}");
            log.split_once("Final estimate: PPL = ")?.1.split(' ').next()?.parse::<f64>().ok()
        });
        let theirs = estimate.unwrap();
        assert!((ours / theirs - 1.0).abs() < tolerance, "{name}: {ours} against {theirs}");
    }
}
