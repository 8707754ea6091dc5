//! Which charts each task gets: those of its paper, or else a breakdown by its conditions.

mod analogies;
mod breakdown;
mod n_back;
mod problem_solving;
mod thematic;

use corvid_tasks::Source;
use itertools::Itertools;
use serde::Serialize;

pub use self::n_back::across_variants;
use super::cohort::Cohort;
use super::plot::{LegendEntry, Panel, legend};

#[derive(Serialize)]
pub struct Figure {
    legend: Vec<LegendEntry>,
    panels: Vec<Panel>,
    caption: String,
}

impl Figure {
    /// `None` without a panel.
    pub fn new(panels: impl IntoIterator<Item = Panel>, caption: &str) -> Option<Self> {
        let panels = Vec::from_iter(panels);
        let legend = legend(&panels);
        (!panels.is_empty()).then(|| Self { legend, panels, caption: caption.into() })
    }
}

#[derive(Serialize)]
pub struct Section {
    task: String,
    items: String,
    model_written: bool,
    credit: &'static str,
    figures: Vec<Figure>,
    /// Each with the run that it is about, unless all of them have it.
    notes: Vec<(Option<String>, String)>,
}

impl Section {
    pub fn new(cohort: &Cohort) -> Self {
        let figures = match cohort.built_in().and_then(|name| name.split('/').next()) {
            Some("digit-matrices") => analogies::digit_matrices(cohort),
            Some("letter-strings") => analogies::letter_strings(cohort),
            Some("counterfactual") if cohort.info().factors.len() > 1 => {
                analogies::counterfactual(cohort)
            }
            Some("story-analogies") => analogies::stories(cohort),
            Some("problem-solving") => vec![problem_solving::marks(cohort)],
            Some("n-back") => n_back::figures(cohort),
            Some("thematic") => vec![thematic::figure(cohort)],
            _ => vec![breakdown::by_every_factor(cohort)],
        };
        Self {
            task: cohort.info().name.clone(),
            items: cohort.describe(),
            model_written: cohort.record.source == Source::Bundled,
            credit: cohort.info().credit,
            figures: figures.into_iter().flatten().collect(),
            notes: notes(cohort),
        }
    }
}

fn notes(cohort: &Cohort) -> Vec<(Option<String>, String)> {
    let remarks = cohort.members.iter().map(|member| {
        let failures = member.summary.failures.iter().map(|(count, first)| {
            format!(
                "{count} items had a request fail, which the scores leave out. The first is {first}"
            )
        });
        Vec::from_iter(crate::table::remarks(member.summary).chain(failures))
    });
    let remarks = Vec::from_iter(remarks);
    let is_common = |note: &String| remarks.iter().all(|own| own.contains(note));
    let notes = cohort.members.iter().zip(&remarks).flat_map(|(member, own)| {
        own.iter()
            .map(|note| ((!is_common(note)).then(|| member.entrant.name.clone()), note.clone()))
    });
    notes.unique().sorted_by_key(|(who, _)| who.is_some()).collect()
}
