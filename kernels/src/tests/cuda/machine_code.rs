//! Tests of what NVIDIA's own compiler makes of the kernels.

use std::process::Command;

use super::*;
use crate::cuda::compile::{Program, compile};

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

fn real_heads() -> [Heads; 7] {
    REAL_HEADS.map(|(query, kv, size)| Heads { query, kv, size })
}

#[test]
#[ignore = "needs NVRTC"]
fn every_kernel_compiles_with_no_spills() {
    let quantized = QUANTIZED.into_iter().chain(THROUGH_CANDLE).map(Program::Packed);
    let attention = real_heads().into_iter().flat_map(|heads| {
        [
            Program::TensorAttention(heads),
            Program::Attention(heads, KvType::F16),
            Program::Attention(heads, KvType::F32),
        ]
    });
    let mut spills = Vec::new();
    for program in quantized.chain(attention).chain([Program::General]) {
        let (source, needs_ampere) =
            (program.source().unwrap(), matches!(program, Program::TensorAttention(_)));
        for capability in CAPABILITIES.into_iter().chain((!needs_ampere).then_some(75)) {
            let log = compile(&source, capability, &["--ptxas-options=--verbose"]).unwrap().log;
            let frames = Vec::from_iter(log.lines().filter(|line| line.contains("spill stores")));
            assert!(frames.len() >= source.matches("__global__").count(), "{log}");
            if !frames
                .iter()
                .all(|line| line.contains(" 0 bytes stack frame, 0 bytes spill stores"))
            {
                spills.push(format!("{program:?} on sm_{capability}:\n{log}"));
            }
        }
    }
    assert!(spills.is_empty(), "{}", spills.join("\n"));
}

#[test]
#[ignore = "needs NVRTC and nvdisasm"]
fn the_attention_runs_on_tensor_cores() {
    let source = Program::TensorAttention(real_heads()[4]).source().unwrap();
    for capability in CAPABILITIES {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, compile(&source, capability, &[]).unwrap().cubin).unwrap();
        let listing =
            String::from_utf8(Command::new("nvdisasm").arg(file.path()).output().unwrap().stdout)
                .unwrap();
        // A tile is 32 keys by 128 columns, twice, and one instruction takes 8 by 16 of that.
        assert!(listing.matches("HMMA.16816.F32").count() >= 64, "sm_{capability}");
        assert!(
            ["LDSM.16.M88.4", "LDSM.16.MT88.4", "LDGSTS"].iter().all(|name| listing.contains(name))
        );
    }
}
