//! The few vector operations that the compiler cannot be trusted to find by itself.
//!
//! A vector has 16 lanes on every instruction set: one AVX-512 register, two of AVX2 or four of
//! NEON. So all share one weight layout and one order of summation. A value of a type that
//! implements [`Simd`] exists only if the CPU has its instructions, which is what makes the
//! methods safe.

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
pub mod dot;
#[cfg(all(target_arch = "x86_64", feature = "emulate-avx512"))]
mod emulated;
#[cfg(target_arch = "aarch64")]
pub mod neon;

use half::{bf16, f16};

pub const LANES: usize = 16;
pub const CACHE_LINE: usize = 64;

/// One vector's worth of memory.
pub type Line<T = f32> = [T; LANES];

/// Builds the line of `$value` for each `$lane`, as a loop that the compiler vectorizes.
macro_rules! lanes {
    ($lane:ident => $value:expr) => {{
        let mut line = [Default::default(); $crate::cpu::LANES];
        for $lane in 0..$crate::cpu::LANES {
            line[$lane] = $value;
        }
        line
    }};
}
pub(crate) use lanes;

/// A proof that the CPU has some instructions.
pub trait Features: Copy + Send + Sync {
    /// Compiles `body` with them enabled, as a function of its own. All that it calls must be
    /// inlined.
    fn enable<R>(self, body: impl FnOnce() -> R) -> R;
}

pub trait Simd: Features {
    type F32: Copy;

    /// The number of vectors of sums that fit in registers beside the operands.
    const ACCUMULATORS: usize;

    fn splat(self, value: f32) -> Self::F32;
    fn load(self, line: &Line) -> Self::F32;
    fn store(self, vector: Self::F32) -> Line;
    fn load_f16(self, line: &Line<f16>) -> Self::F32;
    fn store_f16(self, vector: Self::F32) -> Line<f16>;
    /// Widens element `half` of each pair.
    fn load_bf16(self, pairs: &Line<[bf16; 2]>, half: usize) -> Self::F32;
    /// Computes `a · b + c`, rounded once.
    fn mul_add(self, a: Self::F32, b: Self::F32, c: Self::F32) -> Self::F32;
    /// Returns the lowest byte of each lane's bits.
    fn low_bytes(self, vector: Self::F32) -> Line<i8>;
    fn transpose(self, square: [Self::F32; LANES]) -> [Self::F32; LANES];
    /// Replaces each byte, which must be below 16, with that entry of the table.
    fn look_up(self, table: [u8; 16], indices: Line<u32>) -> Line<u32>;
}

/// Instructions that multiply pairs of bf16 values and add them to f32 lanes.
#[cfg(target_arch = "x86_64")]
pub trait PairDot: Features {
    type Simd: Simd;
    type Pairs: Copy;

    fn simd(self) -> Self::Simd;
    fn round(self, values: &[f32; 2 * LANES]) -> Line<[bf16; 2]>;
    fn load_pairs(self, pairs: &Line<[bf16; 2]>) -> Self::Pairs;
    fn splat_pair(self, pair: [bf16; 2]) -> Self::Pairs;
    fn dot(
        self,
        a: Self::Pairs,
        b: Self::Pairs,
        sums: <Self::Simd as Simd>::F32,
    ) -> <Self::Simd as Simd>::F32;
}

/// Prefetches a cache line of weights into L2, which can wait for more lines at once than L1 can.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    prefetch_into::<2>(address);
}

/// Prefetches activations into L1: as many bytes as `from` has, a fixed distance after it.
#[inline(always)]
pub fn prefetch_all<T>(from: &T) {
    const AHEAD: usize = 2048;
    for line in 0..size_of::<T>().div_ceil(CACHE_LINE) {
        let address = std::ptr::from_ref(from).cast::<u8>();
        prefetch_into::<3>(address.wrapping_add(AHEAD + CACHE_LINE * line));
    }
}

#[inline(always)]
fn prefetch_into<const LOCALITY: i32>(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<LOCALITY>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Declares a proof of CPU features, with `detect` as its only constructor.
macro_rules! features {
    ($(#[$doc:meta])* $name:ident, $detected:ident, $($feature:tt),+) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub struct $name(());

        impl $name {
            pub fn detect() -> Option<Self> {
                ($(std::arch::$detected!($feature))&&+).then_some(Self(()))
            }
        }

        impl $crate::cpu::simd::Features for $name {
            #[inline(never)]
            fn enable<R>(self, body: impl FnOnce() -> R) -> R {
                $(#[target_feature(enable = $feature)])+
                fn enabled<R>(body: impl FnOnce() -> R) -> R {
                    body()
                }
                // SAFETY: `self` exists, so the CPU has these features.
                unsafe { enabled(body) }
            }
        }
    };
}
use features;

/// Defines always-inlined methods whose bodies call intrinsics on registers and whole lines.
macro_rules! intrinsics {
    ($(fn $name:ident($this:tt $(, $argument:ident: $type:ty)*) -> $result:ty $body:block)+) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        fn $name($this $(, $argument: $type)*) -> $result {
            // SAFETY: `self` exists, so the CPU has the instructions. The body passes them no
            // pointers: memory is moved by `bytemuck::cast`, which checks sizes.
            unsafe { $body }
        }
    )+};
}
use intrinsics;
