//! Describes what each side of a comparison is, what it cost, and how it differs from the base.

use corvid_tasks::{TaskSummary, TraceCounts};
use serde_json::json;

use crate::backends::{LocalSettings, joules_per_token};
use crate::records::comparison::Side;
use crate::records::run::{Launch, Manifest, ModelRecord, SavedRun};

/// Returns the sides, and notes on them.
pub fn describe(runs: &[SavedRun]) -> (Vec<Side>, Vec<String>) {
    let (base, mut sides, mut notes) = (&runs[0].manifest, Vec::<Side>::new(), Vec::new());
    for (index, run @ SavedRun { path, manifest, .. }) in runs.iter().enumerate() {
        let mut label = manifest.model.label(runs.iter().map(|run| &run.manifest.model));
        let is_taken = |label: &str| sides.iter().any(|side| side.label == label);
        if is_taken(&label) {
            label += &match settings(manifest).zip(settings(base)) {
                Some((own, base)) if own.batch_tokens != base.batch_tokens => {
                    format!(", batches of {}", own.batch_tokens)
                }
                _ => format!(", in {}", path.file_name().unwrap_or_default().display()),
            };
        }
        if is_taken(&label) {
            label += &format!(" ({})", index + 1);
        }
        let differences = differences(base, manifest);
        if !differences.is_empty() {
            notes.push(format!(
                "{label} differs from the base in more than its weights: {}.",
                differences.join(", ")
            ));
        }
        notes.extend(failures(run).map(|failures| format!("{label}: {failures}.")));
        let thinking = TraceCounts::of(run.trials.values().flatten());
        notes.extend(thinking.map(|counts| format!("{label}: thinking took {counts}.")));
        if manifest.trials.is_none() {
            notes.push(format!("{label} has not finished, so its trials are the quickest ones, and no fair sample; run its command again."));
        }
        let tokens_per_s = speed(manifest);
        let speed_up = tokens_per_s.zip(speed(base)).map(|(own, base)| own / base);
        if speed_up.is_some() && circumstances(manifest) != circumstances(base) {
            notes.push(format!("{label} ran on another machine, device, kernels, thread count or items, which its speed-up includes."));
        }
        let local = manifest.model.local();
        sides.push(Side {
            label,
            run: std::path::absolute(path).unwrap_or(path.clone()),
            weight_bytes: local.map(|model| model.weight_bytes),
            kv_precision: local.map(|model| model.kv_precision.clone()),
            kv_bytes_per_token: local.and_then(|model| model.kv_bytes_per_token),
            peak_bytes: manifest.launches.iter().filter_map(|launch| launch.peak_bytes).max(),
            gpu_peak_bytes: manifest
                .launches
                .iter()
                .filter_map(|launch| launch.gpu_peak_bytes)
                .max(),
            joules_per_token: joules_per_token(
                finished_work(manifest).map(|(launch, seconds)| {
                    (launch.joules, seconds, launch.usage.tokens_computed)
                }),
            ),
            tokens_per_s,
            speed_up,
            is_unfinished: manifest.trials.is_none(),
            is_noise_floor: differences.is_empty() && is_base_in_other_batches(&runs[0], run),
            differences,
            ..Side::default()
        });
    }
    let labels = sides.iter().map(|side| &*side.label);
    notes.extend(Manifest::labelled_notices(labels.zip(runs.iter().map(|run| &run.manifest))));
    (sides, notes)
}

pub fn failures(run: &SavedRun) -> Option<String> {
    let trials = || run.trials.values().flatten();
    let (count, first) = TaskSummary::count_failures(trials())?;
    Some(format!(
        "{count} of its {} items had a request fail; the first is {first}",
        trials().count()
    ))
}

pub fn are_same_model(base: &SavedRun, other: &SavedRun) -> bool {
    let model = &base.manifest.model;
    matches!(model, ModelRecord::Local(_)) && model.check_same(&other.manifest.model).is_ok()
}

fn is_base_in_other_batches(base: &SavedRun, other: &SavedRun) -> bool {
    let batch = |run: &SavedRun| settings(&run.manifest).map(|own| own.batch_tokens);
    are_same_model(base, other) && batch(base) != batch(other)
}

fn differences(base: &Manifest, other: &Manifest) -> Vec<String> {
    let mut differences = match (&base.model, &other.model) {
        (ModelRecord::Local(ours), ModelRecord::Local(theirs)) => {
            let (ours, theirs) = (&ours.signature, &theirs.signature);
            // Another text is among the signatures' differences already.
            let matters = base.both_have_chats(other) && ours.chat.has_same_text(&theirs.chat);
            let chats = theirs.chat.difference(&ours.chat).filter(|_| matters);
            ours.differences(theirs).into_iter().chain(chats).collect()
        }
        (ModelRecord::Local(_), _) | (_, ModelRecord::Local(_)) => {
            vec!["perhaps token ids and template, which only a local run records".into()]
        }
        _ => Vec::new(),
    };
    differences.extend(other.model.check_same_thinking(&base.model).err());
    for (task, record) in &base.tasks {
        if let Some(own) = other.tasks.get(task).filter(|own| own.options != record.options) {
            differences.push(format!(
                "the options of {task} ({}, not {})",
                json!(own.options),
                json!(record.options)
            ));
        }
    }
    differences
}

/// Returns the launches that ended and had work to do, with their seconds.
fn finished_work(manifest: &Manifest) -> impl Iterator<Item = (&Launch, f64)> {
    let launches = manifest.launches.iter().filter(|launch| launch.usage.tokens_computed > 0);
    launches.filter_map(|launch| Some((launch, launch.seconds?)))
}

/// Returns the tokens computed a second.
fn speed(manifest: &Manifest) -> Option<f64> {
    let work =
        finished_work(manifest).map(|(launch, seconds)| (launch.usage.tokens_computed, seconds));
    work.reduce(|a, b| (a.0 + b.0, a.1 + b.1)).map(|(tokens, seconds)| tokens as f64 / seconds)
}

fn settings(manifest: &Manifest) -> Option<&LocalSettings> {
    manifest.launches.last()?.settings.local()
}

fn circumstances(manifest: &Manifest) -> Option<impl PartialEq> {
    let LocalSettings { device, kernels, threads, .. } = settings(manifest)?;
    let tasks = Vec::from_iter(manifest.tasks.keys());
    Some((&manifest.launches.last()?.machine, device, kernels, threads, tasks))
}
