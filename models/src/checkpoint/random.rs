//! Weights that mean nothing, for speed tests and sizing.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use corvid_kernels::{WeightType, Weights};
use rand::{Rng, SeedableRng};

use crate::architecture::{Part, Role, TensorKind};

/// Rows are slices of one short run of values, which makes a large model in seconds. They start on
/// whole blocks of every type, so that each precision rounds the same weights.
const SLICE_STARTS: usize = 1024;
const BLOCK: usize = 256;

pub fn tensor(
    role: Role,
    kind: TensorKind,
    shape @ [rows, columns]: [usize; 2],
    dtype: WeightType,
) -> Result<Weights> {
    let constant = match role {
        _ if kind == TensorKind::Bias => Some(0.0),
        Role::Layer(_, Part::DecayRates) => Some(-0.1),
        _ => (!role.is_matrix()).then_some(1.0),
    };
    if let Some(constant) = constant {
        return Weights::from_f32(shape, &vec![constant; rows * columns]);
    }
    let mut seed = DefaultHasher::new();
    role.hash(&mut seed);
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(seed.finish());
    let (bound, blocks) = ((columns as f32).sqrt().recip(), SLICE_STARTS + columns.div_ceil(BLOCK));
    let values = Vec::from_iter((0..blocks * BLOCK).map(|_| random.random_range(-bound..bound)));
    let run = Weights::from_f32([blocks, BLOCK], &values)?.convert_or_draw(dtype)?;
    run.slices_from(
        &Vec::from_iter((0..rows).map(|_| random.random_range(0..SLICE_STARTS))),
        columns,
    )
}
