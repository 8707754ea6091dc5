//! Tests on ranks. Equal values share their mean rank.

use serde::Serialize;
use statrs::distribution::{ChiSquared, ContinuousCDF, Normal};

use super::Estimate;

/// The exact signed-rank distribution takes cubic time, and beyond this is all but normal.
const EXACT_RANKS: usize = 300;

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
    if groups.len() < 2 || groups.iter().any(|group| group.len() < 2) {
        return Err("it needs two groups, and two values in each".into());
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

/// Runs the test two-sided, by the normal approximation with corrections for ties and continuity.
pub fn mann_whitney(first: &[f64], second: &[f64]) -> Estimate<MannWhitney> {
    let ranking = Ranking::of(&[first, second].concat());
    let pairs = (first.len() * second.len()) as f64;
    if pairs == 0.0 {
        return Err("it needs a value in each group".into());
    } else if ranking.untied == 0.0 {
        return Err(ALL_EQUAL.into());
    }
    let u = ranking.wins_of_first(first.len());
    let spread = (pairs * (ranking.ranks.len() + 1) as f64 / 12.0 * ranking.untied).sqrt();
    let p = 2.0 * Normal::standard().sf(((u - pairs / 2.0).abs() - 0.5) / spread);
    Ok(MannWhitney { u, p: p.min(1.0), r: 1.0 - 2.0 * u / pairs })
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

/// Runs Wilcoxon's test of whether differences lie above zero. Zeros are left out, and the p value
/// is that of untied ranks.
pub fn signed_rank(differences: impl IntoIterator<Item = f64>) -> Estimate<SignedRank> {
    let differences = Vec::from_iter(differences.into_iter().filter(|&value| value != 0.0));
    let count = differences.len();
    if count == 0 {
        return Err("it needs a difference other than zero".into());
    }
    let ranks = Ranking::of(&Vec::from_iter(differences.iter().map(|value| value.abs()))).ranks;
    let positive = differences.iter().zip(ranks).filter(|(value, _)| **value > 0.0);
    let (t, all) = (positive.fold(0.0, |sum, (_, rank)| sum + rank), count * (count + 1) / 2);
    let p = if count <= EXACT_RANKS {
        rank_sum_chances(count)[t.ceil() as usize..].iter().sum()
    } else {
        let spread = ((all * (2 * count + 1)) as f64 / 12.0).sqrt();
        Normal::standard().sf((t - 0.5 - all as f64 / 2.0) / spread)
    };
    Ok(SignedRank { t, p: p.min(1.0), r: 2.0 * t / all as f64 - 1.0 })
}

/// Returns the chance of each sum, where a coin decides whether each of the ranks 1 to `count` is
/// in it.
fn rank_sum_chances(count: usize) -> Vec<f64> {
    let mut chances = vec![1.0];
    for rank in 1..=count {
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
    const ZS: [f64; 4] = [9.0, 7.0, 3.5, 8.0];

    /// The expected values are from `scipy.stats.kruskal`, `mannwhitneyu` (asymptotic) and
    /// `wilcoxon` (greater).
    #[test]
    fn the_tests_match_scipy() {
        let KruskalWallis { h, p, .. } = kruskal_wallis(&[&XS, &YS, &ZS]).unwrap();
        assert_close([h, p], [7.3508439, 0.025338712]);
        let MannWhitney { u, p, .. } = mann_whitney(&XS, &YS).unwrap();
        assert_close([u, p, auc(&XS, &YS).unwrap()], [24.5, 0.095704751, 0.81666667]);
        let SignedRank { t, p, .. } = signed_rank([1.5, -0.5, 0.0, 3.0, -2.0, 4.0, 6.0]).unwrap();
        assert_close([t, p], [17.0, 0.109375]);
        let many = (1..=400).map(|rank| f64::from(if rank % 9 < 4 { -rank } else { rank }));
        let SignedRank { t, p, .. } = signed_rank(many).unwrap();
        assert_close([t, p], [44290.0, 0.035092724]);
    }

    #[test]
    fn too_little_gives_a_reason() {
        assert!(kruskal_wallis(&[&XS]).is_err() && kruskal_wallis(&[&XS, &[]]).is_err());
        assert_eq!(kruskal_wallis(&[&[1.0; 3], &[1.0; 4]]).unwrap_err(), ALL_EQUAL);
        assert_eq!(mann_whitney(&[1.0], &[1.0]).unwrap_err(), ALL_EQUAL);
        assert!(mann_whitney(&XS, &[]).is_err() && auc(&[], &XS).is_none());
        assert!(signed_rank([0.0]).is_err());
    }
}
