//! A GGUF means what llama.cpp takes it to mean. Expected ids are those of `llama-tokenize`.

use std::fs;
use std::path::Path;

use corvid_models::fixtures::write_gguf;
use corvid_models::{Model, TextStream};
use serde_json::{Value, json};

use crate::support::{Outcome, Sandbox, drift, folder_from, list, number, to_lines};

const ITEM: &str =
    r#"{"context":"oak","choices":[" river"," copper"],"answer":" river","max_tokens":0}"#;

/// Returns a sandbox with the committed files, and a task of one item.
fn with_cases() -> Sandbox {
    let sandbox = Sandbox::new();
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/gguf");
    for name in ["tiny.gguf", "yarn.gguf", "unk.txt", "tokenizer.model"] {
        fs::copy(cases.join(name), sandbox.path(name)).unwrap();
    }
    fs::write(sandbox.path("one.jsonl"), ITEM).unwrap();
    sandbox
}

fn merged(mut keys: Value, more: Value) -> Value {
    keys.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    keys
}

/// Scores a request on the fixture with these keys.
fn score_with(keys: Value) -> Outcome {
    let sandbox = Sandbox::empty();
    write_gguf(&sandbox.path("m.gguf"), keys).unwrap();
    let request = json!({"context": "the oak by the river", "choices": [" bends", " is old"]});
    sandbox.feed("score - --model m.gguf --precision f32", to_lines(&[request]))
}

fn ids(sandbox: &Sandbox, model: &str, text: &str) -> Value {
    sandbox.feed(&format!("tokenize --model {model}"), text).succeeded().lines().remove(0)
}

fn tokenize_with(keys: Value, text: &str) -> Outcome {
    let sandbox = Sandbox::empty();
    write_gguf(&sandbox.path("m.gguf"), keys).unwrap();
    sandbox.feed("tokenize --model m.gguf", text).succeeded()
}

/// A SentencePiece vocabulary with each token's type: 1 is normal, 3 control and 4 user-defined.
fn pieces() -> Value {
    #[rustfmt::skip]
    let pieces = [
        ("<unk>", 2), ("<s>", 3), ("</s>", 3), ("▁", 1), ("a", 1), ("b", 1), ("c", 1), ("d", 1),
        ("▁a", 1), ("ab", 4), ("bcd", 4), ("  ", 4), ("<|user|>", 3), ("<|im_end|>", 1),
        ("<|endoftext|>", 3), ("<0x0A>", 6), ("<", 1), (">", 1), ("<a>", 1),
    ];
    json!({
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": pieces.map(|piece| piece.0),
        "tokenizer.ggml.token_type": pieces.map(|piece| piece.1),
        "tokenizer.ggml.bos_token_id": 1, "tokenizer.ggml.eos_token_id": 2,
    })
}

fn perplexity(sandbox: &Sandbox, model: &str, text: &str, window: &Value) -> f64 {
    let options = format!("--precision f32,f16 --task one.jsonl --text-window {window} --json");
    let found = sandbox.corvid(&format!("compare --model {model} --text {text} {options}"));
    let found: Value = serde_json::from_str(&found.succeeded().stdout).unwrap();
    number(&found["sides"][0]["text"]["perplexity"])
}

