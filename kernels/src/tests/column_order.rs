//! Tests of weights whose columns are stored in an order of their own.

use rand::seq::SliceRandom;

use super::*;

const DEPTH: usize = 96;

/// Returns weights in groups of 32 that the `seed` scatters, or that are in order if it is 0, and
/// their values.
fn scattered(seed: usize, rows: usize) -> (Weights, Vec<f32>) {
    let mut order = Vec::from_iter(0..DEPTH as u32);
    if seed > 0 {
        order.shuffle(&mut ChaCha8Rng::seed_from_u64(seed as u64));
    }
    let levels = Vec::from_iter(random(seed, rows * DEPTH, 0.0..16.0).iter().map(|&own| own as u8));
    let header =
        |row: usize, place: usize| ((1 + (row + place / 32) % 4) as f32 / 64.0, row as u8 % 16);
    let values = Vec::from_iter((0..rows * DEPTH).map(|index| {
        let place = order.iter().position(|&column| column as usize == index % DEPTH).unwrap();
        let (scale, zero) = header(index / DEPTH, place);
        scale * (f32::from(levels[index]) - f32::from(zero))
    }));
    let weights = Weights::from_levels(
        WeightType::repacked(Grid::Int4, 32, DEPTH).unwrap(),
        [rows, DEPTH],
        (seed > 0).then_some(order),
        &|row, out| out.copy_from_slice(&levels[row * DEPTH..][..DEPTH]),
        &|row, place| BlockHeader::with_zero_point(header(row, place).0, header(row, place).1),
    );
    (weights.unwrap(), values)
}

pub fn follow_each_parts_order<B: Backend>(backend: &B) {
    for (seeds, rows) in [([1, 1, 1], 3), ([1, 2, 0], 1), ([0, 2, 2], 20)] {
        let (parts, values): (Vec<_>, Vec<_>) =
            seeds.map(|seed| scattered(seed, 70)).into_iter().unzip();
        let x = products::eighths(rows, rows * DEPTH);
        let (expected, case) = (plain_product(&x, &values.concat(), DEPTH), backend.name());
        assert_close(&product(backend, &x, parts), &expected, 1e-4, &case);
    }
}

/// The same experts in f32, on the portable backend, are the reference.
pub fn follow_each_experts_order<B: Backend>(backend: &B, tolerance: f64) {
    fn run<B: Backend>(backend: &B, in_f32: bool) -> Vec<f32> {
        const COUNT: usize = 5;
        let part = |first_seed: usize| {
            let each = (first_seed..first_seed + COUNT).map(|seed| scattered(seed, DEPTH));
            let (each, values): (Vec<_>, Vec<_>) = each.unzip();
            let plain = Weights::from_f32([COUNT * DEPTH, DEPTH], &values.concat());
            if in_f32 { plain } else { Weights::stacked(&each, 1) }.unwrap()
        };
        let linear = |parts| {
            backend.expert_linear(ExpertWeights { count: COUNT, parts, biases: vec![] }).unwrap()
        };
        let experts = Experts {
            routing: Routing { active: 2, renormalize: true, scales: vec![1.0; COUNT] },
            activation: Activation::Silu,
            gate_up: linear(vec![part(0), part(1)]),
            down: linear(vec![part(7)]),
        };
        Vec::from_iter([1, 9].into_iter().flat_map(|rows| {
            let x = upload(backend, &random(rows, rows * DEPTH, -0.2..0.2), DEPTH);
            let logits = upload(backend, &random(rows, rows * COUNT, -2.0..2.0), COUNT);
            backend.download(&backend.experts(&x, &logits, &experts).unwrap()).unwrap()
        }))
    }
    let expected =
        Vec::from_iter(run(&Portable::new(Device::CPU), true).into_iter().map(f64::from));
    assert_close(&run(backend, false), &expected, tolerance, &backend.name());
}

#[test]
fn products_follow_the_order_of_each_part_and_each_expert() {
    on_every_backend!(follow_each_parts_order);
    on_every_backend!(follow_each_experts_order, 1e-4);
}

#[test]
fn expanding_and_converting_restore_the_order() {
    let (weights, values) = scattered(3, 40);
    assert_eq!(weights.to_f32().unwrap(), values);
    assert_eq!(weights.select_rows(&[39]).unwrap().to_f32().unwrap(), values[39 * DEPTH..]);
    assert_eq!(weights.convert(WeightType::F32).unwrap().to_f32().unwrap(), values);
}
