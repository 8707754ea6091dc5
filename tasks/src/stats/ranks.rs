//! Tests on ranks. Equal values share their mean rank.

use serde::Serialize;
use statrs::distribution::{ChiSquared, ContinuousCDF, Normal};

use super::Estimate;

/// The exact signed-rank distribution takes cubic time, and beyond this is all but normal.
const EXACT_RANKS: usize = 300;

/// Up to so many values, a test counts the arrangements of the ranks as they are, ties included.
/// The papers' samples are larger, and get the papers' approximations.
const SMALL_SAMPLE: usize = 25;

/// The usual rule for approximating a test on ranks is so many values in each group.
const GROUP_FOR_APPROXIMATION: usize = 5;

const ALL_EQUAL: &str = "all the values are equal";

struct Ranking {
    /// The ranks, from 1, in the order of the values.
    ranks: Vec<f64>,
    /// The share of the ranks' variance that ties leave.
    untied: f64,
}

impl Ranking {
    fn of(values: &[f64]) -> Self {
        let mut order = Vec::from_iter(0..values.len());
        order.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
        let excess = |count: usize| (count as f64).powi(3) - count as f64;
        let (mut ranks, mut below, mut tied) = (vec![0.0; values.len()], 0, 0.0);
        for tie in order.chunk_by(|&a, &b| values[a] == values[b]) {
            let rank = below as f64 + (tie.len() + 1) as f64 / 2.0;
            tie.iter().for_each(|&index| ranks[index] = rank);
            below += tie.len();
            tied += excess(tie.len());
        }
        Self { ranks, untied: 1.0 - tied / excess(values.len().max(2)) }
    }

    /// Returns twice each rank, which is a whole number even for ties.
    fn doubled(&self) -> Vec<usize> {
        self.ranks.iter().map(|rank| (2.0 * rank) as usize).collect()
    }

    /// Counts the pairs in which one of the first `count` values exceeds one of the rest; a tie is
    /// half.
    fn wins_of_first(&self, count: usize) -> f64 {
        self.ranks[..count].iter().sum::<f64>() - (count * (count + 1)) as f64 / 2.0
    }
}

#[derive(Debug, Serialize)]
pub struct KruskalWallis {
    pub h: f64,
    pub df: usize,
    pub p: f64,
    /// The effect size (H - df) / (N - df - 1), which can be negative.
    pub eta_squared: f64,
}

/// Tests whether any group tends to lie above another, with a correction for ties.
pub fn kruskal_wallis(groups: &[&[f64]]) -> Estimate<KruskalWallis> {
    if groups.len() < 2 || groups.iter().any(|group| group.len() < GROUP_FOR_APPROXIMATION) {
        return Err(format!("it needs two groups, and {GROUP_FOR_APPROXIMATION} values in each"));
    }
    let Ranking { ranks, untied } = Ranking::of(&groups.concat());
    if untied == 0.0 {
        return Err(ALL_EQUAL.into());
    }
    let (total, df, mut ranks) = (ranks.len() as f64, groups.len() - 1, ranks.into_iter());
    let between = groups.iter().map(|group| {
        let mean = ranks.by_ref().take(group.len()).sum::<f64>() / group.len() as f64;
        group.len() as f64 * (mean - (total + 1.0) / 2.0).powi(2)
    });
    let h = 12.0 * between.sum::<f64>() / (total * (total + 1.0)) / untied;
    let p = ChiSquared::new(df as f64).map_err(|cause| cause.to_string())?.sf(h);
    Ok(KruskalWallis { h, df, p, eta_squared: (h - df as f64) / (total - df as f64 - 1.0) })
}

#[derive(Debug, Serialize)]
pub struct MannWhitney {
    /// The U statistic of the first group.
    pub u: f64,
    pub p: f64,
    /// The rank-biserial correlation, negative where the first group lies above the second.
    pub r: f64,
}

/// Runs the test two-sided. It is exact on a small sample, and otherwise takes the normal
/// approximation with corrections for ties and continuity.
pub fn mann_whitney(first: &[f64], second: &[f64]) -> Estimate<MannWhitney> {
    let ranking = Ranking::of(&[first, second].concat());
    let pairs = (first.len() * second.len()) as f64;
    if pairs == 0.0 {
        return Err("it needs a value in each group".into());
    } else if ranking.untied == 0.0 {
        return Err(ALL_EQUAL.into());
    }
    let u = ranking.wins_of_first(first.len());
    let p = if ranking.ranks.len() <= SMALL_SAMPLE {
        2.0 * smaller_tail(&ranking.doubled(), first.len())
    } else if first.len().min(second.len()) < GROUP_FOR_APPROXIMATION {
        return Err(format!("it needs {GROUP_FOR_APPROXIMATION} values in each group"));
    } else {
        let spread = (pairs * (ranking.ranks.len() + 1) as f64 / 12.0 * ranking.untied).sqrt();
        2.0 * Normal::standard().sf(((u - pairs / 2.0).abs() - 0.5) / spread)
    };
    Ok(MannWhitney { u, p: p.min(1.0), r: 1.0 - 2.0 * u / pairs })
}

/// Returns the share of all groups of `size` whose sum of doubled ranks is at most, or else at
/// least, that of the first `size`, whichever is smaller.
fn smaller_tail(doubled: &[usize], size: usize) -> f64 {
    // The number of groups, by their size and then by their sum.
    let mut groups = vec![vec![0.0; doubled.iter().sum::<usize>() + 1]; size + 1];
    groups[0][0] = 1.0;
    for &rank in doubled {
        for members in (1..=size).rev() {
            for sum in rank..groups[0].len() {
                groups[members][sum] += groups[members - 1][sum - rank];
            }
        }
    }
    let (counts, observed) = (&groups[size], doubled[..size].iter().sum::<usize>());
    let total = |counts: &[f64]| counts.iter().sum::<f64>();
    total(&counts[..=observed]).min(total(&counts[observed..])) / total(counts)
}

