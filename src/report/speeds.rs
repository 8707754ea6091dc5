//! The page of speed records: every figure, and charts against depth, streams, precision and date.

use corvid_models::short_name;
use corvid_tasks::chart::{Axis, Chart, Group, Measurement, Panel, Plot, Point, Series};
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use serde::Serialize;

use super::plot::Figure;
use crate::records::speed::{Facet, Setup, Speed, SpeedRecord, Test, varying};

/// More dates than this would overlap under a chart.
const MOST_DATES: usize = 3;

#[derive(Serialize)]
pub struct SpeedPage {
    models: String,
    charts: Vec<(&'static str, Figure)>,
    records: Vec<RecordTable>,
}

#[derive(Serialize)]
struct RecordTable {
    title: String,
    circumstances: String,
    warnings: Vec<String>,
    /// Each row has a test's name, and then its cells.
    rows: Vec<(String, [String; 4])>,
}

/// One speed, with all that sets it apart.
struct Entry<'a> {
    /// The test, less its depth and its streams.
    test: String,
    facets: Vec<(Facet, String)>,
    /// The place of its record, in order of date.
    record: usize,
    speed: &'a Speed,
}

impl SpeedPage {
    pub fn new(records: &[SpeedRecord]) -> Self {
        let records = Vec::from_iter(records.iter().sorted_by_key(|own| &own.started));
        let entries = records.iter().enumerate().flat_map(|(place, &record)| {
            record.speeds().map(move |(setup, speed)| Entry::new(record, place, setup, speed))
        });
        let entries = Vec::from_iter(entries);
        let against = [
            (Facet::Depth, "depth"),
            (Facet::Streams, "streams"),
            (Facet::Precision, "precision"),
            (Facet::Date, "date"),
        ];
        let charts = against
            .into_iter()
            .filter_map(|(facet, name)| Some((name, Figure::draw(&chart(&entries, facet, name))?)));
        Self {
            models: records.iter().map(|own| model(own)).unique().join("; "),
            charts: charts.collect(),
            records: records.iter().rev().map(|own| RecordTable::new(own)).collect(),
        }
    }
}

/// A local model's folders stay out, since the page is made to be shared.
fn model(record: &SpeedRecord) -> String {
    let is_from_hub = record.revision.is_some();
    let names = record.model.split(" + ").enumerate();
    let mut names =
        names.map(|(at, name)| if is_from_hub && at == 0 { name } else { short_name(name) });
    names.join(" + ") + if record.random_weights { " (random weights)" } else { "" }
}

/// Lists a setup's circumstances, less the server's address.
fn shown(record: &SpeedRecord, setup: &Setup) -> Vec<(Facet, String)> {
    let facets = record.circumstances(setup).into_iter();
    let facets = facets.filter(|(facet, _)| ![Facet::Model, Facet::Server].contains(facet));
    [(Facet::Model, model(record))].into_iter().chain(facets).collect()
}

fn date(record: &SpeedRecord) -> Option<String> {
    record.started.as_ref().map(|time| format!("{time:.16}").replace('T', " "))
}

impl RecordTable {
    fn new(record: &SpeedRecord) -> Self {
        let swept = varying(record.sweep.iter().map(Setup::facets));
        let rows = record
            .speeds()
            .map(|(setup, speed)| (record.test_name(setup, speed, &swept), speed.cells()));
        let fixed = shown(record, &record.sweep[0]).into_iter().skip(1);
        let fixed = fixed.filter(|(facet, _)| !swept.contains(facet));
        Self {
            title: [model(record)]
                .into_iter()
                .chain(date(record).map(|own| own + " UTC"))
                .join(", "),
            circumstances: fixed.map(|(_, level)| level).join(" · "),
            warnings: record.warnings.clone(),
            rows: rows.collect(),
        }
    }
}

impl<'a> Entry<'a> {
    fn new(record: &SpeedRecord, place: usize, setup: &Setup, speed: &'a Speed) -> Self {
        let mut facets = shown(record, setup);
        // These two are expected to change over time, and so do not start another line.
        facets.retain(|(facet, _)| ![Facet::Weights, Facet::Version].contains(facet));
        facets.extend(date(record).map(|date| (Facet::Date, date)));
        let test = match speed.test {
            Test::Prefill { tokens, depth } => {
                facets.push((Facet::Depth, depth.to_string()));
                Test::Prefill { tokens, depth: 0 }.to_string()
            }
            Test::Decode { tokens, depth, streams } => {
                facets.push((Facet::Depth, depth.to_string()));
                facets.push((Facet::Streams, streams.to_string()));
                Test::Decode { tokens, depth: 0, streams: 1 }.to_string()
            }
            Test::Scoring { .. } => record.work(speed),
        };
        Self { test, facets, record: place, speed }
    }

