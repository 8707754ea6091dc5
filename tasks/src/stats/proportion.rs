//! Shares of trials.

use std::iter::Sum;
use std::ops::Add;

use serde::Serialize;
use statrs::distribution::{Binomial, Discrete};

use super::{ALPHA, Estimate, Z};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Proportion {
    pub successes: usize,
    pub trials: usize,
}

impl Proportion {
    /// Recovers the counts behind a share of so many trials.
    pub fn nearest(share: f64, trials: usize) -> Self {
        Self::new((share * trials as f64).round() as usize, trials)
    }

    pub const fn new(successes: usize, trials: usize) -> Self {
        Self { successes, trials }
    }

    pub fn of(marks: impl IntoIterator<Item = bool>) -> Self {
        marks.into_iter().map(Self::from).sum()
    }

    pub fn value(self) -> f64 {
        self.successes as f64 / self.trials as f64
    }

    /// Returns Wilson's 95% interval, which stays honest with few trials and at 0 and 1. It needs a
    /// trial.
    pub fn wilson(self) -> [f64; 2] {
        let (p, n) = (self.value(), self.trials as f64);
        let reach = Z * (p * (1.0 - p) / n + (Z / (2.0 * n)).powi(2)).sqrt();
        let [low, high] =
            [-reach, reach].map(|reach| (p + Z * Z / (2.0 * n) + reach) / (1.0 + Z * Z / n));
        // Rounding must not leave the estimate outside its own interval.
        [low.clamp(0.0, p), high.clamp(p, 1.0)]
    }

    /// Returns Wald's 95% interval, which the papers print.
    pub fn wald(self) -> [f64; 2] {
        let p = self.value();
        let reach = Z * (p * (1.0 - p) / self.trials as f64).sqrt();
        [(p - reach).max(0.0), (p + reach).min(1.0)]
    }
}

impl From<bool> for Proportion {
    fn from(success: bool) -> Self {
        Self::new(success.into(), 1)
    }
}

impl Add for Proportion {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.successes + other.successes, self.trials + other.trials)
    }
}

impl Sum for Proportion {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

#[derive(Debug, Serialize)]
pub struct BinomialTest {
    pub k: usize,
    pub n: usize,
    pub chance: f64,
    pub p: f64,
}

/// Runs the exact two-sided test: the probability of a count that is no likelier than this one.
pub fn binomial_test(share: Proportion, chance: f64) -> Estimate<BinomialTest> {
    let Proportion { successes: k, trials: n } = share;
    let counts = Binomial::new(chance, n as u64).ok().filter(|_| n > 0);
    let counts = counts.ok_or("there are no trials")?;
    // Counts that are equally likely may differ by rounding.
    let bound = counts.pmf(k as u64) * (1.0 + 1e-7);
    let p: f64 = (0..=n as u64).map(|count| counts.pmf(count)).filter(|&mass| mass <= bound).sum();
    Ok(BinomialTest { k, n, chance, p: p.min(1.0) })
}

/// Two marks for each of the same items.
#[derive(Debug, Serialize)]
pub struct Paired {
    pub n: usize,
    pub base: f64,
    pub other: f64,
    pub delta: f64,
    /// Agresti and Min's interval: Wald's, with half a pair added to each of the four cells. It
    /// reaches 0 whenever the exact test finds no change.
    pub ci95: [f64; 2],
    pub lost: usize,
    pub gained: usize,
    /// The p value of McNemar's exact test.
    pub p: f64,
}

impl Paired {
    /// Takes each item's base mark and other mark.
    pub fn of(pairs: impl IntoIterator<Item = (bool, bool)>) -> Option<Self> {
        let pairs = Vec::from_iter(pairs);
        let count = |pair| pairs.iter().filter(|&&other| other == pair).count();
        let (n, both) = (pairs.len(), count((true, true)));
        let (lost, gained) = (count((true, false)), count((false, true)));
        let [base, other] = [lost, gained].map(|alone| (both + alone) as f64 / n as f64);

        let (size, down, up) = (n as f64 + 2.0, lost as f64 + 0.5, gained as f64 + 0.5);
        let reach = Z * (up + down - (up - down).powi(2) / size).sqrt();
        let [low, high] =
            [-reach, reach].map(|reach| ((up - down + reach) / size).clamp(-1.0, 1.0));
        let p = binomial_test(Proportion::new(lost, lost + gained), 0.5).map_or(1.0, |test| test.p);
        let ci95 = if p < ALPHA { [low, high] } else { [low.min(0.0), high.max(0.0)] };
        (n > 0).then_some(Self { n, base, other, delta: other - base, ci95, lost, gained, p })
    }
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;
    use crate::stats::assert_close;

    /// The expected values are from `scipy.stats.binomtest(k, n).proportion_ci(method="wilson")`.
    #[test]
    fn wilson_matches_scipy() {
        assert_close(Proportion::new(978, 1216).wilson(), [0.7810326, 0.82560361]);
        assert_close(Proportion::new(0, 4).wilson(), [0.0, 0.48989084]);
        assert_close(Proportion::new(12, 12).wilson(), [0.75750599, 1.0]);
    }

    /// The counts are GPT-3's free answers in the data of Webb, Holyoak and Lu (2023).
    #[test]
    fn wald_matches_the_paper() {
        assert_close(Proportion::new(978, 1216).wald(), [0.7819763, 0.8265764]);
        assert_close(Proportion::new(39, 40).wald(), [0.9266173, 1.0]);
    }

    #[test]
    fn the_binomial_test_matches_scipy_and_arithmetic() {
        let p = |k, n, chance| binomial_test(Proportion::new(k, n), chance).unwrap().p;
        // Of 0 to 2 successes at a chance of 0.2, only 2 is as unlikely as 2.
        assert_close([p(51, 72, 0.5), p(2, 2, 0.2), p(3, 6, 0.5)], [0.0005349642, 0.04, 1.0]);
        assert!(binomial_test(Proportion::default(), 0.5).is_err());
    }

    #[test]
    fn a_paired_interval_claims_no_change_that_the_exact_test_does_not() {
        let all_lost = |items| Paired::of(vec![(true, false); items]).unwrap();
        assert_close([all_lost(4).p], [0.125]);
        assert_eq!(all_lost(4).ci95, [-1.0, 0.0]);
        assert!(all_lost(6).ci95[1] < 0.0);
    }

    #[test]
    fn the_paired_interval_covers_the_true_change() {
        let mut random = crate::seed::stream("paired", "", 0);
        let covered = Proportion::of((0..2000).map(|_| {
            let draws = (0..200).map(|_| random.random_range(0..100));
            // 15 in 100 are lost, and 5 gained.
            let paired = Paired::of(draws.map(|draw| (draw < 60, (15..65).contains(&draw))));
            let [low, high] = paired.unwrap().ci95;
            (low..high).contains(&-0.1)
        }));
        assert!((0.93..0.97).contains(&covered.value()), "{covered:?}");
    }
}
