//! How far two rows of logits lie apart.

use std::sync::LazyLock;

use super::isa::{Isa, vectorized};
use super::math;
use super::simd::LANES;

static FASTEST: LazyLock<Option<Isa>> = LazyLock::new(|| Isa::available().first().copied());

/// Returns KL(softmax(base) ‖ softmax(other)), and whether the two favour the same outcome. The KL
/// is NaN if a logit is.
pub fn divergence(base: &[f32], other: &[f32]) -> (f64, bool) {
    match *FASTEST {
        Some(isa) => vectorized!(isa, compute(base, other)),
        None => compute(base, other),
    }
}

#[inline(always)]
fn compute(base: &[f32], other: &[f32]) -> (f64, bool) {
    let (base_top, other_top) = (math::max(base), math::max(other));
    let mut sums = [[0.0; LANES]; 3];
    let ((base_lines, base_tail), (other_lines, other_tail)) =
        (base.as_chunks::<LANES>(), other.as_chunks::<LANES>());
    for (ours, theirs) in base_lines.iter().zip(other_lines) {
        for lane in 0..LANES {
            add(&mut sums, lane, ours[lane] - base_top, theirs[lane] - other_top);
        }
    }
    for (lane, (ours, theirs)) in base_tail.iter().zip(other_tail).enumerate() {
        add(&mut sums, lane, ours - base_top, theirs - other_top);
    }
    let [base_mass, other_mass, excess] = sums.map(|lanes| lanes.iter().sum::<f64>());
    let kl = excess / base_mass + (other_mass / base_mass).ln();
    let first = |logits: &[f32], top: f32| logits.iter().position(|&logit| logit == top);
    (if kl < 0.0 { 0.0 } else { kl }, first(base, base_top) == first(other, other_top))
}

#[inline(always)]
fn add(
    [base_mass, other_mass, excess]: &mut [[f64; LANES]; 3],
    lane: usize,
    ours: f32,
    theirs: f32,
) {
    let mass = f64::from(math::exp(ours));
    base_mass[lane] += mass;
    other_mass[lane] += f64::from(math::exp(theirs));
    excess[lane] += mass * f64::from(ours - theirs);
}

/// The expected value is from `scipy.stats.entropy([0.5, 0.25, 0.25], [0.1, 0.6, 0.3])`. Repeating
/// both rows leaves it as it is.
#[test]
fn kl_matches_scipy_and_has_a_direction() {
    for copies in [1, 6, 1001] {
        let base = [2.0, 1.0, 1.0].map(f32::ln).repeat(copies);
        let other = [1.0, 6.0, 3.0].map(|mass: f32| mass.ln() + 80.0).repeat(copies);
        let (kl, same_top) = divergence(&base, &other);
        assert!((kl - 0.540_271_4).abs() < 1e-5 && !same_top);
        assert_eq!(divergence(&base, &base), (0.0, true));
    }
    assert!(divergence(&[0.0, 1.0], &[f32::NAN, 1.0]).0.is_nan());
}
