//! What mixes of tensor types lose, as tables.

use std::collections::BTreeMap;

use indicatif::HumanBytes;
use itertools::Itertools;

use super::Markup;
use crate::records::mixes::{
    Loss, Quantization, SampleRecord, StockRival, TensorGroup, TensorLosses,
};

const LOSS_HEADER: [&str; 3] = ["KL", "95% interval", "same top"];

impl Loss {
    fn cells(&self) -> [String; 3] {
        let interval = self.ci95.map(|[low, high]| format!("{low:.5} to {high:.5}"));
        let agreement = format!("{:.1}%", 100.0 * self.top_agreement);
        [format!("{:.5}", self.kl), interval.unwrap_or_default(), agreement]
    }
}

impl SampleRecord {
    fn text(&self) -> String {
        format!("{} tokens of {}", self.positions, self.source)
    }
}

impl TensorLosses {
    pub fn text(&self, markup: Markup) -> String {
        let Self { model, base, precision, sample, total, kinds, bands, .. } = self;
        let title = format!("{model} at {precision} against {base}, on {}", sample.text());
        let table = |name: &str, groups: Vec<&TensorGroup>| {
            let header = [name, "types", "saves", "KL", "share", "KL per GiB", "same top"];
            let rows = groups.into_iter().map(|group| group.row(total.loss.kl));
            markup.table(header.map(String::from).into(), rows.collect(), 2)
        };
        [
            markup.text(&title),
            table("kind", kinds.iter().chain([total]).collect()),
            table("layers", bands.iter().collect()),
            "Each row is quantized alone, so the shares need not sum to 100%.".into(),
        ]
        .join("\n\n")
    }
}

impl TensorGroup {
    fn row(&self, total_kl: f64) -> Vec<String> {
        let sign = if self.bytes_saved < 0 { "-" } else { "" };
        let [kl, _, agreement] = self.loss.cells();
        let share = (total_kl > 0.0).then(|| format!("{:.0}%", 100.0 * self.loss.kl / total_kl));
        vec![
            self.name.clone(),
            self.types.keys().join(", "),
            format!("{sign}{}", HumanBytes(self.bytes_saved.unsigned_abs())),
            kl,
            share.unwrap_or_default(),
            self.kl_per_gib_saved.map(|rate| format!("{rate:.3}")).unwrap_or_default(),
            agreement,
        ]
    }
}

impl Quantization {
    pub fn text(&self, markup: Markup) -> String {
        let Self { out, bytes, mix, kinds, .. } = self;
        let what = match &self.searched_on {
            Some(sample) => format!("the best mix found on {}", sample.text()),
            None => mix.clone(),
        };
        let title = format!("{out} holds {what}: {} ({bytes} bytes).", HumanBytes(*bytes as u64));
        let rows = kinds.iter().map(|(kind, types)| vec![kind.clone(), counted(types)]);
        let types = markup.table(vec!["kind".into(), "types".into()], rows.collect(), 2);
        let mut parts = vec![markup.text(&title), types];
        if let Some((sample, loss)) = self.measured_on.as_ref().zip(self.loss) {
            let rival = self.nearest_stock.iter().map(|own| (&own.mix, own.bytes, own.loss));
            let rows = [(mix, *bytes, loss)].into_iter().chain(rival).map(|(mix, bytes, loss)| {
                [&[mix.clone(), HumanBytes(bytes as u64).to_string()], &loss.cells()[..]].concat()
            });
            let header = ["mix", "size"].into_iter().chain(LOSS_HEADER).map(String::from);
            let unseen =
                if self.searched_on.is_some() { " that the search did not see" } else { "" };
            parts.push(markup.text(&format!("On {}{unseen}:", sample.text())));
            parts.push(markup.table(header.collect(), rows.collect(), 1));
        }
        parts.extend(self.nearest_stock.as_ref().and_then(StockRival::conclusion));
        parts.join("\n\n")
    }
}

impl StockRival {
    fn conclusion(&self) -> Option<String> {
        let (change, mix) = (100.0 * (self.kl_ratio? - 1.0), &self.mix);
        let interval = match self.kl_ratio_ci95.map(|ends| ends.map(|end| 100.0 * (end - 1.0))) {
            Some([low, high]) => format!("the change's 95% interval is {low:+.1}% to {high:+.1}%"),
            None => "there are too few windows or items for an interval".into(),
        };
        let direction = if change > 0.0 { "more" } else { "less" };
        Some(format!("That is {:.1}% {direction} KL than {mix}; {interval}.", change.abs()))
    }
}

fn counted(types: &BTreeMap<String, usize>) -> String {
    types.iter().map(|(name, count)| format!("{count} {name}")).join(", ")
}
