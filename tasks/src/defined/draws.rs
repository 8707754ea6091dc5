//! Draws examples as Python's `random.Random(seed).sample` does, so that prompts equal the harness's.

use rand_mt::Mt;

/// This is the harness's seed for examples, to which a run's own is added.
const SEED: u64 = 1234;

pub struct Sampler(Mt);

impl Sampler {
    pub fn new(seed: u64) -> Self {
        let seed = SEED.wrapping_add(seed);
        let words = [seed as u32, (seed >> 32) as u32];
        Self(Mt::new_with_key(words.into_iter().take(if words[1] == 0 { 1 } else { 2 })))
    }

    /// Returns `count` distinct indices below `size`, which must be no smaller.
    pub fn sample(&mut self, size: usize, count: usize) -> Vec<usize> {
        // Python changes its method where a list would take less memory than a set.
        let table = if count > 5 { 4usize.pow((3 * count - 1).ilog(4) + 1) } else { 0 };
        if size <= 21 + table {
            let mut pool = Vec::from_iter(0..size);
            return (0..count).map(|_| pool.swap_remove(self.below(pool.len()))).collect();
        }
        let mut drawn = Vec::new();
        while drawn.len() < count {
            let index = self.below(size);
            if !drawn.contains(&index) {
                drawn.push(index);
            }
        }
        drawn
    }

    fn below(&mut self, size: usize) -> usize {
        loop {
            let bits = (self.0.next_u32() >> (size as u32).leading_zeros()) as usize;
            if bits < size {
                return bits;
            }
        }
    }
}

/// The expected values are from CPython 3.11.
#[test]
fn samples_are_pythons() {
    let mut sampler = Sampler::new(0);
    assert_eq!(sampler.sample(7473, 5), [6374, 3610, 957, 61, 742]);
    assert_eq!(sampler.sample(21, 5), [18, 1, 2, 3, 11]);
    assert_eq!(sampler.sample(22, 5), [7, 0, 11, 20, 19]);
    assert_eq!(sampler.sample(85, 6), [61, 78, 59, 19, 11, 23]);
    assert_eq!(sampler.sample(86, 6), [14, 1, 64, 62, 31, 8]);
    assert_eq!(sampler.sample(64, 2), [59, 8]);
    assert_eq!(sampler.sample(3, 3), [2, 0, 1]);
    assert_eq!(Sampler::new(1 << 40).sample(1000, 3), [815, 336, 239]);
}
