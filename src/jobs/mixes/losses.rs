//! What one mix loses on each sequence, and the statistics of that.

use corvid_models::Sequence;
use corvid_tasks::stats::{Mean, linearized};
use serde::{Deserialize, Serialize};

use crate::records::mixes::Loss;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Losses(Vec<Totals>);

/// The sums over one sequence's scored positions.
#[derive(Clone, Serialize, Deserialize)]
struct Totals {
    positions: usize,
    kl: f64,
    same_top: usize,
}

impl Losses {
    /// Takes the KL of each scored position, and whether the top token stayed.
    pub fn new(sequences: &[Sequence], mut positions: &[(f64, bool)]) -> Self {
        Self(Vec::from_iter(sequences.iter().map(|sequence| {
            let own = positions.split_off(..sequence.scored()).expect("each was measured");
            let (kl, same) = (own.iter().map(|own| own.0).sum(), own.iter().filter(|own| own.1));
            Totals { positions: own.len(), kl, same_top: same.count() }
        })))
    }

    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    pub fn kl(&self) -> f64 {
        self.mean(|own| own.kl)
    }

    pub fn summary(&self) -> Loss {
        let ci95 = ratio_interval(self.0.iter().map(|own| [own.kl, own.positions as f64]));
        Loss { kl: self.kl(), ci95, top_agreement: self.mean(|own| own.same_top as f64) }
    }

    /// Returns this KL over the other's on the same sequences, and the paired interval of that.
    pub fn ratio_to(&self, other: &Self) -> (Option<f64>, Option<[f64; 2]>) {
        let ratio = (other.kl() > 0.0).then(|| self.kl() / other.kl());
        let pairs = self.0.iter().zip(&other.0).map(|(ours, theirs)| [ours.kl, theirs.kl]);
        (ratio, ratio.and_then(|_| ratio_interval(pairs)))
    }

    fn mean(&self, of: impl Fn(&Totals) -> f64) -> f64 {
        let positions: usize = self.0.iter().map(|own| own.positions).sum();
        self.0.iter().map(of).sum::<f64>() / positions as f64
    }
}

fn ratio_interval(parts: impl Iterator<Item = [f64; 2]>) -> Option<[f64; 2]> {
    Mean::of(&linearized(parts.collect()))?.interval_within([0.0, f64::INFINITY]).ok()
}
