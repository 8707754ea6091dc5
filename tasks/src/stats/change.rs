//! The mean of paired differences that come in clusters, and its interval.

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};
use statrs::function::beta::beta_reg;

/// Up to this many changed clusters, every way of flipping their signs is tried.
const MAX_PERMUTED: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scale {
    /// Each difference is -1, 0 or 1.
    Marks,
    /// One unseen difference of this size is allowed for, since a few equal pairs prove little.
    Scores { step: f64 },
}

/// Counts are fractional, so that a sample can be imagined larger.
#[derive(Debug, Clone, Copy)]
pub struct Change {
    pub mean: f64,
    scale: Scale,
    pairs: f64,
    clusters: f64,
    /// The numbers of pairs that went down, and that went up.
    falls: f64,
    rises: f64,
    /// The variance of the differences' sum: by cluster, and as if all were independent.
    variance: f64,
    naive_variance: f64,
    /// The p value of the permutation test, where few enough clusters changed.
    permutation_p: Option<f64>,
}

impl Change {
    /// Takes each cluster's differences, of which there must be one.
    pub fn of(clusters: &[Vec<f64>], scale: Scale) -> Self {
        let all = || clusters.iter().flatten().copied();
        let (pairs, count) = (all().count() as f64, clusters.len() as f64);
        let mean = all().sum::<f64>() / pairs;
        let squared_excess = |group: &[f64]| group.iter().map(|d| d - mean).sum::<f64>().powi(2);
        let unbiased = |squares: f64, count: f64| squares * count / (count - 1.0).max(1.0);
        let is_sign_test = scale == Scale::Marks && pairs == count;
        let sums = clusters.iter().map(|group| group.iter().sum()).filter(|&sum| sum != 0.0);
        Self {
            mean,
            scale,
            pairs,
            clusters: count,
            falls: all().filter(|&d| d < 0.0).count() as f64,
            rises: all().filter(|&d| d > 0.0).count() as f64,
            variance: unbiased(clusters.iter().map(|group| squared_excess(group)).sum(), count),
            naive_variance: unbiased(all().map(|d| squared_excess(&[d])).sum(), pairs),
            permutation_p: if is_sign_test { None } else { permutation_p(&Vec::from_iter(sums)) },
        }
    }

    /// Returns the same findings, from `factor` times the sample.
    pub fn grown(self, factor: f64) -> Self {
        Self {
            pairs: self.pairs * factor,
            clusters: self.clusters * factor,
            falls: self.falls * factor,
            rises: self.rises * factor,
            variance: self.variance * factor,
            naive_variance: self.naive_variance * factor,
            permutation_p: self.permutation_p.map(|p| p.powf(factor)),
            ..self
        }
    }

    /// Returns an interval that misses the true change with probability `alpha`. It holds 0 unless
    /// the exact test rules that out too. A single cluster gives none.
    pub fn interval(&self, alpha: f64) -> Option<[f64; 2]> {
        let [low, high] = self.asymptotic_interval(alpha)?;
        let may_be_chance = self.exact_p().is_some_and(|p| p > alpha);
        Some(if may_be_chance { [low.min(0.0), high.max(0.0)] } else { [low, high] })
    }

    /// Returns the two-sided p value of no change: McNemar's exact test for independent marks, and
    /// otherwise a permutation test of the clusters' signs.
    pub fn exact_p(&self) -> Option<f64> {
        if self.scale != Scale::Marks || self.clusters != self.pairs {
            return self.permutation_p;
        }
        let (fewer, more) = (self.falls.min(self.rises), self.falls.max(self.rises));
        Some(if fewer == more { 1.0 } else { (2.0 * beta_reg(more, fewer + 1.0, 0.5)).min(1.0) })
    }

    fn asymptotic_interval(&self, alpha: f64) -> Option<[f64; 2]> {
        let level = 1.0 - alpha / 2.0;
        let student =
            || Some(StudentsT::new(0.0, 1.0, self.clusters - 1.0).ok()?.inverse_cdf(level));
        Some(match self.scale {
            Scale::Marks if self.clusters == self.pairs => {
                self.tango(1.0, Normal::standard().inverse_cdf(level))
            }
            // This is Rao and Scott's design effect. One unseen flip keeps it sane where there are
            // few.
            Scale::Marks => {
                self.tango((self.variance + 1.0) / (self.naive_variance + 1.0), student()?)
            }
            Scale::Scores { step } => {
                let reach = student()? * (self.variance + step * step).sqrt() / self.pairs;
                [self.mean - reach, self.mean + reach]
            }
        })
    }

    /// Returns Tango's (1998) score interval, on counts that are shrunk by the design effect.
    fn tango(&self, design_effect: f64, critical: f64) -> [f64; 2] {
        let [n, falls, rises] =
            [self.pairs, self.falls, self.rises].map(|count| count / design_effect);
        let fits = |delta: f64| {
            // This solves for the likeliest chance of a fall, given this delta.
            let b = (2.0 * n - rises + falls) * delta - falls - rises;
            let root = (b * b + 8.0 * n * falls * delta * (1.0 - delta)).max(0.0).sqrt();
            let variance = n * ((root - b) / (2.0 * n) + delta * (1.0 - delta));
            (rises - falls - n * delta).powi(2) <= critical * critical * variance
        };
        [-1.0, 1.0].map(|mut outside: f64| {
            let mut inside = self.mean;
            for _ in 0..f64::MANTISSA_DIGITS {
                let middle = inside.midpoint(outside);
                *(if fits(middle) { &mut inside } else { &mut outside }) = middle;
            }
            inside
        })
    }
}

