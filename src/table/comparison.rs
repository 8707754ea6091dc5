//! A comparison as tables: a row for each side, then the tasks, and last the recommendation.

use indicatif::{HumanBytes, HumanCount};
use itertools::Itertools;

use super::Markup;
use super::fit::numbered_if_long;
use crate::records::comparison::{Comparison, Divergence, Side, Support, Verdict};

/// Longer names would not leave room for the figures.
const NAME_WIDTH: usize = 30;

impl Comparison {
    pub fn text(&self, markup: Markup) -> String {
        let (names, key) = numbered_if_long(self.sides.iter().map(|side| &*side.name), NAME_WIDTH);
        let recommendation = self.recommendation.iter().flat_map(|own| own.text.iter().cloned());
        let parts = [
            markup.paragraph(&self.title()),
            markup.list(self.notes.iter().cloned()),
            self.side_table(markup, &names),
            markup.list(key),
            self.task_table(markup, &names),
            self.text_table(markup, &names).unwrap_or_default(),
            self.position_table(markup, &names),
            self.gpu_table(markup, &names).unwrap_or_default(),
            markup.list(self.legend()),
            markup.list(recommendation),
        ];
        parts.into_iter().filter(|part| !part.is_empty()).join("\n\n")
    }

    /// Says how the speed-ups were measured, if there are any.
    pub fn speed_note(&self) -> Option<String> {
        let side = self.sides.iter().skip(1).find(|side| side.speed_up.is_some())?;
        let method = match side.speed_up_range {
            Some(_) => {
                "A speed-up is the median of rounds in which the sides were timed alternately."
            }
            None => {
                "A speed-up marked ~ is from one run of each side, so it includes whatever else the machine did then."
            }
        };
        Some(method.into())
    }

    fn title(&self) -> String {
        let tasks = Vec::from_iter(self.pairs.iter().map(|pair| &*pair.task).unique());
        let tasks = match tasks.len() {
            0 => "a text".into(),
            1..=3 => tasks.join(", "),
            count => format!("{count} tasks"),
        };
        format!("Compared with {}, on {tasks}", self.sides[0].label)
    }

    fn side_table(&self, markup: Markup, names: &[String]) -> String {
        let rows = self.sides.iter().zip(names).map(|(side, name)| {
            let cells = [
                Some(name.clone()),
                side.weight_bytes.map(|bytes| HumanBytes(bytes as u64).to_string()),
                side.tokens_per_s.map(|rate| HumanCount(rate.round() as u64).to_string()),
                side.speed_up_text(),
                side.divergence.map(|own| own.marked(nats(own.kl))),
                Some(self.standing(side)),
            ];
            cells.map(Option::unwrap_or_default).into()
        });
        markup.fitted_table(&["side", "size", "tokens/s", "speed-up", "KL", "verdict"], rows)
    }

    /// Gives a side's verdict, and on how many of its measures that was found.
    fn standing(&self, side: &Side) -> String {
        let Some(verdict) = side.verdict else {
            return if side.label == self.sides[0].label { "base" } else { "" }.into();
        };
        let verdicts = Vec::from_iter(self.pairs_of(side).map(|pair| pair.verdict));
        match verdicts.iter().filter(|&&own| own == verdict).count() {
            0 if verdict == Verdict::Inconclusive => "incomplete".into(),
            count if count == verdicts.len() => verdict.to_string(),
            count => format!("{verdict} in {count} of {}", verdicts.len()),
        }
    }

    fn task_table(&self, markup: Markup, names: &[String]) -> String {
        let mut rows = Vec::new();
        for first in self.pairs.iter().unique_by(|pair| (&pair.task, &pair.metric)) {
            rows.push(first.base_row(format!("{}, {}", first.task, first.measure())));
            for (side, name) in self.sides.iter().zip(names) {
                let mut pairs = self.pairs_of(side);
                let pair = pairs.find(|own| own.task == first.task && own.metric == first.metric);
                rows.extend(pair.map(|pair| pair.row(markup.indented(name))));
            }
        }
        let header = ["measure", "n", "score", "change", "interval", "lost", "gained", "verdict"];
        markup.fitted_table(&header, rows)
    }

