//! GGUF files that llama.cpp's own tools made.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use corvid_models::Model;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tiny_http::{Header, Method, Response, Server};

use crate::support::{Sandbox, drift, finish, folder_from, workload};

fn reference(name: &str) -> PathBuf {
    folder_from("CORVID_REFERENCE").join("gguf").join(name)
}

/// Checks a vocabulary against the texts and ids that lie beside it.
fn check_vocabulary(file: &Path) {
    let beside = |ending| std::fs::read_to_string(format!("{}.{ending}", file.display())).unwrap();
    let (texts, ids) = (beside("inp"), beside("out"));
    let tokenizer = Model::open_tokenizer(file.to_str().unwrap(), &Default::default()).unwrap();
    let texts = Vec::from_iter(texts.split_terminator("\n__ggml_vocab_test__\n"));
    assert!(texts.len() > 40 && texts.len() == ids.lines().count());
    for (text, ids) in texts.into_iter().zip(ids.lines()) {
        let expected = Vec::from_iter(ids.split_whitespace().map(|id| id.parse::<u32>().unwrap()));
        assert_eq!(tokenizer.encode(text).unwrap(), expected, "{text:?} in {}", file.display());
    }
}

#[test]
#[ignore = "needs CORVID_TOKENIZER_CASES"]
fn tokenize_gives_the_expected_ids_for_gpt2_and_llama() {
    for name in ["gpt-2", "llama-spm"] {
        check_vocabulary(
            &folder_from("CORVID_TOKENIZER_CASES").join(format!("ggml-vocab-{name}.gguf")),
        );
    }
}

#[test]
#[ignore = "needs CORVID_TOKENIZER_CASES"]
fn text_after_a_written_bos_starts_as_text_at_the_start_does() {
    let file = folder_from("CORVID_TOKENIZER_CASES").join("ggml-vocab-llama-spm.gguf");
    let ids = |text| {
        Sandbox::new()
            .feed(&format!("tokenize --model {}", file.display()), text)
            .succeeded()
            .lines()
    };
    assert_eq!([ids("<s>[INST]"), ids("<s> [INST]")], [ids("[INST]"), ids(" [INST]")]);
}

#[test]
#[ignore = "needs CORVID_LLAMA_CPP"]
fn tokenize_gives_the_expected_ids_for_every_vocabulary_of_llama_cpp() {
    let folder = std::fs::read_dir(folder_from("CORVID_LLAMA_CPP").join("models")).unwrap();
    let paths = folder.map(|entry| entry.unwrap().path());
    let mut checked = 0;
    for ids in paths.filter(|path| path.extension().is_some_and(|end| end == "out")) {
        let file = ids.with_extension("");
        if file.ends_with("ggml-vocab-bert-bge.gguf") {
            let call = format!("tokenize --model {}", file.display());
            Sandbox::empty().corvid(&call).refused(&["tokenizer.ggml.model"]);
        } else {
            check_vocabulary(&file);
            checked += 1;
        }
    }
    assert!(checked >= 14);
}

#[test]
#[ignore = "needs the hub and CORVID_REFERENCE"]
fn a_gguf_and_its_source_give_equal_ids_for_the_prompts_of_every_task() {
    let sandbox = Sandbox::new();
    let items = sandbox.corvid("tasks export all --limit 40").succeeded().lines();
    let texts = items.iter().flat_map(|item| {
        let inner = |key| item[key].as_array().into_iter().flatten();
        let turns = inner("messages").map(|message| &message["content"]);
        turns.chain([&item["context"]]).chain(inner("choices")).filter_map(Value::as_str)
    });
    let text = String::from_iter(std::collections::BTreeSet::from_iter(texts));
    let ids = |model: &Path| {
        sandbox.feed(&format!("tokenize --model {}", model.display()), &text).succeeded().stdout
    };
    assert!(text.len() > 50_000);
    for (source, gguf) in [
        ("HuggingFaceTB/SmolLM2-135M".into(), "SmolLM2-135M.gguf"),
        (reference("../families/vicuna"), "vicuna.gguf"),
    ] {
        assert!(ids(&source) == ids(&reference(gguf)), "{gguf}");
    }
}

#[test]
fn each_end_token_of_a_gguf_is_taken() {
    let sandbox = Sandbox::new();
    let ends = json!({"tokenizer.ggml.eot_token_id": 7, "tokenizer.ggml.eom_token_id": 9});
    corvid_models::fixtures::write_gguf(&sandbox.path("tiny.gguf"), ends).unwrap();
    sandbox.corvid("run --task digit-matrices --limit 1 --model tiny.gguf --out a").succeeded();
    let signature = &sandbox.json("a/manifest.json")["model"]["signature"];
    assert_eq!(signature["end_tokens"], json!([1, 7, 9]));
}

