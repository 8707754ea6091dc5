//! Mixtures of experts: their weights, and the routing of rows on the host.

use anyhow::Result;

use crate::{Activation, Backend, Linear, Weights};

/// Gated MLPs, of which a router chooses a few for each row.
pub struct Experts<B: Backend + ?Sized> {
    pub routing: Routing,
    pub activation: Activation,
    /// Each expert's gate and up projections, stacked.
    pub gate_up: B::ExpertLinear,
    pub down: B::ExpertLinear,
}

/// How a router's logits become experts and their weights.
#[derive(Debug, Clone, PartialEq)]
pub struct Routing {
    /// The number of experts that each row takes. Of equal logits, the lower expert's wins.
    pub active: usize,
    /// The softmax is over the chosen experts alone, and not over all.
    pub renormalize: bool,
    /// A factor on each expert's weight. There are as many as experts.
    pub scales: Vec<f32>,
}

/// One projection of every expert. Each tensor holds the first expert's rows, then the second's,
/// and so on.
pub struct ExpertWeights {
    pub count: usize,
    /// Within each expert, the parts are stacked as in [`Backend::matrix`].
    pub parts: Vec<Weights>,
    /// There is one for each part, or none.
    pub biases: Vec<Vec<f32>>,
}

impl ExpertWeights {
    /// Returns a linear layer for each expert.
    pub(crate) fn separately<B: Backend>(&self, backend: &B) -> Result<Vec<Linear<B>>> {
        let linear = |expert: usize| {
            let own = |all: usize| expert * all / self.count..(expert + 1) * all / self.count;
            let parts = self.parts.iter();
            let parts = parts.map(|part| part.select_rows(&Vec::from_iter(own(part.shape()[0]))));
            let bias = Vec::from_iter(self.biases.iter().map(|bias| &bias[own(bias.len())]));
            Ok(Linear {
                matrix: backend.matrix(parts.collect::<Result<_>>()?)?,
                bias: (!bias.is_empty()).then(|| backend.vector(bias.concat())).transpose()?,
            })
        };
        (0..self.count).map(linear).collect()
    }
}

/// One row's use of one expert.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Assignment {
    pub row: usize,
    /// The expert's place among those of the row, from the likeliest.
    pub rank: usize,
    pub weight: f32,
}

impl Routing {
    /// Returns the rows of each expert, given each row's logits. Logits that are not finite give
    /// weights that are not, so the fault reaches the answer.
    pub(crate) fn assign(&self, logits: &[f32]) -> Vec<Vec<Assignment>> {
        let mut by_expert = vec![Vec::new(); self.scales.len()];
        let mut order = Vec::from_iter(0..self.scales.len());
        for (row, logits) in logits.chunks_exact(self.scales.len()).enumerate() {
            let likelier = |a: &usize, b: &usize| logits[*b].total_cmp(&logits[*a]).then(a.cmp(b));
            order.select_nth_unstable_by(self.active - 1, likelier);
            let chosen = &mut order[..self.active];
            chosen.sort_unstable_by(likelier);
            let share = |expert: usize| (logits[expert] - logits[chosen[0]]).exp();
            let total: f32 = if !logits.iter().all(|logit| logit.is_finite()) {
                f32::NAN
            } else if self.renormalize {
                chosen.iter().copied().map(share).sum()
            } else {
                (0..logits.len()).map(share).sum()
            };
            for (rank, &expert) in chosen.iter().enumerate() {
                let weight = share(expert) / total * self.scales[expert];
                by_expert[expert].push(Assignment { row, rank, weight });
            }
        }
        by_expert
    }
}
