//! A comparison of speed records, as a table.

use itertools::Itertools;

use super::Markup;
use super::speed::figure;
use crate::records::speed_comparison::{SpeedComparison, SpeedPair};

const LEGEND: &str = "Tokens/s are the geometric mean of the repeats. A side's intervals hold together, \
    at 95%. They come from the spread of the repeats, and so miss whatever else changed on the machine \
    between two records.";

impl SpeedComparison {
    pub fn text(&self, markup: Markup) -> String {
        let mut notes = Vec::new();
        for side in &self.sides[1..] {
            let lists = [
                ("differs from the base", &side.differences),
                ("has no pair with the base on", &side.missing),
            ];
            let lists = lists.into_iter().filter(|(_, list)| !list.is_empty());
            notes.extend(
                lists.map(|(what, list)| format!("{} {what}: {}.", side.label, list.join("; "))),
            );
        }
        if self.pairs.iter().any(|pair| pair.verdict_interval.is_none()) {
            notes.push("One repeat gives no interval; time both with more --repeats.".into());
        }
        let mut rows = Vec::new();
        for first in self.pairs.iter().unique_by(|pair| &pair.task) {
            let base = [first.task.as_str(), &figure(first.base_value), "", "", "base"];
            rows.push(base.map(String::from).into());
            let own = self.pairs.iter().filter(|pair| pair.task == first.task);
            rows.extend(own.map(|pair| pair.row(markup)));
        }
        let parts = [
            markup.paragraph(&format!("Compared with {}", self.sides[0].label)),
            markup.list(notes.into_iter().chain(self.notes.iter().cloned())),
            markup.fitted_table(&["test", "tokens/s", "change", "interval", "verdict"], rows),
            markup.paragraph(LEGEND),
        ];
        parts.into_iter().filter(|part| !part.is_empty()).join("\n\n")
    }
}

impl SpeedPair {
    fn row(&self, markup: Markup) -> Vec<String> {
        let percent = |change: f64| format!("{:+.1}%", 100.0 * change / self.base_value);
        vec![
            markup.indented(&self.other),
            figure(self.other_value),
            percent(self.delta),
            self.verdict_interval.map(|ends| ends.map(percent).join(" to ")).unwrap_or_default(),
            self.verdict.to_string(),
        ]
    }
}
