//! Seeded sampling, as every backend does it.
//!
//! A draw picks a strip of 64 tokens by the strips' masses, and then a token by the masses within
//! that strip. Each pick inverts a running sum at a uniform number. So a head may make the second
//! pick for every strip as it passes, and need not keep its logits.

/// The number of tokens in a strip.
pub(crate) const STRIP: usize = 64;

/// One sample of a row's next token.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Draw {
    pub(crate) temperature: f32,
    /// The uniform number that picks the strip.
    pub(crate) strip_uniform: f32,
    /// The uniform number that picks the token within the strip.
    pub(crate) token_uniform: f32,
}

impl Draw {
    /// Draws that differ in seed or in position are independent. `temperature` must be positive.
    pub fn new(temperature: f32, seed: u64, position: u32) -> Self {
        let bits = split_mix(split_mix(seed) ^ u64::from(position));
        // The result is strictly between 0 and 1, and exact in f32.
        let uniform = |bits: u64| ((bits & 0x7f_ffff) as f32 + 0.5) / (1 << 23) as f32;
        Self { temperature, strip_uniform: uniform(bits >> 32), token_uniform: uniform(bits) }
    }
}

/// Mixes `state` with Steele, Lea and Flood's SplitMix64.
pub(crate) fn split_mix(state: u64) -> u64 {
    let z = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}

/// Returns the first index at which the running sum of `masses` reaches the share `uniform` of
/// their total.
pub(crate) fn inverse_cdf(masses: impl Iterator<Item = f32> + Clone, uniform: f32) -> usize {
    let masses = masses.map(f64::from);
    let goal = masses.clone().sum::<f64>() * f64::from(uniform);
    let sums = masses.scan(0.0, |sum, mass| {
        *sum += mass;
        Some(*sum)
    });
    sums.take_while(|&sum| sum < goal).count()
}