#[test]
fn a_gguf_is_known_by_its_first_bytes() {
    let sandbox = with_cases();
    fs::create_dir(sandbox.path("blobs")).unwrap();
    fs::write(sandbox.path("blobs/sha256-0001"), "{{ .Prompt }}").unwrap();
    let mut names = vec!["blobs/sha256-0000", "m.Gguf", "model.bin", "whole-00001-of-00002.gguf"];
    for name in &names {
        fs::copy(sandbox.path("tiny.gguf"), sandbox.path(name)).unwrap();
    }
    #[cfg(unix)]
    std::os::unix::fs::symlink("blobs/sha256-0000", sandbox.path("link")).unwrap();
    names.extend(["blobs"].into_iter().chain(cfg!(unix).then_some("link")));
    let requests = [json!({"context": "oak river copper", "choices": [" ladder", " violin"]})];
    let expected = sandbox.score("--model tiny.gguf", &requests);
    for name in names {
        assert_eq!(sandbox.score(&format!("--model {name}"), &requests), expected, "{name}");
        assert_eq!(ids(&sandbox, name, "oak"), json!([1, 265, 306]), "{name}");
    }
    for job in ["run", "compare --precision f32,f16"] {
        sandbox.corvid(&format!("{job} --model blobs/sha256-0000 --task one.jsonl")).succeeded();
    }
    sandbox.corvid("score - --model blobs/sha256-0001").refused(&["a file but no GGUF"]);
    fs::copy(sandbox.path("yarn.gguf"), sandbox.path("blobs/sha256-0002")).unwrap();
    sandbox.corvid("score - --model blobs").refused(&["sha256-0000, sha256-0002"]);
}

#[test]
fn parts_are_joined_by_what_they_say_of_themselves() {
    let sandbox = Sandbox::empty();
    let write = |name: &str, index: u32| {
        write_gguf(&sandbox.path(name), json!({"split.count": 2, "split.no": index})).unwrap();
    };
    write("renamed", 0);
    sandbox.corvid("score - --model renamed").refused(&["one part of several"]);
    write("m-00001-of-00002.GGUF", 0);
    let call = "score - --model m-00001-of-00002.GGUF";
    sandbox.corvid(call).refused(&["no m-00002-of-00002.GGUF"]);
    write("m-00002-of-00002.GGUF", 0);
    sandbox.corvid(call).refused(&["not part 2 of 2"]);
    write("m-00002-of-00002.GGUF", 1);
    sandbox.corvid(call).refused(&["repeat or lack tensors"]);
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("m-00002-of-00002.GGUF", sandbox.path("link")).unwrap();
        sandbox.corvid("score - --model link").refused(&["repeat or lack tensors"]);
    }
}

#[test]
fn a_space_follows_each_special_token() {
    let sandbox = with_cases();
    assert_eq!(ids(&sandbox, "tiny.gguf", "oak</s>river"), json!([1, 265, 306, 2, 293]));
}

#[test]
fn special_tokens_are_cut_out_as_llama_cpp_cuts_them() {
    let (phi, bare) =
        (json!({"general.name": "My-Phi-3"}), json!({"tokenizer.ggml.add_space_prefix": false}));
    for (keys, text, expected) in [
        (json!({}), "abcd", json!([1, 8, 10])),
        (json!({}), "aba  a", json!([1, 9, 8, 11, 8])),
        (json!({}), "</s> a", json!([1, 2, 3, 8])),
        (json!({}), "a<|im_end|>\n", json!([1, 8, 13, 3, 15])),
        (json!({}), "<|user|>\na", json!([1, 12, 3, 15, 4])),
        (phi, "<|user|>\n a</s>\n<|endoftext|>\n", json!([1, 12, 8, 2, 14, 3, 15])),
        (bare, "a</s>a", json!([1, 4, 2, 4])),
        (json!({"tokenizer.ggml.bos_token_id": 99}), "a", json!([1, 8])),
    ] {
        assert_eq!(tokenize_with(merged(pieces(), keys), text).lines(), [expected], "{text:?}");
    }
}

/// The expected ids follow from the patterns in llama.cpp's sources.
#[test]
fn minicpm_cuts_out_numbers_before_words_where_llama_3_does_not() {
    for (name, expected) in [("minicpm5", json!([0, 3, 2])), ("llama-bpe", json!([0, 1, 1, 2]))] {
        let keys = json!({
            "tokenizer.ggml.tokens": ["a", "Ġ", "1", "ĠĠ"], "tokenizer.ggml.token_type": [1, 1, 1, 1],
            "tokenizer.ggml.merges": [], "tokenizer.ggml.pre": name,
            "tokenizer.ggml.add_bos_token": false,
        });
        assert_eq!(tokenize_with(keys, "a  1").lines(), [expected], "{name}");
    }
}

