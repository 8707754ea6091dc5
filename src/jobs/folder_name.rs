//! Names the folder of a job that was given none. The same spec must give the same name in every
//! release, since that is how a job finds what to resume.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use corvid_models::resolved_short_name;
use corvid_tasks::option_labels;
use itertools::Itertools;

use super::items::{ItemOptions, ItemSpec};
use crate::backends::LoadOptions;

/// Returns a folder under `runs/`, named after the `parts`.
pub fn under_runs(parts: &[String]) -> PathBuf {
    Path::new("runs").join(safe_name(&parts.join("-")))
}

/// Names a model with its adapter, as part of a folder's name.
pub fn model_part(model: &str, adapter: Option<&str>) -> String {
    [model].into_iter().chain(adapter).map(resolved_short_name).join("+")
}

/// Returns what follows the precision in a folder's name, for a KV cache of this type.
pub fn kv_suffix(kv: Option<impl Display>) -> String {
    kv.map(|kv| format!("-kv_{kv}")).unwrap_or_default()
}

/// Names the folder of a `job` that puts the same items to several models.
pub fn for_models(job: &str, models: &[String], load: &LoadOptions, items: &ItemSpec) -> PathBuf {
    let models = models.iter().chain(&load.adapter).map(resolved_short_name).join("+");
    under_runs(&[vec![job.into(), format!("{models:.100}")], item_parts(items)].concat())
}

/// Lists what sets these items apart from others.
pub fn item_parts(ItemSpec { tasks, limit, options }: &ItemSpec) -> Vec<String> {
    let ItemOptions { seed, source, materials, chat, shots, truncate, datasets: _, task_options } =
        options;
    let stem = |path: &Path| Some(path.file_stem()?.to_string_lossy().into_owned());
    let short = |task: &String| {
        stem(task.as_ref()).filter(|_| Path::new(task).is_file()).unwrap_or(task.clone())
    };
    let tasks = tasks.iter().map(short).join("+");
    let mut parts = vec![if tasks.is_empty() { "suite".into() } else { format!("{tasks:.100}") }];
    parts.extend(limit.map(|limit| format!("limit{limit}")));
    parts.extend(materials.as_deref().and_then(stem));
    parts.extend(source.map(|source| source.name().into()));
    parts.extend(chat.then(|| "chat".into()));
    parts.extend(shots.map(|shots| format!("shots{shots}")));
    parts.extend(truncate.then(|| "truncated".into()));
    parts.extend(option_labels(task_options));
    parts.push(format!("seed{seed}"));
    parts
}

/// Replaces each character that a shell or a file system might treat specially.
pub fn safe_name(text: &str) -> String {
    text.replace(|c: char| !c.is_alphanumeric() && !"-_.+".contains(c), "_")
}
