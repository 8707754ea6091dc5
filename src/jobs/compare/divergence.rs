//! Measures how far two models' predictions lie apart.

use anyhow::Result;
use corvid_diagnostics::Monitor;
use corvid_kernels::divergence;
use corvid_models::Head;
use corvid_tasks::Trial;
use corvid_tasks::stats::quantile;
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
        // A server's floor for an impossible token, summed over a choice, can be beyond f32.
        let logits = |trial: &Trial| {
            Vec::from_iter(trial.choices.iter().map(|choice| (choice.logprob as f32).max(f32::MIN)))
        };
        let scored = trials.iter().filter(|[base, other]| {
            base.choices.len() > 1 && base.choices.len() == other.choices.len()
        });
        Self(
            scored
                .map(|[base, other]| {
                    (divergence(&logits(base), &logits(other)).0, base.chosen == other.chosen)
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
            let rows = ours.par_chunks(vocabulary).zip(theirs.par_chunks(vocabulary));
            let rows = rows.map(|(ours, theirs)| divergence(ours, theirs));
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
