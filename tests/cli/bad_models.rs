//! Damaged and absurd models, templates and prompts, in 4 GiB of address space.

#![cfg(target_os = "linux")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use corvid_models::fixtures::{write_bin, write_gguf};
use serde_json::{Value, json};

use crate::support::{Outcome, Sandbox, finish, to_lines, workload};

const PLAIN: &str = r#"{"context":"a","choices":["b"]}"#;
const CHAT: &str = r#"{"messages":[{"role":"user","content":"Hi"}],"choices":["b"]}"#;
const POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1\n";

/// The limit on processor time turns a hang into a failure.
fn capped(sandbox: &Sandbox, arguments: &str) -> Command {
    let mut command = sandbox.shell("set -e; ulimit -v 4194304; ulimit -t 120", arguments);
    // With this, glibc reserves as it does on a machine with many cores.
    command.env("MALLOC_ARENA_TEST", "512").env("TMPDIR", sandbox.path(""));
    command
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let inner = |path: &PathBuf| if path.is_dir() { files_in(path) } else { Vec::new() };
    let mut files = Vec::from_iter(paths.flat_map(|path| [inner(&path), vec![path]].concat()));
    files.sort();
    files
}

/// A short refusal that holds `words`, with no score printed and no file written.
#[track_caller]
fn refuses(sandbox: &Sandbox, arguments: &str, input: &str, words: &[&str]) -> Outcome {
    let before = files_in(&sandbox.path(""));
    let mut command = capped(sandbox, arguments);
    let outcome = finish(command.env("HOME", sandbox.path("")), input.as_bytes()).refused(words);
    assert!(
        !outcome.stderr.contains("panicked") && outcome.stderr.len() < 1500,
        "{}",
        outcome.stderr
    );
    assert!(!outcome.stdout.contains("logprob"), "{words:?}: {}", outcome.stdout);
    assert_eq!(files_in(&sandbox.path("")), before);
    outcome
}

fn replaced(whole: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let start = whole.windows(old.len()).position(|window| window == old).unwrap();
    [&whole[..start], new, &whole[start + old.len()..]].concat()
}

#[test]
fn good_models_run_on_few_threads_or_many() {
    let (sandbox, requests) = (Sandbox::new(), format!("{PLAIN}\n{CHAT}"));
    write_gguf(&sandbox.path("tiny.gguf"), json!({})).unwrap();
    // Its weights take 500 MB, which the threads' reserves would not leave.
    sandbox.model("wide", 0, json!({}));
    sandbox.edit_json("wide/config.json", |config| {
        (config["num_hidden_layers"], config["intermediate_size"]) = (json!(20), json!(32_768))
    });
    for model in ["tiny", "tiny.gguf", "tiny --threads 64", "wide --random-weights --threads 64"] {
        let call = format!("score - --model {model}");
        let outcome = finish(&mut capped(&sandbox, &call), requests.as_bytes());
        assert_eq!(outcome.succeeded().stdout, sandbox.feed(&call, &requests).stdout);
    }
    let run = "run --model tiny --task digit-matrices --limit 4 --threads 64";
    finish(&mut capped(&sandbox, run), b"").succeeded();
}

#[test]
#[ignore = "needs the hub"]
fn a_small_real_model_runs_on_few_threads_or_many() {
    let (sandbox, requests) = (Sandbox::new(), to_lines(&workload("mc.jsonl")[..8]));
    let call = "score - --model HuggingFaceTB/SmolLM2-135M";
    let expected = sandbox.feed(call, &requests).succeeded().stdout;
    for threads in [2, 64] {
        let mut command = capped(&sandbox, &format!("{call} --threads {threads}"));
        assert_eq!(finish(&mut command, requests.as_bytes()).succeeded().stdout, expected);
    }
}

