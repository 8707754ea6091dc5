//! A model at full precision, and the matrices whose types a mix chooses.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::{WeightType, Weights, type_name};
use rayon::ThreadPool;

use crate::architecture::{Architecture, Part, Role, TensorKind};
use crate::checkpoint::Checkpoint;
use crate::model::Model;
use crate::precision::Precision;
use crate::recipe::Recipe;

/// The type of each matrix, by its name. One that is left out keeps the type that it is stored in.
pub type Mix = BTreeMap<String, WeightType>;

/// A stored tensor that may be quantized. It can hold several projections, or every expert's.
#[derive(Debug, Clone)]
pub struct Matrix {
    pub name: String,
    /// Its name without its layer and its ending, such as `ffn_down`.
    pub kind: String,
    pub layer: Option<usize>,
    /// Its outputs and its inputs.
    pub shape: [usize; 2],
    pub stored: WeightType,
    pub(crate) roles: Vec<Role>,
}

impl Matrix {
    /// Returns its size in that type, if its rows fill the type's blocks.
    pub fn bytes(&self, dtype: WeightType) -> Option<usize> {
        Weights::size_of(dtype, self.shape)
    }
}

pub struct Original<'a> {
    pub model: &'a Model,
    /// These are in the order of a forward pass.
    pub matrices: Vec<Matrix>,
    pub(crate) architecture: Architecture,
    pub(crate) checkpoint: Option<Checkpoint>,
}

impl<'a> Original<'a> {
    /// Fetches the weights, and refuses any that are quantized already.
    pub fn fetch(model: &'a Model, threads: &ThreadPool) -> Result<Self> {
        // A header or a config tells these types, which spares the download of what is refused.
        if model.is_gguf() || model.quantization.is_some() {
            matrices(model, &model.recipe(&model.architecture, None, Precision::Auto))?;
        }
        let (architecture, checkpoint) = model.fetch(threads)?;
        let recipe = model.recipe(&architecture, checkpoint.as_ref(), Precision::Auto);
        Ok(Self { model, matrices: matrices(model, &recipe)?, architecture, checkpoint })
    }

    /// Returns the matrices that loading the model at `precision` converts, with their new types.
    pub fn mix(&self, precision: Precision) -> Result<Mix> {
        let (recipe, mut mix) = (self.recipe(precision), Mix::new());
        for Matrix { name, stored, roles, .. } in &self.matrices {
            let dtype = recipe.dtype(roles[0], TensorKind::Weight)?;
            mix.extend((dtype != *stored).then(|| (name.clone(), dtype)));
        }
        Ok(mix)
    }

    pub fn stored_precision(&self) -> Result<String> {
        Ok(self.recipe(Precision::Auto).footprint()?.stored_precision)
    }

    pub(crate) fn recipe(&self, precision: Precision) -> Recipe<'_> {
        self.model.recipe(&self.architecture, self.checkpoint.as_ref(), precision)
    }
}

fn matrices(model: &Model, recipe: &Recipe) -> Result<Vec<Matrix>> {
    let (mut matrices, mut places) = (Vec::<Matrix>::new(), HashMap::new());
    let weights = recipe.architecture.tensors().filter(|(_, kind)| *kind == TensorKind::Weight);
    for (role, kind) in weights.filter(|&(role, _)| is_quantized_in_a_mix(role)) {
        let (name, stored) =
            (recipe.layout.name(recipe.checkpoint, role, kind), recipe.dtype(role, kind)?);
        if stored.block_size() > 1 {
            refuse!(
                "{} is quantized already ('{name}' is {}), so its losses would add to the new ones; pass the model in f16, bf16 or f32",
                model.name,
                type_name(stored)
            );
        }
        let [rows, columns] = recipe.architecture.shape(role, kind);
        let place = *places.entry(name.clone()).or_insert(matrices.len());
        if place == matrices.len() {
            let layer = if let Role::Layer(layer, _) = role { Some(layer) } else { None };
            let prefix = layer.map(|layer| format!("{}.{layer}.", recipe.layout.layers));
            let kind = name[prefix.map_or(0, |prefix| prefix.len())..].trim_end_matches(".weight");
            let (kind, shape) = (kind.into(), [0, columns]);
            matrices.push(Matrix { name, kind, layer, shape, stored, roles: Vec::new() });
        }
        matrices[place].shape[0] += rows;
        matrices[place].roles.push(role);
    }
    Ok(matrices)
}

pub fn is_quantized_in_a_mix(role: Role) -> bool {
    let is_kept = matches!(
        role,
        Role::Positions
            | Role::LayerInputProjection
            | Role::Layer(_, Part::Router | Part::SharedExpertGate)
    );
    role.is_matrix() && !is_kept
}
