//! Gated DeltaNet over the prefix tree.
//!
//! Each row is first convolved with its ancestors. A job then takes one scan through one strip of
//! one head's state, token by token, since the strip's columns depend on no others. Every token does
//! the same arithmetic on an f32 state, so no result depends on where a batch is cut.

use anyhow::{Context, Result, ensure};

use super::Cpu;
use super::isa::vectorized;
use super::math;
use super::memory::{Buffer, Disjoint};
use super::plan::Plan;
use super::rows::{DisjointRows, Rows};
use super::simd::Simd;
use super::tile::{PANELS, STRIP, Sums};
use crate::states::Scan;
use crate::{Activation, DeltaHeads, DeltaNet, Previous, StateSlot};

/// One layer's kept states, by slot. They are allocated as their slots come into use.
#[derive(Default)]
pub struct States(Vec<Option<State>>);

struct State {
    /// The convolution's last inputs, from the newest.
    inputs: Box<[f32]>,
    /// Each strip of each head's matrix, with one row for each element of a key.
    strips: Box<[Sums]>,
}

impl State {
    fn zeroed(heads: DeltaHeads) -> Self {
        Self {
            inputs: bytemuck::zeroed_slice_box((heads.taps - 1) * heads.channels()),
            strips: bytemuck::zeroed_slice_box(strip_count(heads) * heads.key_size),
        }
    }
}

impl States {
    fn get(&self, slot: StateSlot) -> Option<&State> {
        self.0.get(slot.index())?.as_ref()
    }
}

fn strip_count(heads: DeltaHeads) -> usize {
    heads.value * heads.value_size.div_ceil(STRIP)
}

pub fn recur(
    cpu: &Cpu,
    x: &Rows,
    params: &DeltaNet<Vec<f32>>,
    states: &mut States,
    plan: &Plan,
) -> Result<Rows> {
    let heads = params.heads;
    ensure!(plan.links.len() == x.count(), "a recurrent layer needs each row's state");
    for slot in plan.scans.iter().filter_map(|scan| scan.start) {
        states.get(slot).context("a batch starts from a state that was never kept")?;
    }
    // The states that are written leave the store meanwhile, so that the others can be shared.
    let mut kept = Vec::from_iter(plan.links.iter().enumerate().filter_map(|(row, link)| {
        let slot = link.keep?;
        let old = states.0.get_mut(slot.index()).and_then(Option::take);
        Some((row, slot, old.unwrap_or_else(|| State::zeroed(heads))))
    }));
    let layer = Layer { x, params, states, plan };
    for (row, _, state) in &mut kept {
        state.inputs.fill(0.0);
        let places = state.inputs.chunks_exact_mut(heads.channels());
        places.zip(layer.inputs(*row)).for_each(|(place, input)| place.copy_from_slice(input));
    }

    let convolved = Rows::for_overwrite(x.count(), heads.input_width())
        .update(&cpu.pool, |row, out| vectorized!(cpu.isa, layer.convolve(row, out)));
    let mut out = Rows::for_overwrite(x.count(), heads.value_width());
    let targets = Targets {
        out: out.disjoint(),
        kept: kept
            .iter_mut()
            .map(|(row, _, state)| (*row, Disjoint::new(&mut state.strips)))
            .collect(),
    };
    // Each thread takes its strips through all scans, however uneven those are.
    cpu.pool.run(strip_count(heads) * plan.scans.len(), |job| {
        let (strip, scan) = (job / plan.scans.len(), &plan.scans[job % plan.scans.len()]);
        vectorized!(cpu.isa, simd => layer.scan(simd, scan, strip, &convolved, &targets));
    });

    for (_, slot, state) in kept {
        states.0.resize_with(states.0.len().max(slot.index() + 1), || None);
        states.0[slot.index()] = Some(state);
    }
    Ok(out)
}

struct Layer<'a> {
    x: &'a Rows,
    params: &'a DeltaNet<Vec<f32>>,
    states: &'a States,
    plan: &'a Plan,
}

struct Targets<'a> {
    out: DisjointRows<'a>,
    /// The strips of each state to keep, in order of their rows.
    kept: Vec<(usize, Disjoint<'a, Sums>)>,
}

