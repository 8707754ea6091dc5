//! The types that `llama-quantize` gives a file's tensors, including those that never run here.

use anyhow::Result;
use corvid_kernels::WeightType;

use crate::architecture::{Architecture, KvSource, MixerConfig, Part, Role, TensorKind};
use crate::checkpoint::Checkpoint;
use crate::original::{Mix, Original, is_quantized_in_a_mix};
use crate::precision::Precision;
use crate::recipe::Recipe;

pub struct StoredTensor<'a> {
    pub name: &'a str,
    /// The outermost dimension comes first, and is not 1 unless it is the only one.
    pub shape: &'a [usize],
    pub dtype: WeightType,
}

impl StoredTensor<'_> {
    pub fn as_matrix(&self) -> [usize; 2] {
        let (&columns, outer) = self.shape.split_last().unwrap_or((&1, &[]));
        [outer.iter().product(), columns]
    }

    /// Tells whether it is a matrix by which a draft layer joins the network.
    fn is_of_a_draft_head(&self) -> bool {
        self.name.contains(".nextn.") && self.name.ends_with(".weight") && self.shape.len() > 1
    }
}

/// Lists the tensors in llama.cpp's order, which is by layer and then by name.
pub fn tensors(checkpoint: &Checkpoint) -> Result<Vec<StoredTensor<'_>>> {
    let layer = |name: &str| name.strip_prefix("blk.")?.split('.').next()?.parse::<usize>().ok();
    let mut names = Vec::from_iter(checkpoint.names());
    names.sort_by_key(|&name| (layer(name), name));
    let describe = |name| {
        let mut shape = checkpoint.entry(name).map_or(&[][..], |entry| &entry.shape);
        while shape.len() > 1 && shape[0] == 1 {
            shape = &shape[1..];
        }
        Ok(StoredTensor { name, shape, dtype: checkpoint.dtype(name)? })
    };
    names.into_iter().map(describe).collect()
}

pub fn mix(original: &Original, tensors: &[StoredTensor], precision: Precision) -> Result<Mix> {
    let stored = |name: &str| tensors.iter().find(|tensor| tensor.name == name);
    let recipe = original.recipe(precision);
    let name = |role| recipe.layout.name(recipe.checkpoint, role, TensorKind::Weight);
    let architecture = &as_stored(&original.architecture, |role| stored(&name(role)).is_some());
    let (recipe, mut mix) = (Recipe { architecture, mix: None, ..recipe }, Mix::new());
    for (role, kind) in architecture.tensors().filter(|&(role, _)| is_quantized_in_a_mix(role)) {
        // A tensor that never runs has not had its shape checked.
        let has_its_width =
            |tensor: &StoredTensor| tensor.as_matrix()[1] == architecture.shape(role, kind)[1];
        if kind == TensorKind::Weight && stored(&name(role)).is_some_and(has_its_width) {
            mix.insert(name(role), recipe.dtype(role, kind)?);
        }
    }
    for tensor in tensors.iter().filter(|tensor| tensor.is_of_a_draft_head()) {
        let dtype = precision.usual_type(tensor.as_matrix()[1]);
        mix.extend(dtype.map(|dtype| (tensor.name.into(), dtype)));
    }
    Ok(mix)
}

/// Adds what a file holds beside the network: draft layers, and keys and values that nothing reads.
fn as_stored(network: &Architecture, is_stored: impl Fn(Role) -> bool) -> Architecture {
    let mut whole = network.clone();
    let draft = network.layers.iter().rev().find(|layer| layer.attention().is_some());
    whole.layers.extend(draft.into_iter().cycle().take(network.draft_layers.into()));
    whole.draft_layers = 0;
    for (index, layer) in whole.layers.iter_mut().enumerate() {
        if let MixerConfig::Attention(attention) = &mut layer.mixer
            && attention.reuses_kv()
            && is_stored(Role::Layer(index, Part::Key))
        {
            let has_values = is_stored(Role::Layer(index, Part::Value));
            attention.kv = if has_values { KvSource::Projections } else { KvSource::KeyProjection };
        }
    }
    whole
}