#[test]
fn a_reply_spells_an_added_token_as_it_is_and_a_padding_row_not_at_all() {
    let (sandbox, tokens) = (Sandbox::empty(), ["a", "Ġ", "<é>", "[PAD3]", "<|fim_pad|>", "</s>"]);
    let keys = json!({
        "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": [1, 1, 4, 5, 4, 1],
        "tokenizer.ggml.merges": [], "tokenizer.ggml.eos_token_id": 0,
    });
    write_gguf(&sandbox.path("m.gguf"), keys).unwrap();
    let path = sandbox.path("m.gguf").display().to_string();
    let tokenizer = Model::open_tokenizer(&path, &Default::default()).unwrap();
    let mut reply = TextStream::new(&tokenizer).unwrap();
    [1, 2, 3, 0].into_iter().for_each(|id| reply.push(&tokenizer, id).unwrap());
    assert_eq!(reply.text(), " <é>a");
    assert_eq!(Vec::from_iter((0..6).filter(|&id| tokenizer.is_end(id))), [0, 4, 5]);
}

#[test]
fn what_a_tokenizer_leaves_out_or_gets_wrong_is_named() {
    for (keys, notice) in [
        (json!({"tokenizer.ggml.pre": ""}), "names no pre-tokenizer"),
        (json!({"tokenizer.ggml.add_eos_token": true}), "no EOS follows"),
        (json!({"tokenizer.ggml.suppress_tokens": [5]}), "suppress_tokens"),
        (json!({"tokenizer.ggml.normalizer.nfc": true}), "normalizer.nfc"),
        (json!({"tokenizer.ggml.eos_token_id": 999}), "no token"),
        (json!({"tokenizer.chat_template": "<s>{{ messages }}"}), "<s> as special"),
        (merged(pieces(), json!({"general.architecture": "phi3"})), "keep the spaces"),
    ] {
        let stderr = tokenize_with(keys, "a").stderr;
        assert!(stderr.contains(notice), "{notice}: {stderr}");
    }
    assert_eq!(tokenize_with(json!({"tokenizer.ggml.add_eos_token": false}), "a").stderr, "");
    score_with(json!({"tokenizer.ggml.token_type": [1]})).refused(&["token_type"]);
}

#[test]
fn the_name_of_a_chat_format_is_no_template() {
    let sandbox = Sandbox::empty();
    write_gguf(&sandbox.path("m.gguf"), json!({"tokenizer.chat_template": "chatml"})).unwrap();
    let request = json!({"messages": [{"role": "user", "content": "oak"}], "choices": ["a"]});
    let outcome =
        sandbox.feed("score - --model m.gguf --dry-run", to_lines(&[request])).succeeded();
    assert!(outcome.stdout.contains("User: oak") && outcome.stderr.contains("'chatml'"));
}

/// The expected values are transformers' for the checkpoint that the file was converted from.
#[test]
fn yarn_attn_factor_is_named_and_leaves_the_gain_alone() {
    let request = json!({"context": "oak river copper", "choices": [" ladder", " violin"]});
    let outcome =
        with_cases().feed("score - --model yarn.gguf --precision f32", to_lines(&[request]));
    let expected = json!({"choices": [{"logprob": -4.4046}, {"logprob": -5.4309}]});
    assert!(drift(&outcome.lines(), &[expected]) < 2e-4, "{}", outcome.stdout);
    assert!(outcome.succeeded().stderr.contains("yarn_attn_factor"));
}

