//! One layer's keys and values, in pages that are allocated as slots come into use.
//!
//! A page holds 128 slots. Within it lie the key heads and then the value heads, each with its
//! slots side by side, and each entry padded with zeros to whole vectors.

use std::ops::Range;

use bytemuck::Pod;
use half::f16;

use super::memory::Disjoint;
use super::simd::{LANES, Line, Simd};
use crate::{Heads, KvType, Slot};

const PAGE_SLOTS: usize = 128;

pub enum Cache {
    F32(Pages<f32>),
    F16(Pages<f16>),
}

impl Cache {
    pub(super) fn new(heads: Heads, kv: KvType) -> Self {
        match kv {
            KvType::F32 => Self::F32(Pages::new(heads)),
            KvType::F16 => Self::F16(Pages::new(heads)),
        }
    }
}

/// A type in which the KV cache stores its values.
pub trait Element: Pod + Send + Sync {
    const MAX: f32;

    fn load<S: Simd>(simd: S, line: &Line<Self>) -> S::F32;
    fn store<S: Simd>(simd: S, line: &Line) -> Line<Self>;
}

impl Element for f32 {
    const MAX: f32 = f32::MAX;

    #[inline(always)]
    fn load<S: Simd>(simd: S, line: &Line) -> S::F32 {
        simd.load(line)
    }

    #[inline(always)]
    fn store<S: Simd>(_: S, line: &Line) -> Line {
        *line
    }
}

impl Element for f16 {
    const MAX: f32 = f16::MAX.to_f32_const();

    #[inline(always)]
    fn load<S: Simd>(simd: S, line: &Line<f16>) -> S::F32 {
        simd.load_f16(line)
    }

    #[inline(always)]
    fn store<S: Simd>(simd: S, line: &Line) -> Line<f16> {
        simd.store_f16(simd.load(line))
    }
}

pub struct Pages<T> {
    pages: Vec<Box<[Line<T>]>>,
    /// The number of key heads and value heads together.
    heads: usize,
    /// The number of vectors in one entry.
    lines: usize,
}

#[inline(always)]
fn locate(slot: Slot, head: usize, lines: usize) -> (usize, Range<usize>) {
    let start = (head * PAGE_SLOTS + slot.index() % PAGE_SLOTS) * lines;
    (slot.index() / PAGE_SLOTS, start..start + lines)
}

impl<T: Element> Pages<T> {
    fn new(heads: Heads) -> Self {
        Self { pages: Vec::new(), heads: 2 * heads.kv, lines: heads.size.div_ceil(LANES) }
    }

    /// Returns one head of one slot. Value heads are numbered after the key heads.
    #[inline(always)]
    pub(super) fn entry(&self, slot: Slot, head: usize) -> &[Line<T>] {
        let (page, lines) = locate(slot, head, self.lines);
        &self.pages[page][lines]
    }

    /// Grows to hold `slots`, and returns a writer that several threads can share.
    pub(super) fn writer(&mut self, slots: usize) -> Writer<'_, T> {
        while self.pages.len() * PAGE_SLOTS < slots {
            self.pages.push(bytemuck::zeroed_slice_box(self.heads * PAGE_SLOTS * self.lines));
        }
        Writer {
            pages: self.pages.iter_mut().map(|page| Disjoint::new(page)).collect(),
            lines: self.lines,
        }
    }
}

pub(super) struct Writer<'a, T> {
    pages: Vec<Disjoint<'a, Line<T>>>,
    lines: usize,
}

impl<T: Element> Writer<'_, T> {
    /// # Safety
    /// No other thread may be writing to `slot`.
    #[inline(always)]
    pub unsafe fn write<S: Simd>(&self, simd: S, slot: Slot, head: usize, values: &[f32]) {
        let (page, lines) = locate(slot, head, self.lines);
        // SAFETY: entries of different slots do not overlap.
        let entry = unsafe { self.pages[page].part(lines) };
        let (whole, tail) = values.as_chunks();
        for (stored, line) in entry.iter_mut().zip(whole) {
            *stored = T::store(simd, line);
        }
        if !tail.is_empty() {
            let mut padded = [0.0; LANES];
            padded[..tail.len()].copy_from_slice(tail);
            entry[whole.len()] = T::store(simd, &padded);
        }
    }
}
