//! A comparison as tables and sentences.

use indicatif::{HumanBytes, HumanCount};
use itertools::Itertools;

use super::Markup;
use crate::records::comparison::{
    Comparison, Divergence, Pair, Remedy, Side, Support, Unit, Verdict,
};

const SIDE: [&str; 7] = ["", "size", "memory", "speed-up", "same top", "KL", "KL p99"];
const PAIR: [&str; 7] = ["measure", "score", "change", "interval", "lost", "gained", "verdict"];

impl Comparison {
    pub fn text(&self, markup: Markup) -> String {
        let (model, names) = self.names();
        let tasks = Vec::from_iter(self.pairs.iter().map(|pair| &*pair.task).unique());
        let measure = |pair: &Pair| match tasks.len() {
            1 => pair.measure().into(),
            _ => format!("{}, {}", pair.task, pair.measure()),
        };
        let own_pairs =
            |side: &Side| Vec::from_iter(self.pairs.iter().filter(|pair| pair.other == side.label));

        let mut rows = Vec::new();
        for (index, (side, name)) in self.sides.iter().zip(&names).enumerate() {
            let mut lead = side.cells(name);
            let pairs = match index {
                0 => self.pairs.iter().unique_by(|pair| (&pair.task, &pair.metric)).collect(),
                _ => own_pairs(side),
            };
            for pair in pairs {
                let mut row = std::mem::replace(&mut lead, vec![String::new(); SIDE.len()]);
                row.push(measure(pair));
                row.extend(if index == 0 {
                    vec![pair.value(pair.base_value)]
                } else {
                    pair.cells()
                });
                row.resize(SIDE.len() + PAIR.len(), String::new());
                rows.push(row);
            }
        }
        let sizes = self
            .pairs
            .iter()
            .unique_by(|pair| &pair.task)
            .map(|pair| format!("{} (n = {})", pair.task, HumanCount(pair.n as u64)));
        let title = format!(
            "{} on {}",
            model.unwrap_or("Paired comparison"),
            Vec::from_iter(sizes).join(", ")
        );
        let header = SIDE.iter().chain(&PAIR).map(|&name| name.into()).collect();
        let bullet = if markup == Markup::Markdown { "- " } else { "" };
        let lines = |lines: &[String]| {
            lines.iter().map(|line| format!("{bullet}{}", markup.text(line))).join("\n")
        };
        let mut parts =
            vec![markup.text(&title), lines(&self.notes), markup.table(header, rows, 1)];
        parts.extend(self.text_table(markup, &names));
        parts.extend(self.gpu_table(markup, &names));

        let verdicts = self.sides.iter().zip(&names).skip(1).flat_map(|(side, name)| {
            let sentence = |pair| format!("{}: {}", measure(pair), in_words(pair, name, names[0]));
            Vec::from_iter(own_pairs(side).into_iter().map(sentence))
        });
        parts.push(lines(&Vec::from_iter(verdicts)));
        parts.push(lines(&Vec::from_iter(self.legend())));
        parts.into_iter().filter(|part| !part.is_empty()).join("\n\n")
    }

    /// Says how the speed-ups were measured, if there are any.
    pub fn speed_note(&self) -> Option<String> {
        let side = self.sides.iter().skip(1).find(|side| side.speed_up.is_some())?;
        let method = match side.speed_up_range {
            Some(_) => {
                "A speed-up is the median of rounds in which the sides were timed alternately, with their range."
            }
            None => {
                "A speed-up marked ~ is from one run of each side, so it includes whatever else the machine did then."
            }
        };
        Some(method.into())
    }

    /// Returns the model that all sides share, if any, and what sets each apart.
    fn names(&self) -> (Option<&str>, Vec<&str>) {
        let model = self.sides[0].label.rsplit_once(" at ").map(|(model, _)| model);
        let rests =
            self.sides.iter().map(|side| side.label.strip_prefix(model?)?.strip_prefix(" at "));
        match rests.collect() {
            Some(rests) => (model, rests),
            None => (None, self.sides.iter().map(|side| &*side.label).collect()),
        }
    }

    fn text_table(&self, markup: Markup, names: &[&str]) -> Option<String> {
        let header = [
            &format!("text, {} tokens", HumanCount(self.sides[0].text?.tokens as u64)),
            "perplexity",
        ];
        let rows = self.sides.iter().zip(names).filter_map(|(side, &name)| {
            let text = side.text?;
            Some(
                [vec![name.into(), format!("{:.3}", text.perplexity)], divergence(text.divergence)]
                    .concat(),
            )
        });
        Some(markup.table(
            header.iter().chain(&SIDE[4..]).map(|&name| name.into()).collect(),
            rows.collect(),
            1,
        ))
    }

