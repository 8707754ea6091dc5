//! Works out the sides of a comparison of models, and finds what is wrong before any of them runs.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, refuse};
use corvid_models::{Model, Signature};
use itertools::{Itertools, iproduct};

use super::inputs::InputHashes;
use super::spec::{ModelSides, TextSpec};
use super::text::Windows;
use super::tokenization;
use super::verdict::Look;
use crate::backends::{LoadOptions, LocalSpec, Thinking};
use crate::context::JobContext;
use crate::jobs::folder_name::{kv_suffix, model_part, safe_name};
use crate::jobs::items::SelectedTask;
use crate::jobs::model_record::Fingerprint;
use crate::records::run::{Manifest, ModelRecord, TaskRecord};

/// Without a budget, a task may grow to this many times its first look.
const DEFAULT_GROWTH: usize = 16;

pub struct Plan<'a> {
    pub spec: &'a ModelSides,
    pub folder: &'a Path,
    pub sides: Vec<PlannedSide>,
    pub samples: BTreeMap<String, TaskSample>,
    /// The comparison opens with these.
    pub notes: Vec<String>,
}

#[derive(Clone)]
pub struct PlannedSide {
    /// The name of its run folder.
    pub name: String,
    pub model: LocalSpec,
    pub hashes: InputHashes,
}

/// How much of a task the sides answer.
pub struct TaskSample {
    pub look: Look,
    /// The most episodes that any look may have.
    pub budget: usize,
}

impl<'a> Plan<'a> {
    pub fn new(spec: &'a ModelSides, folder: &'a Path, context: &JobContext) -> Result<Self> {
        let variants = spec.variants();
        let settings = spec.precisions.len() * spec.kv_precisions.len() * spec.thinking.len();
        if variants.len() * settings < 2 {
            refuse!(
                "a comparison needs two sides; pass --model with several --precision or --kv-precision, an --adapter or --thinking off,on, several --model, or run folders"
            );
        }
        spec.text.as_ref().map(TextSpec::read).transpose()?;
        let tasks = spec.items.select(context)?;
        SelectedTask::check_thinking(
            &tasks,
            spec.thinking.iter().find_map(|own| *own),
            &context.monitor,
        )?;
        let tasks = SelectedTask::records(&tasks);
        let sample = |&TaskRecord { limit, .. }: &TaskRecord| {
            let budget = spec.budget.unwrap_or(limit.saturating_mul(DEFAULT_GROWTH)).max(1);
            let budget = if spec.until_decided { budget } else { limit };
            TaskSample { look: Look::first(limit.min(budget)), budget }
        };
        let samples = tasks.iter().map(|(task, record)| (task.clone(), sample(record))).collect();
        if spec.budget.is_some_and(|budget| tasks.values().any(|task| task.limit > budget)) {
            context
                .monitor
                .note("--budget is below a task's limit, so its first look is cut to the budget");
        }
        // Hashing reads all the weights, so every cheaper check comes first.
        let models: Vec<_> = variants
            .iter()
            .map(|(name, load)| OpenModel::new(name, load, spec, context))
            .try_collect()?;
        let mut notes = Vec::new();
        for other in &models[1..] {
            let name = other.model.full_name();
            if let Some(places) =
                tokenization::places_apart([&models[0].model, &other.model], spec, context)?
            {
                let note = format!(
                    "{name} differs from the base in the token ids for {places}, so a change there is not the effect of its weights alone; to isolate a precision, pass one --model with several --precision"
                );
                context.monitor.warn(&note);
                notes.push(note + ".");
            }
            let differences = models[0].signature.differences(&other.signature).join(", ");
            if !differences.is_empty() {
                context.monitor.warn(format!(
                    "{name} differs from the base in more than its weights: {differences}"
                ));
            }
        }
        let mut plan = Self { spec, folder, sides: Vec::new(), samples, notes };
        for OpenModel { model, sides, .. } in models {
            let fingerprint = Fingerprint::of(&model, sides[0].0.threads())?;
            let hashes =
                InputHashes::new(fingerprint, &tasks, spec.text.as_ref(), &context.monitor)?;
            let stem = model_part(&model.name, model.adapter().map(|adapter| &*adapter.name));
            for (model, precision) in sides {
                let name = plan.unused_name(&stem, &precision);
                let side = PlannedSide { name, model, hashes: hashes.clone() };
                plan.check_resumable(&side, &tasks)?;
                plan.sides.push(side);
            }
        }
        Ok(plan)
    }

    fn unused_name(&self, model: &str, precision: &str) -> String {
        let name = safe_name(&format!("{model}-{precision}"));
        let is_taken = self.sides.iter().any(|earlier| earlier.name == name);
        if is_taken { format!("{name}-{}", self.sides.len() + 1) } else { name }
    }

    /// A side would refuse its own folder too, but only after the sides before it had changed theirs.
    fn check_resumable(
        &self,
        side: &PlannedSide,
        tasks: &BTreeMap<String, TaskRecord>,
    ) -> Result<()> {
        let run = self.folder.join(&side.name);
        let Some(mut earlier) = Manifest::read(&run)? else { return Ok(()) };
        let (mut model, seed) =
            (side.hashes.model.applied_to(&earlier.model), self.spec.items.options.seed);
        if let ModelRecord::Local(local) = &mut model {
            local.thinking = side.model.thinking;
        }
        earlier
            .continue_with(Manifest::new(model, seed, tasks.clone()))
            .or_refuse(|what| format!("{} was made with {what}; pass another --out", run.display()))
    }
}

/// A model without its weights, which fits the machine at each precision and can read the text.
struct OpenModel {
    model: Model,
    signature: Signature,
    /// The spec of each side, and the name of the precision that it comes to, with its cache
    /// and its thinking.
    sides: Vec<(LocalSpec, String)>,
}

impl OpenModel {
    fn new(
        name: &str,
        load: &LoadOptions,
        spec: &ModelSides,
        context: &JobContext,
    ) -> Result<Self> {
        let local =
            |precision, kv| LocalSpec::new(name, precision, &load.with_kv(kv), spec.runtime);
        let mut model = local(spec.precisions[0], spec.kv_precisions[0]).open(context)?;
        let windows = spec.text.as_ref().map(|text| Windows::read(text, &model)).transpose()?;
        let mut sides = Vec::new();
        for (&precision, &kv) in iproduct!(&spec.precisions, &spec.kv_precisions) {
            model.kv_precision = kv;
            let (local, footprint) = (local(precision, kv), model.footprint(precision)?);
            // Only the worker asks a GPU for its memory, so that this process holds none of it.
            if local.is_for_the_cpu() {
                let memory = local.memory(&local.placement(&context.monitor)?)?;
                memory.check(&model, &footprint)?;
                let token_bytes = model.architecture.kv_bytes_per_token(footprint.kv);
                let room = memory.kv_ceiling(&footprint) / token_bytes;
                windows.iter().try_for_each(|windows| windows.check_fit(room, footprint.kv))?;
            }
            let stem = footprint.precision.clone() + &kv_suffix(footprint.unusual_kv());
            for &thinking in &spec.thinking {
                let name = stem.clone() + &Thinking::suffix(thinking);
                sides.push((LocalSpec { thinking, ..local.clone() }, name));
            }
        }
        if spec.thinking.iter().any(Option::is_some) {
            model.chat.trace_format()?;
        }
        let signature = Signature::of(&model, &model.whole_architecture()?)?;
        Ok(Self { model, signature, sides })
    }
}
