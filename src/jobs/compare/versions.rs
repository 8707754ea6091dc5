//! `--pair-by-id`: takes two versions of a task for one, and says how they differ.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_tasks::{Source, Trial};
use itertools::Itertools;
use serde_json::json;

use crate::records::run::{SavedRun, TaskRecord};

/// The hash of each part of each item, by task and id.
type Wordings = BTreeMap<String, HashMap<String, [u64; 3]>>;

const PARTS: [&str; 3] = ["the prompt", "the choices", "the right answer's text"];

/// Rewrites `other` so that its tasks pair with those of the `base`, and returns what differs in each.
/// Runs of one task each are paired whatever its names, and others by name.
pub fn align(base: &SavedRun, other: &mut SavedRun) -> Result<Vec<String>> {
    let hasher = RandomState::new();
    let (ours, theirs) = (wordings(base, &hasher)?, wordings(other, &hasher)?);
    let names = match (ours.keys().exactly_one(), theirs.keys().exactly_one()) {
        (Ok(name), Ok(own)) => vec![(name, own)],
        _ => {
            ours.keys().filter(|name| theirs.contains_key(*name)).map(|name| (name, name)).collect()
        }
    };
    let (mut differences, seeds) = (Vec::new(), [base, other].map(|run| run.manifest.seed));
    for (name, own_name) in names {
        let (Some(record), Some(own)) =
            (base.manifest.tasks.get(name), other.manifest.tasks.remove(own_name))
        else {
            continue;
        };
        if [record.source, own.source] == [Source::Generated; 2] && seeds[0] != seeds[1] {
            refuse!(
                "the same ids are other items under the seeds {} and {}; run both with one --seed",
                seeds[0],
                seeds[1]
            );
        }
        let shared = Vec::from_iter(
            ours[name].iter().filter_map(|(id, parts)| Some((parts, theirs[own_name].get(id)?))),
        );
        if shared.is_empty() {
            refuse!(
                "no item of {own_name} has the id of one of {name}; give both versions the same ids"
            );
        }
        let changed = |part: usize| shared.iter().filter(|(a, b)| a[part] != b[part]).count();
        let parts = (0..PARTS.len()).filter(|&part| changed(part) > 0);
        let parts = parts.map(|part| {
            format!("{} in {} of the {} items", PARTS[part], changed(part), shared.len())
        });
        let options = (own.options != record.options)
            .then(|| format!("the options {}, not {}", json!(own.options), json!(record.options)));
        let parts = Some(parts.chain(options).join("; ")).filter(|parts| !parts.is_empty());
        differences.push(format!(
            "{own_name} against {name}, paired by id ({})",
            parts.as_deref().unwrap_or("every item is worded alike")
        ));

        let base_trials = HashMap::<_, _>::from_iter(
            base.trials.get(name).into_iter().flatten().map(|trial| (&trial.id, trial)),
        );
        let mut trials = other.trials.remove(own_name).unwrap_or_default();
        for trial in &mut trials {
            let Some(partner) = base_trials.get(&trial.id) else { continue };
            trial.answer.clone_from(&partner.answer);
            // A divergence over other choices, or over the same in another order, would mean nothing.
            if choice_texts(trial) != choice_texts(partner) {
                trial.choices.clear();
            }
        }
        other.trials.insert(name.clone(), trials);
        other
            .manifest
            .tasks
            .insert(name.clone(), TaskRecord { limit: own.limit, ..record.clone() });
    }
    Ok(differences)
}

fn wordings(run: &SavedRun, hasher: &RandomState) -> Result<Wordings> {
    let mut all = Wordings::new();
    run.each_whole_trial(|trial| {
        let prompt = hasher.hash_one(Vec::from_iter(trial.context.texts()));
        let parts =
            [prompt, hasher.hash_one(choice_texts(&trial)), hasher.hash_one(trial.answer.trim())];
        all.entry(trial.task).or_default().insert(trial.id, parts);
    })?;
    Ok(all)
}

fn choice_texts(trial: &Trial) -> Vec<&str> {
    trial.choices.iter().map(|choice| choice.text.trim()).collect()
}
