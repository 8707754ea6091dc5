//! A run as the page knows it: its names, its mark and its scores.

use corvid_models::{resolved_short_name, short_name, with_adapter};
use corvid_tasks::chart::{Measurement, Point, Series};
use itertools::Itertools;

use crate::backends::Thinking;
use crate::records::comparison::{Comparison, Side};
use crate::records::run::{LocalModel, ModelRecord, SavedRun, Summary};

pub struct ReportedRun<'a> {
    pub run: &'a SavedRun,
    pub summary: &'a Summary,
    /// The model's full name. No two runs have the same.
    pub title: String,
    /// The short name, which says only what sets the run apart. No two runs have the same.
    pub name: String,
    pub series: Series,
}

impl<'a> ReportedRun<'a> {
    pub fn all(
        runs: &'a [SavedRun],
        summaries: &'a [Summary],
        comparison: Option<&Comparison>,
    ) -> Vec<Self> {
        let sides = comparison.map_or(&[][..], |comparison| &comparison.sides);
        let titles = runs.iter().enumerate().map(|(index, run)| {
            sides.get(index).map_or_else(|| title(run), |side| side_title(run, side))
        });
        let titles = made_distinct(titles.collect(), runs, &[]);
        let reported = runs.iter().zip(names(runs, sides)).zip(titles).enumerate();
        let reported = reported.map(|(index, ((run, name), title))| {
            // The warning is part of the name, so that it stands beside every score.
            let name = if is_random(run) { format!("{name} (random weights)") } else { name };
            Self { run, summary: &summaries[index], title, name, series: Series::Run(index) }
        });
        reported.collect()
    }

    /// Names it on a chart that is saved alone.
    pub fn signature(&self) -> String {
        self.title.clone() + if is_random(self.run) { " (random weights)" } else { "" }
    }

    pub fn point(&self, measurement: Measurement) -> Point {
        Point { who: self.name.clone(), series: self.series, measurement }
    }
}

pub fn local_model(run: &SavedRun) -> Option<&LocalModel> {
    run.manifest.model.local()
}

pub fn is_random(run: &SavedRun) -> bool {
    local_model(run).is_some_and(|model| model.random_weights)
}

/// Pairs the name of a local model, and then that of its adapter, with the name to show. That lacks
/// the folders above it, since the page is made to be shared.
pub fn shown_names(model: &LocalModel) -> impl Iterator<Item = (&str, &str)> {
    let adapter = model.adapter.iter().map(|adapter| (&adapter.name, &adapter.revision));
    let names = [(&model.name, &model.revision)].into_iter().chain(adapter);
    names
        .map(|(name, revision)| (&**name, if revision.is_some() { name } else { short_name(name) }))
}

pub fn model_name(run: &SavedRun) -> String {
    name_by(run, |name| name)
}

fn name_by(run: &SavedRun, shorten: fn(&str) -> &str) -> String {
    match &run.manifest.model {
        ModelRecord::Local(model) => {
            let mut names = shown_names(model).map(|(_, shown)| shorten(shown));
            with_adapter(names.next().unwrap_or_default(), names.next())
        }
        ModelRecord::Served { name, .. } | ModelRecord::Recorded { name } => name.clone(),
    }
}

fn title(run: &SavedRun) -> String {
    let name = model_name(run);
    let title = match &run.manifest.model {
        ModelRecord::Local(model) => format!("{name} at {}", model.precision),
        ModelRecord::Served { .. } => format!("{name}, served"),
        ModelRecord::Recorded { .. } if name == ModelRecord::UNNAMED => {
            format!("{name}, {}", resolved_short_name(&run.path))
        }
        ModelRecord::Recorded { .. } => name,
    };
    title + &run.manifest.model.kv_remark([]) + &Thinking::remark(run.manifest.model.thinking())
}

fn side_title(run: &SavedRun, side: &Side) -> String {
    let rest = local_model(run).and_then(|model| side.label.strip_prefix(&model.full_name()));
    rest.map_or_else(|| side.label.clone(), |rest| format!("{}{rest}", model_name(run)))
}

/// Returns the repository and the tag of a model such as `org/name:Q4_K_M`.
fn hub_file(model: &LocalModel) -> Option<(&str, &str)> {
    model.revision.as_ref().and(model.name.split_once(':'))
}

/// Names each run by its model, its precision or both, and files of one repository by their tags.
pub fn names(runs: &[SavedRun], sides: &[Side]) -> Vec<String> {
    let precision = |run: &SavedRun| local_model(run).map(|model| model.precision.clone());
    let one_model = runs.iter().map(model_name).all_equal();
    let one_precision = runs.iter().filter_map(precision).all_equal();
    let mut repositories = runs.iter().map(|run| Some(hub_file(local_model(run)?)?.0));
    let one_repository = !one_model && matches!(repositories.all_equal_value(), Ok(Some(_)));
    let mut names = Vec::from_iter(runs.iter().map(|run| {
        let Some(model) = local_model(run) else { return model_name(run) };
        let (name, precision) = (name_by(run, short_name), &model.precision);
        let is_told_by_file = *precision == model.stored_precision
            && (hub_file(model).is_some() || name.to_lowercase().contains(precision));
        let name = match name.split_once(':') {
            Some((_, tag)) if one_repository => tag.into(),
            _ => name,
        };
        let cache = run.manifest.model.kv_remark(runs.iter().map(|run| &run.manifest.model));
        let name = if one_model && (!one_precision || !cache.is_empty()) {
            precision.clone()
        } else if one_precision || is_told_by_file {
            name
        } else {
            format!("{name} {precision}")
        };
        name + &cache
    }));
    for (name, run) in names.iter_mut().zip(runs) {
        name.extend(run.manifest.model.thinking().map(|_| ", thinking"));
    }
    made_distinct(names, runs, sides)
}

/// Adds to equal names what their side's label adds to the earlier one's, or else their folder, or
/// else a number.
fn made_distinct(mut names: Vec<String>, runs: &[SavedRun], sides: &[Side]) -> Vec<String> {
    let remarks = sides.iter().enumerate().map(|(index, side)| {
        let mut rests = sides[..index].iter().filter_map(|own| side.label.strip_prefix(&own.label));
        rests.next().unwrap_or_default().to_owned()
    });
    let folders = runs.iter().map(|run| format!(", {}", short_name(&run.path.to_string_lossy())));
    let numbers = (1..=runs.len()).map(|number| format!(", run {number}"));
    for additions in [Vec::from_iter(remarks), folders.collect(), numbers.collect()] {
        let before = names.clone();
        for (name, addition) in names.iter_mut().zip(additions) {
            if before.iter().filter(|other| **other == *name).count() > 1 {
                *name += &addition;
            }
        }
    }
    names
}
