//! What one layer asks of the driver, from the shim's log.

use super::*;

const WIDTH: usize = 512;

/// Returns the calls from one layer's RoPE to the next one's, each with the bytes that it can reach.
fn one_layer(precision: &str, rows: usize) -> Vec<(String, usize)> {
    let folder = Folder::with_model(WIDTH);
    let line =
        format!("bench --precision {precision} --prompt {rows} --generate 0 --limit 0 --repeats 1");
    succeeds(folder.corvid(&line).env("SHIM_LOG", "calls.log"));
    let log = folder.read("calls.log");
    let calls = Vec::from_iter(log.lines().map(|line| line.split_once(' ').unwrap()));
    let layers = Vec::from_iter((0..calls.len()).filter(|&index| calls[index].0 == "rotary"));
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
