//! The hashes of what a side reads. They are taken before any side runs, and each worker checks them,
//! so that a file that changes meanwhile is not mistaken for an effect of the precision.

use std::collections::BTreeMap;

use anyhow::Result;
use corvid_diagnostics::{Monitor, refuse};
use corvid_hub::file_sha256;
use serde::{Deserialize, Serialize};

use super::spec::TextSpec;
use crate::jobs::model_record::Fingerprint;
use crate::records::run::{Manifest, ModelRecord, TaskRecord};

#[derive(Clone, Serialize, Deserialize)]
pub struct InputHashes {
    pub model: Fingerprint,
    /// The hash of each task that is read from a file.
    materials: BTreeMap<String, String>,
    text: Option<String>,
}

impl InputHashes {
    pub fn new(
        model: Fingerprint,
        tasks: &BTreeMap<String, TaskRecord>,
        text: Option<&TextSpec>,
        monitor: &Monitor,
    ) -> Result<Self> {
        let hash = |(task, record): (&String, &TaskRecord)| {
            Some((task.clone(), record.materials_sha256.clone()?))
        };
        let text = text.map(|text| file_sha256(&text.path, monitor)).transpose()?;
        Ok(Self { model, materials: tasks.iter().filter_map(hash).collect(), text })
    }

    /// Takes the manifest of a model that has been loaded, with the tasks that it is about to run.
    pub fn check_run(&self, Manifest { model, tasks, .. }: &Manifest) -> Result<()> {
        if let ModelRecord::Local(local) = model
            && model.check_same(&self.model.applied_to(model)).is_err()
        {
            return changed(format!("{}, or its chat template,", local.full_name()));
        }
        let has_changed = |(task, record): &(&String, &TaskRecord)| {
            self.materials.get(*task) != record.materials_sha256.as_ref()
        };
        tasks
            .iter()
            .find(has_changed)
            .map_or(Ok(()), |(task, _)| changed(format!("the file of {task}")))
    }

    pub fn check_model(&self, name: &str, now: &Fingerprint) -> Result<()> {
        if self.model == *now { Ok(()) } else { changed(format!("{name}, or its chat template,")) }
    }

    pub fn check_text(&self, TextSpec { path, .. }: &TextSpec, monitor: &Monitor) -> Result<()> {
        if self.text == Some(file_sha256(path, monitor)?) {
            Ok(())
        } else {
            changed(path.display())
        }
    }
}

fn changed(what: impl std::fmt::Display) -> Result<()> {
    refuse!(
        "{what} changed while the comparison ran; put it back and run the same command, or pass another --out"
    )
}