impl Layer<'_> {
    /// Yields the convolution's inputs at a row and then at its ancestors, as far as they are known.
    #[inline(always)]
    fn inputs(&self, row: usize) -> impl Iterator<Item = &[f32]> {
        let channels = self.params.heads.channels();
        let (mut next, mut older) = (Previous::Row(row), 0);
        std::iter::from_fn(move || match next {
            Previous::Start => None,
            Previous::Row(row) => {
                next = self.plan.links[row].previous;
                Some(&self.x.row(row)[..channels])
            }
            Previous::Kept(slot) => {
                older += 1;
                self.states.get(slot)?.inputs.chunks_exact(channels).nth(older - 1)
            }
        })
    }

    /// Writes a row's query, key and value, and then each head's update rate and decay.
    #[inline(always)]
    fn convolve(&self, row: usize, out: &mut [f32]) {
        let DeltaNet { heads, convolution, decay_rates, time_biases, .. } = self.params;
        let mut sums = Buffer::<f32>::zeroed(heads.channels());
        for (weights, input) in convolution.chunks_exact(heads.channels()).zip(self.inputs(row)) {
            for ((sum, weight), input) in sums.iter_mut().zip(weights).zip(input) {
                *sum = weight.mul_add(*input, *sum);
            }
        }
        let (mixed, gates) = out.split_at_mut(heads.channels());
        math::activate(Activation::Silu, &sums, mixed);
        for (index, head) in mixed.chunks_exact_mut(heads.key_size).take(2 * heads.key).enumerate()
        {
            let squares = math::reduce(head, 0.0, |x| x * x, |a, b| a + b);
            let size = if index < heads.key { heads.key_size as f32 } else { 1.0 };
            math::scale(head, ((squares + DeltaHeads::EPSILON) * size).sqrt().recip());
        }
        let (beta, time) = self.x.row(row)[heads.channels()..].split_at(heads.value);
        let (rates, decays) = gates.split_at_mut(heads.value);
        math::activate(Activation::Sigmoid, beta, rates);
        for head in 0..heads.value {
            let time = time[head] + time_biases[head];
            let softplus = math::larger(time, 0.0) + math::exp(-time.abs()).ln_1p();
            decays[head] = math::exp(decay_rates[head] * softplus);
        }
    }

    #[inline(always)]
    fn scan<S: Simd>(&self, simd: S, scan: &Scan, strip: usize, rows: &Rows, targets: &Targets) {
        let (heads, size) = (self.params.heads, self.params.heads.key_size);
        let per_head = heads.value_size.div_ceil(STRIP);
        let (head, offset) = (strip / per_head, strip % per_head * STRIP);
        let (column, width) =
            (head * heads.value_size + offset, STRIP.min(heads.value_size - offset));
        let (key_start, stored) =
            (self.params.key_head(head) * size, strip * size..(strip + 1) * size);

        let mut stack = Buffer::<Sums>::for_overwrite(scan.levels * size);
        match scan.start.and_then(|slot| self.states.get(slot)) {
            Some(state) => stack[..size].copy_from_slice(&state.strips[stored.clone()]),
            None => bytemuck::fill_zeroes(&mut stack[..size]),
        }
        for step in &scan.steps {
            let start = step.level * size;
            if step.forks {
                stack.copy_within(start - size..start, start);
            }
            let (state, row) = (&mut stack[start..][..size], rows.row(step.row));
            let mut value = Sums::default();
            value.as_flattened_mut()[..width]
                .copy_from_slice(&row[2 * heads.key_width() + column..][..width]);
            let token = Token {
                query: &row[key_start..][..size],
                key: &row[heads.key_width() + key_start..][..size],
                value,
                rate: row[heads.channels() + head],
                decay: row[heads.channels() + heads.value + head],
            };
            let output = token.advance(simd, state);
            // SAFETY: a row is in one scan, and this job alone has this strip of that scan.
            let out = unsafe { targets.out.part(step.row, column..column + width) };
            out.copy_from_slice(&output.as_flattened()[..width]);
            if step.keep.is_some() {
                let (_, kept) =
                    &targets.kept[targets.kept.partition_point(|(row, _)| *row < step.row)];
                // SAFETY: the same holds for the row's state.
                unsafe { kept.part(stored.clone()) }.copy_from_slice(state);
            }
        }
    }
}

/// One token's inputs to one strip of one head.
struct Token<'a> {
    query: &'a [f32],
    key: &'a [f32],
    value: Sums,
    rate: f32,
    decay: f32,
}

impl Token<'_> {
    /// Applies the delta rule to the state, and returns what the query then reads from it.
    #[inline(always)]
    fn advance<S: Simd>(&self, simd: S, state: &mut [Sums]) -> Sums {
        let (zero, decay) = (simd.splat(0.0), simd.splat(self.decay));
        // Reading the old state with the key and the query at once leaves the update a pass that
        // waits for nothing.
        let (mut recalled, mut read) = ([zero; PANELS], [zero; PANELS]);
        for ((lines, &key), &query) in state.iter().zip(self.key).zip(self.query) {
            for panel in 0..PANELS {
                let line = simd.load(&lines[panel]);
                recalled[panel] = simd.mul_add(simd.splat(key), line, recalled[panel]);
                read[panel] = simd.mul_add(simd.splat(query), line, read[panel]);
            }
        }
        let overlap = simd.splat(math::dot(self.key, self.query));
        let (mut delta, mut output) = ([zero; PANELS], Sums::default());
        for panel in 0..PANELS {
            let error = simd.mul_add(
                recalled[panel],
                simd.splat(-self.decay),
                simd.load(&self.value[panel]),
            );
            delta[panel] = simd.mul_add(error, simd.splat(self.rate), zero);
            let old = simd.mul_add(read[panel], decay, zero);
            output[panel] = simd.store(simd.mul_add(delta[panel], overlap, old));
        }
        for (lines, &key) in state.iter_mut().zip(self.key) {
            for panel in 0..PANELS {
                let update = simd.mul_add(simd.splat(key), delta[panel], zero);
                lines[panel] = simd.store(simd.mul_add(simd.load(&lines[panel]), decay, update));
            }
        }
        output
    }
}