#[test]
fn damaged_safetensors_are_refused_by_name() {
    let sandbox = Sandbox::new();
    let whole = fs::read(sandbox.path("tiny/model.safetensors")).unwrap();
    let headed =
        |header: String| [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    let tensor = |shape: &str, end: u64| {
        headed(format!(r#"{{"a":{{"dtype":"F32","shape":[{shape}],"data_offsets":[0,{end}]}}}}"#))
    };
    let files = [
        (whole[..whole.len() - 1].to_vec(), "promises"),
        ([&whole[..], b"\0"].concat(), "promises"),
        (whole[..20].to_vec(), "cut short"),
        (Vec::new(), "cut short"),
        (vec![0; whole.len()], "damaged"),
        (b"<!DOCTYPE html><title>Not found</title>".into(), "no safetensors header"),
        (replaced(&whole, b"F32", b"F16"), "damaged"),
        (tensor("4294967296,4294967296", 0), "damaged"),
        (tensor("1099511627776", 1 << 42), "promises"),
        (tensor(&("1,".repeat(5 << 20) + "1"), 4), "values"),
        (headed(format!(r#"{{"a":{}"#, "[".repeat(1 << 20))), "recursion limit"),
        (POINTER.into(), "git lfs pull"),
    ];
    for (bytes, cause) in files {
        fs::write(sandbox.path("tiny/model.safetensors"), bytes).unwrap();
        refuses(&sandbox, "score --model tiny -", PLAIN, &["model.safetensors", cause]);
    }
    refuses(&sandbox, "run --model tiny --out run", "", &["git lfs pull"]);

    fs::remove_file(sandbox.path("tiny/model.safetensors")).unwrap();
    for (shard, cause) in [("gone.safetensors", "has no gone"), ("../other", "outside")] {
        let index = json!({"weight_map": {"a": shard}}).to_string();
        fs::write(sandbox.path("tiny/model.safetensors.index.json"), index).unwrap();
        refuses(&sandbox, "score --model tiny -", PLAIN, &[cause]);
    }
}

#[test]
fn damaged_bin_files_are_refused_by_name() {
    let sandbox = Sandbox::new();
    fs::remove_file(sandbox.path("tiny/model.safetensors")).unwrap();
    let path = sandbox.path("tiny/pytorch_model.bin");
    let refused =
        |cause| refuses(&sandbox, "score --model tiny -", PLAIN, &["pytorch_model.bin", cause]);
    let text = [&b"X\0\0\x10\0"[..], &vec![b'a'; 1 << 20]].concat();
    let pickles = [
        ([&b"N"[..], &b"q\0h\0\x86".repeat(30)].concat(), "too many objects"),
        ([&text[..], b"q\0", &b"h\0".repeat(9000)].concat(), "too many objects"),
        (b"N".repeat(15 << 20), "too many objects"),
        ([&b"N"[..], &b"\x85".repeat(1 << 20)].concat(), "too deeply"),
        (b"X\xff\xff\xff\xffab".into(), "inside a text"),
        (b"\x8a\xff".into(), "huge number"),
        ([&text[..], b"Na"].concat(), "damaged"),
        (b"h\x07".into(), "damaged"),
        (b"cos\nsystem\nX\x07\0\0\0touch x\x85R".into(), "no dictionary"),
    ];
    for (pickle, cause) in pickles {
        write_bin(&path, &[b"\x80\x02", &pickle[..], b"."].concat()).unwrap();
        refused(cause);
    }
    let whole = fs::read(&path).unwrap();
    let files = [
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (whole[..whole.len() - 1].to_vec(), "cut short"),
        (replaced(&whole, b"touch", b"ouch!"), "checksum"),
        (Vec::new(), "cut short"),
        (b"\x80\x02\x8a\x0a".into(), "before 1.6"),
        (POINTER.into(), "git lfs pull"),
    ];
    for (bytes, cause) in files {
        fs::write(&path, bytes).unwrap();
        refused(cause);
    }
}

#[test]
fn damaged_or_absurd_ggufs_are_refused_by_name() {
    let (sandbox, call) = (Sandbox::new(), "score --model bad.gguf -");
    let path = sandbox.path("bad.gguf");
    write_gguf(&path, json!({})).unwrap();
    let whole = fs::read(&path).unwrap();
    let numbers = |numbers: [u64; 2]| numbers.map(u64::to_le_bytes).concat();
    let files = [
        (whole[..whole.len() - 1].to_vec(), "all of 'blk.0.ffn_down.weight'"),
        (whole[..999].to_vec(), "cut short"),
        (Vec::new(), "cut short"),
        ([&whole[..8], &[0xff; 8], &whole[16..]].concat(), "claims"),
        ([&whole[..24], &[0x7f; 8], &whole[32..]].concat(), "claims"),
        (replaced(&whole, &numbers([64, 270]), &numbers([64, 1 << 62])), "overlaps"),
        (replaced(&whole, &numbers([64, 270]), &numbers([64, 271])), "overlaps"),
        (replaced(&whole, &numbers([64, 270]), &numbers([64, 0])), "vocabulary"),
        (POINTER.into(), "git lfs pull"),
    ];
    for (bytes, cause) in files {
        fs::write(&path, bytes).unwrap();
        refuses(&sandbox, call, PLAIN, &["bad.gguf", cause]);
    }
    let changes = [
        ("llama.block_count", json!(1u64 << 40), "block_count"),
        ("llama.embedding_length", json!(1 << 24), "width"),
        ("llama.feed_forward_length", json!(u64::MAX), "feed_forward_length"),
        ("llama.context_length", json!(1u64 << 32), "context_length"),
        ("llama.attention.head_count", json!(0), "head_count"),
        ("llama.rope.freq_base", json!(0.0), "rotary"),
        ("llama.rope.freq_base", Value::Null, "not finite"),
        ("llama.attention.layer_norm_rms_epsilon", json!(1e30), "epsilon"),
        ("tokenizer.ggml.pre", json!("wobble"), "wobble"),
        ("tokenizer.ggml.merges", json!([format!("{0} {0}", "Ġthe")]), "tokenizer"),
    ];
    for (key, value, cause) in changes {
        write_gguf(&path, json!({key: value})).unwrap();
        for options in ["", "--random-weights", "--dry-run"] {
            refuses(&sandbox, &format!("{call} {options}"), PLAIN, &["bad.gguf", cause]);
        }
    }
}

#[test]
fn absurd_configs_are_refused_with_or_without_weights() {
    let sandbox = Sandbox::new();
    let original = sandbox.json("tiny/config.json");
    let configure = |changes: Value| {
        sandbox.edit_json("tiny/config.json", |config| {
            *config = original.clone();
            config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        })
    };
    let changes = [
        (json!({"num_hidden_layers": 9_000_000}), "num_hidden_layers"),
        (json!({"num_hidden_layers": -1}), "num_hidden_layers"),
        (json!({"hidden_size": 1 << 24}), "width"),
        (json!({"hidden_size": "wide".repeat(9999)}), "hidden_size"),
        (json!({"hidden_act": "relu".repeat(9999)}), "hidden_act"),
        (json!({"intermediate_size": 1 << 24}), "MLP width"),
        (json!({"vocab_size": 1 << 24}), "vocabulary"),
        (json!({"vocab_size": 1e30}), "vocab_size"),
        (json!({"max_position_embeddings": u64::MAX}), "max_position_embeddings"),
        (json!({"rope_scaling": {"type": "yarn", "factor": 1e30}}), "context"),
        (json!({"num_attention_heads": 0}), "num_attention_heads"),
        (json!({"num_attention_heads": 1 << 18, "head_dim": 2}), "number of heads"),
        (json!({"num_key_value_heads": 3}), "KV heads"),
        (json!({"head_dim": 1 << 16}), "head size"),
        (json!({"rms_norm_eps": 1e99}), "epsilon"),
        (json!({"rms_norm_eps": -1}), "epsilon"),
        (json!({"rope_theta": 0}), "rotary"),
        (json!({"rope_theta": 1e99}), "rotary"),
        // Each is within its limit: too many weights, too large a tensor, and too large a KV page.
        (json!({"num_hidden_layers": 1024, "intermediate_size": 8192}), "the model needs"),
        (
            json!({"vocab_size": 1 << 21, "hidden_size": 256, "tie_word_embeddings": true}),
            "the model needs",
        ),
        (
            json!({"num_hidden_layers": 64, "hidden_size": 1, "head_dim": 1024, "num_attention_heads": 64, "num_key_value_heads": 64}),
            "the model needs",
        ),
    ];
    for (change, cause) in changes {
        configure(change);
        for options in ["", "--random-weights", "--dry-run"] {
            refuses(&sandbox, &format!("score --model tiny - {options}"), PLAIN, &[cause]);
        }
    }
    for (change, cause) in [
        (json!({"intermediate_size": 80}), "gate_proj"),
        (json!({"num_hidden_layers": 3}), "layers.2"),
    ] {
        configure(change);
        refuses(&sandbox, "score --model tiny -", PLAIN, &[cause]);
    }
}

#[test]
fn weights_that_are_not_finite_are_refused_at_each_precision() {
    let sandbox = Sandbox::new();
    let reset = || sandbox.model("tiny", 0, json!({"intermediate_size": 256}));
    // No prompt here reaches the last row of the embedding.
    for tensor in ["model.embed_tokens", "lm_head", "model.layers.1.mlp.down_proj", "model.norm"] {
        let name = format!("{}.weight", tensor.trim_start_matches("model."));
        for value in [f32::NAN, f32::NEG_INFINITY] {
            reset();
            sandbox.set_weight(&format!("{tensor}.weight"), value);
            for precision in
                ["auto", "f16", "bf16", "q8_0", "q6_k", "q5_k_s", "q5_0", "q4_k_s", "q4_0"]
            {
                let call = format!("score --model tiny - --precision {precision}");
                refuses(&sandbox, &call, PLAIN, &[&name, "not finite"]);
            }
        }
    }
    reset();
    sandbox.set_weight("model.embed_tokens.weight", 1e30);
    for precision in ["f16", "q8_0"] {
        let call = format!("score --model tiny - --precision {precision}");
        refuses(
            &sandbox,
            &call,
            PLAIN,
            &[&format!("not finite as {precision}"), "--precision auto"],
        );
    }

    const Q8_0_BLOCK: usize = 34;
    write_gguf(&sandbox.path("bad.gguf"), json!({})).unwrap();
    let mut bytes = fs::read(sandbox.path("bad.gguf")).unwrap();
    for scale in [0x7e00u16, 0x7c00] {
        let start = bytes.len() - Q8_0_BLOCK;
        bytes[start..start + 2].copy_from_slice(&scale.to_le_bytes());
        fs::write(sandbox.path("bad.gguf"), &bytes).unwrap();
        for precision in ["auto", "f32", "q4_0"] {
            let call = format!("score --model bad.gguf - --precision {precision}");
            refuses(&sandbox, &call, PLAIN, &["ffn_down", "not finite"]);
        }
    }
}

#[test]
fn deep_huge_or_garbled_text_files_are_refused_by_name() {
    let deep = format!(r#"{{"model":{}"#, "[".repeat(1 << 20));
    let crowded = format!(r#"{{"model":[{}0]}}"#, "0,".repeat(5 << 20));
    let contents = [
        (deep.as_bytes(), "recursion limit"),
        (crowded.as_bytes(), "values"),
        (POINTER, "git lfs pull"),
        (b"\xff", "UTF-8"),
    ];
    for name in [
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "model.safetensors.index.json",
    ] {
        let sandbox = Sandbox::new();
        let path = sandbox.path("tiny").join(name);
        fs::remove_file(sandbox.path("tiny/model.safetensors")).unwrap();
        for (bytes, cause) in contents {
            fs::write(&path, bytes).unwrap();
            refuses(&sandbox, "score --model tiny -", PLAIN, &[name, cause]);
        }
        fs::File::create(&path).unwrap().set_len(5 << 30).unwrap();
        refuses(&sandbox, "score --model tiny -", PLAIN, &[name, "64 MiB"]);
    }
}

#[test]
fn a_damaged_tokenizer_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let absent = json!([{"SpecialToken": {"id": "<gone>", "type_id": 0}}]);
    let changes = [
        ("/normalizer", json!({"type": "Precompiled", "precompiled_charsmap": "AAAA"})),
        (
            "/post_processor",
            json!({"type": "TemplateProcessing", "single": absent, "pair": [], "special_tokens": {}}),
        ),
        ("/model/merges", json!([["Ġthe", "Ġthe"]])),
        ("/model/vocab", json!({})),
    ];
    for (place, value) in changes {
        sandbox.model("tiny", 0, json!({}));
        sandbox.edit_json("tiny/tokenizer.json", |tokenizer| {
            tokenizer["normalizer"] = Value::Null;
            *tokenizer.pointer_mut(place).unwrap() = value;
        });
        for call in ["score --model tiny -", "tokenize --model tiny"] {
            refuses(&sandbox, call, PLAIN, &["tokenizer.json", "unusable"]);
        }
    }
    fs::remove_file(sandbox.path("tiny/tokenizer.json")).unwrap();
    for (bytes, cause) in [(POINTER, "git lfs pull"), (b"\x0a\xff\xff\xff\xff\x0f", "unusable")] {
        fs::write(sandbox.path("tiny/tokenizer.model"), bytes).unwrap();
        refuses(&sandbox, "score --model tiny -", PLAIN, &["tokenizer.model", cause]);
    }
}

#[test]
fn a_runaway_template_fails_the_chat_and_nothing_else() {
    const ENDED: &str = "grows without bound";
    let sandbox = Sandbox::new();
    let often = |step: &str| {
        format!(
            "{{% set n = namespace(s='ab') %}}{{% for a in range(99999) %}}{step}{{% endfor %}}{{{{ n }}}}"
        )
    };
    let endless = often("{% for b in range(99999) %}{% endfor %}");
    let when_greeted =
        |body: &str| format!("{{% if messages[0].content == 'Hi' %}}{body}{{% endif %}}");
    let templates = [
        ("{% if %}".into(), "syntax error"),
        (when_greeted(&endless), "does not end"),
        (when_greeted(&often("{{ 'x' * 99999 }}")), "far more text"),
        (endless, "chat template failed"),
        (often("{{ 'x' * 99999 }}"), "far more text"),
        (often("{% set n.s = n.s ~ n.s %}"), ENDED),
        (often("{% set n.s = [n.s] %}"), ENDED),
        (often("{% set n.s = n %}"), ENDED),
        (often("{% set n.s = ('x' * (9999999 + a)) | upper | length %}"), ENDED),
        ("{% set n = namespace(s='') %}{% for m in messages %}{% set n.s = n.s + n.s + m.content %}{% endfor %}".into(), ENDED),
        ("{{ ([1] * 99999999999) | list | length }}".into(), ENDED),
        ("{{ 'a\nb' | indent(99999999999) }}".into(), "too great"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}".into(), "chat template failed"),
        (format!("{{{{ {} }}}}", "(".repeat(99_999)), "chat template failed"),
        (format!("{{{{ a{} }}}}", " + a".repeat(99_999)), ENDED),
        (format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(99_999)), ENDED),
        ("{{ raise_exception('no' * 99999) }}".into(), "nonono"),
    ];
    for (template, cause) in templates {
        fs::write(sandbox.path("tiny/chat_template.jinja"), template).unwrap();
        let input = format!("{CHAT}\n{}", json!({"context": "a", "max_tokens": 1}));
        let outcome =
            refuses(&sandbox, "score --model tiny -", &input, &[cause, "--chat-template"]);
        assert!(outcome.lines()[1]["text"].is_string());
    }
}

#[test]
fn an_oversized_request_fails_alone() {
    let sandbox = Sandbox::new();
    let asking = |context: usize, choices: usize| {
        json!({"context": "x".repeat(context), "choices": vec!["a"; choices]}).to_string()
    };
    let chat = json!({"messages": [{"role": "user", "content": "x".repeat(9 << 20)}]});
    let lines = [
        (asking(300, 1), "context of 256"),
        (asking(8000, 5000), "context of 256"),
        (asking(9 << 20, 1), "context of 256"),
        (chat.to_string(), "context of 256"),
        (asking(100, 1 << 20), "split them"),
        (asking(17 << 20, 1), "16 MiB"),
        (format!(r#"{{"id":{}"#, "[".repeat(1 << 20)), "recursion limit"),
    ];
    for (line, cause) in lines {
        let input = format!("{line}\n{}", json!({"context": "a", "max_tokens": 1}));
        let outcome = refuses(&sandbox, "score --model tiny -", &input, &["line 1", cause]);
        assert!(outcome.lines()[1]["text"].is_string());
        refuses(&sandbox, "score --model tiny - --dry-run", &input, &["line 1", cause]);
    }
    refuses(&sandbox, "tokenize --model tiny", &"x".repeat(9 << 20), &["8 MiB"]);
    refuses(&sandbox, "score --model tiny /dev/zero", "", &["line 1 does not end"]);

    // Within the context, but its keys and values would take 5 GB.
    sandbox.edit_json("tiny/config.json", |config| {
        (config["max_position_embeddings"], config["head_dim"]) = (json!(1 << 20), json!(1024))
    });
    refuses(
        &sandbox,
        "score --model tiny - --random-weights",
        &asking(160_000, 1),
        &["--kv-memory"],
    );
}
