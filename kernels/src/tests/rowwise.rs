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
}

#[test]
fn norms_and_activations_match_plain_arithmetic() {
    on_every_backend!(norms_and_activations_match);
}
