//! Tests of what NVIDIA's own compiler makes of the kernels.

use std::process::Command;

use rayon::prelude::*;

use super::*;
use crate::cuda::compile::{Program, compile};
use crate::cuda::rows::Float;

const CAPABILITIES: [u32; 3] = [80, 89, 90];

/// These are the heads of GPT-2, SmolLM2, Phi-3, Vicuna, Llama 3, Qwen2.5 and Gemma 3.
const REAL_HEADS: [(usize, usize, usize); 7] = [
    (12, 12, 64),
    (9, 3, 64),
    (32, 32, 96),
    (32, 32, 128),
    (32, 8, 128),
    (28, 4, 128),
    (8, 4, 256),
];

/// Gemma 4's global layers have these, which only the plain attention takes.
const LARGEST_HEADS: Heads = Heads { query: 16, kv: 2, size: 512 };

fn real_heads() -> [Heads; 7] {
    REAL_HEADS.map(|(query, kv, size)| Heads { query, kv, size })
}

fn programs() -> Vec<Program> {
    let mut programs = vec![
        Program::General,
        Program::Routing,
        Program::DeltaNet { key_size: 128 },
        Program::DeltaNet { key_size: 256 },
        Program::Experts(WeightType::F16, Float::F16),
        Program::Experts(WeightType::BF16, Float::Bf16),
    ];
    programs.extend(quantized_types().map(Program::Packed));
    programs.extend(quantized_types().map(|dtype| Program::Experts(dtype, Float::Bf16)));
    programs.extend(all_types().map(|dtype| Program::Experts(dtype, Float::F32)));
    programs.extend(real_heads().map(|heads| Program::TensorAttention(heads, KvType::F16)));
    // The largest heads need the most registers.
    let [.., largest_for_tensor_cores] = real_heads();
    for kv in [KvType::Q8_0, KvType::Q4_0] {
        programs.push(Program::TensorAttention(largest_for_tensor_cores, kv));
        programs.push(Program::Attention(LARGEST_HEADS, kv));
    }
    for heads in real_heads().into_iter().chain([LARGEST_HEADS]) {
        programs.extend([KvType::F16, KvType::F32].map(|kv| Program::Attention(heads, kv)));
    }
    programs
}

/// The types differ only in how they unpack, so most are compiled for one GPU.
fn is_for_a_rarer_type(program: Program) -> bool {
    use WeightType::*;
    let (Program::Packed(dtype) | Program::Experts(dtype, _)) = program else { return false };
    !matches!(dtype, F32 | F16 | BF16 | Q4K | Q6K | Mxfp4)
}

#[test]
#[ignore = "needs NVRTC"]
fn every_kernel_compiles_with_no_spills() {
    let spills = programs().into_par_iter().flat_map_iter(|program| {
        let source = program.source().unwrap();
        let turing = (!source.contains("mma.sync")).then_some(75);
        let capabilities = CAPABILITIES.into_iter().chain(turing);
        capabilities.filter(move |&own| own == 90 || !is_for_a_rarer_type(program)).filter_map(
            move |capability| {
                let log = compile(&source, capability, &["--ptxas-options=--verbose"]).unwrap().log;
                let frames =
                    Vec::from_iter(log.lines().filter(|line| line.contains("spill stores")));
                assert!(frames.len() >= source.matches("__global__").count(), "{log}");
                let is_clean =
                    |line: &&str| line.contains(" 0 bytes stack frame, 0 bytes spill stores");
                (!frames.iter().all(is_clean))
                    .then(|| format!("{program:?} on sm_{capability}:\n{log}"))
            },
        )
    });
    let spills: Vec<_> = spills.collect();
    assert!(spills.is_empty(), "{}", spills.join("\n"));
}

fn listing(program: Program, capability: u32) -> String {
    let (source, file) = (program.source().unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, compile(&source, capability, &[]).unwrap().cubin).unwrap();
    String::from_utf8(Command::new("nvdisasm").arg(file.path()).output().unwrap().stdout).unwrap()
}

#[test]
#[ignore = "needs NVRTC and nvdisasm"]
fn the_attention_and_the_experts_run_on_tensor_cores() {
    for capability in CAPABILITIES {
        let attention = listing(Program::TensorAttention(real_heads()[4], KvType::F16), capability);
        // A tile is 32 keys by 128 columns, twice, and one instruction takes 8 by 16 of that.
        assert!(attention.matches("HMMA.16816.F32").count() >= 64, "sm_{capability}");
        let loads = ["LDSM.16.M88.4", "LDSM.16.MT88.4", "LDGSTS"];
        assert!(loads.iter().all(|name| attention.contains(name)));
        // A warp takes two parts of 64 choices and 32 outputs at a time.
        let experts = listing(Program::Experts(WeightType::Q4K, Float::Bf16), capability);
        assert!(experts.matches("HMMA.16816.F32.BF16").count() >= 32, "sm_{capability}");
    }
}
