//! Means and correlations of measured values.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::Estimate;

/// Student's interval assumes normal values, and a few bounded or tied ones are far from that.
const VALUES_FOR_AN_INTERVAL: usize = 5;

/// A p value from the t distribution is not exact for such values either.
const VALUES_FOR_A_TEST: usize = 10;

/// A smaller standard error is only rounding.
const LEAST_SPREAD: f64 = 1e-12;

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Mean {
    pub value: f64,
    pub n: usize,
    /// The standard error, from the sample's standard deviation. It needs two values.
    pub sem: Option<f64>,
    /// Student's interval.
    pub ci95: Option<[f64; 2]>,
}

impl Mean {
    pub fn of(values: &[f64]) -> Option<Self> {
        let n = values.len();
        let value = values.iter().sum::<f64>() / n as f64;
        let spread = student(n.checked_sub(1)?).map(|student| {
            let squares: f64 = values.iter().map(|x| (x - value).powi(2)).sum();
            let sem = (squares / (n - 1) as f64 / n as f64).sqrt();
            let reach = student.inverse_cdf(0.975) * sem;
            (sem, [value - reach, value + reach])
        });
        let (sem, ci95) = spread.unzip();
        Some(Self { value, n, sem, ci95 })
    }

    /// Returns Student's interval, cut to the `limits` of what the values can be, if the sample can
    /// bear one.
    pub fn interval_within(&self, [lowest, highest]: [f64; 2]) -> Estimate<[f64; 2]> {
        match (self.ci95, self.sem) {
            _ if self.n < VALUES_FOR_AN_INTERVAL => {
                Err(format!("it needs {VALUES_FOR_AN_INTERVAL} values"))
            }
            (Some(ends), Some(LEAST_SPREAD..)) => Ok(ends.map(|end| end.clamp(lowest, highest))),
            _ => Err("all its values are equal".into()),
        }
    }
}

/// Returns Welch's interval for the second mean less the first. Each needs two values.
pub fn welch_interval([first, second]: [Mean; 2], alpha: f64) -> Option<[f64; 2]> {
    let (change, a, b) = (second.value - first.value, first.sem?.powi(2), second.sem?.powi(2));
    if (a + b).sqrt() < LEAST_SPREAD {
        return Some([change; 2]);
    }
    let df = (a + b).powi(2) / (a * a / (first.n - 1) as f64 + b * b / (second.n - 1) as f64);
    let reach = StudentsT::new(0.0, 1.0, df).ok()?.inverse_cdf(1.0 - alpha / 2.0) * (a + b).sqrt();
    Some([change - reach, change + reach])
}

/// Returns values whose mean is the ratio of the two sums, and whose standard error is that ratio's by
/// the delta method.
pub fn linearized(parts: Vec<[f64; 2]>) -> Vec<f64> {
    let [above, below] = [0, 1].map(|side| parts.iter().map(|own| own[side]).sum::<f64>());
    let (ratio, usual) = (above / below, below / parts.len() as f64);
    parts.into_iter().map(|[above, below]| ratio + (above - ratio * below) / usual).collect()
}

/// Interpolates between the two nearest values, as NumPy and R do. It needs at least one value.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = share * (sorted.len() - 1) as f64;
    let [below, above] = [place.floor(), place.ceil()].map(|index| sorted[index as usize]);
    below + (above - below) * place.fract()
}

#[derive(Debug, Serialize)]
pub struct TTest {
    pub t: f64,
    pub df: usize,
    pub p: f64,
}

/// Runs a two-sided one-sample t-test.
pub fn t_test(values: &[f64], expected: f64) -> Estimate<TTest> {
    if values.len() < VALUES_FOR_A_TEST {
        return Err(format!("it needs {VALUES_FOR_A_TEST} values, and has {}", values.len()));
    }
    let Some(Mean { value, n, sem: Some(sem @ LEAST_SPREAD..), .. }) = Mean::of(values) else {
        return Err("it needs two values that differ".into());
    };
    let t = (value - expected) / sem;
    Ok(TTest { t, df: n - 1, p: two_tails(t, n - 1) })
}

