//! The source of our CUDA kernels, run on the CPU with the launches that a GPU would get.

use super::attention::Forest;
use super::*;
use crate::cuda::shim::Shim;
use crate::cuda::trial::{self, Verdict};
use crate::cuda::{Kernel, Tuned, source};

fn tuned(source: &str, heads: Heads, kv: KvType) -> Tuned {
    let launcher = Box::new(Shim::compile(source).unwrap());
    Tuned { launcher, heads, kv, kernels: Kernel::ALL.into(), products: true }
}

fn with_every_kernel(heads: Heads, kv: KvType) -> Portable {
    let mut backend = Portable::new(Device::CPU);
    backend.tuned = Some(tuned(&source(heads, kv).unwrap(), heads, kv));
    backend
}

/// The verdicts other than that a kernel is slow, which on the shim says nothing.
fn faults(source: &str, heads: Heads, kv: KvType) -> Vec<(&'static str, Verdict)> {
    let [mut backend, reference] = [Device::CPU; 2].map(Portable::new);
    let mut verdicts =
        trial::hold(&mut backend, &reference, tuned(source, heads, kv), 3001).unwrap();
    let used = backend.tuned.unwrap().kernels;
    for kernel in Kernel::ALL {
        assert_ne!(used.contains(&kernel), verdicts.iter().any(|(name, _)| *name == kernel.name()));
    }
    verdicts.retain(|(_, verdict)| !matches!(verdict, Verdict::Slower { .. }));
    verdicts
}

#[test]
#[ignore = "needs g++ with AddressSanitizer"]
fn rotary_and_attention_match_each_path_taken_alone() {
    for seed in 0..6 {
        let forest = Forest::new(seed);
        let (kv, batch_size, tolerance) =
            [(KvType::F32, 90, 2e-5), (KvType::F16, 13, 1e-2)][seed / 3];
        let got = forest.run(&with_every_kernel(forest.heads, kv), kv, batch_size);
        assert_close(&got, &forest.plain(), tolerance, &format!("seed {seed}"));
    }
}

#[test]
#[ignore = "needs g++ with AddressSanitizer"]
fn the_head_and_the_gate_match_plain_arithmetic() {
    let backend = with_every_kernel(HEADS, KvType::F32);
    head::matches_a_full_log_softmax(&backend);
    head::breaks_ties_low_and_flags_what_is_not_finite(&backend);
    rowwise::norms_and_activations_match(&backend);
}

#[test]
#[ignore = "needs g++ with AddressSanitizer"]
fn the_trial_finds_no_fault_at_real_head_sizes() {
    for (query, kv, size, stored) in [(4, 1, 128, KvType::F16), (1, 1, 256, KvType::F32)] {
        let heads = Heads { query, kv, size };
        let faults = faults(&source(heads, stored).unwrap(), heads, stored);
        assert!(faults.is_empty(), "{heads:?}: {faults:?}");
    }
}

#[test]
#[ignore = "needs g++ with AddressSanitizer"]
fn the_trial_and_the_shim_catch_broken_kernels() {
    let breaks = [
        ("low ? -partner : partner", "partner"),
        ("key.slot;\n        __syncwarp();", "key.slot;"),
        ("logf(mass)", "logf(mass + 9)"),
        ("i < width;", "i <= width;"),
    ];
    let source = source(HEADS, KvType::F32).unwrap();
    let broken = breaks.iter().fold(source, |source, (right, wrong)| source.replace(right, wrong));
    let faults = faults(&broken, HEADS, KvType::F32);
    use Verdict::{Differs, Fails};
    let [
        ("rotary", Differs(_)),
        ("attention", Differs(_)),
        ("logprobs", Differs(_)),
        ("gate", Fails(overrun)),
    ] = &faults[..]
    else {
        panic!("{faults:?}");
    };
    assert!(overrun.to_string().contains("heap-buffer-overflow"), "{overrun}");
}
