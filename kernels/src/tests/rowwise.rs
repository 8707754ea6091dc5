//! Tests of embeddings, norms and activations.

use super::*;

pub fn embeddings_are_exact<B: Backend>(backend: &B) {
    for dtype in all_types() {
        let table = weights(dtype, [70, 256]);
        let rows = table.select_rows(&[69, 0, 17]).unwrap().to_f32().unwrap();
        let expected = Vec::from_iter(rows.iter().map(|&value| 2.0 * f64::from(value)));
        let plan = plan(backend, &[69, 0, 17], &[], 70);
        let out = backend.embed(&backend.matrix(vec![table]).unwrap(), Lookup::Token, 2.0, &plan);
        let case = format!("{} {dtype:?}", backend.name());
        assert_close(&backend.download(&out.unwrap()).unwrap(), &expected, 0.0, &case);
    }
}

#[test]
fn embeddings_come_back_out_of_packed_weights() {
    on_every_backend!(embeddings_are_exact);
}

pub fn norms_and_activations_match<B: Backend>(backend: &B) {
    let (x, gain, bias) =
        (random(1, 38, -9.0..12.0), random(2, 38, -2.0..2.0), random(3, 38, -1.0..1.0));
    let (rows, wide) = (upload(backend, &x, 38), Vec::from_iter(x.iter().map(|&x| f64::from(x))));
    let compare = |out: anyhow::Result<B::Rows>, expected: Vec<f64>| {
        assert_close(&backend.download(&out.unwrap()).unwrap(), &expected, 2e-5, &backend.name());
    };
    for (kind, mean) in [(NormKind::Rms, 0.0), (NormKind::Layer, wide.iter().sum::<f64>() / 38.0)] {
        let spread = (wide.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / 38.0 + 0.5).sqrt();
        let norm = Norm {
            kind,
            epsilon: 0.5,
            weight: backend.vector(gain.clone()).unwrap(),
            bias: Some(backend.vector(bias.clone()).unwrap()),
        };
        let value = |i: usize| (wide[i] - mean) / spread * f64::from(gain[i]) + f64::from(bias[i]);
        compare(backend.norm(&rows, &norm), (0..38).map(value).collect());
    }
    let silu = |i: usize| wide[i] / (1.0 + (-wide[i]).exp()) * wide[i + 19];
    compare(backend.activate(&rows, Activation::Silu, true), (0..19).map(silu).collect());
    let slope = (2.0 / std::f64::consts::PI).sqrt();
    let gelu = |x: &f64| x / 2.0 * (1.0 + (slope * (x + 0.044715 * x.powi(3))).tanh());
    compare(backend.activate(&rows, Activation::GeluTanh, false), wide.iter().map(gelu).collect());
    let clamped = |i: usize| {
        let gate = wide[i].min(7.0);
        (wide[i + 19].clamp(-7.0, 7.0) + 1.0) * gate * sigmoid(1.5 * gate)
    };
    let swiglu = Activation::ClampedSwiglu { alpha: 1.5, limit: 7.0 };
    compare(backend.activate(&rows, swiglu, true), (0..19).map(clamped).collect());

    let weight = backend.vector(gain[..19].to_vec()).unwrap();
    let by_head = Norm { kind: NormKind::Rms, epsilon: 0.5, weight, bias: None };
    let normed = |i: usize| {
        let head = &x[i / 19 * 19..][..19];
        wide[i] / (dot(head, head) / 19.0 + 0.5).sqrt() * f64::from(gain[i % 19])
    };
    compare(backend.norm(&rows, &by_head), (0..38).map(normed).collect());

    let two_rows = || upload(backend, &x, 19);
    compare(backend.scale(two_rows(), 0.25), wide.iter().map(|x| x / 4.0).collect());
    compare(backend.columns(&two_rows(), 3..5), [3, 4, 22, 23].map(|i| wide[i]).into());
    for width in [19, 1] {
        let gates = upload(backend, &gain[..2 * width], width);
        let gated = |i: usize| wide[i] * sigmoid(gain[i * width / 19].into());
        compare(
            backend.gate(two_rows(), &gates, Activation::Sigmoid),
            (0..38).map(gated).collect(),
        );
    }
}

#[test]
fn norms_and_activations_match_plain_arithmetic() {
    on_every_backend!(norms_and_activations_match);
}
