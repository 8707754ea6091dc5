//! Estimates, their intervals, and the papers' tests.

mod change;
mod logistic;
mod mean;
mod proportion;
mod ranks;

pub use change::{Change, Scale};
pub(crate) use logistic::{against_people, against_people_overall, contrast, logistic};
pub(crate) use mean::t_test;
pub use mean::{Correlation, Mean, linearized, pearson, quantile, welch_interval};
pub use proportion::Proportion;
pub(crate) use proportion::{Paired, binomial_test};
pub(crate) use ranks::{
    KruskalWallis, MannWhitney, SignedRank, auc, kruskal_wallis, mann_whitney, signed_rank,
};

/// A result, or the reason that the data give none.
pub type Estimate<T> = Result<T, String>;

/// The level of the tasks' own tests.
pub(crate) const ALPHA: f64 = 0.05;

/// The normal distribution's 97.5th percentile.
const Z: f64 = 1.959_963_984_540_054;

#[cfg(test)]
#[track_caller]
fn assert_close<const N: usize>(got: [f64; N], expected: [f64; N]) {
    let close = |(got, expected): (&f64, f64)| (got - expected).abs() <= 1e-6 * expected.abs();
    assert!(got.iter().zip(expected).all(close), "{got:?} is not {expected:?}");
}
