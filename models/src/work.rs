//! The matrix products that one token takes, which set the most speed that a machine allows.

use anyhow::Result;
use corvid_kernels::{WeightType, Weights};

use crate::architecture::{Part, Role, TensorKind};
use crate::recipe::Recipe;

/// The part of one matrix that a token is multiplied by. Of experts, that is the active ones.
#[derive(Debug, Clone, Copy)]
pub struct Product {
    pub dtype: WeightType,
    pub weights: usize,
    pub bytes: usize,
    /// Only a token whose logits are wanted goes through it.
    pub is_for_logits: bool,
}

impl Recipe<'_> {
    pub fn products(&self) -> Result<Vec<Product>> {
        let architecture = self.architecture;
        let mut products = Vec::new();
        for (role, kind) in architecture.tensors() {
            let is_for_logits = match role {
                _ if kind == TensorKind::Bias || !role.is_matrix() => continue,
                _ if role == architecture.output_role() => true,
                Role::Layer(_, Part::Key | Part::Value) | Role::LayerInputProjection => false,
                Role::Layer(layer, _) => layer + 1 == architecture.layers.len(),
                // The other tables are only looked up.
                _ => continue,
            };
            let [mut outputs, inputs] = architecture.shape(role, kind);
            if let Role::Layer(layer, Part::ExpertGate | Part::ExpertUp | Part::ExpertDown) = role
                && let Some(experts) = architecture.layers[layer].experts()
            {
                outputs = outputs / experts.count * experts.active;
            }
            let dtype = self.dtype(role, kind)?;
            let bytes = Weights::size_of(dtype, [outputs, inputs]).unwrap_or(0);
            products.push(Product { dtype, weights: outputs * inputs, bytes, is_for_logits });
        }
        Ok(products)
    }
}
