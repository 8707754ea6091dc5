//! Tests of products with quantized weights.

use super::*;

/// Returns whole numbers that survive quantizing to 8 bits: each 32 start with 127 and 0, and no
/// later pair sums to more.
fn bytes(seed: usize, count: usize) -> Vec<f32> {
    let values = random(seed, count, -63.0..63.0).into_iter().enumerate();
    values
        .map(|(index, value)| [127.0, 0.0].get(index % 32).copied().unwrap_or(value.round()))
        .collect()
}

fn with_each_type(check: impl Fn(&Cpu, WeightType)) {
    for isa in Isa::available() {
        quantized_types()
            .chain([WeightType::Q8K])
            .for_each(|dtype| check(&Cpu::new(isa, 2).unwrap(), dtype));
    }
}

#[test]
fn integer_products_match_the_expanded_weights() {
    with_each_type(|cpu, dtype| {
        // Where the blocks allow it, the last pass is a short one.
        let depth = 512 + dtype.block_size();
        let weights = weights(dtype, [70, depth]);
        let exact = weights.to_f32().unwrap();
        let linear = Linear { matrix: cpu.matrix(vec![weights]).unwrap(), bias: None };
        for rows in [1, 2, 3, 4, 5, 6, 13] {
            let x = bytes(rows, rows * depth);
            let got = cpu.download(&cpu.linear(&upload(cpu, &x, depth), &linear).unwrap()).unwrap();
            let case = format!("{} {dtype:?} {rows} rows", cpu.name());
            assert_close(&got, &plain_product(&x, &exact, depth), 0.01, &case);
        }
    });
}

#[test]
fn the_largest_levels_times_the_largest_activations_do_not_saturate() {
    with_each_type(|cpu, dtype| {
        let against_one =
            |sign: f32| (0..256).map(move |index| if index % 16 == 0 { -sign } else { sign });
        let extremes = Vec::from_iter(
            against_one(1.0).chain(against_one(-1.0)).chain([1.0; 256]).chain([-1.0; 256]),
        );
        let weights =
            Weights::from_f32([4, 256], &extremes).unwrap().convert_or_draw(dtype).unwrap();
        let expected = plain_product(&extremes, &weights.to_f32().unwrap(), 256);
        // Where pairs are limited, 63.5 rounds to 64.
        let (tolerance, case) = (256.0 / 127.0 + 0.1, format!("{} {dtype:?}", cpu.name()));
        assert_close(&product(cpu, &extremes, vec![weights]), &expected, tolerance, &case);
    });
}

#[test]
fn every_type_stays_close_on_real_valued_inputs_beside_other_types() {
    fn check<B: Backend>(backend: &B) {
        let parts = Vec::from_iter(all_types().map(|dtype| weights(dtype, [24, 256])));
        let stacked = Vec::from_iter(parts.iter().flat_map(|part| part.to_f32().unwrap()));
        let x = random(9, 70 * 256, -1.0..1.0);
        assert_close(
            &product(backend, &x, parts),
            &plain_product(&x, &stacked, 256),
            0.2,
            &backend.name(),
        );
    }
    on_every_backend!(check);
}

#[test]
fn activations_are_rounded_more_closely_than_by_their_largest_alone() {
    let x = random(4, 64 * 1024, -1.0..1.0);
    let plainly_rounded = Vec::from_iter(x.chunks(32).flat_map(|step| {
        let scale = step.iter().fold(0.0, |largest, value| value.abs().max(largest)) / 127.0;
        step.iter().map(move |value| (value / scale).round() * scale)
    }));
    let matrix = || weights(WeightType::Q4_0, [64, 1024]);
    let expanded = matrix().to_f32().unwrap();
    let exact = plain_product(&x, &expanded, 1024);
    let squares = |got: Vec<f64>| got.iter().zip(&exact).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
    let plain = squares(plain_product(&plainly_rounded, &expanded, 1024));
    for isa in Isa::available() {
        let got = product(&Cpu::new(isa, 1).unwrap(), &x, vec![matrix()]);
        let share = squares(got.into_iter().map(f64::from).collect()) / plain;
        assert!(share < 0.9, "{} leaves {share} of the squared error", isa.name());
    }
}

#[test]
fn quantizing_activations_hides_no_overflow() {
    with_each_type(|cpu, dtype| {
        for bad in [f32::NAN, f32::INFINITY] {
            let x = [vec![1.0; 255], vec![bad]].concat();
            let out = product(cpu, &x, vec![weights(dtype, [3, 256])]);
            assert!(out.iter().all(|value| !value.is_finite()), "{} {dtype:?}", cpu.name());
        }
    });
}
