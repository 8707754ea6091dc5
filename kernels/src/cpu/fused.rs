//! A matrix product, fused with the norm before it and the epilogue after it.
//!
//! A row is normalized as it is packed, and the epilogue runs on a patch while that is in cache.
//! For a narrow model, writing the results out first would cost a fifth of the product.

use super::isa::vectorized;
use super::matmul::{InputRows, Patch};
use super::rows::Rows;
use super::{Cpu, math};
use crate::{Epilogue, Linear, Norm};

pub fn project(
    cpu: &Cpu,
    x: &Rows,
    norm: Option<&Norm<Vec<f32>>>,
    linear: &Linear<Cpu>,
    epilogue: Epilogue<Rows>,
) -> Rows {
    let write_row = &|row, values: &mut [f32]| {
        values.copy_from_slice(x.row(row));
        if let Some(norm) = norm {
            vectorized!(cpu.isa, math::normalize(values, norm));
        }
    };
    project_rows(cpu, InputRows::new(x.count(), x.width(), write_row), linear, epilogue)
}

pub fn project_rows(
    cpu: &Cpu,
    x: InputRows,
    Linear { matrix, bias }: &Linear<Cpu>,
    epilogue: Epilogue<Rows>,
) -> Rows {
    let gated = matches!(epilogue, Epilogue::Activate { gated: true, .. });
    let width = if gated { matrix.outputs() / 2 } else { matrix.outputs() };
    let fresh = || Rows::for_overwrite(x.count, width);
    let (mut out, epilogue) = match epilogue {
        Epilogue::Nothing => (fresh(), Epilogue::Nothing),
        Epilogue::AddTo(rows) => (rows, Epilogue::AddTo(())),
        Epilogue::Activate { activation, gated } => {
            (fresh(), Epilogue::Activate { activation, gated })
        }
    };
    let cells = out.disjoint();
    matrix.multiply(cpu, InputRows { gated, ..x }, &|Patch { rows, outputs, sums, .. }: Patch| {
        let start = outputs.start % width;
        vectorized!(cpu.isa, {
            for (row, sums) in rows.zip(sums) {
                if let Some(bias) = bias {
                    math::add(sums, &bias[outputs.clone()]);
                }
                // SAFETY: only a gate patch and its up patch share these cells, and the gate's ends
                // before the other starts.
                let out = unsafe { cells.part(row, start..start + outputs.len()) };
                match epilogue {
                    Epilogue::AddTo(()) => math::add(out, sums),
                    Epilogue::Activate { activation, .. } if outputs.start >= width => {
                        math::multiply_by_up(activation, out, sums)
                    }
                    Epilogue::Activate { activation, .. } => math::activate(activation, sums, out),
                    Epilogue::Nothing => match out.first_chunk_mut() {
                        Some(whole) => *whole = *sums,
                        None => out.copy_from_slice(&sums[..outputs.len()]),
                    },
                }
            }
        })
    });
    out
}
