//! The machine's peak rate, measured with each multiplying instruction in a loop that touches no
//! memory, and the rate at which it reads memory.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use super::Cpu;
use super::isa::{Isa, vectorized, with_dot, with_simd};
use super::matmul::multiplies_in_integers;
use super::simd::dot::IntegerDot;
use super::simd::{LANES, Simd};
use crate::WeightType;

const ROUNDS: usize = 1 << 17;

impl Cpu {
    /// Measures the operations per second on all threads, with the instruction that products of
    /// this type use. A multiply-add counts as two.
    pub fn peak(&self, dtype: WeightType) -> f64 {
        let (isa, threads, clock) = (self.isa, self.pool.threads(), Instant::now());
        let products = AtomicUsize::new(0);
        self.pool.run(16 * threads, |_| {
            products.fetch_add(LANES * products_per_lane(isa, dtype), Ordering::Relaxed);
        });
        2.0 * products.into_inner() as f64 / clock.elapsed().as_secs_f64()
    }

    /// Measures the bytes a second that all threads read from a buffer of this size, as the best of
    /// some tries. It returns `None` if there is no memory for the buffer.
    pub fn bandwidth(&self, size: usize, tries: usize) -> Option<f64> {
        const WORDS_PER_JOB: usize = 1 << 17;
        let (isa, length, mut words) = (self.isa, size / size_of::<u64>(), Vec::new());
        words.try_reserve_exact(length).ok()?;
        // Pages that were never written would all be one page of zeros.
        words.resize(length, 1u64);
        let jobs = Vec::from_iter(black_box(&words).chunks(WORDS_PER_JOB));
        let rates = (0..tries).map(|_| {
            let clock = Instant::now();
            self.pool.run(jobs.len(), |job| {
                black_box(vectorized!(isa, jobs[job].iter().fold(0u64, |all, word| all ^ word)));
            });
            size as f64 / clock.elapsed().as_secs_f64()
        });
        rates.reduce(f64::max)
    }
}

fn products_per_lane(isa: Isa, dtype: WeightType) -> usize {
    #[cfg(target_arch = "x86_64")]
    if let (WeightType::BF16, Some(dot)) = (dtype, isa.pair_dot) {
        return 2 * pairs(dot);
    }
    match multiplies_in_integers(dtype) {
        false => with_simd!(isa, simd => floats(simd)),
        true => 4 * with_dot!(isa, dot => integers(dot)),
    }
}

/// Updates as many independent sums as the registers hold, and returns the number of updates.
macro_rules! spin {
    ($features:expr, $simd:ty, $start:expr, $operand:ident = $value:expr, |$sum:ident| $step:expr) => {
        $features.enable(
            #[inline(always)]
            || {
                let ($operand, mut sums) = black_box(($value, [[$start; 6]; 4]));
                for _ in 0..ROUNDS {
                    for group in 0..<$simd>::ACCUMULATORS / 6 {
                        for index in 0..6 {
                            let $sum = sums[group][index];
                            sums[group][index] = $step;
                        }
                    }
                }
                black_box(sums);
                ROUNDS * <$simd>::ACCUMULATORS
            },
        )
    };
}

fn floats<S: Simd>(simd: S) -> usize {
    spin!(simd, S, simd.splat(0.0), half = simd.splat(0.5), |sum| simd.mul_add(half, half, sum))
}

#[cfg(target_arch = "x86_64")]
fn pairs<D: super::simd::PairDot>(dot: D) -> usize {
    spin!(dot, D::Simd, dot.simd().splat(0.0), ones = dot.splat_pair([half::bf16::ONE; 2]), |sum| {
        dot.dot(ones, ones, sum)
    })
}

/// The sum is an operand too, or else the product would be hoisted out of the loop. Narrow levels
/// are the fastest, so no type can pass this peak.
fn integers<D: IntegerDot>(dot: D) -> usize {
    spin!(dot, D::Simd, dot.broadcast(0), ones = dot.broadcast(0x0101_0101), |sum| dot
        .add(sum, sum, ones, 4))
}

#[test]
fn a_type_that_is_expanded_to_floats_has_the_peak_of_floats() {
    for isa in Isa::available().into_iter().take(1) {
        let repacked = WeightType::all().find(|own| matches!(own, WeightType::Repacked(..)));
        let floats = products_per_lane(isa, WeightType::F32);
        for dtype in [WeightType::Nvfp4, WeightType::Q8K, repacked.unwrap()] {
            assert_eq!(products_per_lane(isa, dtype), floats, "{dtype:?}");
        }
        assert!(products_per_lane(isa, WeightType::Q4K) > floats);
    }
}
