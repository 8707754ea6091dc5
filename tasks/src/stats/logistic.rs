//! Logistic regression by maximum likelihood, with Wald's tests.
//!
//! Trials that share their predictors may come as one count. The fit is the same, so a published
//! table of counts stands in for people's trials.

use serde::Serialize;
use statrs::function::erf::erfc;

use super::{Estimate, Proportion, Z};
use crate::Named;

/// This is the usual rule of thumb.
const TRIALS_PER_COEFFICIENT: usize = 10;

/// Newton's steps end well within this many, unless a coefficient is on its way to infinity.
const MAX_STEPS: usize = 25;

#[derive(Serialize)]
pub struct Regression {
    pub n: usize,
    pub deviance: f64,
    /// The terms, with the intercept first.
    pub terms: Named<Term>,
}

#[derive(Serialize)]
pub struct Term {
    pub coef: f64,
    pub se: f64,
    pub z: f64,
    pub p: f64,
    pub odds_ratio: f64,
    /// The 95% interval of the odds ratio.
    pub ci95: [f64; 2],
}

/// The predictors, with a 1 for the intercept first, and the trials that had them.
type Cell = (Vec<f64>, Proportion);

/// Fits a logistic regression, to which an intercept is added.
pub fn logistic<const N: usize>(
    names: [&str; N],
    cells: impl IntoIterator<Item = ([f64; N], Proportion)>,
) -> Estimate<Regression> {
    let cells =
        Vec::from_iter(cells.into_iter().map(|(x, share)| ([&[1.0], &x[..]].concat(), share)));
    let n = cells.iter().map(|(_, share)| share.trials).sum();
    enough(n, N + 1)?;
    let (coefs, covariance) = fit(&cells, N + 1)?;
    let log_likelihood = cells.iter().map(|(x, Proportion { successes, trials })| {
        let odds = dot(x, &coefs);
        *successes as f64 * odds - *trials as f64 * odds.exp().ln_1p()
    });
    let terms = ["intercept"].into_iter().chain(names).enumerate().map(|(index, name)| {
        let (coef, se) = (coefs[index], covariance[index][index].sqrt());
        let z = coef / se;
        let (p, ci95) = (erfc(z.abs() / 2f64.sqrt()), [-Z, Z].map(|z| (coef + z * se).exp()));
        (name.into(), Term { coef, se, z, p, odds_ratio: coef.exp(), ci95 })
    });
    Ok(Regression {
        n,
        deviance: -2.0 * log_likelihood.sum::<f64>(),
        terms: Named(terms.collect()),
    })
}

/// Fits the papers' comparison: on one numeric factor and on `model`, which is 0 for people. The
/// first fit has their product too, so its `model` is the contrast where the factor is 0.
pub fn against_people(
    factor: &str,
    people: &[(f64, Proportion)],
    model: &[(f64, Proportion)],
) -> [Estimate<Regression>; 2] {
    let own_trials = || enough(model.iter().map(|(_, share)| share.trials).sum(), 2);
    let cells = || {
        let sides = [(0.0, people), (1.0, model)].into_iter();
        sides.flat_map(|(side, cells)| cells.iter().map(move |&(x, share)| (x, side, share)))
    };
    let product = format!("{factor}:model");
    let crossed = cells().map(|(x, side, share)| ([x, side, x * side], share));
    let additive = cells().map(|(x, side, share)| ([x, side], share));
    [
        own_trials().and_then(|()| logistic([factor, "model", &product], crossed)),
        own_trials().and_then(|()| logistic([factor, "model"], additive)),
    ]
}

/// Fits the comparison on `model` alone.
pub fn against_people_overall(people: Proportion, model: Proportion) -> Estimate<Regression> {
    enough(model.trials, 2)?;
    logistic(["model"], [([0.0], people), ([1.0], model)])
}

/// Compares two groups' odds, on one predictor that is 0 for `base`. Each group needs trials of its
/// own.
pub fn contrast(name: &str, base: Proportion, other: Proportion) -> Estimate<Regression> {
    enough(base.trials.min(other.trials), 1)?;
    logistic([name], [([0.0], base), ([1.0], other)])
}

