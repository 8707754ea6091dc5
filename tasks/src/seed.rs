//! Random streams that are the same on every platform.

use rand::SeedableRng;
use sha2::{Digest, Sha256};

pub type Random = rand_chacha::ChaCha8Rng;

/// Returns the stream for one part of a task. Parts with different names are independent.
pub fn stream(task: &str, part: &str, seed: u64) -> Random {
    Random::from_seed(Sha256::digest(format!("{task}\0{part}\0{seed}")).into())
}
