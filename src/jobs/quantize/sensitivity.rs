//! Estimates the KL that each matrix would add in each of its types.
//!
//! Measuring each to the logits would take a forward pass apiece. So each is measured only at its own
//! layer's output, and a gain turns that error into KL. A gain is a layer's factor times a kind's,
//! fitted to the true KL of quantizing each layer alone and each kind alone. The embeddings and the
//! output layer are few, and are measured to the logits in every type.

use anyhow::Result;
use corvid_kernels::WeightType::{self, *};
use corvid_models::{Matrix, Mix, Sequence};
use itertools::Itertools;

use crate::jobs::mixes::Evaluator;

/// This type is coarse enough to stand clear of the kernels' rounding, and quick to convert to.
const PROBE: WeightType = Q4_0;

/// A layer's error is a mean over all of its channels, so it needs only this part of the sequences.
const SEQUENCES_FOR_EACH_LOCAL_ONE: usize = 4;

const FITTING_ROUNDS: usize = 100;

/// Lists the types that a search tries for the matrix, which end with the stored one.
pub fn types(matrix: &Matrix) -> Vec<WeightType> {
    // Where blocks of 256 fit, they lose less than blocks of 32 with as many bits.
    let quantized: &[_] = match matrix.bytes(Q4K) {
        Some(_) => &[Q2K, Q3K, Iq4Xs, PROBE, Q4K, Q5K, Q6K, Q8_0],
        None => &[PROBE, Iq4Nl, Q4_1, Q5_0, Q5_1, Q8_0],
    };
    let floats = (matrix.stored == F32).then_some(F16).into_iter().chain([matrix.stored]);
    quantized.iter().copied().filter(|&dtype| matrix.bytes(dtype).is_some()).chain(floats).collect()
}

/// Returns, for each matrix, the KL of each of its [`types`].
pub fn estimate(
    evaluator: &mut Evaluator,
    matrices: &[Matrix],
    sequences: &[Sequence],
) -> Result<Vec<Vec<f64>>> {
    let indices = |keep: &dyn Fn(&Matrix) -> bool| Vec::from_iter(matrices.iter().positions(keep));
    let stages = Vec::from_iter(
        evaluator
            .stages()
            .into_iter()
            .map(|layers| indices(&|own| own.layer.is_some_and(|layer| layers.contains(&layer)))),
    );
    let kinds = matrices.iter().filter(|own| own.layer.is_some()).map(|own| &own.kind).unique();
    let kinds = kinds.map(|kind| indices(&|own| own.layer.is_some() && own.kind == *kind));
    let outer = indices(&|own| own.layer.is_none());

    let each_type = |members: &Vec<usize>| {
        Vec::from_iter(members.iter().flat_map(|&index| {
            let matrix = &matrices[index];
            let others = types(matrix).into_iter().filter(|&dtype| dtype != matrix.stored);
            others.map(|dtype| Mix::from([(matrix.name.clone(), dtype)]))
        }))
    };
    let few = &sequences[..sequences.len().div_ceil(SEQUENCES_FOR_EACH_LOCAL_ONE)];
    let errors = evaluator.stage_errors(few, &Vec::from_iter(stages.iter().map(each_type)))?;
    let outer_losses = evaluator.losses("trying the embeddings", sequences, &each_type(&outer))?;
    let mut measured = errors.concat().into_iter().chain(outer_losses.iter().map(|own| own.kl()));
    let mut losses = vec![Vec::new(); matrices.len()];
    for index in stages.concat().into_iter().chain(outer) {
        losses[index].extend(measured.by_ref().take(types(&matrices[index]).len() - 1));
        losses[index].push(0.0);
    }

    let probe = |index: usize| types(&matrices[index]).iter().position(|&dtype| dtype == PROBE);
    let mut groups = Vec::from_iter(kinds.chain(stages));
    groups.iter_mut().for_each(|members| members.retain(|&index| probe(index).is_some()));
    let probed = |members: &Vec<usize>| {
        Mix::from_iter(members.iter().map(|&index| (matrices[index].name.clone(), PROBE)))
    };
    let probes = Vec::from_iter(groups.iter().map(probed));
    let totals = evaluator.losses("probing each kind and layer", sequences, &probes)?;
    let errors = (0..matrices.len()).map(|index| probe(index).map_or(0.0, |at| losses[index][at]));
    let totals = Vec::from_iter(groups.into_iter().zip(totals.iter().map(|own| own.kl())));
    let gains = fit_gains(&Vec::from_iter(errors), &totals);
    for (losses, gain) in losses.iter_mut().zip(gains) {
        losses.iter_mut().for_each(|loss| *loss *= gain);
    }
    Ok(losses)
}

/// Returns the gains under which each group's errors sum to its total, by iterative proportional
/// fitting. An error that is in no group keeps a gain of 1.
fn fit_gains(errors: &[f64], groups: &[(Vec<usize>, f64)]) -> Vec<f64> {
    let mut gains = vec![1.0; errors.len()];
    for (members, total) in groups.iter().cycle().take(FITTING_ROUNDS * groups.len()) {
        let sum: f64 = members.iter().map(|&index| gains[index] * errors[index]).sum();
        if sum > 0.0 && *total > 0.0 {
            members.iter().for_each(|&index| gains[index] *= total / sum);
        }
    }
    gains
}

#[test]
fn gains_that_are_a_layers_factor_times_a_kinds_are_found_from_their_sums() {
    let errors = [1.0, 5.0, 0.2, 3.0, 0.7, 2.0, 9.0];
    let gains = [2.0, 6.0, 0.5, 1.5, 10.0, 30.0, 1.0];
    let groups =
        [vec![0, 2, 4], vec![1, 3, 5], vec![0, 1], vec![2, 3], vec![4, 5]].map(|members| {
            let total = members.iter().map(|&index: &usize| gains[index] * errors[index]).sum();
            (members, total)
        });
    for (fitted, gain) in fit_gains(&errors, &groups).into_iter().zip(gains) {
        assert!((fitted / gain - 1.0).abs() < 1e-6, "{fitted} is not {gain}");
    }
}
