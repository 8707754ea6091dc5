//! Holds speed records against the first, test by test.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_tasks::Direction;
use corvid_tasks::stats::{Mean, welch_interval};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::verdict::{ALPHA, verdict_from};
use crate::records::speed::{Facet, Setup, Speed, SpeedRecord, varying};
use crate::records::speed_comparison::{SpeedComparison, SpeedPair, SpeedSide};
use crate::records::storage::{lock, replace, write_json};
use crate::report;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SpeedsSpec {
    /// The first is the base.
    pub records: Vec<PathBuf>,
    /// A change within this many percent counts as none.
    pub margin: f64,
    /// Without a folder, nothing is written.
    pub out: Option<PathBuf>,
}

pub fn compare_speeds(spec: &SpeedsSpec) -> Result<SpeedComparison> {
    let records: Vec<_> = spec.records.iter().map(|path| SpeedRecord::read(path)).try_collect()?;
    if records.len() < 2 {
        refuse!("one speed record has nothing to be compared with; pass two or more");
    }
    // Setups are told apart only by what some record sweeps. All else may differ, and is named.
    let sweeps = records.iter().flat_map(|own| varying(own.sweep.iter().map(Setup::facets)));
    let swept = Vec::from_iter(sweeps);
    let base_tests = tests_by_name(&records[0], &swept);
    let (mut sides, mut pairs, mut notes) = (Vec::<SpeedSide>::new(), Vec::new(), Vec::new());
    for (record, path) in records.iter().zip(&spec.records) {
        let mut label = path.display().to_string();
        if sides.iter().any(|side| side.label == label) {
            label += &format!(" ({})", sides.len() + 1);
        }
        notes.extend(record.warnings.iter().map(|warning| format!("{label}: {warning}.")));
        let tests = tests_by_name(record, &swept);
        let shared =
            base_tests.iter().filter_map(|(name, base)| Some((name, base, tests.get(name)?)));
        let shared = Vec::from_iter(shared);
        let missing = base_tests.keys().chain(tests.keys());
        let missing = missing.filter(|name| shared.iter().all(|own| own.0 != *name));
        let differences = shared.iter().flat_map(|(_, (base, _), (own, _))| {
            differences(records[0].circumstances(base), record.circumstances(own))
        });
        let differences = differences.unique().collect();
        let side = SpeedSide { label, differences, missing: missing.cloned().collect() };
        if let Some(base) = sides.first() {
            if shared.is_empty() {
                refuse!(
                    "{} and {} share no test; time both with the same --prompt, --generate, --depth, --streams and --task",
                    base.label,
                    side.label
                );
            }
            let (labels, alpha) = ([&*base.label, &*side.label], ALPHA / shared.len() as f64);
            pairs.extend(shared.iter().map(|(name, (_, base), (_, own))| {
                pair(name, labels, [base, own], spec.margin, alpha)
            }));
        }
        sides.push(side);
    }
    let format_version = SpeedComparison::FORMAT_VERSION;
    let comparison = SpeedComparison { format_version, sides, pairs, notes };
    if let Some(folder) = &spec.out {
        save(folder, &comparison, &records)?;
    }
    Ok(comparison)
}

fn tests_by_name<'a>(
    record: &'a SpeedRecord,
    swept: &[Facet],
) -> IndexMap<String, (&'a Setup, &'a Speed)> {
    record
        .speeds()
        .map(|(setup, speed)| (record.test_name(setup, speed, swept), (setup, speed)))
        .collect()
}

fn differences(base: Vec<(Facet, String)>, other: Vec<(Facet, String)>) -> Vec<String> {
    let differing = other.into_iter().filter_map(|(facet, own)| {
        let (_, base) = base.iter().find(|(other, level)| *other == facet && *level != own)?;
        Some(format!("{own}, not {base}"))
    });
    differing.collect()
}

/// A speed's noise is a share of it, so the repeats are compared by their logarithms.
fn pair(
    name: &str,
    [base, other]: [&str; 2],
    speeds: [&Speed; 2],
    points: f64,
    alpha: f64,
) -> SpeedPair {
    let logs = speeds.map(|speed| Vec::from_iter(speed.spread.samples.iter().map(|own| own.ln())));
    let means = logs.each_ref().map(|logs| Mean::of(logs).expect("a record has repeats"));
    let [base_value, other_value] = means.map(|mean| mean.value.exp());
    let interval = |alpha| match logs[0] == logs[1] {
        // The very same times are one measurement, copied.
        true => Some([0.0; 2]),
        false => Some(welch_interval(means, alpha)?.map(|end| base_value * end.exp_m1())),
    };
    let (verdict_interval, margin) = (interval(alpha), points / 100.0 * base_value);
    let verdict = verdict_from(verdict_interval, margin, Direction::HigherIsBetter);
    SpeedPair {
        task: name.into(),
        metric: "tokens_per_s",
        base: base.into(),
        other: other.into(),
        base_value,
        other_value,
        n: means[0].n.min(means[1].n),
        delta: other_value - base_value,
        ci95: interval(ALPHA),
        verdict_interval,
        margin,
        verdict,
    }
}

fn save(folder: &Path, comparison: &SpeedComparison, records: &[SpeedRecord]) -> Result<()> {
    super::check_holds_no_run(folder)?;
    let (_lock, page) = (lock(folder)?, report::render_speeds(records)?);
    write_json(&folder.join(SpeedComparison::FILE), comparison)?;
    replace(&folder.join(report::FILE), |out| out.write_all(page.as_bytes()))
}
