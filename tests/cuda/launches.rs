//! What one layer asks of the driver, from the shim's log.

use super::*;

const WIDTH: usize = 512;

/// Returns the calls from one layer's RoPE to the next one's, each with the bytes that it can reach.
fn one_layer(precision: &str, rows: usize) -> Vec<(String, usize)> {
    calls_from("rotary", &Folder::with_model(WIDTH), precision, rows)
}

/// Returns the calls between two launches of that kernel, in the last batch.
fn calls_from(kernel: &str, folder: &Folder, precision: &str, rows: usize) -> Vec<(String, usize)> {
    let line =
        format!("bench --precision {precision} --prompt {rows} --generate 0 --limit 0 --repeats 1");
    succeeds(folder.corvid(&line).env("SHIM_LOG", "calls.log"));
    let log = folder.read("calls.log");
    let calls = Vec::from_iter(log.lines().map(|line| line.split_once(' ').unwrap()));
    let layers = Vec::from_iter((0..calls.len()).filter(|&index| calls[index].0 == kernel));
    let [.., first, second, _] = layers[..] else { panic!("{log}") };
    Vec::from_iter(
        calls[first..second].iter().map(|(name, bytes)| (name.to_string(), bytes.parse().unwrap())),
    )
}

fn names(calls: &[(String, usize)]) -> String {
    Vec::from_iter(calls.iter().map(|(name, _)| &**name)).join(" ")
}

#[test]
#[ignore = "needs the shim"]
fn a_layer_is_nine_launches_with_no_copy_and_no_wait() {
    let nine = "rotary tensor_attention gemm normalize gemm activate gemm normalize gemm";
    for (precision, rows) in [("bf16", 1), ("bf16", 64), ("f16", 64)] {
        assert_eq!(names(&one_layer(precision, rows)), nine);
    }
    assert_eq!(names(&one_layer("q8_0", 1)), nine.replace("gemm", "multiply_one"));
    assert_eq!(names(&one_layer("q8_0", 64)), nine.replace("gemm", "expand gemm"));
}

#[test]
#[ignore = "needs the shim"]
fn the_launches_of_experts_grow_with_neither_the_rows_nor_the_experts() {
    let grouped = "rotary tensor_attention gemm normalize gemm route group copy_rows \
        multiply_tiles activate multiply_tiles combine copy_rows normalize gemm";
    let layer = |experts, rows| names(&calls_from("rotary", &with_experts(experts), "bf16", rows));
    for (experts, rows) in [(4, 16), (4, 256), (32, 256)] {
        assert_eq!(layer(experts, rows), grouped);
    }
    let alone = grouped.replace("group copy_rows ", "").replace("tiles", "choices");
    assert_eq!(layer(32, 1), alone);
}

#[test]
#[ignore = "needs the shim"]
fn a_recurrence_is_two_launches_for_any_number_of_rows() {
    for rows in [1, 128] {
        let folder = with_recurrence()
            .changed(&json!({"num_hidden_layers": 4, "full_attention_interval": 4}));
        assert_eq!(
            names(&calls_from("convolve", &folder, "bf16", rows)),
            "convolve scan normalize normalize gemm gate gemm normalize gemm activate gemm normalize gemm"
        );
    }
}

#[test]
#[ignore = "needs the shim"]
fn between_its_products_a_layer_moves_each_activation_once() {
    // Products sum in f32, and read 16 bits. Keys and values go to the cache, which does not grow.
    let (qkv, inner) = (WIDTH * 3 / 2, WIDTH * 7 / 2);
    let norms = 2 * (4 + 2) * WIDTH;
    let (rotary, attention, gate) = (4 * qkv + 2 * WIDTH, (2 + 2) * WIDTH, (2 * 4 + 2) * inner);
    let bytes = |rows| one_layer("bf16", rows).iter().map(|(_, bytes)| bytes).sum::<usize>();
    let beyond =
        ((bytes(256) - bytes(192)) / 64) as f64 / (norms + rotary + attention + gate) as f64;
    // The rest is the batch's plan.
    assert!((1.0..1.05).contains(&beyond), "{beyond}");
}
