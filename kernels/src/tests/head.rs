//! Tests of the fused LM head.

use super::*;

fn predict<B: Backend>(backend: &B, x: &[f32], head: Weights, cap: Option<f32>) -> Vec<Prediction> {
    let [vocabulary, depth] = head.shape();
    let requests = Vec::from_iter((0..x.len() / depth).map(|row| LogitsRequest {
        row,
        targets: (0..vocabulary as u32).collect(),
        draws: Vec::new(),
    }));
    let matrix = backend.matrix(vec![head]).unwrap();
    let plan = plan(backend, &vec![0; requests.len()], &requests, vocabulary);
    backend.head(&upload(backend, x, depth), &matrix, cap, &requests, &plan).unwrap()
}

pub fn matches_a_full_log_softmax<B: Backend>(backend: &B) {
    for (vocabulary, cap) in [(5, None), (64, None), (333, None), (333, Some(7.0))] {
        let (x, head) = (random(4, 8 * 48, -4.0..4.0), weights(FLOATS[0], [vocabulary, 48]));
        let logits = plain_product(&x, &head.to_f32().unwrap(), 48);
        for (got, logits) in predict(backend, &x, head, cap).iter().zip(logits.chunks(vocabulary)) {
            let best = (0..vocabulary).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
            let logits = Vec::from_iter(logits.iter().map(|&logit| capped(logit, cap)));
            let total = logits.iter().map(|logit| logit.exp()).sum::<f64>().ln();
            let expected = Vec::from_iter(logits.iter().map(|logit| logit - total));
            assert_close(&got.logprobs, &expected, 5e-5, &backend.name());
            assert_eq!((Some(got.best as usize), got.finite), (best, true));
        }
    }
}

#[test]
fn the_head_matches_a_full_log_softmax() {
    on_every_backend!(matches_a_full_log_softmax);
}

pub fn breaks_ties_low_and_flags_what_is_not_finite<B: Backend>(backend: &B) {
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

#[test]
fn the_head_breaks_ties_low_and_flags_what_is_not_finite() {
    on_every_backend!(breaks_ties_low_and_flags_what_is_not_finite);
}

/// This is Pearson's test, over seeds at one position and over positions at one seed.
#[test]
fn draws_follow_the_softmax_at_their_temperature() {
    const VOCABULARY: usize = 150;
    const DRAWS: u32 = 20_000;
    /// The chi-square of 149 degrees that chance exceeds once in 10,000 times.
    const CRITICAL: f64 = 221.9;
    fn check<B: Backend>(backend: &B) {
        let logits = Vec::from_iter(
            random(8, VOCABULARY, -0.6..0.6)
                .iter()
                .zip(0..)
                .map(|(x, token)| x + (token / 64) as f32 * 0.3),
        );
        for (temperature, by_seed) in [(1.0, true), (0.6, false), (3.0, true)] {
            let draws = Vec::from_iter((0..DRAWS).map(|index| match by_seed {
                true => Draw::new(temperature, index.into(), 5),
                false => Draw::new(temperature, 5, index),
            }));
            let mut counts = [0.0; VOCABULARY];
            draw(backend, &logits, draws).iter().for_each(|&token| counts[token as usize] += 1.0);
            let masses = logits.iter().map(|logit| f64::from(logit / temperature).exp());
            let total: f64 = masses.clone().sum();
            let expected = masses.map(|mass| mass / total * f64::from(DRAWS));
            let chi: f64 =
                expected.zip(counts).map(|(mean, seen)| (seen - mean).powi(2) / mean).sum();
            assert!(chi < CRITICAL, "{} at {temperature}: {chi}", backend.name());
        }
    }
    on_every_backend!(check);
}

#[test]
fn a_cold_draw_is_the_best_token() {
    fn check<B: Backend>(backend: &B) {
        let mut logits = random(9, 200, -50.0..50.0);
        logits[199] = 51.0;
        let draws = Vec::from_iter((0..50).map(|seed| Draw::new(1e-6, seed, 0)));
        assert_eq!(draw(backend, &logits, draws), [199; 50], "{}", backend.name());
    }
    on_every_backend!(check);
}

fn draw<B: Backend>(backend: &B, logits: &[f32], draws: Vec<Draw>) -> Vec<u32> {
    let matrix = backend.matrix(vec![Weights::from_f32([logits.len(), 1], logits).unwrap()]);
    let requests = [LogitsRequest { draws, ..LogitsRequest::default() }];
    let (x, plan) = (upload(backend, &[1.0], 1), plan(backend, &[0], &requests, logits.len()));
    backend.head(&x, &matrix.unwrap(), None, &requests, &plan).unwrap().remove(0).drawn
}

/// The portable head takes these rows in two chunks, the second of which is a view.
#[test]
fn many_rows_of_a_large_quantized_head_get_their_own_answers() {
    const ROWS: usize = 66;
    const VOCABULARY: usize = (1 << 18) + 3;
    const DEPTH: usize = 32;
    const SHAPE: [usize; 2] = [VOCABULARY, DEPTH];
    let head = weights(WeightType::Q4_0, SHAPE);
    // Every backend rounds these activations to 8 bits with almost no loss.
    let x = Vec::from_iter(random(3, ROWS * DEPTH, -1.0..1.0).into_iter().map(f32::signum));
    let requests = Vec::from_iter((0..ROWS).map(|row| LogitsRequest {
        row,
        targets: vec![VOCABULARY as u32 - 1; row % 3],
        draws: vec![Draw::new(1e-6, 0, 0); row % 2],
    }));
    let dequantized = head.to_f32().unwrap();
    let expected = Vec::from_iter(x.chunks(DEPTH).map(|x| {
        let logits = plain_product(x, &dequantized, DEPTH);
        let best = (0..VOCABULARY).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap();
        let log_total = logits.iter().map(|logit| logit.exp()).sum::<f64>().ln();
        (best as u32, logits[VOCABULARY - 1] - log_total)
    }));

    fn check<B: Backend>(
        backend: &B,
        head: &Weights,
        x: &[f32],
        requests: &[LogitsRequest],
        expected: &[(u32, f64)],
    ) {
        let copy = Weights::new(head.dtype(), SHAPE, head.bytes().to_vec()).unwrap();
        let matrix = backend.matrix(vec![copy]).unwrap();
        let plan = plan(backend, &[0; ROWS], requests, VOCABULARY);
        let got = backend.head(&upload(backend, x, DEPTH), &matrix, None, requests, &plan).unwrap();
        assert_eq!(got.len(), ROWS);
        for (row, (got, &(best, logprob))) in got.iter().zip(expected).enumerate() {
            let case = format!("{} row {row}", backend.name());
            assert_eq!((got.best, &got.drawn), (best, &vec![best; row % 2]), "{case}");
            assert_close(&got.logprobs, &vec![logprob; row % 3], 0.02, &case);
        }
    }
    on_every_backend!(check, &head, &x, &requests, &expected);
}
