//! Faults that are planted in a folder of kernel sources must be caught, by the self-tests or the shim.

use super::*;

const SCORE: &str = "score items.jsonl --precision q8_0 --device cuda --stats stats.json";

fn with_fault(folder: &Folder, line: &str, file: &str, right: &str, wrong: &str) -> Command {
    let source = fs::read_to_string(format!(
        "{}/kernels/src/cuda/source/{file}.cu",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap();
    assert!(source.contains(right), "{file} lacks {right}");
    folder.write(&format!("sources/{file}.cu"), &source.replacen(right, wrong, 1));
    let mut command = folder.corvid(line);
    command.env("CORVID_KERNEL_SOURCES", "sources");
    command
}

#[test]
#[ignore = "needs the shim"]
fn a_fault_with_no_fallback_stops_the_run() {
    for (file, right, wrong, finding) in [
        ("rotary", "low ? -partner : partner", "partner", "attention differed"),
        ("head", "logf(block_sum(mass))", "logf(block_sum(mass) + 9)", "output layer differed"),
        ("common", "= value;\n    __syncthreads();", "= value;", "differed"),
        ("formats/q8_0", ", 128)", ", 120)", "q8_0 products differed"),
        ("rows", "i < width; i += gridDim.y", "i <= width; i += gridDim.y", "heap-buffer-overflow"),
        ("tensor_attention", "[HEAD_SIZE + 8]", "[HEAD_SIZE + 4]", "misaligned"),
        ("tensor_attention", "        wait_for_copies();\n", "", "a copy under way"),
    ] {
        let printed = fails(&mut with_fault(&Folder::with_model(128), SCORE, file, right, wrong));
        assert!(printed.contains(finding), "{wrong} in {file}: {printed}");
    }
}

#[test]
#[ignore = "needs the shim"]
fn a_fault_in_the_experts_or_the_recurrence_stops_the_run() {
    for (folder, file, right, wrong, finding) in [
        (
            with_experts(4),
            "experts/tensor",
            "        __syncthreads();\n",
            "",
            "--kernels cuda-plain",
        ),
        (with_experts(4), "experts/routing", "start + done", "start", "q8_0 experts differed"),
        (
            with_recurrence(),
            "delta_net",
            "else if (step.forks)",
            "else if (false)",
            "recurrence differed",
        ),
    ] {
        let printed = fails(&mut with_fault(&folder, SCORE, file, right, wrong));
        assert!(printed.contains(finding), "{wrong} in {file}: {printed}");
    }
}

#[test]
#[ignore = "needs the shim"]
fn a_fault_in_the_attention_on_tensor_cores_leaves_the_plain_one_and_its_answers() {
    let folder = Folder::with_model(128);
    let plain = succeeds(&mut folder.corvid(&format!("{SCORE} --kernels cuda-plain")));
    for (right, wrong) in [
        ("keys[0], keys[1]", "keys[1], keys[0]"),
        ("ldmatrix_transposed(values", "ldmatrix(values"),
        ("wait_for_copies();\n        __syncthreads();", "wait_for_copies();"),
        ("mass[half] *= factor;", ""),
        ("tile.seen_by[key], window", "ALL_LANES, window"),
        ("__expf(own.max - max)", "1"),
        ("struct Running {", "struct Running {{"),
    ] {
        let output = succeeds(&mut with_fault(&folder, SCORE, "tensor_attention", right, wrong));
        assert_same_scores(&output, &plain, 1e-9);
        assert!(text(&output.stderr).contains("plain kernel stands in"), "{wrong} for {right}");
        assert!(folder.json("stats.json")["kernel_fallbacks"][0].is_string());
    }
}

#[test]
#[ignore = "needs the shim"]
fn a_fallback_fails_the_doctor_and_shows_in_every_result() {
    const FINDING: &str = "the attention on tensor cores differed";
    let folder = Folder::with_model(128);
    let faulty = |line| {
        with_fault(&folder, line, "tensor_attention", "keys[0], keys[1]", "keys[1], keys[0]")
    };
    assert!(fails(&mut faulty("doctor --device cuda")).contains(FINDING));
    for line in [
        "bench -p 8 -n 0 --limit 0 -r 1",
        "compare --precision f16,q8_0 --task items.jsonl --timing-rounds 0",
    ] {
        assert!(text(&succeeds(&mut faulty(line)).stdout).contains(FINDING), "{line}");
    }
    succeeds(&mut faulty("run --task items.jsonl --out run"));
    assert!(
        ["run/manifest.json", "run/report.html"]
            .iter()
            .all(|name| folder.read(name).contains(FINDING))
    );
}
