//! One layer's keys and values, in pages that are allocated as slots come into use.
//!
//! A page holds 128 slots. Within it lie the key heads and then the value heads, each with its
//! slots side by side, and each entry padded with zeros to whole vectors. A quantized entry is a
//! few of llama.cpp's blocks, which are expanded to f32 as they are read.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::memory::Disjoint;
use super::simd::{LANES, Line, Simd, lanes};
use crate::kv::KV_BLOCK;
use crate::{Heads, KvType, Slot};

const PAGE_SLOTS: usize = 128;

pub enum Cache {
    F32(Pages<Line>),
    F16(Pages<Line<f16>>),
    Q8_0(Pages<Q8Block>),
    Q4_0(Pages<Q4Block>),
}

impl Cache {
    pub(super) fn new(heads: Heads, kv: KvType) -> Self {
        match kv {
            KvType::F32 => Self::F32(Pages::new(heads)),
            KvType::F16 => Self::F16(Pages::new(heads)),
            KvType::Q8_0 => Self::Q8_0(Pages::new(heads)),
            KvType::Q4_0 => Self::Q4_0(Pages::new(heads)),
        }
    }
}

/// The piece of an entry that is written at once: one vector of floats, or a quantized block of two.
pub trait Block: Pod + Send + Sync {
    const TYPE: KvType;
    /// The largest magnitude that it holds.
    const MAX: f32;
    const LINES: usize = if Self::TYPE.is_quantized() { KV_BLOCK / LANES } else { 1 };

    fn load<S: Simd>(&self, simd: S, line: usize) -> S::F32;

    #[inline(always)]
    fn store<S: Simd>(&mut self, _: S, lines: &[Line]) {
        Self::TYPE.quantize(lines.as_flattened(), bytemuck::bytes_of_mut(self));
    }
}

impl Block for Line {
    const TYPE: KvType = KvType::F32;
    const MAX: f32 = f32::MAX;

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, _: usize) -> S::F32 {
        simd.load(self)
    }

    #[inline(always)]
    fn store<S: Simd>(&mut self, _: S, lines: &[Line]) {
        *self = lines[0];
    }
}

impl Block for Line<f16> {
    const TYPE: KvType = KvType::F16;
    const MAX: f32 = f16::MAX.to_f32_const();

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, _: usize) -> S::F32 {
        simd.load_f16(self)
    }

    #[inline(always)]
    fn store<S: Simd>(&mut self, simd: S, lines: &[Line]) {
        *self = simd.store_f16(simd.load(&lines[0]));
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q8Block {
    scale: f16,
    levels: [Line<i8>; 2],
}

impl Block for Q8Block {
    const TYPE: KvType = KvType::Q8_0;
    const MAX: f32 = 127.0 * f16::MAX.to_f32_const();

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, line: usize) -> S::F32 {
        scaled(simd, self.levels[line], self.scale)
    }
}

/// The low bits hold the first line's levels and the high bits the second's, each raised by 8.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q4Block {
    scale: f16,
    levels: Line<u8>,
}

impl Block for Q4Block {
    const TYPE: KvType = KvType::Q4_0;
    const MAX: f32 = 8.0 * f16::MAX.to_f32_const();

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, line: usize) -> S::F32 {
        let levels = lanes!(lane => (self.levels[lane] >> (4 * line) & 15) as i8 - 8);
        scaled(simd, levels, self.scale)
    }
}

#[inline(always)]
fn scaled<S: Simd>(simd: S, levels: Line<i8>, scale: f16) -> S::F32 {
    let levels = simd.load(&lanes!(lane => f32::from(levels[lane])));
    simd.mul_add(levels, simd.load_f16(&[scale; LANES]), simd.splat(-0.0))
}

pub struct Pages<T> {
    pages: Vec<Box<[T]>>,
    /// The number of key heads and value heads together.
    heads: usize,
    /// The number of blocks in one entry.
    blocks: usize,
}

#[inline(always)]
fn locate(slot: Slot, head: usize, blocks: usize) -> (usize, Range<usize>) {
    let start = (head * PAGE_SLOTS + slot.index() % PAGE_SLOTS) * blocks;
    (slot.index() / PAGE_SLOTS, start..start + blocks)
}

impl<T: Block> Pages<T> {
    fn new(heads: Heads) -> Self {
        Self {
            pages: Vec::new(),
            heads: 2 * heads.kv,
            blocks: heads.size.div_ceil(T::LINES * LANES),
        }
    }

    /// Returns one head of one slot. Value heads are numbered after the key heads.
    #[inline(always)]
    pub(super) fn entry(&self, slot: Slot, head: usize) -> &[T] {
        let (page, blocks) = locate(slot, head, self.blocks);
        &self.pages[page][blocks]
    }

    /// Grows to hold `slots`, and returns a writer that several threads can share.
    pub(super) fn writer(&mut self, slots: usize) -> Writer<'_, T> {
        while self.pages.len() * PAGE_SLOTS < slots {
            self.pages.push(bytemuck::zeroed_slice_box(self.heads * PAGE_SLOTS * self.blocks));
        }
        Writer {
            pages: self.pages.iter_mut().map(|page| Disjoint::new(page)).collect(),
            blocks: self.blocks,
        }
    }
}

pub(super) struct Writer<'a, T> {
    pages: Vec<Disjoint<'a, T>>,
    blocks: usize,
}

impl<T: Block> Writer<'_, T> {
    /// # Safety
    /// No other thread may be writing to `slot`.
    #[inline(always)]
    pub unsafe fn write<S: Simd>(&self, simd: S, slot: Slot, head: usize, values: &[f32]) {
        let (page, blocks) = locate(slot, head, self.blocks);
        // SAFETY: entries of different slots do not overlap.
        let entry = unsafe { self.pages[page].part(blocks) };
        let (whole, tail) = values.as_chunks();
        for (block, lines) in entry.iter_mut().zip(whole.chunks_exact(T::LINES)) {
            block.store(simd, lines);
        }
        // Only floats can end in part of a vector.
        if !tail.is_empty() {
            let mut padded = [0.0; LANES];
            padded[..tail.len()].copy_from_slice(tail);
            entry[whole.len()].store(simd, &[padded]);
        }
    }
}