/// Returns the share of all choices of sign whose total is as far from 0 as that of the `sums`.
fn permutation_p(sums: &[f64]) -> Option<f64> {
    if sums.len() > MAX_PERMUTED {
        return None;
    }
    let mut totals = vec![0.0];
    for sum in sums {
        totals = totals.iter().flat_map(|total| [total + sum, total - sum]).collect();
    }
    // Totals that are equal may differ by rounding.
    let observed = sums.iter().sum::<f64>().abs() * (1.0 - 1e-9);
    Some(totals.iter().filter(|total| total.abs() >= observed).count() as f64 / totals.len() as f64)
}

#[cfg(test)]
mod tests {
    use rand::Rng;
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::stats::{Proportion, assert_close};

    fn singles(differences: impl IntoIterator<Item = f64>) -> Vec<Vec<f64>> {
        differences.into_iter().map(|difference| vec![difference]).collect()
    }

    /// With no falls and nothing but flips at stake, the two agree by their definitions.
    #[test]
    fn no_flips_give_wilsons_bound() {
        let [low, high] = Change::of(&singles([0.0; 50]), Scale::Marks).interval(0.05).unwrap();
        let wilson = Proportion::new(0, 50).wilson()[1];
        assert_close([low, high], [-wilson, wilson]);
    }

    /// The expected values are from `scipy.stats.ttest_1samp([1, 2, 4, 4.5, 7, 3],
    /// 0).confidence_interval()`.
    #[test]
    fn scores_get_students_interval() {
        let change =
            Change::of(&singles([1.0, 2.0, 4.0, 4.5, 7.0, 3.0]), Scale::Scores { step: 0.0 });
        assert_close(change.interval(0.05).unwrap(), [1.3716202, 5.7950464]);
        assert!(Change::of(&[vec![1.0, 0.0, -1.0]], Scale::Marks).interval(0.05).is_none());
    }

    /// The expected values are from `scipy.stats.binomtest` and `scipy.stats.permutation_test`.
    #[test]
    fn exact_tests_match_scipy() {
        let mcnemar = |(falls, rises)| {
            let marks = [vec![-1.0; falls], vec![1.0; rises], vec![0.0; 9]].concat();
            Change::of(&singles(marks), Scale::Marks).exact_p().unwrap()
        };
        assert_close(
            [(4, 0), (21, 51), (3, 3), (0, 0)].map(mcnemar),
            [0.125, 0.0005349642, 1.0, 1.0],
        );
        let scores = singles([1.0, 2.0, -0.5, 4.5, 0.0, 7.0, -3.0, 2.5]);
        assert_eq!(Change::of(&scores, Scale::Scores { step: 0.0 }).exact_p(), Some(0.203125));
    }

    #[test]
    fn a_few_equal_changes_do_not_exclude_zero() {
        for (scale, size) in
            [(Scale::Marks, 1), (Scale::Marks, 20), (Scale::Scores { step: 0.1 }, 1)]
        {
            let high = |clusters| {
                Change::of(&vec![vec![-1.0; size]; clusters], scale).interval(0.05).unwrap()[1]
            };
            // Five losses in five have p = 0.0625, and six in six have p = 0.03125.
            assert!((2..=5).all(|clusters| high(clusters) >= 0.0) && high(6) < 0.0, "{scale:?}");
        }
    }

    fn flip(random: &mut ChaCha8Rng, fall: f64, rise: f64) -> f64 {
        let draw: f64 = random.random();
        f64::from(draw > 1.0 - rise) - f64::from(draw < fall)
    }

    #[track_caller]
    fn assert_covers(
        name: &str,
        (truth, scale, clusters): (f64, Scale, usize),
        cluster: impl Fn(&mut ChaCha8Rng) -> Vec<f64>,
    ) {
        let mut random = crate::seed::stream("change", name, 0);
        let covered = Proportion::of((0..4000).map(|_| {
            let sample = Vec::from_iter((0..clusters).map(|_| cluster(&mut random)));
            let [low, high] = Change::of(&sample, scale).interval(0.05).unwrap();
            (low..=high).contains(&truth)
        }));
        println!("{name}: {:.1}% covered", 100.0 * covered.value());
        // The exact test errs on the safe side, most of all where nothing changes.
        assert!((0.93..=0.98).contains(&covered.value()), "{name}: {covered:?}");
    }

    #[test]
    fn intervals_cover_independent_marks() {
        for (items, fall, rise) in [(40, 0.2, 0.1), (200, 0.05, 0.05), (1216, 0.01, 0.004)] {
            let name = format!("{items} items");
            assert_covers(&name, (rise - fall, Scale::Marks, items), |random| {
                vec![flip(random, fall, rise)]
            });
        }
    }

    /// Each cluster leans its own way, as when one early slip spoils the rest of a chain.
    #[test]
    fn intervals_cover_clustered_marks() {
        for (clusters, sizes) in [(18, 4..=4), (10, 80..=80), (50, 5..=40)] {
            assert_covers(
                &format!("{clusters} clusters"),
                (-0.04, Scale::Marks, clusters),
                |random| {
                    let lean = random.random_range(-0.12..0.12);
                    let size = random.random_range(sizes.clone());
                    (0..size).map(|_| flip(random, 0.16 + lean, 0.12 - lean)).collect()
                },
            );
        }
    }

    #[test]
    fn intervals_cover_scores() {
        let scale = Scale::Scores { step: 0.5 };
        assert_covers("d' of 30 blocks", (-0.2, scale, 30), |random| {
            vec![(0..3).map(|_| random.random_range(-0.8..0.8)).sum::<f64>() - 0.2]
        });
        assert_covers("ranks of 60 items", (0.2, scale, 60), |random| {
            vec![flip(random, 0.15, 0.25) * f64::from(random.random_range(1..=3))]
        });
    }
}
