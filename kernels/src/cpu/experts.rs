//! A mixture of experts.
//!
//! The rows are grouped by expert, so each expert's weights are read once, in a dense product. A
//! row's results are then summed from its likeliest expert down, whatever the batch holds.

use super::fused::project;
use super::isa::vectorized;
use super::rows::Rows;
use super::{Cpu, math};
use crate::experts::Assignment;
use crate::{Epilogue, Experts};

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
    let run_job = |index: usize| {
        let (expert, rows) = jobs[index];
        let outputs = run_expert(cpu, x, rows, experts, expert);
        vectorized!(cpu.isa, {
            for (index, &Assignment { row, rank, weight }) in rows.iter().enumerate() {
                // SAFETY: each rank of each row belongs to one expert, and so to one job.
                let term = unsafe { cells.part(row, rank * width..(rank + 1) * width) };
                for (term, output) in term.iter_mut().zip(outputs.row(index)) {
                    *term = output * weight;
                }
            }
        });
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

fn run_expert(
    cpu: &Cpu,
    x: &Rows,
    rows: &[Assignment],
    experts: &Experts<Cpu>,
    expert: usize,
) -> Rows {
    let inputs = Rows::for_overwrite(rows.len(), x.width())
        .update(&cpu.pool, |index, input| input.copy_from_slice(x.row(rows[index].row)));
    let activate = Epilogue::Activate { activation: experts.activation, gated: true };
    let hidden = project(cpu, &inputs, None, &experts.gate_up[expert], activate);
    project(cpu, &hidden, None, &experts.down[expert], Epilogue::Nothing)
}
