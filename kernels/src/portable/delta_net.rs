//! Gated DeltaNet as its equations are written, one token at a time.

use anyhow::{Context, Result};
use candle_core::{DType, Tensor};

use super::checked::{Checked, Reduction};
use super::plan::Plan;
use super::sigmoid;
use crate::{DeltaHeads, DeltaNet};

/// One layer's kept states, by slot.
#[derive(Default)]
pub struct States(Vec<Option<State>>);

#[derive(Clone)]
struct State {
    /// The convolution's inputs as `[taps, channels]`, from the newest.
    inputs: Tensor,
    /// The matrices, as `[value heads, key size, value size]`.
    matrices: Tensor,
}

pub fn recur(
    x: &Tensor,
    params: &DeltaNet<Tensor>,
    states: &mut States,
    plan: &Plan,
) -> Result<Tensor> {
    let heads = params.heads;
    let gates = |first| x.narrow(1, first, heads.value)?.contiguous();
    let rates = sigmoid(&gates(heads.channels())?)?;
    let times = gates(heads.channels() + heads.value)?.broadcast_add(&params.time_biases)?;
    let softplus = (times.relu()? + (times.abs()?.neg()?.exp()? + 1.0)?.log()?)?;
    let decays = softplus.broadcast_mul(&params.decay_rates)?.exp()?;
    let key_heads = (0..heads.value).map(|head| params.key_head(head) as u32);
    let key_heads = Tensor::from_iter(key_heads, x.device())?;
    let zero = State {
        inputs: Tensor::zeros((heads.taps, heads.channels()), DType::F32, x.device())?,
        matrices: Tensor::zeros(
            (heads.value, heads.key_size, heads.value_size),
            DType::F32,
            x.device(),
        )?,
    };

    let mut outputs = vec![None; x.dim(0)?];
    for scan in &plan.scans {
        let start = match scan.start {
            Some(slot) => states.0.get(slot.index()).cloned().flatten(),
            None => Some(zero.clone()),
        };
        let mut stack =
            vec![start.context("a batch starts from a state that was never kept")?; scan.levels];
        for step in &scan.steps {
            let State { inputs, matrices } = &stack[step.level - usize::from(step.forks)];
            let newest = x.narrow(0, step.row, 1)?.narrow(1, 0, heads.channels())?;
            let inputs = Tensor::cat(&[newest, inputs.narrow(0, 0, heads.taps - 1)?], 0)?;
            let [query, key, value] = convolve(&inputs, params, &key_heads)?;
            let by_head = |gates: &Tensor| gates.get(step.row)?.reshape((heads.value, 1, 1));

            let matrices = matrices.broadcast_mul(&by_head(&decays)?)?;
            let delta =
                (value - key.checked_matmul(&matrices)?)?.broadcast_mul(&by_head(&rates)?)?;
            let matrices = (matrices + key.t()?.broadcast_mul(&delta)?)?;
            outputs[step.row] = Some(query.checked_matmul(&matrices)?.flatten_all()?);

            stack[step.level] = State { inputs, matrices };
            if let Some(slot) = step.keep {
                states.0.resize(states.0.len().max(slot.index() + 1), None);
                states.0[slot.index()] = Some(stack[step.level].clone());
            }
        }
    }
    let outputs = outputs.into_iter().collect::<Option<Vec<_>>>();
    Ok(Tensor::stack(&outputs.context("a recurrent layer needs each row's state")?, 0)?)
}

/// Returns the query, the key and the value, each as `[value heads, 1, size]`.
fn convolve(inputs: &Tensor, params: &DeltaNet<Tensor>, key_heads: &Tensor) -> Result<[Tensor; 3]> {
    let heads = params.heads;
    let terms = (inputs * params.convolution.reshape(inputs.shape())?)?;
    let mixed = terms.t()?.contiguous()?.reduce(Reduction::Sum)?.silu()?.flatten_all()?;
    let unit = |first| {
        let x =
            mixed.narrow(0, first, heads.key_width())?.reshape((heads.key, 1, heads.key_size))?;
        let squares = (x.sqr()?.reduce(Reduction::Sum)? + f64::from(DeltaHeads::EPSILON))?;
        x.broadcast_div(&squares.sqrt()?)?.take_rows(key_heads)
    };
    let value = mixed.narrow(0, 2 * heads.key_width(), heads.value_width())?;
    Ok([
        (unit(0)? / (heads.key_size as f64).sqrt())?,
        unit(heads.key_width())?,
        value.reshape((heads.value, 1, heads.value_size))?,
    ])
}
