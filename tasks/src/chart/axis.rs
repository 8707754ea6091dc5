//! An axis with round ticks.

use crate::{Estimator, Measure, Range};

#[derive(Clone)]
pub struct Axis {
    pub label: String,
    low: f64,
    high: f64,
    step: f64,
    /// The axis's values are fractions, shown in percent.
    percent: bool,
    /// The ends and the step are those of the values' logarithms to base 10.
    logarithmic: bool,
    /// A value is written with four significant digits, however small it is.
    precise: bool,
}

impl Axis {
    pub fn new(label: &str, [low, high]: [f64; 2], step: f64) -> Self {
        Self {
            label: label.into(),
            low,
            high,
            step,
            percent: false,
            logarithmic: false,
            precise: false,
        }
    }

    pub fn percent(label: &str) -> Self {
        Self::new(label, [0.0, 1.0], 0.25).in_percent()
    }

    /// Makes the shortest axis that holds the values in about four steps.
    pub fn spanning(label: &str, values: impl IntoIterator<Item = f64>) -> Self {
        let finite = values.into_iter().filter(|value| value.abs() < 1e15);
        let ends = finite.map(|value| [value; 2]).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]);
        let [low, high] = match ends.unwrap_or([0.0, 1.0]) {
            [low, high] if high - low < 1e-6 * high.abs().max(1.0) => {
                [low, low + (0.1 * low.abs()).max(0.01)]
            }
            ends => ends,
        };
        let least = (high - low) / 5.0;
        let power = 10f64.powf(least.log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
        let step = steps.into_iter().find(|&step| step >= least * 0.999).unwrap_or(10.0 * power);
        let ends = [(low / step + 1e-9).floor(), (high / step - 1e-9).ceil()];
        Self::new(label, ends.map(|steps| steps * step), step)
    }

    /// Makes an axis of powers of ten that holds two positive values.
    pub fn logarithmic(label: &str, [low, high]: [f64; 2]) -> Self {
        let [low, high] = [low.log10().floor(), high.log10().ceil()];
        let step = ((high - low) / 6.0).ceil().max(1.0);
        Self { logarithmic: true, ..Self::new(label, [low, high], step) }
    }

    /// Makes an axis that holds the values, as far as the measure can go, and its usual range.
    pub fn for_measure(measure: &Measure, values: impl IntoIterator<Item = f64>) -> Self {
        let [low, high] = measure.range.limits();
        let values = values.into_iter().map(|value| value.clamp(low, high));
        match (measure.range, measure.estimator) {
            (Range::Fraction, Estimator::Share(_)) => Self::percent("Accuracy"),
            (Range::Fraction, _) => Self::new(measure.label, [low, high], 0.25),
            (Range::Count, _) => Self::spanning(measure.label, values.chain([0.0, 1.0])),
            (Range::Rank(_), _) => {
                // The axis always reaches chance, which is the middle rank.
                let worst = values.fold((low + high) / 2.0, f64::max).ceil();
                Self::new("Rank of the answer (1 is best)", [low, worst], 1.0)
            }
            (Range::Score { usual, .. }, _) => Self::spanning(measure.label, values.chain(usual)),
        }
    }

    pub fn in_percent(self) -> Self {
        Self { percent: true, ..self }
    }

    pub fn precise(self) -> Self {
        Self { precise: true, ..self }
    }

    /// Returns the value's position, from 0 at the low end to 1 at the high one. Values beyond an
    /// end stop there.
    pub fn share(&self, value: f64) -> f64 {
        let value = if self.logarithmic { value.log10() } else { value };
        let share = (value - self.low) / (self.high - self.low);
        if share.is_nan() { 0.0 } else { share.clamp(0.0, 1.0) }
    }

    pub fn ticks(&self) -> Vec<(f64, String)> {
        let [first, last] = [(self.low / self.step - 1e-9).ceil(), self.high / self.step + 1e-9];
        let scale = if self.percent { 100.0 } else { 1.0 };
        let is_whole = |&places: &usize| {
            let shifted = self.step * scale * 10f64.powi(places as i32);
            shifted > 0.5 && (shifted - shifted.round()).abs() < 1e-6
        };
        let places = (0..8).find(is_whole).unwrap_or(8);
        let values = (first as i64..=last.floor() as i64).map(|steps| steps as f64 * self.step);
        let tick = |value: f64| match (self.logarithmic, 10f64.powf(value)) {
            (false, _) => (value, self.write(value, places)),
            (true, power) if value.abs() > 3.0 => (power, format!("1e{}", self.write(value, 0))),
            (true, power) => (power, self.write(power, (-value).max(0.0) as usize)),
        };
        values.map(tick).collect()
    }

    pub fn text(&self, value: f64) -> String {
        let places = match self.percent {
            true => 0,
            false if self.precise && value > 0.0 => (3.0 - value.log10().floor()).max(0.0) as usize,
            false => 2,
        };
        self.write(value, places)
    }

    fn write(&self, value: f64, places: usize) -> String {
        let (scale, sign) = if self.percent { (100.0, "%") } else { (1.0, "") };
        format!("{:.places$}{sign}", value * scale).replace('-', "−")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks(axis: Axis) -> String {
        Vec::from_iter(axis.ticks().into_iter().map(|(_, text)| text)).join(" ")
    }

    #[test]
    fn ticks_are_round_and_hold_any_values() {
        assert_eq!(ticks(Axis::percent("")), "0% 25% 50% 75% 100%");
        assert_eq!(ticks(Axis::spanning("", [-0.3, 3.53])), "−1 0 1 2 3 4");
        assert_eq!(ticks(Axis::spanning("", [0.41, 0.47]).in_percent()), "40% 42% 44% 46% 48%");
        assert_eq!(ticks(Axis::spanning("", [50.0, f64::NAN])), "50 51 52 53 54 55");
        assert_eq!(ticks(Axis::spanning("", [f64::INFINITY])), "0.0 0.2 0.4 0.6 0.8 1.0");
    }

    #[test]
    fn a_logarithmic_axis_spaces_powers_of_ten_evenly() {
        let axis = Axis::logarithmic("", [0.0003, 0.7]).precise();
        assert_eq!((axis.share(0.01), axis.text(0.002_612_3)), (0.5, "0.002612".into()));
        assert_eq!(ticks(axis), "1e−4 0.001 0.01 0.1 1");
    }
}
