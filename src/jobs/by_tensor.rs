//! Finds where a precision's loss lies, by quantizing one kind of tensor, or one band of layers, at a time.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result};
use corvid_diagnostics::refuse;
use corvid_models::{Matrix, Mix, Original};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::folder_name;
use super::mixes::{Corpus, Evaluator, Losses, count_types};
use crate::backends::LocalSpec;
use crate::context::JobContext;
use crate::records::mixes::{TensorGroup, TensorLosses};
use crate::records::storage::{lock, unwritable, write_json};

const BANDS: usize = 6;
const GIB: f64 = (1u64 << 30) as f64;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ByTensorSpec {
    /// Its precision is set against the stored one.
    pub model: LocalSpec,
    pub corpus: Corpus,
    pub kl_tokens: usize,
    /// The default is a folder under `runs/`, named after the model and the precision.
    pub out: Option<PathBuf>,
}

impl ByTensorSpec {
    pub const DEFAULT_KL_TOKENS: usize = 1024;

    fn folder(&self) -> PathBuf {
        let LocalSpec { name, precision, load, .. } = &self.model;
        let model = folder_name::model_part(name, load.adapter.as_deref());
        let parts = ["by-tensor".into(), format!("{model:.100}"), precision.to_string()];
        self.out.clone().unwrap_or_else(|| folder_name::under_runs(&parts))
    }
}

/// Returns the path of the saved record, and the record.
pub fn by_tensor(spec: &ByTensorSpec, context: &JobContext) -> Result<(PathBuf, TensorLosses)> {
    let (placement, model) = (spec.model.placement(&context.monitor)?, spec.model.open(context)?);
    let sample = spec.corpus.sample(spec.kl_tokens, &model, context)?;
    let (original, precision) =
        (Original::fetch(&model, &placement.threads)?, spec.model.precision);
    let (whole, base) = (original.mix(precision)?, original.stored_precision()?);
    if whole.is_empty() {
        refuse!(
            "{} is stored in {base}, so {precision} changes no tensor; pass another --precision",
            model.name
        );
    } else if model.random_weights {
        context.monitor.warn("the weights are random, so their losses mean nothing");
    }

    let changed =
        Vec::from_iter(original.matrices.iter().filter(|own| whole.contains_key(&own.name)));
    let group = |name: String, keep: &dyn Fn(&Matrix) -> bool| {
        let matrices = Vec::from_iter(changed.iter().copied().filter(|own| keep(own)));
        (!matrices.is_empty()).then_some(Group { name, matrices, whole: &whole })
    };
    let kinds = changed.iter().map(|own| &own.kind).unique();
    let mut groups = Vec::from_iter(group("all".into(), &|_| true));
    groups.extend(kinds.filter_map(|kind| group(kind.clone(), &|own| own.kind == *kind)));
    let first_band = groups.len();
    groups.extend(bands(model.architecture.layer_count()).filter_map(|layers| {
        let name = [layers.start, layers.end - 1].iter().dedup().join(" to ");
        group(name, &|own| own.layer.is_some_and(|layer| layers.contains(&layer)))
    }));

    let folder = spec.folder();
    let (_lock, passes) = (lock(&folder)?, folder.join(".passes"));
    fs::create_dir_all(&passes).with_context(|| unwritable(&passes))?;
    let weights = model.fingerprint_unloaded(&placement.threads)?;
    let mut evaluator = Evaluator::new(&original, &weights, &spec.model, &placement, &passes)?;
    let mixes = Vec::from_iter(groups.iter().map(Group::mix));
    let losses = evaluator.losses("measuring each group", &sample.sequences, &mixes)?;

    let mut kinds =
        Vec::from_iter(groups.iter().zip(&losses).map(|(own, losses)| own.record(losses)));
    let (bands, total) = (kinds.split_off(first_band), kinds.remove(0));
    kinds.sort_by(|a, b| b.loss.kl.total_cmp(&a.loss.kl));
    let record = TensorLosses {
        model: model.full_name(),
        base,
        precision: precision.to_string(),
        sample: sample.record(),
        total,
        kinds,
        bands,
        notices: context.monitor.notices(),
    };
    let path = folder.join(TensorLosses::FILE);
    write_json(&path, &record)?;
    fs::remove_dir_all(&passes)
        .with_context(|| format!("cannot remove {}; delete it", passes.display()))?;
    Ok((path, record))
}

fn bands(layers: usize) -> impl Iterator<Item = Range<usize>> {
    let count = BANDS.min(layers);
    (0..count).map(move |band| band * layers / count..(band + 1) * layers / count)
}

struct Group<'a> {
    name: String,
    matrices: Vec<&'a Matrix>,
    whole: &'a Mix,
}

impl Group<'_> {
    fn mix(&self) -> Mix {
        self.matrices.iter().map(|own| (own.name.clone(), self.whole[&own.name])).collect()
    }

    fn record(&self, losses: &Losses) -> TensorGroup {
        let saved = |own: &&Matrix| {
            let bytes = |dtype| own.bytes(dtype).unwrap_or(0) as i64;
            bytes(own.stored) - bytes(self.whole[&own.name])
        };
        let (bytes_saved, loss) = (self.matrices.iter().map(saved).sum::<i64>(), losses.summary());
        TensorGroup {
            name: self.name.clone(),
            types: count_types(self.mix().into_values()),
            bytes_saved,
            loss,
            kl_per_gib_saved: (bytes_saved > 0).then(|| loss.kl * GIB / bytes_saved as f64),
        }
    }
}
