//! Tests of float products, and of every type's giving the same bits in any batch.

use super::*;

/// Returns multiples of an eighth, which survive rounding to 16 bits and so allow a tight
/// tolerance.
pub fn eighths(seed: usize, count: usize) -> Vec<f32> {
    random(seed, count, -16.0..16.0).iter().map(|x| x.round() / 8.0).collect()
}

#[test]
fn products_match_below_on_and_above_each_edge() {
    fn check<B: Backend>(backend: &B) {
        let shapes = [[1, 1], [15, 31], [64, 32], [65, 33], [130, 800]];
        for (dtype, shape) in FLOATS.into_iter().flat_map(|dtype| shapes.map(|s| (dtype, s))) {
            for rows in [1, 2, 3, 4, 5, 6, 7, 13] {
                let (x, weights) = (eighths(rows, rows * shape[1]), weights(dtype, shape));
                let expected = plain_product(&x, &weights.to_f32().unwrap(), shape[1]);
                // The portable backend rounds its result to the weights' type.
                let rounds = backend.name() == "portable" && dtype != WeightType::F32;
                let tolerance = if rounds { 0.5 } else { 2e-4 };
                let case = format!("{} {dtype:?} {rows} x {shape:?}", backend.name());
                assert_close(&product(backend, &x, vec![weights]), &expected, tolerance, &case);
            }
        }
    }
    on_every_backend!(check);
}

pub fn keep_the_order_and_bias_of_stacked_parts<B: Backend>(backend: &B) {
    let parts = [(FLOATS[0], 70), (FLOATS[0], 9), (FLOATS[1], 20)];
    let parts = Vec::from(parts.map(|(dtype, outputs)| weights(dtype, [outputs, 40])));
    let stacked = Vec::from_iter(parts.iter().flat_map(|part| part.to_f32().unwrap()));
    let (x, bias) = (eighths(1, 300 * 40), random(2, 99, -5.0..5.0));
    let mut expected = plain_product(&x, &stacked, 40);
    for (sum, bias) in expected.iter_mut().zip(bias.iter().cycle()) {
        *sum += f64::from(*bias);
    }
    let linear = Linear {
        matrix: backend.matrix(parts).unwrap(),
        bias: Some(backend.vector(bias).unwrap()),
    };
    let out = backend.linear(&upload(backend, &x, 40), &linear).unwrap();
    assert_close(&backend.download(&out).unwrap(), &expected, 0.03, &backend.name());
}

#[test]
fn stacked_parts_keep_their_order_and_bias() {
    on_every_backend!(keep_the_order_and_bias_of_stacked_parts);
}

#[test]
fn a_row_of_a_product_has_the_same_bits_in_any_batch() {
    for (isa, dtype) in
        Isa::available().into_iter().flat_map(|isa| all_types().map(move |t| (isa, t)))
    {
        let (shape, x) = ([70, 1024], random(5, 29 * 1024, -3.0..3.0));
        let (cpu, threaded) = (Cpu::new(isa, 1).unwrap(), Cpu::new(isa, 3).unwrap());
        let linear =
            Linear { matrix: cpu.matrix(vec![weights(dtype, shape)]).unwrap(), bias: None };
        let product = |cpu: &Cpu, x| {
            cpu.download(&cpu.linear(&upload(cpu, x, shape[1]), &linear).unwrap()).unwrap()
        };
        let whole = product(&threaded, &x);
        for rows in [1, 4] {
            let pieces = x.chunks(rows * shape[1]).flat_map(|x| product(&cpu, x));
            assert!(whole.iter().copied().eq(pieces), "{} {dtype:?}", isa.name());
        }
    }
}

#[test]
fn a_fused_product_has_the_bits_of_its_steps() {
    let pairs = all_types().map(|dtype| [dtype; 2]).chain([[WeightType::Q4K, WeightType::Q6K]]);
    for (types, isa) in
        pairs.flat_map(|types| Isa::available().into_iter().map(move |isa| (types, isa)))
    {
        let cpu = Cpu::new(isa, 3).unwrap();
        let parts = types.map(|dtype| weights(dtype, [70, 256]));
        let linear = Linear {
            matrix: cpu.matrix(parts.into()).unwrap(),
            bias: Some(random(1, 140, -1.0..1.0)),
        };
        let norm = Norm {
            kind: NormKind::Rms,
            epsilon: 1e-5,
            weight: random(2, 256, 0.5..1.5),
            bias: None,
        };
        for rows in [1, 20] {
            let x = upload(&cpu, &random(3, rows * 256, -2.0..2.0), 256);
            let residual = || upload(&cpu, &random(4, rows * 140, -2.0..2.0), 140);
            let product = cpu.linear(&cpu.norm(&x, &norm).unwrap(), &linear).unwrap();
            let activation = Activation::Silu;
            let activated = |gated| {
                (
                    Epilogue::Activate { activation, gated },
                    cpu.activate(&product, activation, gated),
                )
            };
            for (epilogue, steps) in [
                (Epilogue::AddTo(residual()), cpu.add(residual(), &product)),
                activated(true),
                activated(false),
            ] {
                let fused = cpu.project(&x, Some(&norm), &linear, epilogue);
                let [fused, steps] =
                    [fused, steps].map(|rows| cpu.download(&rows.unwrap()).unwrap());
                assert_eq!(fused, steps, "{} {types:?}", isa.name());
            }
        }
    }
}
