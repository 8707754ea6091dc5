//! The four charts of Mazur's thematic generalization benchmark.

use std::collections::BTreeMap;

use corvid_tasks::Measure;
use corvid_tasks::stats::pearson;

use super::Figure;
use super::breakdown::{INTERVALS, outcomes};
use crate::report::board::by_length;
use crate::report::cohort::{Cohort, Member, WORST_RANK, axis_for, rank_axis, reading};
use crate::report::plot::{Cell, Group, Look, Panel, Point, Reading, bars, grid, stacks, swarms};

pub fn figure(cohort: &Cohort) -> Option<Figure> {
    let measure = cohort.measure("mean_rank")?;
    let mut ranked = Vec::from_iter(cohort.members.iter().filter_map(|member| {
        Some((member, member.entrant.point(reading(member.summary.metrics.get(measure)?))))
    }));
    if ranked.is_empty() {
        return Figure::new(
            outcomes(cohort),
            "No reply had a score for every candidate, so none has a rank.",
        );
    }
    ranked.sort_by(|a, b| a.1.reading.value.total_cmp(&b.1.reading.value));
    let axis = rank_axis(WORST_RANK);
    let worst_first = Vec::from_iter(
        ranked
            .iter()
            .rev()
            .map(|(member, mean)| (mean.clone(), details(member, "rank").into_values().collect())),
    );
    let members = Vec::from_iter(ranked.iter().map(|(member, _)| *member));
    let panels = [
        Some(mean_ranks(cohort, measure, &ranked)),
        Some(swarms("Every item's rank, and their mean", &axis, &worst_first)),
        correlations(&members),
        Some(top_shares(cohort, &members)),
    ];
    let correlation = match members.len() {
        1 => "The chart of correlations needs two runs with ranks.",
        _ => "An item's difference score is its answer's score less the mean of the other seven.",
    };
    let caption = format!(
        "{INTERVALS} Skipped items are left out, and hollow marks are other models or a baseline. {correlation}"
    );
    Figure::new(panels.into_iter().flatten(), &caption)
}

/// By the trials' ids.
fn details<'a>(member: &Member<'a>, key: &str) -> BTreeMap<&'a str, f64> {
    let trials = member.trials.iter();
    trials.filter_map(|trial| Some((&*trial.id, trial.details.get(key)?.as_f64()?))).collect()
}

fn mean_ranks(cohort: &Cohort, measure: &Measure, ranked: &[(&Member, Point)]) -> Panel {
    let leaderboard = cohort.members[0].analysis("leaderboard")["models"].as_array();
    let published = leaderboard.into_iter().flatten().filter_map(|model| {
        let reading = Reading::exact(model["mean_rank"].as_f64()?);
        Some(Point { who: model["model"].as_str()?.into(), look: Look::published(0), reading })
    });
    let points = ranked.iter().map(|(_, mean)| mean.clone()).chain(published);
    let mut points = Vec::from_iter(points.chain(by_length(cohort).map(|(point, _)| point)));
    points.sort_by(|a, b| a.reading.value.total_cmp(&b.reading.value));
    let axis = axis_for(measure, points.iter().map(|point| point.reading));
    let groups =
        points.into_iter().map(|point| Group { name: point.who.clone(), points: vec![point] });
    let title =
        format!("Mean rank (the dashed line is chance, {})", measure.chance.unwrap_or_default());
    bars(&title, &axis, &Vec::from_iter(groups), measure.chance).without_legend()
}

fn correlations(members: &[&Member]) -> Option<Panel> {
    let scores = Vec::from_iter(members.iter().map(|member| details(member, "difference")));
    let rows = members.iter().zip(&scores).zip(1..).map(|((member, own), number)| {
        let cells = scores.iter().map(|other| {
            match pearson(own.iter().filter_map(|(id, &score)| Some((score, *other.get(id)?)))) {
                Ok(fit) => Cell { text: format!("{:.2}", fit.r).replace('-', "−"), heat: fit.r },
                Err(_) => Cell { text: "none".into(), heat: 0.0 },
            }
        });
        (format!("{} ({number})", member.entrant.name), Vec::from_iter(cells))
    });
    let columns = Vec::from_iter((1..=members.len()).map(|number| format!("({number})")));
    let title = "Correlation of difference scores over items";
    (members.len() > 1).then(|| grid(title, &columns, &Vec::from_iter(rows)))
}

fn top_shares(cohort: &Cohort, members: &[&Member]) -> Panel {
    let mut rows = Vec::from_iter(members.iter().map(|member| {
        let share = |name| Some(member.summary.metrics.get(cohort.measure(name)?)?.value);
        let shares = ["strictly_top", "tied_top", "not_top"].map(|name| share(name).unwrap_or(0.0));
        (member.entrant.name.clone(), shares)
    }));
    rows.sort_by(|a, b| b.1[0].total_cmp(&a.1[0]));
    let parts = ["alone", "tied", "not highest"];
    stacks("Whether the answer scored highest", "Share of items", parts, &rows)
}