    fn only(&self, keep: impl Fn(Facet) -> bool) -> Vec<(Facet, String)> {
        self.facets.iter().filter(|(facet, _)| keep(*facet)).cloned().collect()
    }
}

/// Joins the levels of those `facets` that are `told`.
fn label(facets: &[(Facet, String)], told: &[Facet]) -> String {
    let mut levels =
        facets.iter().filter(|(facet, _)| told.contains(facet)).map(|(facet, level)| match facet {
            Facet::Depth => format!("depth {level}"),
            Facet::Streams => format!("{level} at once"),
            _ => level.clone(),
        });
    levels.join(", ")
}

/// Gives each test a panel, with a series for each set of speeds that differ only `against` one facet.
fn chart(entries: &[Entry], against: Facet, name: &str) -> Chart {
    // Files of one model differ in their names as well as in their precision.
    let across = match against {
        Facet::Precision => vec![Facet::Model, Facet::Precision, Facet::Cache],
        _ => vec![against],
    };
    let told = varying(entries.iter().map(|entry| entry.only(|own| across.contains(&own))));
    let mut lines = IndexMap::<_, IndexMap<_, &Entry>>::new();
    for entry in entries {
        let Some((_, level)) = entry.facets.iter().find(|own| own.0 == against) else { continue };
        let level = match against {
            Facet::Date => (entry.record, level.clone()),
            Facet::Precision => (0, label(&entry.facets, &told)),
            _ => (level.parse().unwrap_or(0), level.clone()),
        };
        let series = entry.only(|own| own != Facet::Date && !across.contains(&own));
        lines.entry((&entry.test, series)).or_default().insert(level, entry);
    }
    lines.retain(|_, line| line.len() > 1);

    let told = varying(lines.keys().map(|(_, series)| series.clone()));
    let (mut names, mut panels) = (IndexSet::new(), Vec::new());
    for test in lines.keys().map(|(test, _)| test).unique() {
        let mut levels = IndexMap::<_, Vec<Point>>::new();
        for ((_, series), line) in lines.iter().filter(|((own, _), _)| own == test) {
            let who = Some(label(series, &told)).filter(|own| !own.is_empty());
            let who = who.unwrap_or("measured".into());
            let series = Series::Run(names.insert_full(who.clone()).0);
            for (level, Entry { speed, .. }) in line {
                let interval = Some([speed.spread.min, speed.spread.max]);
                let measurement = Measurement { value: speed.tokens_per_s, interval };
                let point = Point { who: who.clone(), series, measurement };
                levels.entry(level).or_default().push(point);
            }
        }
        levels.sort_by(|a, _, b, _| a.0.cmp(&b.0));
        let groups =
            levels.into_iter().map(|((_, name), points)| Group { name: name.clone(), points });
        panels.push(Panel::new(format!("{test}, by {name}"), plot(against, groups.collect())));
    }
    let which = match against {
        Facet::Date => "The records are evenly spaced, in order of date.",
        _ => "Where several records have the same test, the latest is shown.",
    };
    Chart::new(
        panels,
        &format!("A mark is the median of the repeats, and its bar their range. {which}"),
    )
}

fn plot(against: Facet, mut groups: Vec<Group>) -> Plot {
    let points = groups.iter().flat_map(|group| &group.points);
    let extent = points.flat_map(|point| point.measurement.extent()).chain([0.0]);
    let axis = Axis::spanning("Tokens a second", extent).precise();
    let factor = match against {
        Facet::Depth => "Tokens in the context",
        Facet::Streams => "Streams",
        Facet::Date => {
            let step = groups.len().div_ceil(MOST_DATES);
            let unnamed = groups.iter_mut().enumerate().filter(|(at, _)| at % step != step / 2);
            unnamed.for_each(|(_, group)| group.name.clear());
            "Date (UTC)"
        }
        _ => return Plot::Bars { axis, groups, chance: None },
    };
    Plot::Lines { factor: factor.into(), axis, groups, chance: None, narrow: false }
}
