//! A product with the steps around it. A row is normalized as it is packed, and a patch is finished
//! while it is in cache: for a narrow model, writing the results out costs a fifth of the product.

use anyhow::Result;

use super::isa::vectorized;
use super::matmul::{Patch, Source};
use super::rows::Rows;
use super::{Cpu, math};
use crate::{After, Linear, Norm};

pub fn project(
    cpu: &Cpu,
    x: &Rows,
    norm: Option<&Norm<Vec<f32>>>,
    Linear { matrix, bias }: &Linear<Cpu>,
    after: After<Rows>,
) -> Result<Rows> {
    let gated = matches!(after, After::Activate { gated: true, .. });
    let width = if gated { matrix.outputs() / 2 } else { matrix.outputs() };
    let fresh = || Rows::stale(x.count(), width);
    let (mut out, after) = match after {
        After::Nothing => (fresh(), After::Nothing),
        After::AddTo(rows) => (rows, After::AddTo(())),
        After::Activate { activation, gated } => (fresh(), After::Activate { activation, gated }),
    };
    let write_row = &|row, values: &mut [f32]| {
        values.copy_from_slice(x.row(row));
        if let Some(norm) = norm {
            vectorized!(cpu.isa, math::normalize(values, norm));
        }
    };
    let (source, cells) =
        (Source { count: x.count(), width: x.width(), write_row, gated }, out.cells());
    matrix.multiply(cpu, source, &|Patch { rows, outputs, sums, .. }: Patch| {
        let start = outputs.start % width;
        vectorized!(cpu.isa, {
            for (row, sums) in rows.zip(sums) {
                if let Some(bias) = bias {
                    math::add(sums, &bias[outputs.clone()]);
                }
                // SAFETY: only a gate's patch and its gains' share these cells, one after the other.
                let out = unsafe { cells.part(row, start..start + outputs.len()) };
                match after {
                    After::AddTo(()) => math::add(out, sums),
                    After::Activate { .. } if outputs.start >= width => math::multiply(out, sums),
                    After::Activate { activation, .. } => math::activate(activation, sums, out),
                    After::Nothing => match out.first_chunk_mut() {
                        Some(whole) => *whole = *sums,
                        None => out.copy_from_slice(&sums[..outputs.len()]),
                    },
                }
            }
        })
    })?;
    Ok(out)
}
