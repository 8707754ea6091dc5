//! One measure on two sides, as a row and as advice.

use indicatif::HumanCount;

use crate::records::comparison::{Pair, Remedy, Unit, Verdict};

/// A broken model's perplexity can have dozens of digits.
const LARGEST_IN_FULL: f64 = 1e4;

impl Pair {
    /// Says what would settle an inconclusive verdict.
    pub fn advice(&self) -> Option<String> {
        let sample = self.n_to_settle.map(|n| {
            let [needed, has] = [n, self.n].map(|count| HumanCount(count as u64));
            format!("A sample of about {needed} would settle it, where this one has {has}")
        });
        Some(match (self.remedy, sample) {
            (Some(Remedy::MoreEpisodes { limit }), sample) => {
                let sample = sample.unwrap_or("It needs more episodes".into());
                format!("{sample}; run the sides with --limit {limit}.")
            }
            (Some(Remedy::MissingScores), _) => format!(
                "It depends on the {} items that only one side has a score for; mend what failed, and run that side again.",
                self.one_sided
            ),
            (Some(Remedy::WiderMargin { points }), _) => format!(
                "The task has too few items to settle it at this margin; the sides are the same within --margin {points}."
            ),
            (None, _) if self.verdict != Verdict::Inconclusive => return None,
            (None, sample) => sample.unwrap_or("These items cannot settle it".into()) + ".",
        })
    }

    pub fn measure(&self) -> &str {
        self.label.as_ref().unwrap_or(&self.metric)
    }

    pub(super) fn base_row(&self, name: String) -> Vec<String> {
        let mut row = vec![name, String::new(), self.value(self.base_value)];
        row.resize(7, String::new());
        row.push("base".into());
        row
    }

    pub(super) fn row(&self, name: String) -> Vec<String> {
        let interval =
            self.verdict_interval.map(|ends| ends.map(|end| self.change(end)).join(" to "));
        vec![
            name,
            HumanCount(self.n as u64).to_string(),
            self.value(self.other_value),
            self.change(self.delta),
            interval.unwrap_or_default(),
            self.lost.to_string(),
            self.gained.to_string(),
            self.verdict.to_string(),
        ]
    }

    fn value(&self, value: f64) -> String {
        match self.unit {
            Unit::Share => format!("{:.1}%", 100.0 * value),
            Unit::Score => self.change(value).trim_start_matches('+').into(),
        }
    }

    fn change(&self, delta: f64) -> String {
        match self.unit {
            Unit::Share => format!("{:+.1}", 100.0 * delta),
            Unit::Score if delta.abs() < LARGEST_IN_FULL => format!("{delta:+.2}"),
            Unit::Score => format!("{delta:+.2e}"),
        }
    }
}