#[derive(Debug, Serialize)]
pub struct Correlation {
    pub r: f64,
    pub n: usize,
    pub df: usize,
    pub p: f64,
}

pub fn pearson(pairs: impl IntoIterator<Item = (f64, f64)>) -> Estimate<Correlation> {
    let (xs, ys): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    let n = xs.len();
    if n < VALUES_FOR_A_TEST {
        return Err(format!("it needs {VALUES_FOR_A_TEST} points, and there are {n}"));
    } else if [&xs, &ys].iter().any(|values| values.iter().all(|&value| value == values[0])) {
        return Err("one side has the same score everywhere".into());
    }
    let [xs, ys] = [xs, ys].map(|values| {
        let mean = values.iter().sum::<f64>() / n as f64;
        Vec::from_iter(values.iter().map(|value| value - mean))
    });
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let r = (dot(&xs, &ys) / (dot(&xs, &xs) * dot(&ys, &ys)).sqrt()).clamp(-1.0, 1.0);
    let df = n - 2;
    Ok(Correlation { r, n, df, p: two_tails(r * (df as f64 / (1.0 - r * r)).sqrt(), df) })
}

fn student(df: usize) -> Option<StudentsT> {
    StudentsT::new(0.0, 1.0, df as f64).ok()
}

fn two_tails(t: f64, df: usize) -> f64 {
    student(df).map_or(1.0, |student| 2.0 * student.sf(t.abs()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::assert_close;

    const XS: [f64; 10] = [1.0, 2.0, 4.0, 4.5, 7.0, 3.0, 2.5, 6.0, 0.5, 5.0];
    const YS: [f64; 10] = [0.5, 0.1, 0.9, 0.7, 0.8, 0.2, 0.4, 0.3, 0.6, 1.0];

    /// The expected values are from `scipy.stats.ttest_1samp(XS, 2)` and `pearsonr(XS, YS)`.
    #[test]
    fn tests_and_intervals_match_scipy() {
        assert_close(Mean::of(&XS).unwrap().ci95.unwrap(), [2.0282894, 5.0717106]);
        let TTest { t, p, .. } = t_test(&XS, 2.0).unwrap();
        assert_close([t, p], [2.3042119, 0.04667657]);
        let Correlation { r, p, .. } = pearson(XS.into_iter().zip(YS)).unwrap();
        assert_close([r, p], [0.3838597, 0.2734794]);
    }

    /// The expected ends are from `ttest_ind(XS, YS[:4], equal_var=False).confidence_interval(0.99)`.
    #[test]
    fn welchs_interval_matches_scipy() {
        let [xs, ys, one] = [&XS[..], &YS[..4], &YS[..1]].map(|own| Mean::of(own).unwrap());
        assert_close(welch_interval([ys, xs], 0.01).unwrap(), [0.80397646, 5.1960235]);
        assert!(welch_interval([one, xs], 0.01).is_none());
    }

    #[test]
    fn quantiles_match_numpy() {
        assert_close([0.5, 0.99, 1.0].map(|share| quantile(&XS, share)), [3.5, 6.91, 7.0]);
    }

    #[test]
    fn too_little_gives_a_reason() {
        assert!(Mean::of(&[]).is_none() && Mean::of(&[1.0]).unwrap().ci95.is_none());
        assert!(t_test(&[0.1; 10], 0.0).is_err() && t_test(&XS[1..], 0.0).is_err());
        assert!(pearson(XS.into_iter().zip(YS).skip(1)).is_err());
        let interval = |values: &[f64]| Mean::of(values).unwrap().interval_within([0.0, 1.0]);
        assert!(interval(&YS[..4]).is_err() && interval(&[0.1; 30]).is_err());
        assert_eq!(interval(&[1.0, 1.0, 1.0, 1.0, 0.5]).unwrap()[1], 1.0);
        assert!(pearson(XS.map(|x| (x, 0.1))).unwrap_err().contains("same score"));
        assert_eq!(pearson(XS.map(|x| (x, x))).unwrap().p, 0.0);
    }
}
