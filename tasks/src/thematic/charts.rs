//! The benchmark's four charts: mean ranks, every rank, correlations, and how often the answer won.

use std::collections::BTreeMap;

use super::leaderboard::LEADERBOARD;
use super::measures::{self, MEAN_RANK, TOP_SHARES};
use crate::chart::breakdown::{INTERVALS, bars, outcomes};
use crate::chart::{
    Axis, Cell, Chart, Cohort, Group, Measurement, Panel, Plot, Point, RunResults, Series,
};
use crate::stats::pearson;
use crate::{Measure, Trial};

/// The author's leaderboard is drawn only `with_leaderboard`, which needs the author's items.
pub fn all(cohort: &Cohort, with_leaderboard: bool) -> Vec<Chart> {
    let Some(measure) = cohort.measure(MEAN_RANK) else { return Vec::new() };
    let mut ranked = Vec::from_iter(
        (cohort.runs.iter())
            .filter_map(|run| Some((run, run.point(run.summary.metrics.get(measure)?.into())))),
    );
    if ranked.is_empty() {
        let caption = "No reply had a score for every candidate, so none has a rank.";
        return vec![Chart::new(outcomes(cohort), caption)];
    }
    ranked.sort_by(|a, b| a.1.measurement.value.total_cmp(&b.1.measurement.value));
    let worst_first = Vec::from_iter(
        (ranked.iter().rev())
            .map(|(run, mean)| (mean.clone(), by_id(run, measures::rank).into_values().collect())),
    );
    let axis = Axis::for_measure(measure, measure.range.limits());
    let strips = Plot::Strips { axis, rows: worst_first };
    let (runs, means): (Vec<_>, Vec<_>) = ranked.into_iter().unzip();
    let panels = [
        mean_ranks(cohort, measure, means, with_leaderboard),
        Some(Panel::new("Every item's rank, and their mean", strips)),
        correlations(&runs),
        Some(top_shares(cohort, &runs)),
    ];
    let correlation = match runs.len() {
        1 => "The chart of correlations needs two runs with ranks.",
        _ => "An item's difference score is its answer's score less the mean of the other seven.",
    };
    let caption = format!(
        "{INTERVALS} Skipped items are left out, and hollow marks are other models or a baseline. {correlation}"
    );
    vec![Chart::new(panels.into_iter().flatten(), &caption)]
}

fn by_id<'a>(run: &RunResults<'a>, value: fn(&Trial) -> Option<f64>) -> BTreeMap<&'a str, f64> {
    run.trials.iter().filter_map(|trial| Some((&*trial.id, value(trial)?))).collect()
}

fn mean_ranks(
    cohort: &Cohort,
    measure: &Measure,
    mut points: Vec<Point>,
    with_leaderboard: bool,
) -> Option<Panel> {
    if with_leaderboard {
        points.extend(LEADERBOARD.map(|(model, mean_rank, _)| Point {
            who: model.into(),
            series: Series::Published(0),
            measurement: Measurement::exact(mean_rank),
        }));
    }
    points.extend(cohort.baselines(measure).into_iter().map(|(point, _)| point));
    points.sort_by(|a, b| a.measurement.value.total_cmp(&b.measurement.value));
    let groups =
        points.into_iter().map(|point| Group { name: point.who.clone(), points: vec![point] });
    let title =
        format!("Mean rank (the dashed line is chance, {})", measure.chance.unwrap_or_default());
    bars(&title, measure, groups.collect()).map(Panel::without_legend)
}

fn correlations(runs: &[&RunResults]) -> Option<Panel> {
    let scores = Vec::from_iter(runs.iter().map(|run| by_id(run, measures::difference)));
    let rows = runs.iter().zip(&scores).zip(1..).map(|((run, own), number)| {
        let cells = scores.iter().map(|other| {
            match pearson(own.iter().filter_map(|(id, &score)| Some((score, *other.get(id)?)))) {
                Ok(fit) => Cell { text: format!("{:.2}", fit.r).replace('-', "−"), heat: fit.r },
                Err(_) => Cell { text: "none".into(), heat: 0.0 },
            }
        });
        (format!("{} ({number})", run.name), Vec::from_iter(cells))
    });
    let columns = Vec::from_iter((1..=runs.len()).map(|number| format!("({number})")));
    let plot = Plot::HeatMap { columns, rows: rows.collect() };
    (runs.len() > 1).then(|| Panel::new("Correlation of difference scores over items", plot))
}

fn top_shares(cohort: &Cohort, runs: &[&RunResults]) -> Panel {
    let mut rows = Vec::from_iter(runs.iter().map(|run| {
        let share = |name| Some(run.summary.metrics.get(cohort.measure(name)?)?.value);
        // A bar for the rest would read as a success.
        let [alone, tied, _] = TOP_SHARES.map(|name| share(name).unwrap_or(0.0));
        (run.name.to_owned(), vec![alone, tied])
    }));
    rows.sort_by(|a, b| b.1[0].total_cmp(&a.1[0]));
    let (label, parts) = ("Share of items".into(), &["alone", "tied"]);
    Panel::new("How often the answer scored highest", Plot::StackedBars { label, parts, rows })
}