    fn text_table(&self, markup: Markup, names: &[String]) -> Option<String> {
        let title = format!("text, {} tokens", HumanCount(self.sides[0].text?.tokens as u64));
        let rows = self.sides.iter().zip(names).filter_map(|(side, name)| {
            let text = side.text?;
            let mut row = vec![name.clone(), format!("{:.3}", text.perplexity)];
            let cells = text.divergence.map(|own| {
                [format!("{:.1}%", 100.0 * own.top_agreement), nats(own.kl), nats(own.kl_p99)]
            });
            row.extend(cells.unwrap_or_default());
            Some(row)
        });
        Some(markup.fitted_table(&[&title, "perplexity", "same top", "KL", "KL p99"], rows))
    }

    fn position_table(&self, markup: Markup, names: &[String]) -> String {
        let starts = Vec::from_iter(self.band_starts().map(|first| first.to_string()));
        let header = ["KL from position"].into_iter().chain(starts.iter().map(String::as_str));
        let sides = self.sides.iter().zip(names).filter(|(own, _)| !own.kl_by_position.is_empty());
        let rows = sides.map(|(side, name)| {
            let kls = self.band_starts().map(|first| side.kl_from(first).map(nats));
            [name.clone()].into_iter().chain(kls.map(Option::unwrap_or_default)).collect()
        });
        markup.fitted_table(&Vec::from_iter(header), rows)
    }

    fn gpu_table(&self, markup: Markup, names: &[String]) -> Option<String> {
        let rows = Vec::from_iter(self.sides.iter().zip(names).filter_map(|(side, name)| {
            let energy = side.joules_per_token.map(|joules| format!("{joules:.4}"));
            let memory = HumanBytes(side.gpu_peak_bytes? as u64).to_string();
            Some(vec![name.clone(), memory, energy.unwrap_or_default()])
        }));
        (!rows.is_empty())
            .then(|| markup.fitted_table(&["side", "GPU memory", "joules a token"], rows))
    }

    fn legend(&self) -> impl Iterator<Item = String> {
        let over = |support| {
            let mut divergences = self.sides.iter().filter_map(|side| side.divergence);
            divergences.find(|found| found.kl_over == support)
        };
        let vocabulary = over(Support::Vocabulary).map(|found| {
            format!("KL is in nats, over the whole vocabulary, at {} positions of the base's transcripts.", HumanCount(found.positions as u64))
        });
        let choices = over(Support::Choices)
            .map(|_| "A KL marked * is over each item's choices, not over the vocabulary.".into());
        let interval = match self.pairs.iter().all(|pair| pair.ci95 == pair.verdict_interval) {
            true => "Each verdict rests on the 95% interval shown.",
            false => {
                "Each verdict rests on the interval shown. A side's intervals hold together, at 95%."
            }
        };
        let noise = self.sides.iter().find(|side| side.is_noise_floor).map(|side| {
            format!("The noise floor ({}) shows what rounding alone changes.", side.name)
        });
        [Some(interval.into()), self.speed_note(), vocabulary, choices, noise].into_iter().flatten()
    }
}

impl Side {
    pub fn speed_up_text(&self) -> Option<String> {
        let ratio = self.speed_up?;
        let mark = if self.speed_up_range.is_none() && ratio != 1.0 { "~" } else { "" };
        Some(format!("{mark}{ratio:.2}x"))
    }
}

impl Divergence {
    fn marked(self, figure: String) -> String {
        if self.kl_over == Support::Choices { figure + "*" } else { figure }
    }
}

pub fn nats(kl: f64) -> String {
    if kl == 0.0 || kl >= 1e-3 { format!("{kl:.4}") } else { format!("{kl:.1e}") }
}
