//! A mixture of experts, routed on the host. Each expert that has rows takes a few operations.

use anyhow::Result;
use candle_core::Tensor;

use super::Portable;
use super::checked::Checked;
use crate::{Backend, Epilogue, Experts};

pub fn mix(
    backend: &Portable,
    x: &Tensor,
    logits: &Tensor,
    experts: &Experts<Portable>,
) -> Result<Tensor> {
    let by_expert = experts.routing.assign(&backend.download(logits)?);
    let assignments = || by_expert.iter().flatten();
    let rows = Tensor::from_iter(assignments().map(|own| own.row as u32), x.device())?;
    let weights = Tensor::from_iter(assignments().map(|own| own.weight), x.device())?;

    let (mut outputs, mut done) = (Vec::new(), 0);
    for (expert, own) in by_expert.iter().enumerate().filter(|(_, own)| !own.is_empty()) {
        let inputs = x.take_rows(&rows.narrow(0, done, own.len())?)?;
        let activate = Epilogue::Activate { activation: experts.activation, gated: true };
        let hidden = backend.project(&inputs, None, &experts.gate_up[expert], activate)?;
        outputs.push(backend.linear(&hidden, &experts.down[expert])?);
        done += own.len();
    }
    Tensor::cat(&outputs, 0)?.broadcast_mul(&weights.unsqueeze(1)?)?.sum_rows(&rows, x.dim(0)?)
}
