//! The fused output layer.

use super::*;

fn predict<B: Backend>(backend: &B, x: &[f32], head: Weights, cap: Option<f32>) -> Vec<Prediction> {
    let [vocabulary, depth] = head.shape();
    let queries = Vec::from_iter(
        (0..x.len() / depth).map(|row| Query { row, targets: (0..vocabulary as u32).collect() }),
    );
    let matrix = backend.matrix(vec![head]).unwrap();
    backend.head(&upload(backend, x, depth), &matrix, cap, &queries).unwrap()
}

#[test]
fn the_head_matches_a_full_log_softmax() {
    fn check<B: Backend>(backend: &B) {
        for (vocabulary, cap) in [(5, None), (64, None), (333, None), (333, Some(7.0))] {
            let (x, head) = (random(4, 8 * 48, -4.0..4.0), weights(FLOATS[0], [vocabulary, 48]));
            let logits = plain_product(&x, &head.to_f32().unwrap(), 48);
            for (got, logits) in
                predict(backend, &x, head, cap).iter().zip(logits.chunks(vocabulary))
            {
                let best = (0..vocabulary).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
                let logits = Vec::from_iter(logits.iter().map(|&logit| capped(logit, cap)));
                let total = logits.iter().map(|logit| logit.exp()).sum::<f64>().ln();
                let expected = Vec::from_iter(logits.iter().map(|logit| logit - total));
                assert_close(&got.logprobs, &expected, 5e-5, &backend.name());
                assert_eq!((Some(got.best as usize), got.finite), (best, true));
            }
        }
    }
    on_every_backend!(check);
}

#[test]
fn the_head_breaks_ties_low_and_flags_what_is_not_finite() {
    fn check<B: Backend>(backend: &B) {
        let with = |changes: &[(usize, f32)]| {
            let mut logits = vec![0.0; 200];
            changes.iter().for_each(|&(token, logit)| logits[token] = logit);
            predict(backend, &[1.0], Weights::from_f32([200, 1], &logits).unwrap(), None).remove(0)
        };
        assert_eq!(with(&[(70, 3.0), (75, 3.0), (190, 3.0)]).best, 70);
        for bad in [f32::NAN, f32::INFINITY] {
            assert!(!with(&[(130, bad)]).finite, "{} {bad}", backend.name());
        }
    }
    on_every_backend!(check);
}
