//! Works out the sides of a comparison of models, and finds what is wrong before any of them runs.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, refuse};
use corvid_models::{Model, Signature, resolved_short_name};

use super::spec::{ModelSides, TextSpec};
use super::text::Windows;
use super::tokenization;
use super::verdict::Look;
use crate::backends::LocalSpec;
use crate::context::JobContext;
use crate::jobs::folder_name::safe_name;
use crate::jobs::items::SelectedTask;
use crate::jobs::model_record::Fingerprint;
use crate::records::run::{Manifest, SavedRun, TaskRecord};

/// Without a budget, a task may grow to this many times its first look.
const DEFAULT_GROWTH: usize = 16;

pub struct Plan<'a> {
    pub spec: &'a ModelSides,
    pub folder: &'a Path,
    pub sides: Vec<PlannedSide>,
    pub samples: BTreeMap<String, TaskSample>,
}

pub struct PlannedSide {
    /// The name of its run folder.
    pub name: String,
    pub model: LocalSpec,
}

/// How much of a task the sides answer.
pub struct TaskSample {
    pub look: Look,
    /// The most episodes that any look may have.
    pub budget: usize,
}

impl<'a> Plan<'a> {
    pub fn new(spec: &'a ModelSides, folder: &'a Path, context: &JobContext) -> Result<Self> {
        if spec.models.len() * spec.precisions.len() < 2 {
            refuse!(
                "a comparison needs two sides; pass --model with several --precision, several --model, or run folders"
            );
        }
        spec.text.as_ref().map(TextSpec::read).transpose()?;
        tokenization::warn_where_apart(spec, context)?;
        let tasks = SelectedTask::records(&spec.items.select(context)?);
        let sample = |&TaskRecord { limit, .. }: &TaskRecord| {
            let budget = spec.budget.unwrap_or(limit.saturating_mul(DEFAULT_GROWTH)).max(1);
            let budget = if spec.until_decided { budget } else { limit };
            TaskSample { look: Look::first(limit.min(budget)), budget }
        };
        let samples = tasks.iter().map(|(task, record)| (task.clone(), sample(record))).collect();
        let (mut plan, mut base) = (Self { spec, folder, sides: Vec::new(), samples }, None);
        for name in &spec.models {
            let local = LocalSpec::new(name, spec.precisions[0], &spec.load, spec.runtime);
            let (model, first_side) = (local.open(context)?, plan.sides.len());
            for &precision in &spec.precisions {
                plan.add_side(LocalSpec { precision, ..local.clone() }, &model, context)?;
            }
            if let Some(text) = &spec.text {
                Windows::read(text, &model)?;
            }
            let signature = Signature::of(&model, &model.whole_architecture()?)?;
            let differences =
                base.get_or_insert(signature.clone()).differences(&signature).join(", ");
            if !differences.is_empty() {
                context.monitor.warn(format!(
                    "{name} differs from the base in more than its weights: {differences}"
                ));
            }
            plan.check_resumable(&model, &plan.sides[first_side..], &tasks)?;
        }
        Ok(plan)
    }

    fn add_side(&mut self, local: LocalSpec, model: &Model, context: &JobContext) -> Result<()> {
        let footprint = model.footprint(local.precision)?;
        // Only the worker asks a GPU for its memory, so that this process holds none of it.
        if local.is_for_the_cpu() {
            local.memory(&local.placement(&context.monitor)?)?.check(model, &footprint)?;
        }
        let model_name = resolved_short_name(&local.name);
        let mut name = safe_name(&format!("{model_name}-{}", footprint.precision));
        if self.sides.iter().any(|earlier| earlier.name == name) {
            name += &format!("-{}", self.sides.len() + 1);
        }
        self.sides.push(PlannedSide { name, model: local });
        Ok(())
    }

    /// A side would refuse its own folder too, but only after the sides before it had changed theirs.
    fn check_resumable(
        &self,
        model: &Model,
        sides: &[PlannedSide],
        tasks: &BTreeMap<String, TaskRecord>,
    ) -> Result<()> {
        let runs = sides.iter().map(|side| self.folder.join(&side.name));
        if !runs.clone().any(|run| SavedRun::is_at(&run)) {
            return Ok(());
        }
        let fingerprint = Fingerprint::of(model, sides[0].model.threads())?;
        for run in runs {
            let Some(mut earlier) = Manifest::read(&run)? else { continue };
            let (model, seed) =
                (fingerprint.applied_to(&earlier.model), self.spec.items.options.seed);
            earlier.continue_with(Manifest::new(model, seed, tasks.clone())).or_refuse(|what| {
                format!("{} was made with {what}; pass another --out", run.display())
            })?;
        }
        Ok(())
    }
}
