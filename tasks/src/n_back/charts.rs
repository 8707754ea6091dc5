//! The paper's charts: four panels against n, and histograms of d'.

use std::collections::BTreeMap;

use super::analyses::{Blocks, Statistic, histogram, mean_and_sem};
use super::scores::{
    BEST_D_PRIME, D_PRIME, FALSE_ALARM_RATE, HIT_RATE, Key, LURE_FALSE_ALARM_RATE,
    OTHER_FALSE_ALARM_RATE, Tally,
};
use crate::chart::breakdown::{INTERVALS, bars, groups, title};
use crate::chart::{
    Axis, Chart, Cohort, Group, Measurement, Panel, Plot, Point, RunResults, Series,
};
use crate::{Level, Measure, Reference};

/// Each panel's measure, its title, and its value in one block.
const PANELS: [(&str, &str, Statistic); 4] = [
    (HIT_RATE, "Hit rate", Tally::hit_rate),
    (FALSE_ALARM_RATE, "False alarm rate", Tally::false_alarm_rate),
    (Measure::ACCURACY, "Accuracy", Tally::accuracy),
    (D_PRIME, "d'", Tally::d_prime),
];

const CAPTION: &str = "Means over blocks. As in the paper, error bars are one standard error.";

/// The paper's sets of variants, each after the task that it varies.
const SETS: [(&str, &[&str]); 4] = [
    ("n-back/verbal", &["noise", "feedback", "chain-of-thought"]),
    ("n-back/spatial", &["noise", "feedback", "chain-of-thought"]),
    ("n-back/spatial", &["abstract-1", "abstract-2"]),
    ("n-back/spatial", &["4x4", "5x5", "7x7"]),
];

/// Takes the paper's figures from `references`, since a run by forced choice has no `accuracy` that
/// would hold them.
pub fn all(
    cohort: &Cohort,
    references: impl Fn(&str, Option<Level>) -> Vec<Reference>,
) -> Vec<Chart> {
    let published = |measure: &str, n: u64| {
        let references = references(measure, Some(Level { factor: "n", name: &n.to_string() }));
        let point = |reference| Some(cohort.published(cohort.measure(measure)?, reference));
        references.iter().filter_map(point).collect()
    };
    let against_n = Chart::new(against_n(&cohort.runs, published), CAPTION);
    vec![against_n, histograms(cohort), lures(cohort)]
}

/// Charts each set of which the run has more than one task, with a line for each task.
pub fn across_variants(results: &[RunResults]) -> Vec<Chart> {
    Vec::from_iter(SETS.into_iter().filter_map(|(base, variants)| {
        let tasks = variants.iter().map(|variant| format!("{base}/{variant}"));
        let tasks = [base.to_owned()].into_iter().chain(tasks).enumerate();
        let lines = Vec::from_iter(tasks.filter_map(|(index, task)| {
            let found = results.iter().find(|own| own.summary.info.name == task)?;
            Some(RunResults {
                name: &found.summary.info.name,
                series: Series::Run(index),
                ..*found
            })
        }));
        let caption = format!("{}. {CAPTION}", results.first()?.name);
        (lines.len() > 1).then(|| Chart::new(against_n(&lines, |_, _| Vec::new()), &caption))
    }))
}

fn against_n(lines: &[RunResults], published: impl Fn(&str, u64) -> Vec<Point>) -> Vec<Panel> {
    let blocks = Vec::from_iter(lines.iter().map(|line| Blocks::new(line.trials, Key::AsAsked)));
    Vec::from_iter(PANELS.into_iter().filter_map(|(measure, label, statistic)| {
        let mut by_n = BTreeMap::<u64, Vec<Point>>::new();
        for (line, blocks) in lines.iter().zip(&blocks) {
            for (&n, tallies) in &blocks.0 {
                let (value, sem) = mean_and_sem(tallies, statistic);
                let varies = tallies.iter().any(|&own| statistic(own) != statistic(tallies[0]));
                let interval = varies.then_some([value - sem, value + sem]);
                by_n.entry(n).or_default().push(line.point(Measurement { value, interval }));
            }
        }
        let groups = Vec::from_iter(by_n.into_iter().map(|(n, mut points)| {
            points.extend(published(measure, n));
            Group { name: n.to_string(), points }
        }));
        let points = groups.iter().flat_map(|group| &group.points);
        let extent = points.flat_map(|point| point.measurement.extent());
        let (axis, chance) = match measure {
            D_PRIME => (Axis::spanning(label, extent.chain([0.0, 4.0])), Some(0.0)),
            _ => (Axis::percent(label), None),
        };
        (!groups.is_empty()).then(|| {
            Panel::new(
                label,
                Plot::Lines { factor: "n".into(), axis, groups, chance, narrow: true },
            )
        })
    }))
}

fn histograms(cohort: &Cohort) -> Chart {
    let counts = Vec::from_iter(cohort.runs.iter().flat_map(|run| {
        let by_n = Blocks::new(run.trials, Key::AsAsked).0.into_iter();
        by_n.map(move |(n, tallies)| (run, n, histogram(&tallies).map(f64::from)))
    }));
    let tallest = counts.iter().flat_map(|(.., counts)| counts).copied().fold(0.0, f64::max);
    let panels = counts.into_iter().map(|(run, n, counts)| {
        let plot = Plot::Histogram {
            axis: Axis::new("d'", [-BEST_D_PRIME, BEST_D_PRIME], 2.0),
            counted: "Blocks".into(),
            counts: counts.into(),
            tallest,
            chance: 0.0,
            series: run.series,
        };
        Panel::new(format!("{}, {n}-back", run.name), plot).without_legend()
    });
    Chart::new(
        panels,
        "The d' of each block, in 20 bins from the worst possible to the best. A d' of 0, which \
         is chance, counts to the right of the dashed line.",
    )
}

/// Only the variant with lures has these measures.
fn lures(cohort: &Cohort) -> Chart {
    let panels = [LURE_FALSE_ALARM_RATE, OTHER_FALSE_ALARM_RATE].into_iter().filter_map(|name| {
        let measure = cohort.measure(name)?;
        let mut groups = groups(cohort, measure, "n", |n| Some(format!("{n}-back")));
        groups.sort_by_key(|group| (group.name.len(), group.name.clone()));
        bars(&title(measure, "by n"), measure, groups)
    });
    Chart::new(panels, INTERVALS)
}
