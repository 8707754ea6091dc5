//! GPTQ, AWQ, FP8 and the other quantized checkpoints in the transformers layout.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use corvid_models::fixtures;
use serde_json::{Value, json};

use crate::parity::distance;
use crate::support::{Sandbox, folder_from, list, number};

const DOWN: &str = "model.layers.1.mlp.down_proj";

#[derive(Clone)]
struct Tensor {
    dtype: String,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

type Tensors = BTreeMap<String, Tensor>;

fn tensor<const N: usize>(
    dtype: &str,
    shape: &[usize],
    value: impl Fn(usize) -> [u8; N],
) -> Tensor {
    let bytes = (0..shape.iter().product()).flat_map(value).collect();
    Tensor { dtype: dtype.into(), shape: shape.into(), bytes }
}

fn floats(shape: &[usize], value: f32) -> Tensor {
    tensor("F32", shape, |index| (value * (1.0 + index as f32 % 7.0 / 8.0)).to_le_bytes())
}

fn noise(index: usize) -> [u8; 4] {
    (((index as u64 + 9).pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32).to_le_bytes()
}

/// Rewrites the weights of a model, with any type of element.
fn edit_weights(folder: &Path, edit: impl FnOnce(&mut Tensors)) {
    let path = folder.join("model.safetensors");
    let file = std::fs::read(&path).unwrap();
    let start = 8 + u64::from_le_bytes(*file.first_chunk().unwrap()) as usize;
    let header: BTreeMap<String, Value> = serde_json::from_slice(&file[8..start]).unwrap();
    let mut tensors = Tensors::from_iter(header.into_iter().map(|(name, own)| {
        let sizes =
            |key: &str| Vec::from_iter(list(&own[key]).iter().map(|own| number(own) as usize));
        let (offsets, dtype) = (sizes("data_offsets"), own["dtype"].as_str().unwrap().into());
        let bytes = file[start..][offsets[0]..offsets[1]].to_vec();
        (name, Tensor { dtype, shape: sizes("shape"), bytes })
    }));
    edit(&mut tensors);
    let (mut header, mut data) = (json!({}), Vec::new());
    for (name, Tensor { dtype, shape, bytes }) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        header[name] = json!({"dtype": dtype, "shape": shape, "data_offsets": offsets});
        data.extend(bytes);
    }
    let header = header.to_string().into_bytes();
    std::fs::write(path, [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat())
        .unwrap();
}

/// Writes a model of that name, whose projections are the tensors that `pack` makes for their shapes.
fn write_packed(
    sandbox: &Sandbox,
    name: &str,
    settings: Value,
    pack: impl Fn(usize, usize) -> Vec<(&'static str, Tensor)>,
) {
    sandbox.model(name, 0, json!({"quantization_config": settings}));
    edit_weights(&sandbox.path(name), |tensors| {
        for (name, weight) in tensors.clone() {
            let Some(module) = name.strip_suffix("_proj.weight") else { continue };
            tensors.remove(&name);
            let parts = pack(weight.shape[0], weight.shape[1]).into_iter();
            tensors.extend(parts.map(|(part, own)| (format!("{module}_proj.{part}"), own)));
        }
    });
}

fn write_gptq(sandbox: &Sandbox) {
    let settings = json!({"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": true});
    write_packed(sandbox, "gptq", settings, |outputs, inputs| {
        let group = |input: usize| ((input * 5 % inputs / 32) as i32).to_le_bytes();
        vec![
            ("qweight", tensor("I32", &[inputs / 8, outputs], noise)),
            ("qzeros", tensor("I32", &[inputs / 32, outputs / 8], |_| [0x76; 4])),
            ("scales", floats(&[inputs / 32, outputs], 0.02)),
            ("g_idx", tensor("I32", &[inputs], group)),
            ("bias", floats(&[outputs], 0.0)),
        ]
    });
}

fn write_fp8(sandbox: &Sandbox) {
    let settings = json!({"quant_method": "fp8", "weight_block_size": [32, 32]});
    write_packed(sandbox, "fp8", settings, |outputs, inputs| {
        vec![
            ("weight", tensor("F8_E4M3", &[outputs, inputs], |index| [noise(index)[0] & 0xbf])),
            ("weight_scale_inv", floats(&[outputs / 32, inputs / 32], 0.2)),
            ("input_scale", floats(&[], 1.0)),
        ]
    });
}

fn requests() -> Vec<Value> {
    let context = "Crate 1 holds 7 figs, and crate 2 holds 14. Crate 3 holds";
    vec![json!({"id": "a", "context": context, "choices": [" 21 figs.", " none of them"]})]
}

/// Returns the manifest of a short run.
fn run(sandbox: &Sandbox, options: &str) -> Value {
    std::fs::write(
        sandbox.path("items.jsonl"),
        r#"{"context": "a", "choices": ["b", "c"], "answer": "b"}"#,
    )
    .unwrap();
    let _ = std::fs::remove_dir_all(sandbox.path("run"));
    sandbox.corvid(&format!("run --task items.jsonl --out run {options}")).succeeded();
    sandbox.json("run/manifest.json")
}

/// The KV cache is the one thing that `auto` rounds beyond f32.
const ROUNDING_OF_THE_CACHE: f64 = 2e-2;

#[test]
fn packed_weights_answer_as_their_dequantized_selves_in_less_memory() {
    let sandbox = Sandbox::empty();
    write_gptq(&sandbox);
    write_fp8(&sandbox);
    for (model, precision) in [("gptq", "gptq-4bit-g32"), ("fp8", "fp8-block-weights")] {
        let exact = sandbox.score(&format!("--model {model} --precision f32"), &requests());
        for kernels in ["auto", "portable"] {
            let packed =
                sandbox.score(&format!("--model {model} --kernels {kernels}"), &requests());
            assert!(distance(&packed, &exact) < ROUNDING_OF_THE_CACHE, "{model} {kernels}");
        }
        let [packed, expanded] = ["auto", "f32"].map(|own| {
            run(&sandbox, &format!("--model {model} --precision {own}"))["model"].take()
        });
        assert_eq!([&packed["precision"], &expanded["stored_precision"]], [precision; 2]);
        // The embedding and the output layer stay in f32, and are over a third of the weights.
        assert!(number(&packed["weight_bytes"]) < 0.6 * number(&expanded["weight_bytes"]));
        sandbox.corvid(&format!("score - --model {model} --precision q8_0")).refused(&[
            model,
            "not quantized again",
            "--precision auto",
        ]);
    }
}

#[test]
fn a_result_says_what_a_server_rounds_besides_the_weights() {
    let sandbox = Sandbox::empty();
    write_gptq(&sandbox);
    let manifest = run(&sandbox, "--model gptq");
    let record =
        |method, others| json!({"method": method, "measured": ["weights"], "not_measured": others});
    assert_eq!(manifest["model"]["quantization"], record("gptq", json!([])));
    assert!(!manifest.to_string().contains("server"));

    write_fp8(&sandbox);
    edit_weights(&sandbox.path("fp8"), |tensors| {
        tensors.insert("model.layers.0.self_attn.k_scale".into(), floats(&[], 1.0));
    });
    let manifest = run(&sandbox, "--model fp8");
    assert_eq!(
        manifest["model"]["quantization"],
        record("fp8", json!(["activations", "kv_cache"]))
    );
    for words in ["rounds the activations of fp8 to fp8", "self_attn.k_scale"] {
        assert!(manifest.to_string().contains(words), "{manifest}");
    }
}

#[test]
fn a_quantized_checkpoint_is_compared_with_its_source() {
    let sandbox = Sandbox::new();
    write_gptq(&sandbox);
    run(&sandbox, "--model tiny");
    let call = "compare --model tiny --model gptq --task items.jsonl --out both --json";
    let comparison: Value = serde_json::from_str(&sandbox.corvid(call).succeeded().stdout).unwrap();
    let pair = &comparison["pairs"][0];
    assert!(pair["other"].as_str().unwrap().contains("gptq-4bit-g32"), "{pair}");
    assert!(number(&pair["kl"]) > 0.0, "{pair}");
}

#[test]
fn an_adapter_is_merged_only_into_the_dequantized_weights() {
    let sandbox = Sandbox::empty();
    write_gptq(&sandbox);
    sandbox.model("lora", 0, json!({}));
    edit_weights(&sandbox.path("lora"), |tensors| {
        let factor = |letter| format!("base_model.model.{DOWN}.lora_{letter}.weight");
        *tensors =
            [(factor('A'), floats(&[2, 96], 0.2)), (factor('B'), floats(&[64, 2], 0.2))].into();
    });
    let folder = sandbox.path("adapter");
    std::fs::create_dir(&folder).unwrap();
    std::fs::rename(
        sandbox.path("lora/model.safetensors"),
        folder.join("adapter_model.safetensors"),
    )
    .unwrap();
    let config = json!({"peft_type": "LORA", "r": 2, "lora_alpha": 4, "target_modules": [DOWN]});
    std::fs::write(folder.join("adapter_config.json"), config.to_string()).unwrap();

    sandbox
        .corvid("score - --model gptq --adapter adapter")
        .refused(&["adapter", "--precision f32"]);
    let [base, merged] = ["", "--adapter adapter"]
        .map(|own| sandbox.score(&format!("--model gptq --precision f32 {own}"), &requests()));
    assert!(distance(&merged, &base) > 0.01);
}

#[test]
fn unknown_variants_are_refused_by_name() {
    let sandbox = Sandbox::new();
    let integers = |method: &str, key: &str, value: Value| json!({"quant_method": method, "bits": 4, "group_size": 128, key: value});
    let compressed = |key: &str, value: Value, weights: Value| json!({"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": weights}}, key: value});
    let with_weights = |weights| compressed("format", json!("pack-quantized"), weights);
    let w4 = || json!({"num_bits": 4, "group_size": 128});
    for (settings, name) in [
        (json!({"quant_method": "exl3"}), "exl3"),
        (json!({"quant_method": "hqq"}), "hqq"),
        (integers("awq", "version", json!("gemv")), "gemv"),
        (integers("awq", "backend", json!("llm-awq")), "llm-awq"),
        (integers("awq", "bits", json!(8)), "'bits' to 8"),
        (integers("gptq", "checkpoint_format", json!("marlin")), "marlin"),
        (integers("gptq", "is_marlin_format", json!(true)), "marlin"),
        (integers("gptq", "bits", json!(16)), "'bits' to 16"),
        (integers("mlx", "mode", json!("mxfp8")), "mxfp8"),
        (json!({"quant_method": "fp8", "fmt": "e5m2"}), "e5m2"),
        (json!({"quant_algo": "W4A8_AWQ"}), "W4A8_AWQ"),
        (json!({"quant_method": "bitsandbytes", "load_in_8bit": true}), "load_in_8bit"),
        (json!({"quant_method": "bitsandbytes", "bnb_4bit_quant_type": "fp4"}), "fp4"),
        (compressed("format", json!("marlin-24"), w4()), "marlin-24"),
        (
            compressed("sparsity_config", json!({"format": "sparse-bitmask"}), w4()),
            "sparse-bitmask",
        ),
        (compressed("transform_config", json!({"config_groups": {}}), w4()), "transform_config"),
        (with_weights(json!({"type": "float", "num_bits": 6})), "fp6"),
        (with_weights(json!({"strategy": "attn_head"})), "attn_head"),
    ] {
        sandbox.edit_json("tiny/config.json", |config| config["quantization_config"] = settings);
        sandbox.corvid("score - --model tiny").refused(&[name, "--endpoint"]);
    }
}

#[test]
fn a_config_that_does_not_fit_the_weights_is_refused() {
    let sandbox = Sandbox::new();
    write_gptq(&sandbox);
    let settings = sandbox.json("gptq/config.json")["quantization_config"].take();
    let with = |key: &str, value: Value| {
        let mut changed = settings.clone();
        changed[key] = value;
        changed
    };
    for (model, settings, words) in [
        ("tiny", settings.clone(), "hold none"),
        ("gptq", Value::Null, "does not say how"),
        ("gptq", with("bits", json!(8)), "call for"),
        ("gptq", with("group_size", json!(64)), "call for"),
        ("gptq", with("group_size", json!(0)), "cannot be 0"),
        ("gptq", with("quant_method", json!("awq")), "call for"),
    ] {
        sandbox.edit_json(&format!("{model}/config.json"), |own| {
            own["quantization_config"] = settings
        });
        sandbox.corvid(&format!("score - --model {model}")).refused(&[words]);
    }
}

#[test]
fn damaged_tensors_are_refused_by_name() {
    let sandbox = Sandbox::empty();
    let groups = |group: fn(usize) -> i32| tensor("I32", &[96], |input| group(input).to_le_bytes());
    for (model, part, tensor, words) in [
        ("gptq", "scales", Some(floats(&[3, 64], f32::NAN)), "not finite"),
        ("gptq", "scales", Some(floats(&[3, 64], 1e38)), "not finite"),
        ("gptq", "scales", Some(floats(&[64, 3], 0.1)), "[64, 3]"),
        ("gptq", "scales", Some(floats(&[0, 64], 0.1)), "damaged"),
        ("gptq", "scales", None, "lack"),
        ("gptq", "g_idx", Some(groups(|input| input as i32 / 24)), "group 3"),
        ("gptq", "g_idx", Some(groups(|_| -1)), "group -1"),
        ("gptq", "g_idx", Some(groups(|input| input as i32 / 48)), "groups of 32"),
        ("gptq", "g_idx", None, "lack"),
        ("gptq", "qweight", Some(floats(&[12, 64], 0.1)), "in place of I32"),
        ("gptq", "qweight", Some(tensor("I32", &[768], noise)), "no matrix"),
        ("gptq", "qweight", None, "lack"),
        ("gptq", "weight", Some(floats(&[64, 96], 0.1)), "both quantized and not"),
        ("gptq", "bias", Some(floats(&[64], 0.1)), "no place"),
        ("gptq", "pre_quant_scale", Some(floats(&[96], 0.1)), "no place"),
        ("fp8", "weight", Some(tensor("F8_E4M3", &[64, 96], |_| [0x7f])), "not finite"),
        ("fp8", "weight", Some(tensor("F8_E5M2", &[64, 96], |_| [1])), "F8_E5M2"),
        ("fp8", "weight", Some(tensor("F8_E4M3", &[64, 80], |_| [1])), "multiples of 32"),
        ("fp8", "weight", Some(tensor("F8_E4M3", &[60, 96], |_| [1])), "[60, 96]"),
        ("fp8", "weight_scale_inv", None, "without the scales"),
    ] {
        if model == "gptq" {
            write_gptq(&sandbox)
        } else {
            write_fp8(&sandbox)
        }
        edit_weights(&sandbox.path(model), |tensors| {
            let name = format!("{DOWN}.{part}");
            tensors.remove(&name);
            tensors.extend(tensor.map(|own| (name, own)));
        });
        let module = DOWN.trim_start_matches("model.");
        sandbox.corvid(&format!("score - --model {model}")).refused(&[module, words]);
    }
}

/// Lists the folders that `quantized_checkpoints.py` wrote.
fn recorded_cases() -> Vec<PathBuf> {
    let folder = std::fs::read_dir(folder_from("CORVID_REFERENCE").join("quantized")).unwrap();
    let cases = Vec::from_iter(folder.map(|entry| entry.unwrap().path()));
    assert!(!cases.is_empty());
    cases
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn every_weight_is_what_the_formats_own_package_dequantizes() {
    let failures = Vec::from_iter(recorded_cases().into_iter().filter_map(|case| {
        let [ours, theirs] =
            ["packed", "twin"].map(|own| fixtures::expanded_weights(&case.join(own)));
        let (ours, theirs) = (ours.unwrap(), theirs.unwrap());
        assert_eq!(ours.len(), theirs.len(), "{}", case.display());
        let (differing, _) = ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs)?;
        Some(format!("{}: {}", case.display(), differing.0))
    }));
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn what_each_package_wrote_answers_as_its_dequantized_twin() {
    let sandbox = Sandbox::empty();
    for case in recorded_cases() {
        let (name, case) = (case.file_name().unwrap().to_str().unwrap(), case.display());
        let score =
            |options: &str| sandbox.score(&format!("--model {case}/{options}"), &requests());
        let twin = score("twin --precision f32");
        assert_eq!(score("packed --precision f32"), twin, "{name}");
        // The cache is f16, the other matrices are bf16, and MXFP4's products round their inputs.
        let error = distance(&score("packed"), &twin);
        assert!(error < 0.03, "{name} is off by {error}");

        let [estimate, loaded] = ["--random-weights", ""].map(|own| {
            number(&run(&sandbox, &format!("--model {case}/packed {own}"))["model"]["weight_bytes"])
        });
        let file = std::fs::metadata(format!("{case}/packed/model.safetensors")).unwrap().len();
        assert!(name == "gptq-2-bits" || loaded < 1.15 * file as f64, "{name} takes {loaded}");
        // These two configs do not plainly say which modules differ.
        let is_vague = ["gptq-dynamic", "mlx-by-layer"].contains(&name);
        assert!(is_vague || loaded == estimate, "{name} takes {loaded}, and not {estimate}");
    }
}
