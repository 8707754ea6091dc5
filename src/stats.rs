//! Estimates and their intervals.

/// The normal distribution's 97.5th percentile.
const Z: f64 = 1.959_963_984_540_054;

/// Successes among at least one trial.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Proportion {
    pub successes: usize,
    pub trials: usize,
}

impl Proportion {
    pub fn record(&mut self, success: bool) {
        self.successes += usize::from(success);
        self.trials += 1;
    }

    pub fn value(self) -> f64 {
        self.successes as f64 / self.trials as f64
    }

    /// Wilson's 95% interval, which stays honest with few trials and at 0 and 1.
    pub fn wilson(self) -> [f64; 2] {
        let (p, n) = (self.value(), self.trials as f64);
        let reach = Z * (p * (1.0 - p) / n + (Z / (2.0 * n)).powi(2)).sqrt();
        let [low, high] =
            [-reach, reach].map(|reach| (p + Z * Z / (2.0 * n) + reach) / (1.0 + Z * Z / n));
        // Rounding must not leave the estimate outside its own interval.
        [low.clamp(0.0, p), high.clamp(p, 1.0)]
    }

    /// Wald's 95% interval, which the papers print.
    pub fn wald(self) -> [f64; 2] {
        let p = self.value();
        let reach = Z * (p * (1.0 - p) / self.trials as f64).sqrt();
        [(p - reach).max(0.0), (p + reach).min(1.0)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_close(got: [f64; 2], expected: [f64; 2]) {
        assert!(
            (got[0] - expected[0]).abs() < 1e-7 && (got[1] - expected[1]).abs() < 1e-7,
            "{got:?}"
        );
    }

    /// From `scipy.stats.binomtest(k, n).proportion_ci(method="wilson")`.
    #[test]
    fn wilson_matches_scipy() {
        assert_close(Proportion { successes: 978, trials: 1216 }.wilson(), [0.7810326, 0.82560361]);
        assert_close(Proportion { successes: 0, trials: 4 }.wilson(), [0.0, 0.48989084]);
        assert_close(Proportion { successes: 12, trials: 12 }.wilson(), [0.75750599, 1.0]);
    }

    /// GPT-3's free answers in the data of Webb, Holyoak and Lu (2023).
    #[test]
    fn wald_matches_the_paper() {
        assert_close(Proportion { successes: 978, trials: 1216 }.wald(), [0.7819763, 0.8265764]);
        assert_close(Proportion { successes: 39, trials: 40 }.wald(), [0.9266173, 1.0]);
    }
}
