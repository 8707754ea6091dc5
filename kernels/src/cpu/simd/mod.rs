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

use bytemuck::{Pod, cast};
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

/// Does what [`lanes`] does, and has the result in vector registers. Where such steps are chained or
/// summed in a loop, the compiler would otherwise take some of their lanes one by one.
macro_rules! vector {
    ($simd:expr, $lane:ident => $value:expr) => {
        $simd.in_registers($crate::cpu::lanes!($lane => $value))
    };
}
pub(super) use vector;

/// A loop that is certain to be unrolled.
macro_rules! unrolled {
    ($name:ident in [$($value:literal),+] $body:block) => {$(
        let $name: usize = $value;
        $body
    )+};
    ($name:ident in [$($value:literal),+] below $end:expr => $body:block) => {$(
        if const { $value < $end } {
            let $name: usize = $value;
            $body
        }
    )+};
    ($name:ident in ..$end:expr => $body:block) => {
        const { assert!($end <= 8) };
        unrolled!($name in [0, 1, 2, 3, 4, 5, 6, 7] below $end => $body);
    };
}
pub(super) use unrolled;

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

    /// Returns the vector as it is, through an empty piece of assembly.
    fn opaque(self, vector: Self::F32) -> Self::F32;

    /// Passes a vector's worth of any lanes through [`Self::opaque`].
    #[inline(always)]
    fn in_registers<T: Pod>(self, lanes: T) -> T {
        cast(self.store(self.opaque(self.load(&cast(lanes)))))
    }

    fn splat(self, value: f32) -> Self::F32;
    fn load(self, line: &Line) -> Self::F32;
    fn store(self, vector: Self::F32) -> Line;
    fn load_f16(self, line: &Line<f16>) -> Self::F32;
    fn store_f16(self, vector: Self::F32) -> Line<f16>;
    /// Widens element `half` of each pair.
    fn load_bf16(self, pairs: &Line<[bf16; 2]>, half: usize) -> Self::F32;
    /// Computes `a · b + c`, rounded once.
    fn mul_add(self, a: Self::F32, b: Self::F32, c: Self::F32) -> Self::F32;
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

/// Activations that are read in one long run are prefetched from so many bytes away.
pub const INPUTS_AHEAD: usize = 2048;

/// Prefetches activations into L1: as many bytes as `from` has, `ahead` bytes after it.
#[inline(always)]
pub fn prefetch_all<T>(from: &T, ahead: usize) {
    for line in 0..size_of::<T>().div_ceil(CACHE_LINE) {
        let address = std::ptr::from_ref(from).cast::<u8>();
        prefetch_into::<3>(address.wrapping_add(ahead + CACHE_LINE * line));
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
