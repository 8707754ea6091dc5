//! The results that a task draws its charts from.

use super::data::{Measurement, Point, Series};
use crate::stats::Proportion;
use crate::{Estimator, Info, Measure, Metrics, Reference, Role, TaskSummary, Trial};

/// One run's results on one task.
#[derive(Clone, Copy)]
pub struct RunResults<'a> {
    /// The run's name on the page.
    pub name: &'a str,
    pub series: Series,
    pub summary: &'a TaskSummary,
    pub trials: &'a [Trial],
}

impl RunResults<'_> {
    pub fn point(&self, measurement: Measurement) -> Point {
        Point { who: self.name.into(), series: self.series, measurement }
    }
}

/// The runs that answered the same items of a task in the same way, and so can share a chart.
pub struct Cohort<'a> {
    /// There is at least one run.
    pub runs: Vec<RunResults<'a>>,
}

impl<'a> Cohort<'a> {
    pub fn info(&self) -> &'a Info {
        &self.runs[0].summary.info
    }

    pub fn measure(&self, name: &str) -> Option<&'a Measure> {
        self.info().measures.iter().find(|measure| measure.name == name)
    }

    /// Returns the runs' scores and then the published ones, from where `select` finds them.
    pub(crate) fn points(
        &self,
        measure: &Measure,
        select: impl Fn(&'a TaskSummary) -> Option<&'a Metrics>,
    ) -> Vec<Point> {
        let metrics = Vec::from_iter(
            self.runs.iter().filter_map(|run| Some((run, select(run.summary)?.get(measure)?))),
        );
        let own = metrics.iter().map(|&(run, metric)| run.point(metric.into()));
        let references = metrics.iter().take(1).flat_map(|(_, metric)| &metric.references);
        own.chain(references.map(|reference| self.published(measure, reference))).collect()
    }

    /// Turns a published result into a point, with a 95% interval where one can be worked out.
    pub fn published(&self, measure: &Measure, reference: &Reference) -> Point {
        let &Reference { who, value, n, sem } = reference;
        let [low, high] = measure.range.limits();
        let interval = match (sem, measure.estimator) {
            (Some(sem), _) => Some([-1.96, 1.96].map(|z| (value + z * sem).clamp(low, high))),
            (None, Estimator::Share(_)) if n > 0 => Some(Proportion::nearest(value, n).wilson()),
            _ => None,
        };
        let series = self.series_of(reference);
        Point { who: who.into(), series, measurement: Measurement { value, interval } }
    }

    /// Returns what each rule that needs no model scores on `measure`, and over how many items.
    pub fn baselines(&self, measure: &Measure) -> Vec<(Point, usize)> {
        Vec::from_iter(self.info().measures.iter().filter_map(|baseline| {
            let Role::Baseline { of, who } = baseline.role else { return None };
            let metric =
                self.runs[0].summary.metrics.get(baseline).filter(|_| of == measure.name)?;
            let point =
                Point { who: who.into(), series: Series::Baseline, measurement: metric.into() };
            Some((point, metric.n))
        }))
    }

    /// Numbers the papers' models in the order that they first appear.
    fn series_of(&self, reference: &Reference) -> Series {
        if reference.is_people() {
            return Series::People;
        }
        let metrics = self.runs.iter().flat_map(|run| &run.summary.metrics.0);
        let mut earlier = Vec::new();
        for other in metrics.flat_map(|(_, metric)| &metric.references) {
            if other.who == reference.who {
                break;
            } else if !other.is_people() && !earlier.contains(&other.who) {
                earlier.push(other.who);
            }
        }
        Series::Published(earlier.len())
    }
}
