//! Fills the page's template.

use anyhow::Result;
use itertools::Itertools;
use minijinja::{Environment, Value, context};

use super::comparison::Changes;
use super::flips::AllFlips;
use super::plot::escape;
use super::reported_run::ReportedRun;
use super::run_details::RunDetails;
use super::scoreboard::Scoreboard;
use super::sections::{FamilySection, Section};
use super::speeds::SpeedPage;
use super::task_results::TaskResults;
use super::{notices, trials};
use crate::records::comparison::Comparison;
use crate::records::speed::SpeedRecord;

const TEMPLATES: [(&str, &str); 6] = [
    ("head.html", include_str!("assets/head.html")),
    ("speeds.html", include_str!("assets/speeds.html")),
    ("page.html", include_str!("assets/page.html")),
    ("scores.html", include_str!("assets/scores.html")),
    ("comparison.html", include_str!("assets/comparison.html")),
    ("figure.html", include_str!("assets/figure.html")),
];
const STYLE: &str = include_str!("assets/page.css");
const FIGURES_SCRIPT: &str = include_str!("assets/figures.js");
const SCRIPTS: [&str; 2] = [
    concat!(
        include_str!("assets/trial_data.js"),
        include_str!("assets/trial_view.js"),
        include_str!("assets/trial_filters.js"),
        include_str!("assets/trials.js"),
    ),
    FIGURES_SCRIPT,
];

pub fn render(runs: &[ReportedRun], comparison: Option<&Comparison>) -> Result<String> {
    let results = TaskResults::all(runs);
    let tasks = results.iter().unique_by(|own| &own.cohort.info().name).count();
    let credits = results.iter().map(|own| own.cohort.info().credit);
    let flips = AllFlips::new(runs, comparison);
    let values = context! {
        models => runs.iter().map(ReportedRun::signature).join("; "),
        runs => Vec::from_iter(runs.iter().map(RunDetails::new)),
        notices => notices::of(runs, comparison),
        changes => comparison.map(|comparison| Changes::new(comparison, runs, &results, &flips)),
        boards => Vec::from_iter(results.iter().map(|own| Scoreboard::new(own, runs))),
        unlike_items => tasks < results.len(),
        sections => Vec::from_iter(results.iter().map(Section::new)),
        families => FamilySection::all(runs, &results),
        credits => Vec::from_iter(credits.filter(|credit| !credit.is_empty()).unique()),
        trials => trials::pack(runs, &flips)?,
        scripts => SCRIPTS,
    };
    fill("page.html", values)
}

pub fn render_speeds(records: &[SpeedRecord]) -> Result<String> {
    fill("speeds.html", context! { page => SpeedPage::new(records), script => FIGURES_SCRIPT })
}

fn fill(template: &str, values: Value) -> Result<String> {
    let mut templates = Environment::new();
    templates.add_global("style", STYLE);
    templates.add_global("version", env!("CARGO_PKG_VERSION"));
    templates.set_trim_blocks(true);
    templates.set_lstrip_blocks(true);
    // The default would also escape each `/` of a task's name, and let control characters through.
    templates.set_formatter(|out, _, value| {
        match value.as_str() {
            Some(markup) if value.is_safe() => out.write_str(markup),
            _ if value.is_none() => Ok(()),
            _ => out.write_str(&escape(&value.to_string())),
        }
        .map_err(Into::into)
    });
    for (name, source) in TEMPLATES {
        templates.add_template(name, source)?;
    }
    Ok(templates.get_template(template)?.render(values)?)
}
