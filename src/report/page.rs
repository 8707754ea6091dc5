//! Fills the page's template.

use anyhow::Result;
use itertools::Itertools;
use minijinja::{Environment, context};

use super::board::Board;
use super::charts::{self, Section};
use super::cohort::Cohort;
use super::comparison::Changes;
use super::entrant::Entrant;
use super::facts::Facts;
use super::plot::escape;
use super::trials;
use crate::compare::Comparison;

const TEMPLATES: [(&str, &str); 4] = [
    ("page.html", include_str!("assets/page.html")),
    ("scores.html", include_str!("assets/scores.html")),
    ("comparison.html", include_str!("assets/comparison.html")),
    ("figure.html", include_str!("assets/figure.html")),
];
const STYLE: &str = include_str!("assets/page.css");
const SCRIPTS: [&str; 2] = [include_str!("assets/trials.js"), include_str!("assets/figures.js")];

pub fn render(entrants: &[Entrant], comparison: Option<&Comparison>) -> Result<String> {
    let cohorts = Cohort::all(entrants);
    let tasks = cohorts.iter().unique_by(|cohort| &cohort.info().name).count();
    let credits = cohorts.iter().map(|cohort| cohort.info().credit);
    let values = context! {
        runs => Vec::from_iter(entrants.iter().map(Facts::new)),
        changes => comparison.map(|comparison| Changes::new(comparison, entrants, &cohorts)),
        boards => Vec::from_iter(cohorts.iter().map(Board::new)),
        unlike_items => tasks < cohorts.len(),
        sections => Vec::from_iter(cohorts.iter().map(Section::new)),
        variants => charts::across_variants(entrants, &cohorts),
        credits => Vec::from_iter(credits.filter(|credit| !credit.is_empty()).unique()),
        trials => trials::pack(entrants)?,
        style => STYLE,
        scripts => SCRIPTS,
        version => env!("CARGO_PKG_VERSION"),
    };

    let mut templates = Environment::new();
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
    Ok(templates.get_template("page.html")?.render(values)?)
}
