//! A mixture of experts.
//!
//! The rows are grouped by expert, so each expert's weights are read once, in a dense product. A
//! row's results are then summed from its likeliest expert down, whatever the batch holds.

use super::fused::project_rows;
use super::isa::vectorized;
use super::matmul::{InputRows, Patch, SharedRow};
use super::rows::{DisjointRows, Rows};
use super::{Cpu, math};
use crate::experts::Assignment;
use crate::{Epilogue, Experts, Linear};

/// An expert with more rows is several jobs, which evens out the threads' work.
const MAX_JOB_ROWS: usize = 192;

pub fn mix(cpu: &Cpu, x: &Rows, logits: &Rows, experts: &Experts<Cpu>) -> Rows {
    let (width, active) = (x.width(), experts.routing.active);
    let by_expert = experts.routing.assign(logits.values());
    let jobs = Vec::from_iter(by_expert.iter().enumerate().flat_map(|(expert, rows)| {
        let count = rows.len().div_ceil(MAX_JOB_ROWS).max(1);
        rows.chunks(rows.len().div_ceil(count).max(1)).map(move |rows| (expert, rows))
    }));

    let mut terms = Rows::for_overwrite(x.count(), active * width);
    let cells = terms.disjoint();
    let shared = Vec::from_iter((0..x.count()).map(|_| SharedRow::default()));
    let run_job = |index: usize| {
        let (expert, rows) = jobs[index];
        let write_row =
            &|index: usize, out: &mut [f32]| out.copy_from_slice(x.row(rows[index].row));
        let shared = &Vec::from_iter(rows.iter().map(|own| &shared[own.row]));
        let inputs = InputRows { shared, ..InputRows::new(rows.len(), width, write_row) };
        let activate = Epilogue::Activate { activation: experts.activation, gated: true };
        let hidden = project_rows(cpu, inputs, &experts.gate_up[expert], activate);
        write_terms(cpu, &hidden, &experts.down[expert], rows, &cells);
    };
    // A thread that has an expert to itself waits for no other. With too few, all share each.
    if jobs.len() >= cpu.pool.threads() {
        cpu.pool.run(jobs.len(), run_job);
    } else {
        (0..jobs.len()).for_each(run_job);
    }

    Rows::for_overwrite(x.count(), width).update(&cpu.pool, |row, sum| {
        let (first, others) = terms.row(row).split_at(width);
        sum.copy_from_slice(first);
        vectorized!(cpu.isa, {
            for term in others.chunks_exact(width) {
                math::add(sum, term);
            }
        });
    })
}

/// Writes an expert's weighted output for each of its rows, in the place of its rank.
fn write_terms(
    cpu: &Cpu,
    hidden: &Rows,
    Linear { matrix, bias }: &Linear<Cpu>,
    assignments: &[Assignment],
    terms: &DisjointRows,
) {
    let write_row = &|row, out: &mut [f32]| out.copy_from_slice(hidden.row(row));
    let inputs = InputRows::new(hidden.count(), hidden.width(), write_row);
    matrix.multiply(cpu, inputs, &|Patch { rows, outputs, sums, .. }: Patch| {
        vectorized!(cpu.isa, {
            for (&Assignment { row, rank, weight }, sums) in assignments[rows].iter().zip(sums) {
                if let Some(bias) = bias {
                    math::add(sums, &bias[outputs.clone()]);
                }
                let start = rank * matrix.outputs() + outputs.start;
                // SAFETY: each rank of each row belongs to one expert, whose patches do not overlap.
                let term = unsafe { terms.part(row, start..start + outputs.len()) };
                for (term, sum) in term.iter_mut().zip(sums) {
                    *term = *sum * weight;
                }
            }
        })
    });
}
