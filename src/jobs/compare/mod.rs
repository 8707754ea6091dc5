//! Compares precisions, models or saved runs item by item, each against the first.
//!
//! `analysis` makes a comparison out of run folders. `models` first fills those folders, with one
//! `worker` for each side, and then adds the KL over the whole vocabulary and the `timing`.

mod analysis;
mod cache;
mod conclusion;
mod divergence;
mod gate;
mod inputs;
mod models;
mod pairing;
mod plan;
mod recommendation;
mod sides;
mod spec;
mod speeds;
mod states;
mod text;
mod timing;
mod tokenization;
mod transcripts;
mod verdict;
mod versions;
mod worker;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_models::resolved_short_name;
use itertools::Itertools;

use self::analysis::Rules;
use self::cache::StateCache;
pub use self::gate::{Gate, GateFailed};
use self::plan::Plan;
pub use self::spec::{CompareSpec, ModelSides, Sides, TextSpec};
pub use self::speeds::{SpeedsSpec, compare_speeds};
pub(super) use self::text::Windows;
pub use self::timing::TimingWorker;
pub use self::worker::SideWorker;
use super::folder_name;
use crate::context::JobContext;
use crate::records::comparison::Comparison;
use crate::records::run::SavedRun;
use crate::records::storage::{lock, write_json};
use crate::report;

pub struct FinishedComparison {
    pub folder: PathBuf,
    pub comparison: Comparison,
}

pub fn compare(spec: &CompareSpec, context: &JobContext) -> Result<FinishedComparison> {
    let folder = spec.out.clone().unwrap_or_else(|| default_folder(&spec.sides));
    if !CompareSpec::POSSIBLE_MARGINS.contains(&spec.margin) {
        refuse!("the margin is {}; pass points from 0 to 100", spec.margin);
    }
    check_holds_no_run(&folder)?;
    let comparison = match &spec.sides {
        Sides::Runs(paths) => compare_runs(paths, spec, &folder, context)?,
        Sides::Models(sides) => compare_models(sides, spec.margin, &folder, context)?,
    };
    Ok(FinishedComparison { folder, comparison })
}

fn check_holds_no_run(folder: &Path) -> Result<()> {
    if SavedRun::is_at(folder) {
        refuse!(
            "{} holds a run, whose report this would replace; pass another --out",
            folder.display()
        );
    }
    Ok(())
}

fn compare_runs(
    paths: &[PathBuf],
    spec: &CompareSpec,
    folder: &Path,
    context: &JobContext,
) -> Result<Comparison> {
    if paths.len() < 2 {
        refuse!("one run has nothing to be compared with; pass two or more");
    }
    let read = || paths.iter().map(|path| SavedRun::read(path)).collect::<Result<Vec<_>>>();
    let (runs, rules) = (read()?, Rules { margin: spec.margin, looks: BTreeMap::new() });
    let mut comparison = if spec.pair_by_id {
        compare_versions(read()?, &rules)?
    } else {
        analysis::compare(&runs, &rules)?
    };
    conclusion::conclude(&mut comparison, &runs, spec.margin);
    context.monitor.check()?;
    let _lock = lock(folder)?;
    save(folder, &comparison, &runs)?;
    Ok(comparison)
}

fn compare_versions(mut runs: Vec<SavedRun>, rules: &Rules) -> Result<Comparison> {
    let (base, others) = runs.split_first_mut().expect("there are two runs");
    let differences: Vec<_> =
        others.iter_mut().map(|other| versions::align(base, other)).try_collect()?;
    let (mut sides, mut notes) = sides::describe(&runs);
    for (side, differences) in sides[1..].iter_mut().zip(differences) {
        notes.extend(differences.iter().map(|own| format!("{} ran {own}.", side.label)));
        side.differences.extend(differences);
    }
    analysis::compare_described(&runs, (sides, notes), rules)
}

fn compare_models(
    sides: &ModelSides,
    margin: f64,
    folder: &Path,
    context: &JobContext,
) -> Result<Comparison> {
    let sides = &sides.with_each_file()?;
    let plan = Plan::new(sides, folder, context)?;
    let _lock = lock(folder)?;
    let (mut comparison, runs) = models::run(plan, margin, context)?;
    conclusion::conclude(&mut comparison, &runs, margin);
    save(folder, &comparison, &runs)?;
    StateCache::of(folder).clear()?;
    Ok(comparison)
}

fn save(folder: &Path, comparison: &Comparison, runs: &[SavedRun]) -> Result<()> {
    write_json(&folder.join(Comparison::FILE), comparison)?;
    report::write_comparison(&folder.join(report::FILE), runs, comparison)
}

fn default_folder(sides: &Sides) -> PathBuf {
    match sides {
        Sides::Models(sides) => {
            folder_name::for_models("compare", &sides.models, &sides.load, &sides.items)
        }
        Sides::Runs(paths) => {
            let names = paths.iter().map(resolved_short_name).join("+");
            folder_name::under_runs(&["compare".into(), format!("{names:.200}")])
        }
    }
}