#[test]
fn a_missing_key_has_the_default_of_llama_cpp() {
    let gemma = |name: &str| json!({"general.architecture": name});
    let granite = || json!({"general.architecture": "granite", "granite.logit_scale": 2.0});
    let yarn = json!({"llama.rope.scaling.type": "yarn", "llama.rope.scaling.original_context_length": 64});
    for (base, key, default, other) in [
        (gemma("gemma2"), "gemma2.attn_logit_softcapping", json!(50.0), json!(1e4)),
        (gemma("gemma2"), "gemma2.final_logit_softcapping", json!(30.0), json!(1e4)),
        (gemma("gemma3"), "gemma3.final_logit_softcapping", json!(0.0), json!(30.0)),
        (gemma("gemma3"), "gemma3.attention.sliding_window", json!(0), json!(4)),
        (granite(), "granite.residual_scale", json!(0.0), json!(0.5)),
        (granite(), "granite.embedding_scale", json!(1.0), json!(3.0)),
        (granite(), "granite.attention.scale", json!(0.25), json!(1.0)),
        (granite(), "granite.rope.scaling.finetuned", json!(true), json!(false)),
        (json!({}), "llama.rope.scaling.factor", json!(0.0), json!(2.0)),
        (yarn, "llama.rope.scaling.factor", json!(1.0), json!(4.0)),
    ] {
        let replies = |keys| score_with(merged(base.clone(), keys)).succeeded().stdout;
        let missing = replies(json!({}));
        assert_eq!(missing, replies(json!({key: default})), "{key}");
        assert_ne!(missing, replies(json!({key: other})), "{key}");
    }
    let sandbox = with_cases();
    write_gguf(&sandbox.path("m.gguf"), gemma("gemma2")).unwrap();
    sandbox.corvid("run --model m.gguf --task one.jsonl --out a").succeeded();
    let network = &sandbox.json("a/manifest.json")["model"]["signature"]["network"];
    assert_eq!(network["sliding window"], 4096.0);
}

#[test]
fn a_key_that_is_not_applied_is_named_or_refused() {
    let yarn = json!({"llama.rope.scaling.type": "yarn", "llama.rope.scaling.factor": 4.0});
    let plain = score_with(yarn.clone()).succeeded();
    assert_eq!(plain.stderr.matches("not applied").count(), 0);
    for (key, value) in [
        ("llama.rope.scaling.yarn_beta_fast", json!(2.0)),
        ("llama.rope.scaling.yarn_ext_factor", json!(0.5)),
        ("llama.rope.scaling.yarn_truncate", json!(false)),
        ("llama.attention.sliding_window", json!(4)),
        ("llama.final_logit_softcapping", json!(2.0)),
        ("general.sampling.penalty_repeat", json!(1.1)),
        ("mistral.rope.freq_base", json!(5.0)),
    ] {
        let outcome = score_with(merged(yarn.clone(), json!({key: value}))).succeeded();
        assert!(outcome.stdout == plain.stdout && outcome.stderr.contains(key), "{key}");
    }
    for (keys, cause) in [
        (json!({"llama.attention.scale": 0.1}), "attention.scale"),
        (json!({"llama.rope.scaling.type": "dynamic"}), "dynamic"),
        (json!({"llama.attention.head_count": [4, 2]}), "head_count"),
        (json!({"prism.hadamard.version": 1}), "prism.hadamard.version"),
        (json!({"general.type": "adapter"}), "LoRA"),
        (json!({"general.architecture": "qwen3"}), "attn_q_norm"),
    ] {
        score_with(keys).refused(&["m.gguf", cause]);
    }
}

/// Returns the keys with the architecture's name before each.
fn network(name: &str, keys: Value) -> Value {
    let keys = keys.as_object().unwrap().iter();
    let named = Value::from_iter(keys.map(|(key, value)| (format!("{name}.{key}"), value.clone())));
    merged(named, json!({"general.architecture": name}))
}