#[test]
fn the_end_of_one_message_ends_a_reply_unless_the_format_is_harmony() {
    let sandbox = Sandbox::empty();
    let path = sandbox.path("m.gguf");
    for (last, expected) in [("<|return|>", [0, 1, 3]), ("<|assistant|>", [0, 1, 2])] {
        let keys = json!({
            "tokenizer.ggml.tokens": ["<|endoftext|>", "<|call|>", "<|end|>", last],
            "tokenizer.ggml.merges": [], "tokenizer.ggml.eos_token_id": 0,
            "tokenizer.chat_template": format!("{{{{ messages[0].content }}}}<|end|>{last}"),
        });
        corvid_models::fixtures::write_gguf(&path, keys).unwrap();
        let model = Model::open(path.to_str().unwrap(), &Default::default()).unwrap();
        assert_eq!(Vec::from_iter((0..4).filter(|&id| model.tokenizer.is_end(id))), expected);
    }
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn quantizing_at_load_gives_each_tensor_the_type_that_llama_cpp_does() {
    let sandbox = Sandbox::new();
    for name in ["wide", "fused", "narrow", "eight-experts", "recurrent", "layer-inputs"] {
        let mixes: Value = serde_json::from_slice(
            &std::fs::read(reference(&format!("mixes/{name}.json"))).unwrap(),
        )
        .unwrap();
        for (mix, expected) in mixes.as_object().unwrap() {
            let models = [format!("{name}.gguf --precision {mix}"), format!("{name}-{mix}.gguf")];
            for (index, model) in models.iter().enumerate() {
                let out = format!("{name}-{mix}-{index}");
                sandbox
                    .corvid(&format!(
                        "run --task digit-matrices --limit 1 --out {out} --model {}",
                        reference("mixes").join(model).display()
                    ))
                    .succeeded();
                let record = &sandbox.json(&format!("{out}/manifest.json"))["model"];
                assert_eq!(
                    (&record["tensor_types"], &record["precision"]),
                    (expected, &json!(mix.to_lowercase())),
                    "{model}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn quantizing_at_load_gives_the_weights_that_llama_cpp_does() {
    let (sandbox, requests) = (Sandbox::new(), &workload("mc.jsonl")[..8]);
    let score = |model: String| {
        sandbox.score(&format!("--model {}", reference(&model).display()), requests)
    };
    for mix in
        ["Q8_0", "Q6_K", "Q5_K_S", "Q5_0", "Q4_K_S", "Q4_0", "IQ4_NL", "IQ4_XS", "Q3_K_M", "Q2_K"]
    {
        let (ours, theirs) = (
            score(format!("mixes/wide.gguf --precision {mix}")),
            score(format!("mixes/wide-{mix}.gguf")),
        );
        println!("{mix} differs by {:.5} nats a choice", drift(&ours, &theirs));
        assert!(drift(&ours, &theirs) < 1e-3, "{mix}");
    }
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn each_type_expands_as_in_the_gguf_package_and_the_rest_are_refused() {
    let (sandbox, requests) = (Sandbox::new(), &workload("mc.jsonl")[..4]);
    let model = |name: &str| format!("--model {}", reference(&format!("{name}.gguf")).display());
    let (mixed, exact) =
        (model("types/mixed"), sandbox.score(&model("types/dequantized"), requests));
    assert_eq!(sandbox.score(&format!("{mixed} --precision f32"), requests), exact);
    for kernels in ["auto", "portable"] {
        let drift =
            drift(&exact, &sandbox.score(&format!("{mixed} --kernels {kernels}"), requests));
        assert!(drift < 0.1, "the {kernels} kernels drift by {drift}");
    }
    let (scaled, twin) = (model("types/scaled"), model("types/scaled-dequantized"));
    let twin = sandbox.score(&twin, requests);
    assert_eq!(sandbox.score(&format!("{scaled} --precision f32"), requests), twin);
    assert!(drift(&twin, &sandbox.score(&scaled, requests)) < 0.1 && twin != exact);
    let ternary = model("mixes/wide-TQ2_0");
    sandbox.corvid(&format!("score - {ternary}")).refused(&["TQ2_0", "--endpoint"]);
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn an_unknown_gguf_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let whole = std::fs::read(reference("gpt2.gguf")).unwrap();
    let replaced = |old: &[u8], new: &[u8]| {
        let start = whole.windows(old.len()).position(|window| window == old).unwrap();
        [&whole[..start], new, &whole[start + old.len()..]].concat()
    };
    let files = [
        (replaced(b"gpt2", b"jais"), "'jais'"),
        (replaced(b"\0smollm", b"\0wobble"), "wobble"),
        (replaced(b"norm_epsilon", b"norm_upsilon"), "norm_upsilon"),
    ];
    for (bytes, cause) in files {
        std::fs::write(sandbox.path("bad.gguf"), bytes).unwrap();
        sandbox.corvid("score --model bad.gguf -").refused(&["bad.gguf", cause]);
    }
}

/// Serves `files` as every repository on a loopback hub, and logs the names that are downloaded.
fn serve(files: Vec<(String, Vec<u8>)>) -> (String, Arc<Mutex<Vec<String>>>) {
    const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
    let (server, downloads) =
        (Server::http("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (endpoint, log) = (format!("http://{}", server.server_addr()), Arc::clone(&downloads));
    std::thread::spawn(move || {
        for request in server.incoming_requests() {
            let header = |name: &str, value: &str| Header::from_bytes(name, value).unwrap();
            let response = match files
                .iter()
                .find(|(name, _)| request.url().ends_with(&format!("/{name}")))
            {
                Some((name, bytes)) => {
                    log.lock()
                        .unwrap()
                        .extend((*request.method() == Method::Get).then(|| name.clone()));
                    Response::from_data(bytes.clone())
                        .with_header(header("etag", &format!("{:x}", Sha256::digest(bytes))))
                        .with_header(header("x-repo-commit", COMMIT))
                }
                None if request.url().starts_with("/api/") => {
                    let siblings =
                        Value::from_iter(files.iter().map(|(name, _)| json!({"rfilename": name})));
                    Response::from_data(json!({"sha": COMMIT, "siblings": siblings}).to_string())
                }
                None => Response::from_data("").with_status_code(404),
            };
            // A client that wants only a header hangs up early.
            let _ = request.respond(response.with_chunked_threshold(usize::MAX));
        }
    });
    (endpoint, downloads)
}

fn from_hub(
    sandbox: &Sandbox,
    endpoint: &str,
    offline: &str,
    call: &str,
) -> crate::support::Outcome {
    let mut command = sandbox.command(call);
    command.env("HF_ENDPOINT", endpoint).env("HF_HUB_OFFLINE", offline).env_remove("HF_TOKEN");
    command.env("HF_HOME", sandbox.path("hf")).env_remove("HF_HUB_CACHE");
    finish(&mut command, br#"{"context":"a","choices":["b"]}"#)
}

#[test]
fn only_one_format_of_weights_is_downloaded() {
    let sandbox = Sandbox::new();
    let names = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"];
    let mut files = Vec::from(
        names.map(|name| (name.into(), std::fs::read(sandbox.path("tiny").join(name)).unwrap())),
    );
    files.extend(["pytorch_model.bin", "tiny-Q8_0.gguf"].map(|name| (name.into(), vec![0])));
    let (endpoint, downloads) = serve(files);

    from_hub(&sandbox, &endpoint, "0", "score --model org/tiny - --dry-run").succeeded();
    assert_eq!(downloads.lock().unwrap().len(), 3);
    from_hub(&sandbox, &endpoint, "0", "score --model org/tiny -").succeeded();
    assert_eq!(downloads.lock().unwrap()[3..], ["model.safetensors"]);

    let mut snapshots = sandbox.path("hf/hub/models--org--tiny/snapshots").read_dir().unwrap();
    std::fs::remove_file(snapshots.next().unwrap().unwrap().path().join("tokenizer_config.json"))
        .unwrap();
    let partial = from_hub(&sandbox, &endpoint, "1", "score --model org/tiny -").succeeded().stderr;
    assert!(
        partial.contains("tokenizer_config.json") && !partial.contains("generation_config"),
        "{partial}"
    );
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn a_variant_comes_from_the_hub_alone_and_then_works_offline() {
    let sandbox = Sandbox::new();
    let file = |name: &str| (name.into(), std::fs::read(reference("mixes").join(name)).unwrap());
    let stub = ("config.json".into(), br#"{"model_type": "llama"}"#.into());
    let (endpoint, downloads) = serve(vec![file("wide-Q8_0.gguf"), file("wide-Q4_K_M.gguf"), stub]);
    let corvid = |offline, call| from_hub(&sandbox, &endpoint, offline, call);

    corvid("0", "score - --model org/wide").refused(&["wide-Q8_0", "wide-Q4_K_M"]);
    corvid("0", "score - --model org/wide:Q2_K").refused(&["Q2_K", "wide-Q8_0"]);
    corvid("0", "score - --model org/wide:q4_k_m --dry-run").succeeded();
    assert_eq!(sandbox.path("hf/hub/models--org--wide/blobs").read_dir().unwrap().count(), 1);

    let online = corvid("0", "score - --model org/wide:Q4_K_M").succeeded().stdout;
    assert_eq!(corvid("1", "score - --model org/wide:Q4_K_M").succeeded().stdout, online);
    assert!(!downloads.lock().unwrap().contains(&"wide-Q8_0.gguf".into()));
}
