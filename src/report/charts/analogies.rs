//! The charts of Webb, Holyoak and Lu's two papers on analogy.

use corvid_tasks::stats::Proportion;
use corvid_tasks::{Measure, Reference};

use super::Figure;
use super::breakdown::{INTERVALS, as_written, chart, groups, headline_scores, outcomes, title};
use crate::report::cohort::{Cohort, Member, PEOPLE, levels, proportion, reading};
use crate::report::plot::{Axis, Dot, Group, Panel, Point, Reading, WIDE, lines, share_scatter};

const FREE: &str = "accuracy";

/// A name for some subtypes together, and which they are.
type Pool = (&'static str, fn(&str) -> bool);

/// The paper's contrasts within one problem type. The numbers are those of the authors' subtypes.
const CONTRASTS: [(&str, &[Pool]); 3] = [
    (
        "on two rules",
        &[
            ("no progression", |name| is_among(name, "two_rule_comb", "013")),
            ("a progression", |name| is_among(name, "two_rule_comb", "245")),
        ],
    ),
    (
        "on three rules",
        &[
            ("all of one kind", |name| is_among(name, "three_rule_comb", "069")),
            ("of two kinds", |name| is_among(name, "three_rule_comb", "123578")),
            ("of three kinds", |name| is_among(name, "three_rule_comb", "4")),
        ],
    ),
    (
        "on logic",
        &[
            ("aligned", |name| name.ends_with("set_union") || ["AND", "XOR"].contains(&name)),
            ("permuted", |name| name.ends_with("_permuted")),
        ],
    ),
];

fn is_among(subtype: &str, stem: &str, numbers: &str) -> bool {
    subtype.strip_prefix(stem).is_some_and(|number| numbers.contains(number))
}

pub fn digit_matrices(cohort: &Cohort) -> Vec<Option<Figure>> {
    let name = |level: &str| match level.split_once('_') {
        Some(("one", _)) => Some("one rule".into()),
        Some((count, _)) => Some(format!("{count} rules")),
        None => as_written(level),
    };
    let mut panels = Vec::from_iter(headline_scores(cohort).filter_map(|measure| {
        let groups = groups(cohort, measure, "problem_type", name);
        chart(&title(measure, "by problem type"), measure, &groups)
    }));
    let Some(free) = cohort.measure(FREE) else { return Vec::new() };
    let scatters = against_people(cohort, free, "subtype_correlation", 1);
    let caption = caption(&scatters, "");
    let after_the_types = panels.len();
    panels.extend(CONTRASTS.iter().filter_map(|(within, pools)| {
        let groups = Vec::from_iter(pools.iter().filter_map(|pool| pooled(cohort, free, pool)));
        chart(&title(free, within), free, &groups).filter(|_| groups.len() > 1)
    }));
    // One scatter completes the first row, and several go best side by side.
    let place = if scatters.len() == 1 { after_the_types } else { panels.len() };
    panels.splice(place..place, scatters);
    panels.extend(outcomes(cohort));
    vec![Figure::new(panels, &caption)]
}

/// The published figures are pooled over the subtypes that the runs have, and no others.
fn pooled(cohort: &Cohort, measure: &Measure, (name, holds): &Pool) -> Option<Group> {
    let (mut points, mut published) = (Vec::new(), Vec::<(&'static str, Proportion)>::new());
    for member in &cohort.members {
        let subtypes = levels(member.summary, "subtype").iter().filter(|(level, _)| holds(level));
        let metrics = subtypes.filter_map(|(_, metrics)| metrics.get(measure));
        let share: Proportion = metrics.clone().map(|own| proportion(own.value, own.n)).sum();
        if share.trials == 0 {
            continue;
        }
        for reference in metrics.flat_map(|own| &own.references).filter(|_| points.is_empty()) {
            let share = proportion(reference.value, reference.n);
            match published.iter_mut().find(|(who, _)| *who == reference.who) {
                Some((_, sum)) => *sum = *sum + share,
                None => published.push((reference.who, share)),
            }
        }
        let interval = Some(share.wilson());
        points.push(member.entrant.point(Reading { value: share.value(), interval }));
    }
    points.extend(published.into_iter().map(|(who, share)| {
        cohort.published(
            measure,
            &Reference { who, value: share.value(), n: share.trials, sem: None },
        )
    }));
    (!points.is_empty()).then(|| Group { name: (*name).into(), points })
}

const TRANSFORMATIONS: [(&str, &str); 6] = [
    ("succ", "successor"),
    ("pred", "predecessor"),
    ("add_letter", "extend sequence"),
    ("remove_redundant", "remove redundant"),
    ("fix_alphabet", "fix alphabet"),
    ("sort", "sort"),
];

const GENERALIZATIONS: [(&str, &str); 6] = [
    ("larger_int", "larger interval"),
    ("longer_targ", "longer target"),
    ("group", "grouping"),
    ("interleaved", "interleaved"),
    ("letter2num", "letter to number"),
    ("reverse", "reversed order"),
];

/// The sets called `prefix` and then one of `names`, in the order of those.
fn sets(cohort: &Cohort, measure: &Measure, prefix: &str, names: &[(&str, &str)]) -> Vec<Group> {
    Vec::from_iter(names.iter().flat_map(|&(key, name)| {
        groups(cohort, measure, "set", |set| {
            (set.strip_prefix(prefix)? == key).then(|| name.into())
        })
    }))
}

pub fn letter_strings(cohort: &Cohort) -> Vec<Option<Figure>> {
    let Some(free) = cohort.measure(FREE) else { return Vec::new() };
    let number = |level: &str| level.parse::<u8>().ok().map(|count| count.to_string());
    let counts = groups(cohort, free, "generalizations", number);
    let by_count = (!counts.is_empty()).then(|| {
        let axis = Axis::percent("Accuracy");
        lines("By the number of generalizations", "Generalizations", &axis, &counts, None, WIDE)
    });
    let by_set = [
        ("No generalization, by transformation", "", &TRANSFORMATIONS),
        ("One generalization, by its type", "", &GENERALIZATIONS),
        ("Real-world concepts", "realworld_", &TRANSFORMATIONS),
    ];
    let by_set =
        by_set.map(|(title, prefix, names)| chart(title, free, &sets(cohort, free, prefix, names)));
    let scatters = against_people(cohort, free, "subtype_correlation_min5", 5);
    let caption = caption(&scatters, " with five or more trials on both sides");
    let panels = by_set.into_iter().flatten().chain(by_count).chain(scatters);
    vec![Figure::new(panels.chain(outcomes(cohort)), &caption)]
}

pub fn counterfactual(cohort: &Cohort) -> Vec<Option<Figure>> {
    let Some(free) = cohort.measure(FREE) else { return Vec::new() };
    let overall = groups(cohort, free, "interval", |size| Some(format!("interval {size}")));
    let by_set = [1, 2].into_iter().filter_map(|size| {
        let groups = sets(cohort, free, &format!("int{size}_"), &TRANSFORMATIONS);
        chart(&format!("Interval {size}, by transformation"), free, &groups)
    });
    let panels = chart("By interval size", free, &overall).into_iter().chain(by_set);
    vec![Figure::new(panels.chain(outcomes(cohort)), INTERVALS)]
}

pub fn stories(cohort: &Cohort) -> Vec<Option<Figure>> {
    let factors = [("distance", "near and far", ""), ("key", "by the right story", "Story ")];
    let panels = factors.into_iter().flat_map(|(factor, rest, prefix)| {
        headline_scores(cohort).filter_map(move |measure| {
            let groups = groups(cohort, measure, factor, |level| Some(format!("{prefix}{level}")));
            chart(&title(measure, rest), measure, &groups)
        })
    });
    let caption = format!("{INTERVALS} A model that always names one story scores 50%.");
    vec![Figure::new(panels.chain(outcomes(cohort)), &caption)]
}

/// For each run, the subtypes in which both it and people have `least` trials.
fn against_people(cohort: &Cohort, free: &Measure, analysis: &str, least: usize) -> Vec<Panel> {
    let panel = |member: &Member| -> Option<Panel> {
        let (mut own, mut published) = (Vec::new(), Vec::new());
        for (subtype, metrics) in levels(member.summary, "subtype") {
            let Some(metric) = metrics.get(free).filter(|metric| metric.n >= least) else {
                continue;
            };
            let enough = metric.references.iter().filter(|reference| reference.n >= least);
            let (people, models): (Vec<_>, Vec<_>) = enough.partition(|own| own.who == PEOPLE);
            let Some(people) = people.first() else { continue };
            let dot = |point: Point| Dot { x: people.value, name: subtype.clone(), point };
            own.push(dot(member.entrant.point(reading(metric))));
            published.extend(models.into_iter().map(|model| dot(cohort.published(free, model))));
        }
        let r = member.analysis(analysis)["r"].as_f64();
        let r = r.map(|r| format!(", r = {r:.2}").replace('-', "−")).unwrap_or_default();
        let title = format!("{}: {} subtypes{r}", member.entrant.name, own.len());
        own.append(&mut published);
        (!own.is_empty())
            .then(|| share_scatter(&title, ["People's accuracy", "Model's accuracy"], &own))
    };
    cohort.members.iter().filter_map(panel).collect()
}

fn caption(scatters: &[Panel], which: &str) -> String {
    if scatters.is_empty() {
        return INTERVALS.into();
    }
    format!(
        "{INTERVALS} A scatter has the free answers, with a mark for each subtype{which}; above its \
         diagonal, the model does better than people."
    )
}