#[test]
fn a_network_that_is_unknown_or_does_not_fit_together_is_refused_by_name() {
    let experts = |count, used| json!({"expert_count": count, "expert_used_count": used});
    let recurrent = json!({
        "ssm.time_step_rank": 4, "ssm.inner_size": 64, "ssm.group_count": 2, "ssm.state_size": 16,
        "ssm.conv_kernel": 4,
    });
    let qwen = |keys| merged(recurrent.clone(), keys);
    let gemma = json!({"embedding_length_per_layer_input": 0, "attention.sliding_window": 4});
    let local = json!({"attention.sliding_window_pattern": [true]});
    let shared = json!({"logit_scale": 1.0, "expert_shared_feed_forward_length": 32});
    for (name, keys, cause) in [
        ("deepseek2", experts(4, 2), "'deepseek2'"),
        ("granitehybrid", json!({}), "'granitehybrid'"),
        ("qwen2", experts(4, 2), "expert_count"),
        ("llama", experts(4, 5), "experts for each token"),
        ("llama", experts(1 << 20, 2), "number of experts"),
        ("llama", experts(4, 2), "ffn_down.weight"),
        ("llama", merged(experts(4, 2), json!({"expert_gating_func": 2})), "expert_gating_func"),
        ("llama", json!({"attention.value_length": 8}), "value_length"),
        ("granite", json!({}), "logit_scale"),
        ("granitemoe", merged(experts(4, 2), shared), "expert_shared_feed_forward_length"),
        ("smollm3", json!({"attention.rope_pattern": [true, false]}), "must have 1 entries"),
        ("gemma4", gemma.clone(), "sliding_window_pattern"),
        ("gemma4", merged(gemma, local), "rope_freqs"),
        ("qwen35", qwen(json!({})), "must attend"),
        ("qwen35", qwen(json!({"nextn_predict_layers": 1})), "leaves no layer"),
        ("qwen35", qwen(json!({"ssm.inner_size": 2})), "inner_size"),
        ("qwen35", qwen(json!({"rope.dimension_sections": [6, 1, 1, 0]})), "dimension_sections"),
    ] {
        score_with(network(name, keys)).refused(&["m.gguf", cause]);
    }
}

#[test]
fn smollm3_rotates_in_the_layers_that_the_file_names() {
    let score = |keys| score_with(network("smollm3", keys)).succeeded();
    let still = score(json!({"attention.rope_pattern": [false]}));
    let granite = network("granite", json!({"logit_scale": 1.0, "rope.scaling.finetuned": false}));
    assert_eq!(still.stdout, score_with(granite).stdout);
    assert!(still.stderr.contains("rope_pattern"), "{}", still.stderr);
    assert_eq!(score(json!({})).stdout, score_with(json!({})).stdout);
}

#[test]
fn gemma_4_gets_bos_whatever_the_file_says_and_takes_newlines_whole() {
    let keys = json!({
        "tokenizer.ggml.model": "gemma4", "tokenizer.ggml.add_bos_token": false,
        "tokenizer.ggml.tokens": ["<bos>", "<eos>", "a", "▁", "▁a", "\n", "\n\n", "<0x62>"],
        "tokenizer.ggml.merges": ["▁ a"],
    });
    let outcome = tokenize_with(keys, "a ab\n\na\n\n\n");
    assert_eq!(outcome.lines(), [json!([0, 2, 4, 7, 6, 2, 5, 5, 5])]);
    assert!(outcome.stderr.contains("asks for no BOS"), "{}", outcome.stderr);
}

/// `llama-perplexity -m tiny.gguf -f unk.txt -c 128` gives 1620.5.
#[test]
fn a_special_token_in_running_text_is_text() {
    let found = perplexity(&with_cases(), "tiny.gguf", "unk.txt", &json!(128));
    assert!((found / 1620.5 - 1.0).abs() < 1e-3, "{found}");
}

