//! Means and correlations of measured values.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::Estimate;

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
    let Some(Mean { value, n, sem: Some(sem @ f64::EPSILON..), .. }) = Mean::of(values) else {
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
    if n < 5 {
        return Err(format!("it needs 5 points, and there are {n}"));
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

    const XS: [f64; 6] = [1.0, 2.0, 4.0, 4.5, 7.0, 3.0];
    const YS: [f64; 6] = [0.5, 0.1, 0.9, 0.7, 0.8, 0.2];

    /// The expected values are from `scipy.stats.ttest_1samp(XS, 2)` and `pearsonr(XS, YS)`.
    #[test]
    fn tests_and_intervals_match_scipy() {
        assert_close(Mean::of(&XS).unwrap().ci95.unwrap(), [1.3716202, 5.7950464]);
        let TTest { t, p, .. } = t_test(&XS, 2.0).unwrap();
        assert_close([t, p], [1.8402423, 0.12510862]);
        let Correlation { r, p, .. } = pearson(XS.into_iter().zip(YS)).unwrap();
        assert_close([r, p], [0.6343993, 0.176062]);
    }

    #[test]
    fn quantiles_match_numpy() {
        assert_close([0.5, 0.99, 1.0].map(|share| quantile(&XS, share)), [3.5, 6.875, 7.0]);
    }

    #[test]
    fn too_little_gives_a_reason() {
        assert!(Mean::of(&[]).is_none() && Mean::of(&[1.0]).unwrap().ci95.is_none());
        assert!(t_test(&[1.0, 1.0], 0.0).is_err());
        assert!(pearson(XS.map(|x| (x, 0.1))).unwrap_err().contains("same score"));
        assert_eq!(pearson(XS.map(|x| (x, x))).unwrap().p, 0.0);
    }
}