    fn gpu_table(&self, markup: Markup, names: &[&str]) -> Option<String> {
        let rows = Vec::from_iter(self.sides.iter().zip(names).filter_map(|(side, &name)| {
            let energy = side.joules_per_token.map(|joules| format!("{joules:.4}"));
            Some(vec![
                name.into(),
                HumanBytes(side.gpu_peak_bytes? as u64).to_string(),
                energy.unwrap_or_default(),
            ])
        }));
        let header = ["", "GPU memory", "joules a token"].map(Into::into);
        (!rows.is_empty()).then(|| markup.table(header.into(), rows, 1))
    }

    fn legend(&self) -> impl Iterator<Item = String> {
        let over = |support| {
            self.sides
                .iter()
                .filter_map(|side| side.divergence)
                .find(|found| found.kl_over == support)
        };
        let vocabulary = over(Support::Vocabulary).map(|found| {
            format!("KL is in nats, over the whole vocabulary, at {} positions of the base's transcripts.", HumanCount(found.positions as u64))
        });
        let choices = over(Support::Choices).map(|_| {
            "A figure marked * is over each item's choices, not over the vocabulary.".into()
        });
        let interval = match self.pairs.iter().all(|pair| pair.ci95 == pair.verdict_interval) {
            true => "Each verdict rests on the 95% interval shown.",
            false => {
                "Each verdict rests on the interval shown. Together, a side's intervals hold with 95% confidence."
            }
        };
        [Some(interval.into()), self.speed_note(), vocabulary, choices].into_iter().flatten()
    }
}

impl Side {
    pub fn speed_up_text(&self) -> Option<String> {
        let ratio = self.speed_up?;
        Some(match self.speed_up_range {
            _ if ratio == 1.0 => "1.00x".into(),
            Some([low, high]) => format!("{ratio:.2}x ({low:.2} to {high:.2})"),
            None => format!("~{ratio:.2}x"),
        })
    }

    fn cells(&self, name: &str) -> Vec<String> {
        let size = |bytes: Option<usize>| bytes.map(|bytes| HumanBytes(bytes as u64).to_string());
        let speed_up = self.speed_up_text();
        let costs = [Some(name.into()), size(self.weight_bytes), size(self.peak_bytes), speed_up];
        [costs.map(Option::unwrap_or_default).into(), divergence(self.divergence)].concat()
    }
}

fn divergence(divergence: Option<Divergence>) -> Vec<String> {
    let Some(Divergence { kl, kl_p99, kl_over, top_agreement, .. }) = divergence else {
        return vec![String::new(); 3];
    };
    let mark = if kl_over == Support::Choices { "*" } else { "" };
    let nats = |kl: f64| {
        if kl == 0.0 || kl >= 1e-3 { format!("{kl:.4}{mark}") } else { format!("{kl:.1e}{mark}") }
    };
    vec![format!("{:.1}%{mark}", 100.0 * top_agreement), nats(kl), nats(kl_p99)]
}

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

    fn cells(&self) -> Vec<String> {
        let interval =
            self.verdict_interval.map(|ends| ends.map(|end| self.change(end)).join(" to "));
        let verdict = format!("{:?}", self.verdict).to_lowercase();
        let (lost, gained) = (self.lost.to_string(), self.gained.to_string());
        vec![
            self.value(self.other_value),
            self.change(self.delta),
            interval.unwrap_or_default(),
            lost,
            gained,
            verdict,
        ]
    }

    fn value(&self, value: f64) -> String {
        match self.unit {
            Unit::Share => format!("{:.1}%", 100.0 * value),
            Unit::Score => format!("{value:.2}"),
        }
    }

    fn change(&self, delta: f64) -> String {
        match self.unit {
            Unit::Share => format!("{:+.1}", 100.0 * delta),
            Unit::Score => format!("{delta:+.2}"),
        }
    }
}

fn in_words(pair: &Pair, side: &str, base: &str) -> String {
    let points = if pair.unit == Unit::Share { " points" } else { "" };
    let size = |delta: f64| format!("{}{points}", pair.change(delta.abs()).trim_start_matches('+'));
    match pair.verdict {
        Verdict::Worse => format!("{side} is worse than {base}, by {}.", size(pair.delta)),
        Verdict::Better => format!("{side} is better than {base}, by {}.", size(pair.delta)),
        Verdict::Same => format!("{side} is the same as {base}, within {}.", size(pair.margin)),
        Verdict::Inconclusive => {
            format!("{side} against {base} is inconclusive. {}", pair.advice().unwrap_or_default())
        }
    }
}