#[test]
fn running_text_is_read_alike_in_every_format() {
    // Each byte of this text is a token, and its last newline is dropped.
    let (sandbox, text) = (with_cases(), "a</s>b<s>c</s>d\n");
    fs::write(sandbox.path("marks.txt"), text).unwrap();
    write_gguf(&sandbox.path("m.gguf"), json!({"tokenizer.ggml.add_bos_token": true})).unwrap();
    let call = "compare --model tiny --model m.gguf --task one.jsonl --text marks.txt --json";
    let outcome = sandbox.corvid(call).succeeded();
    assert!(outcome.stderr.contains("windows of 16 tokens, not 512"), "{}", outcome.stderr);
    assert!(!outcome.stderr.contains("in the token ids for"), "{}", outcome.stderr);
    let found: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert!(list(&found["sides"]).iter().all(|side| side["text"]["tokens"] == 7));
}

#[cfg(target_os = "linux")]
#[test]
fn a_huge_text_is_refused_before_it_or_a_model_is_read() {
    let sandbox = Sandbox::empty();
    fs::File::create(sandbox.path("huge.txt")).unwrap().set_len(1 << 36).unwrap();
    let call = "compare --model ./absent --precision f32,f16 --text huge.txt";
    let outcome = crate::support::finish(&mut sandbox.shell("ulimit -v 1000000", call), &[]);
    outcome.refused(&["huge.txt", "8 MiB"]);
}

#[test]
fn compare_says_first_where_a_gguf_and_its_source_tokenize_apart() {
    let sandbox = with_cases();
    sandbox.model("source", 0, json!({"vocab_size": 384, "bos_token_id": 1, "eos_token_id": 2}));
    fs::remove_file(sandbox.path("source/tokenizer.json")).unwrap();
    fs::rename(sandbox.path("tokenizer.model"), sandbox.path("source/tokenizer.model")).unwrap();
    let second = ITEM.replace(r#""context":"oak""#, r#""id":"marked","context":"oak</s>river""#);
    fs::write(sandbox.path("two.jsonl"), format!("{ITEM}\n{second}\n")).unwrap();
    for legacy in [true, false] {
        sandbox
            .edit_json("source/tokenizer_config.json", |config| config["legacy"] = json!(legacy));
        let call =
            format!("compare --model source --model tiny.gguf --task two.jsonl --out {legacy}");
        let stderr = sandbox.corvid(&call).succeeded().stderr;
        let first = stderr.lines().find(|line| line.contains("tiny.gguf")).unwrap();
        let says_so = first.contains("from the base in the token ids for 1 of the 2 items of two");
        assert_eq!(says_so && first.contains("marked"), !legacy, "{stderr}");
    }
}

#[test]
fn a_folder_from_an_older_reader_is_reported_but_not_resumed() {
    let sandbox = with_cases();
    for (job, run) in
        [("run --out a", "a"), ("compare --precision f32,f16 --out b", "b/tiny.gguf-f16")]
    {
        let call = format!("{job} --model tiny.gguf --task one.jsonl");
        sandbox.corvid(&call).succeeded();
        sandbox.corvid(&call).succeeded();
        sandbox.edit_json(&format!("{run}/manifest.json"), |manifest| {
            manifest["model"].as_object_mut().unwrap().remove("gguf_reader_version").unwrap();
        });
        sandbox.corvid(&call).refused(&["GGUF reader at version 0", "--out"]);
        sandbox.corvid(&format!("report {run}")).succeeded();
    }
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn perplexity_matches_llama_cpp_whichever_keys_are_set_or_missing() {
    let (sandbox, folder) = (with_cases(), folder_from("CORVID_REFERENCE").join("gguf-readings"));
    let case = crate::seeded::read_json(&folder.join("perplexities.json"));
    let path = |name: &str| folder.join(name).display().to_string();
    let mut failures = Vec::new();
    for (name, theirs) in case["perplexities"].as_object().unwrap() {
        let model = path(&format!("{name}.gguf"));
        let ours = perplexity(&sandbox, &model, &path("running.txt"), &case["window"]);
        let error = (ours / number(theirs) - 1.0).abs();
        println!("{name}: {ours:.3}, and with llama.cpp {theirs}, off by {error:.1e}");
        failures.extend((error > 5e-4).then_some(name));
    }
    assert!(failures.is_empty(), "{failures:?}");
}
