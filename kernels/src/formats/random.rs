//! Random blocks of a type that has no quantizer, for self-tests and speed tests.

use super::Format;
use crate::draw::split_mix;

/// Few blocks are made, since each takes hundreds of expansions. A prime number of them repeats least.
const DISTINCT_BLOCKS: usize = 61;
const MOST_ATTEMPTS: usize = 200;

/// Returns `count` blocks, whose largest weights come near `bound` in magnitude.
pub fn blocks(format: Format, count: usize, bound: f32, seed: u64) -> Vec<u8> {
    let mut numbers = (seed << 32..).map(split_mix);
    let mut next = || numbers.next().unwrap_or_default() as usize;
    let distinct = Vec::from_iter((0..DISTINCT_BLOCKS).map(|_| block(format, bound, &mut next)));
    Vec::from_iter((0..count).map(|_| &distinct[next() % DISTINCT_BLOCKS][..])).concat()
}

/// Starts from zeros, and keeps each random byte that leaves every weight within the bound.
fn block(format: Format, bound: f32, next: &mut impl FnMut() -> usize) -> Vec<u8> {
    let (mut block, mut weights) = (vec![0; format.type_size], vec![0.0; format.block_size]);
    let mut is_large = false;
    for _ in 0..MOST_ATTEMPTS {
        for index in 0..block.len() {
            let before = std::mem::replace(&mut block[index], next() as u8);
            (format.expand)(&block, &mut weights);
            if weights.iter().all(|weight| weight.abs() <= bound) {
                is_large = weights.iter().any(|weight| weight.abs() >= bound / 16.0);
            } else {
                block[index] = before;
            }
        }
        if is_large {
            break;
        }
    }
    block
}
