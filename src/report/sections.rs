//! The page's section for each task: the charts that the task describes, and its notes.

use itertools::Itertools;
use serde::Serialize;

use super::plot::Figure;
use super::reported_run::ReportedRun;
use super::task_results::TaskResults;

#[derive(Serialize)]
pub struct Section {
    task: String,
    items: String,
    model_written: bool,
    models: String,
    credit: &'static str,
    figures: Vec<Figure>,
    /// Each note comes with the run that it is about, unless all the runs have it.
    notes: Vec<(Option<String>, String)>,
}

impl Section {
    pub fn new(results: &TaskResults) -> Self {
        let TaskResults { task, cohort, .. } = results;
        Self {
            task: cohort.info().name.clone(),
            items: results.describe(),
            model_written: results.is_model_written(),
            models: results.models.join("; "),
            credit: cohort.info().credit,
            figures: task.charts(cohort).iter().filter_map(Figure::draw).collect(),
            notes: notes(results),
        }
    }
}

/// The charts that set one family's tasks beside each other.
#[derive(Serialize)]
pub struct FamilySection<'a> {
    family: &'a str,
    figures: Vec<Figure>,
}

impl<'a> FamilySection<'a> {
    /// Returns a section for each built-in family that has such charts for some run.
    pub fn all(runs: &[ReportedRun], results: &'a [TaskResults]) -> Vec<Self> {
        let built_in = results.iter().filter(|own| own.record.own.is_none());
        let families = built_in.clone().unique_by(|own| own.cohort.info().family());
        Vec::from_iter(families.filter_map(|TaskResults { task, cohort, .. }| {
            let family = cohort.info().family();
            let members = built_in.clone().filter(|own| own.cohort.info().family() == family);
            let members = members.flat_map(|own| &own.cohort.runs);
            let charts = runs.iter().flat_map(|run| {
                let own = members.clone().filter(|own| own.series == run.series).copied();
                task.charts_across_variants(&Vec::from_iter(own))
            });
            let figures = Vec::from_iter(charts.filter_map(|chart| Figure::draw(&chart)));
            (!figures.is_empty()).then_some(Self { family, figures })
        }))
    }
}

fn notes(TaskResults { cohort, .. }: &TaskResults) -> Vec<(Option<String>, String)> {
    let remarks = cohort.runs.iter().map(|run| {
        let failures = run.summary.failures.iter().map(|(count, first)| {
            format!(
                "{count} items had a request fail, which the scores leave out. The first is {first}"
            )
        });
        Vec::from_iter(crate::table::remarks(run.summary).chain(failures))
    });
    let remarks = Vec::from_iter(remarks);
    let is_common = |note: &String| remarks.iter().all(|own| own.contains(note));
    let notes = cohort.runs.iter().zip(&remarks).flat_map(|(run, own)| {
        own.iter().map(|note| ((!is_common(note)).then(|| run.name.to_owned()), note.clone()))
    });
    notes.unique().sorted_by_key(|(who, _)| who.is_some()).collect()
}
