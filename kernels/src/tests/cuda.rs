//! Tests that run the source of our CUDA kernels on the CPU, with the launches that a GPU would
//! get.

use super::attention::Forest;
use super::*;
use crate::cuda::shim::Shim;
use crate::cuda::{CudaKernels, Kernel, source};
use crate::portable::self_test::{self, Rejection};

fn compile(source: &str, heads: Heads, kv: KvType) -> CudaKernels {
    let launcher = Box::new(Shim::compile(source).unwrap());
    CudaKernels { launcher, heads, kv, enabled: Kernel::ALL.into(), products: true }
}

fn with_every_kernel(heads: Heads, kv: KvType) -> Portable {
    let mut backend = Portable::new(Device::CPU);
    backend.cuda = Some(compile(&source(heads, kv).unwrap(), heads, kv));
    backend
}

/// Returns the self-test's rejections, except those for speed, which means nothing on the shim.
fn faults(source: &str, heads: Heads, kv: KvType) -> Vec<(&'static str, Rejection)> {
    let [mut backend, reference] = [Device::CPU; 2].map(Portable::new);
    let mut rejections = self_test::enable_passing_kernels(
        &mut backend,
        &reference,
        compile(source, heads, kv),
        3001,
    )
    .unwrap();
    let used = backend.cuda.unwrap().enabled;
    for kernel in Kernel::ALL {
        assert_ne!(
            used.contains(&kernel),
            rejections.iter().any(|(name, _)| *name == kernel.name())
        );
    }
    rejections.retain(|(_, rejection)| !matches!(rejection, Rejection::Slower { .. }));
    rejections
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
fn the_self_test_finds_no_fault_at_real_head_sizes() {
    for (query, kv, size, stored) in [(4, 1, 128, KvType::F16), (1, 1, 256, KvType::F32)] {
        let heads = Heads { query, kv, size };
        let faults = faults(&source(heads, stored).unwrap(), heads, stored);
        assert!(faults.is_empty(), "{heads:?}: {faults:?}");
    }
}

#[test]
#[ignore = "needs g++ with AddressSanitizer"]
fn the_self_test_and_the_shim_catch_broken_kernels() {
    let breaks = [
        ("low ? -partner : partner", "partner"),
        ("key.slot;\n        __syncwarp();", "key.slot;"),
        ("logf(mass)", "logf(mass + 9)"),
        ("i < width;", "i <= width;"),
    ];
    let source = source(HEADS, KvType::F32).unwrap();
    let broken = breaks.iter().fold(source, |source, (right, wrong)| source.replace(right, wrong));
    let faults = faults(&broken, HEADS, KvType::F32);
    use Rejection::{Differs, Fails};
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
