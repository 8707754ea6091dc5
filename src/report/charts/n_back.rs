//! The charts of Gong, Wan and Wang: four panels against n, and histograms of d'.

use std::collections::BTreeMap;

use corvid_tasks::Level;
use serde_json::Value;

use super::Figure;
use super::breakdown::{INTERVALS, chart, groups, title};
use crate::report::cohort::{Cohort, Member};
use crate::report::entrant::Entrant;
use crate::report::plot::{Axis, Group, Look, NARROW, Panel, Point, Reading, histogram, lines};

const PANELS: [(&str, &str); 4] = [
    ("hit_rate", "Hit rate"),
    ("false_alarm_rate", "False alarm rate"),
    ("accuracy", "Accuracy"),
    ("d_prime", "d′"),
];

const CAPTION: &str = "Means over blocks. As in the paper, error bars are one standard error.";

/// With both rates clipped to 0.01..0.99.
const BEST_D_PRIME: f64 = 4.6527;

/// The paper's sets of variants, each after the task that it varies.
const SETS: [(&str, &[&str]); 4] = [
    ("n-back/verbal", &["noise", "feedback", "chain-of-thought"]),
    ("n-back/spatial", &["noise", "feedback", "chain-of-thought"]),
    ("n-back/spatial", &["abstract-1", "abstract-2"]),
    ("n-back/spatial", &["4x4", "5x5", "7x7"]),
];

struct Line<'a> {
    name: String,
    look: Look,
    member: &'a Member<'a>,
}

pub fn figures(cohort: &Cohort) -> Vec<Option<Figure>> {
    let runs = Vec::from_iter(cohort.members.iter().map(|member| Line {
        name: member.entrant.name.clone(),
        look: member.entrant.look,
        member,
    }));
    // Asked of the task, as a run by forced choice has no `accuracy` to hold the paper's.
    let task = corvid_tasks::select(&cohort.info().name);
    let published = |measure: &str, n: u64| {
        let level = Level { factor: "n", name: &n.to_string() };
        let references = task.iter().flat_map(|task| task.references(measure, Some(level)));
        Vec::from_iter(
            references.filter_map(|own| Some(cohort.published(cohort.measure(measure)?, &own))),
        )
    };
    vec![Figure::new(four_panels(&runs, published), CAPTION), histograms(cohort), lures(cohort)]
}

/// For each run, the sets of which it has more than one task, with a line for each task.
pub fn across_variants(entrants: &[Entrant], cohorts: &[Cohort]) -> Vec<Figure> {
    let mut figures = Vec::new();
    for entrant in entrants {
        let members = cohorts.iter().flat_map(|cohort| &cohort.members);
        let members = members.filter(|member| member.entrant.name == entrant.name);
        for (base, variants) in SETS {
            let tasks = variants.iter().map(|variant| format!("{base}/{variant}"));
            let tasks = [base.to_owned()].into_iter().chain(tasks).enumerate();
            let lines = Vec::from_iter(tasks.filter_map(|(index, name)| {
                let member = members.clone().find(|member| member.summary.info.name == name)?;
                Some(Line { name, look: Look::run(index), member })
            }));
            if lines.len() > 1 {
                let caption = format!("{}. {CAPTION}", entrant.name);
                figures.extend(Figure::new(four_panels(&lines, |_, _| Vec::new()), &caption));
            }
        }
    }
    figures
}

/// The summary's figures over the blocks, by n.
fn blocks<'a>(member: &'a Member) -> BTreeMap<u64, &'a Value> {
    let by_n = member.analysis("blocks").as_object().into_iter().flatten();
    by_n.filter_map(|(n, figures)| Some((n.parse().ok()?, figures))).collect()
}

fn four_panels(own: &[Line], published: impl Fn(&str, u64) -> Vec<Point>) -> Vec<Panel> {
    Vec::from_iter(PANELS.into_iter().filter_map(|(measure, label)| {
        let mut by_n = BTreeMap::<u64, Vec<Point>>::new();
        for Line { name, look, member } in own {
            for (n, figures) in blocks(member) {
                let [value, sem] = ["mean", "sem"].map(|key| figures[measure][key].as_f64());
                let interval = value.zip(sem).map(|(value, sem)| [value - sem, value + sem]);
                let reading = Reading { value: value?, interval };
                by_n.entry(n).or_default().push(Point { who: name.clone(), look: *look, reading });
            }
        }
        let groups = Vec::from_iter(by_n.into_iter().map(|(n, mut points)| {
            points.extend(published(measure, n));
            Group { name: n.to_string(), points }
        }));
        let reach =
            groups.iter().flat_map(|group| &group.points).flat_map(|own| own.reading.reach());
        let (axis, chance) = match measure {
            "d_prime" => (Axis::spanning(label, reach.chain([0.0, 4.0])), Some(0.0)),
            _ => (Axis::percent(label), None),
        };
        (!groups.is_empty()).then(|| lines(label, "n", &axis, &groups, chance, NARROW))
    }))
}

fn histograms(cohort: &Cohort) -> Option<Figure> {
    let tallies = Vec::from_iter(cohort.members.iter().flat_map(|member| {
        blocks(member).into_iter().map(move |(n, figures)| {
            let counts = figures["histogram"].as_array().into_iter().flatten();
            (member.entrant, n, Vec::from_iter(counts.filter_map(Value::as_f64)))
        })
    }));
    let tallest = tallies.iter().flat_map(|(.., counts)| counts).copied().fold(0.0, f64::max);
    let panels = tallies.iter().map(|(entrant, n, counts)| {
        let (title, range) = (format!("{}, {n}-back", entrant.name), [-BEST_D_PRIME, BEST_D_PRIME]);
        histogram(&title, ["d′", "Blocks"], range, counts, tallest, entrant.look).without_legend()
    });
    Figure::new(
        panels,
        "The d′ of each block, in 20 bins from the worst possible to the best. A d′ of 0, which \
         is chance, counts to the right of the dashed line.",
    )
}

fn lures(cohort: &Cohort) -> Option<Figure> {
    let measures =
        cohort.measure("lure_false_alarm_rate").zip(cohort.measure("other_false_alarm_rate"))?;
    let panels = <[_; 2]>::from(measures).into_iter().filter_map(|measure| {
        let mut groups = groups(cohort, measure, "n", |n| Some(format!("{n}-back")));
        groups.sort_by_key(|group| (group.name.len(), group.name.clone()));
        chart(&title(measure, "by n"), measure, &groups)
    });
    Figure::new(panels, INTERVALS)
}