/// Returns the area under the ROC curve: the chance that a positive case scores above a negative
/// one.
pub fn auc(positive: &[f64], negative: &[f64]) -> Option<f64> {
    let pairs = positive.len() * negative.len();
    let wins = Ranking::of(&[positive, negative].concat()).wins_of_first(positive.len());
    (pairs > 0).then(|| wins / pairs as f64)
}

#[derive(Debug, Serialize)]
pub struct SignedRank {
    /// The sum of the positive ranks.
    pub t: f64,
    pub p: f64,
    /// The rank-biserial correlation.
    pub r: f64,
}

/// Runs Wilcoxon's test of whether differences lie above zero. Zeros are left out. Beyond a small
/// sample, the p value is that of untied ranks.
pub fn signed_rank(differences: impl IntoIterator<Item = f64>) -> Estimate<SignedRank> {
    let differences = Vec::from_iter(differences.into_iter().filter(|&value| value != 0.0));
    let count = differences.len();
    if count == 0 {
        return Err("it needs a difference other than zero".into());
    }
    let ranking = Ranking::of(&Vec::from_iter(differences.iter().map(|value| value.abs())));
    let positive = differences.iter().zip(&ranking.ranks).filter(|(value, _)| **value > 0.0);
    let (t, all) = (positive.fold(0.0, |sum, (_, rank)| sum + rank), count * (count + 1) / 2);
    let p = if count <= SMALL_SAMPLE {
        rank_sum_chances(ranking.doubled())[(2.0 * t) as usize..].iter().sum()
    } else if count <= EXACT_RANKS {
        rank_sum_chances(1..=count)[t.ceil() as usize..].iter().sum()
    } else {
        let spread = ((all * (2 * count + 1)) as f64 / 12.0).sqrt();
        Normal::standard().sf((t - 0.5 - all as f64 / 2.0) / spread)
    };
    Ok(SignedRank { t, p: p.min(1.0), r: 2.0 * t / all as f64 - 1.0 })
}

/// Returns the chance of each sum, where a coin decides whether each of the ranks is in it.
fn rank_sum_chances(ranks: impl IntoIterator<Item = usize>) -> Vec<f64> {
    let mut chances = vec![1.0];
    for rank in ranks {
        chances.resize(chances.len() + rank, 0.0);
        for sum in (0..chances.len()).rev() {
            let with_it = sum.checked_sub(rank).map_or(0.0, |rest| chances[rest]);
            chances[sum] = (chances[sum] + with_it) / 2.0;
        }
    }
    chances
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::assert_close;

    const XS: [f64; 6] = [1.0, 2.0, 4.0, 4.0, 7.0, 3.0];
    const YS: [f64; 5] = [0.5, 2.0, -1.0, 4.0, 0.5];
    const ZS: [f64; 5] = [9.0, 7.0, 3.5, 8.0, 4.0];

    /// The expected values are from `scipy.stats.kruskal`, `mannwhitneyu` (asymptotic) and
    /// `wilcoxon` (greater).
    #[test]
    fn the_tests_match_scipy() {
        let KruskalWallis { h, p, .. } = kruskal_wallis(&[&XS, &YS, &ZS]).unwrap();
        assert_close([h, p], [7.5607196, 0.02281448]);
        let MannWhitney { u, p, .. } = mann_whitney(&XS.repeat(3), &YS.repeat(3)).unwrap();
        assert_close([u, p, auc(&XS, &YS).unwrap()], [220.5, 0.0017630883, 0.81666667]);
        let SignedRank { t, p, .. } = signed_rank([1.5, -0.5, 0.0, 3.0, -2.0, 4.0, 6.0]).unwrap();
        assert_close([t, p], [17.0, 0.109375]);
        let many = (1..=400).map(|rank| f64::from(if rank % 9 < 4 { -rank } else { rank }));
        let SignedRank { t, p, .. } = signed_rank(many).unwrap();
        assert_close([t, p], [44290.0, 0.035092724]);
    }

    /// The expected values are from SciPy's tests over every permutation.
    #[test]
    fn small_samples_get_exact_p_values_even_with_ties() {
        let p = |first: &[f64], second: &[f64]| mann_whitney(first, second).unwrap().p;
        assert_close([p(&XS, &YS), p(&[1.0, 2.0, 3.0], &[4.0, 5.0, 6.0])], [0.0952381, 0.1]);
        let tied = signed_rank([1.0, 1.0, 1.0, -1.0, 2.0, 2.0, -2.0, 3.0]).unwrap();
        assert_close([tied.t, tied.p], [27.5, 0.12109375]);
    }

    #[test]
    fn too_little_gives_a_reason() {
        assert!(kruskal_wallis(&[&XS]).is_err() && kruskal_wallis(&[&XS, &YS[1..]]).is_err());
        assert!(mann_whitney(&XS.repeat(5), &YS[1..]).is_err());
        assert_eq!(kruskal_wallis(&[&[1.0; 5], &[1.0; 6]]).unwrap_err(), ALL_EQUAL);
        assert_eq!(mann_whitney(&[1.0], &[1.0]).unwrap_err(), ALL_EQUAL);
        assert!(mann_whitney(&XS, &[]).is_err() && auc(&[], &XS).is_none());
        assert!(signed_rank([0.0]).is_err());
    }
}