fn enough(trials: usize, coefficients: usize) -> Estimate<()> {
    let needed = TRIALS_PER_COEFFICIENT * coefficients;
    if trials < needed {
        Err(format!("too few trials: {trials}, where it needs {needed}"))
    } else {
        Ok(())
    }
}

/// Returns the coefficients and their covariance.
fn fit(cells: &[Cell], size: usize) -> Estimate<(Vec<f64>, Vec<Vec<f64>>)> {
    let mut coefs = vec![0.0; size];
    for step in 0..MAX_STEPS {
        let (mut gradient, mut information) = (vec![0.0; size], vec![vec![0.0; size]; size]);
        for (x, share) in cells {
            let (p, trials) = (1.0 / (1.0 + (-dot(x, &coefs)).exp()), share.trials as f64);
            add(&mut gradient, x, share.successes as f64 - trials * p);
            for (row, x_row) in information.iter_mut().zip(x) {
                add(row, x, x_row * trials * p * (1.0 - p));
            }
        }
        let covariance = match invert(information) {
            Some(covariance) => covariance,
            None if step == 0 => return Err("a predictor does not vary in these trials".into()),
            None => break,
        };
        let change = Vec::from_iter(covariance.iter().map(|row| dot(row, &gradient)));
        if change.iter().all(|change| change.abs() < 1e-9) {
            return Ok((coefs, covariance));
        }
        add(&mut coefs, &change, 1.0);
    }
    Err("separation: some condition is always right or always wrong, so an odds ratio has no finite estimate".into())
}

/// Inverts by Gauss-Jordan elimination, which needs no pivoting in a positive definite matrix.
fn invert(mut matrix: Vec<Vec<f64>>) -> Option<Vec<Vec<f64>>> {
    let scale = (0..matrix.len()).map(|i| matrix[i][i]).fold(0.0, f64::max);
    for index in 0..matrix.len() {
        let pivot = std::mem::replace(&mut matrix[index][index], 1.0);
        if pivot <= 1e-11 * scale {
            return None;
        }
        let lead = Vec::from_iter(matrix[index].iter().map(|value| value / pivot));
        for row in &mut matrix {
            let factor = std::mem::take(&mut row[index]);
            add(row, &lead, -factor);
        }
        matrix[index] = lead;
    }
    Some(matrix)
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(sum: &mut [f64], values: &[f64], factor: f64) {
    sum.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::assert_close;

    fn two_groups(a: (usize, usize), b: (usize, usize)) -> Estimate<Regression> {
        logistic(["b"], [([0.0], Proportion::new(a.0, a.1)), ([1.0], Proportion::new(b.0, b.1))])
    }

    /// The expected values are statsmodels' fit of people and GPT-3 on the story analogies, trial
    /// by trial.
    #[test]
    fn counts_give_the_fit_of_their_trials() {
        let fit = two_groups((845, 972), (51, 72)).unwrap();
        let Term { coef, se, p, ci95: [low, high], .. } = fit.terms.0[1].1;
        let expected = [840.489, -1.007846, 0.2761962, 0.0002632393, 0.2124219, 0.6271862];
        assert_close([fit.deviance, coef, se, p, low, high], expected);
    }

    #[test]
    fn a_rare_outcome_is_not_taken_for_separation() {
        let fit = two_groups((1, 100_000), (99_999, 100_000)).unwrap();
        assert_close([fit.terms.0[1].1.odds_ratio], [99_999.0 * 99_999.0]);
    }

    #[test]
    fn a_large_group_does_not_make_up_for_a_tiny_one() {
        let against =
            |trials| contrast("b", Proportion::new(500, 1000), Proportion::new(2, trials));
        assert!(against(9).err().unwrap().contains("too few"));
        assert_close([against(10).unwrap().terms.0[1].1.odds_ratio], [0.25]);
    }

    #[test]
    fn data_with_no_estimate_give_a_reason() {
        for (a, b, reason) in [
            ((20, 40), (0, 40), "separation"),
            ((40, 40), (40, 40), "separation"),
            ((0, 40), (40, 40), "separation"),
            ((20, 40), (0, 0), "does not vary"),
            ((2, 5), (3, 5), "too few"),
        ] {
            assert!(two_groups(a, b).err().unwrap().contains(reason), "{a:?} {b:?}");
        }
    }
}
