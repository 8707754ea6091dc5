//! Measures how far two models' predictions lie apart.

use anyhow::Result;
use corvid_diagnostics::Monitor;
use corvid_models::Head;
use corvid_tasks::stats::quantile;
use corvid_tasks::{Trial, best};
use rayon::ThreadPool;
use rayon::prelude::*;

use super::states::HiddenStates;
use crate::records::comparison::{Divergence, Support};

/// This bounds the logits that exist at one time.
const ROWS_AT_ONCE: usize = 96;

/// For each position, the KL from the base and whether the two favour the same outcome.
#[derive(Default)]
pub struct KlSamples(Vec<(f64, bool)>);

impl KlSamples {
    pub fn over_choices(trials: &[[&Trial; 2]]) -> Self {
        let logits = |trial: &Trial| {
            Vec::from_iter(trial.choices.iter().map(|choice| choice.logprob as f32))
        };
        let scored = trials.iter().filter(|[base, other]| {
            base.choices.len() > 1 && base.choices.len() == other.choices.len()
        });
        Self(
            scored
                .map(|[base, other]| {
                    (kl(&logits(base), &logits(other)), base.chosen == other.chosen)
                })
                .collect(),
        )
    }

    /// Compares the positions that both sides have. The heads must have one vocabulary.
    pub fn over_vocabulary(
        [base, other]: [(&Head, &HiddenStates); 2],
        threads: &ThreadPool,
        monitor: &Monitor,
    ) -> Result<Self> {
        let (mut samples, vocabulary) = (Vec::new(), base.0.vocabulary);
        for shared in Vec::from_iter(base.1.shared_with(other.1)).chunks(ROWS_AT_ONCE) {
            monitor.check()?;
            let states =
                |side: usize| Vec::from_iter(shared.iter().map(|pair| pair[side])).concat();
            let (ours, theirs) = (base.0.logits(&states(0))?, other.0.logits(&states(1))?);
            let top = |logits: &[f32]| best(logits.iter().copied().map(f64::from));
            let rows = ours.par_chunks(vocabulary).zip(theirs.par_chunks(vocabulary));
            let rows = rows.map(|(ours, theirs)| (kl(ours, theirs), top(ours) == top(theirs)));
            threads.install(|| samples.par_extend(rows));
        }
        Ok(Self(samples))
    }

    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    pub fn divergence(&self, kl_over: Support) -> Option<Divergence> {
        let (kls, positions) = (Vec::from_iter(self.0.iter().map(|sample| sample.0)), self.0.len());
        (positions > 0).then(|| Divergence {
            kl: kls.iter().sum::<f64>() / positions as f64,
            kl_p99: quantile(&kls, 0.99),
            kl_over,
            top_agreement: self.0.iter().filter(|sample| sample.1).count() as f64
                / positions as f64,
            positions,
        })
    }
}

/// Returns KL(softmax(base) ‖ softmax(other)).
fn kl(base: &[f32], other: &[f32]) -> f64 {
    let [base_top, other_top] =
        [base, other].map(|logits| logits.iter().copied().fold(f32::MIN, f32::max));
    let (mut base_mass, mut other_mass, mut excess) = (0.0, 0.0, 0.0);
    for (ours, theirs) in base.iter().zip(other) {
        let (ours, theirs) = (ours - base_top, theirs - other_top);
        let mass = f64::from(ours.exp());
        base_mass += mass;
        other_mass += f64::from(theirs.exp());
        excess += mass * f64::from(ours - theirs);
    }
    (excess / base_mass + (other_mass / base_mass).ln()).max(0.0)
}

/// The expected value is from `scipy.stats.entropy([0.5, 0.25, 0.25], [0.1, 0.6, 0.3])`.
#[test]
fn kl_matches_scipy_and_has_a_direction() {
    let (base, other) =
        ([2.0, 1.0, 1.0].map(f32::ln), [1.0, 6.0, 3.0].map(|mass: f32| mass.ln() + 80.0));
    assert!((kl(&base, &other) - 0.540_271_4).abs() < 1e-5);
    assert_eq!(kl(&base, &base), 0.0);
}
