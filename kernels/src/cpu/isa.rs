//! The choice of an instruction set at run time, and the macros that dispatch on it.

#[cfg(target_arch = "aarch64")]
use super::simd::neon::{Neon, NeonDot};
#[cfg(target_arch = "x86_64")]
use super::simd::{
    avx2::Avx2,
    avx512::{Avx512, Avx512Bf16, Avx512Vnni},
};

/// An instruction set that this CPU has, and for which there are tuned kernels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Isa {
    name: &'static str,
    pub(super) vectors: Vectors,
    pub(super) dots: Dots,
    #[cfg(target_arch = "x86_64")]
    pub(super) pair_dot: Option<Avx512Bf16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Vectors {
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Dots {
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Vnni(Avx512Vnni),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
    #[cfg(target_arch = "aarch64")]
    NeonDot(NeonDot),
}

impl Isa {
    /// Returns the sets that this CPU has, the fastest first.
    pub fn available() -> Vec<Self> {
        let mut found = Vec::new();
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = Avx2::detect() {
            let mut isa = Self {
                name: "avx2",
                vectors: Vectors::Avx2(avx2),
                dots: Dots::Avx2(avx2),
                pair_dot: None,
            };
            found.push(isa);
            if let Some(avx512) = Avx512::detect() {
                (isa.name, isa.vectors) = ("avx512", Vectors::Avx512(avx512));
                found.push(isa);
            }
            if let Some(vnni) = Avx512Vnni::detect() {
                (isa.name, isa.dots) = ("avx512-vnni", Dots::Vnni(vnni));
                found.push(isa);
            }
            if let Some(pair_dot) = Avx512Bf16::detect() {
                (isa.name, isa.pair_dot) = ("avx512-bf16", Some(pair_dot));
                found.push(isa);
            }
        }
        #[cfg(target_arch = "aarch64")]
        if let Some(neon) = Neon::detect() {
            let isa = Self { name: "neon", vectors: Vectors::Neon(neon), dots: Dots::Neon(neon) };
            found.push(isa);
            found.extend(NeonDot::detect().map(|dot| Self {
                name: "neon-dot",
                dots: Dots::NeonDot(dot),
                ..isa
            }));
        }
        found.reverse();
        found
    }

    pub fn name(self) -> &'static str {
        self.name
    }
}

/// Evaluates `$body` with `$simd` bound to the set's [`Simd`](super::simd::Simd) value.
macro_rules! with_simd {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa.vectors {
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::isa::Vectors::Avx2($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::isa::Vectors::Avx512($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::cpu::isa::Vectors::Neon($simd) => $body,
        }
    };
}
pub(super) use with_simd;

/// Does the same as [`with_simd`], and compiles `$body` with the set's instructions enabled.
macro_rules! vectorized {
    ($isa:expr, $simd:ident => $body:expr) => {
        $crate::cpu::isa::with_simd!($isa, $simd => {
            $crate::cpu::simd::Features::enable($simd, #[inline(always)] || $body)
        })
    };
    ($isa:expr, $body:expr) => {
        $crate::cpu::isa::vectorized!($isa, simd => $body)
    };
}
pub(super) use vectorized;

/// Evaluates `$body` with `$dot` bound to the set's integer dot product.
macro_rules! with_dot {
    ($isa:expr, $dot:ident => $body:expr) => {
        match $isa.dots {
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::isa::Dots::Avx2($dot) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::isa::Dots::Vnni($dot) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::cpu::isa::Dots::Neon($dot) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::cpu::isa::Dots::NeonDot($dot) => $body,
        }
    };
}
pub(super) use with_dot;
