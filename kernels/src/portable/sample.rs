//! The draws of [`crate::draw`], for many rows at once.

use anyhow::Result;
use candle_core::{DType, Tensor};

use crate::Draw;
use crate::draw::STRIP;

/// One token for each draw, as f32, from its own row of `logits`.
pub fn sample(logits: &Tensor, draws: &[Draw]) -> Result<Tensor> {
    let ((count, vocabulary), device) = (logits.dims2()?, logits.device());
    let numbers = draws.iter().flat_map(|draw| [draw.temperature, draw.coarse, draw.fine]);
    let numbers = Tensor::from_iter(numbers, device)?.reshape((count, 3))?.chunk(3, 1)?;
    let strips = vocabulary.div_ceil(STRIP);
    let masses = (logits.broadcast_sub(&logits.max_keepdim(1)?)?)
        .broadcast_div(&numbers[0])?
        .exp()?
        .pad_with_zeros(1, 0, strips * STRIP - vocabulary)?
        .reshape((count, strips, STRIP))?;
    let strip = pick(&masses.sum(2)?, &numbers[1])?;
    let ids =
        strip.to_dtype(DType::U32)?.reshape((count, 1, 1))?.broadcast_as((count, 1, STRIP))?;
    let within = masses.gather(&ids.contiguous()?, 1)?.squeeze(1)?;
    Ok(((strip * STRIP as f64)? + pick(&within, &numbers[2])?)?)
}

fn pick(masses: &Tensor, uniforms: &Tensor) -> Result<Tensor> {
    let sums = masses.cumsum(1)?;
    let goals = (sums.narrow(1, sums.dim(1)? - 1, 1)? * uniforms)?;
    Ok(sums.broadcast_lt(&goals)?.to_dtype(DType::F32)?.sum(1)?)
}
