//! One layer's keys and values, in pages that are allocated as slots come into use.
//!
//! A page holds 128 slots. Within it lie the key heads and then the value heads, each with its
//! slots side by side, and each entry padded with zeros to whole vectors. A quantized entry is a
//! few of llama.cpp's blocks, which are expanded to f32 as they are read. Where attention multiplies in
//! 16-bit integers, those take the place of f16, and each entry has a scale.

use bytemuck::{Pod, Zeroable, zeroed_slice_box};
use half::f16;

#[cfg(target_arch = "x86_64")]
use super::attention::shorts::ShortBlock;
use super::memory::Disjoint;
use super::simd::{LANES, Line, Simd, lanes};
use super::tile::STRIP;
use crate::kv::KV_BLOCK;
use crate::{Heads, KvType, Slot};

const PAGE_SLOTS: usize = 128;

pub enum Cache {
    F32(Pages<Line>),
    F16(Pages<Line<f16>>),
    Q8_0(Pages<Q8Block>),
    Q4_0(Pages<Q4Block>),
    #[cfg(target_arch = "x86_64")]
    Shorts(Pages<ShortBlock>),
}

impl Cache {
    pub(super) fn new(heads: Heads, kv: KvType) -> Self {
        match kv {
            KvType::F32 => Self::F32(Pages::new(heads)),
            #[cfg(target_arch = "x86_64")]
            KvType::F16 if heads.size.is_multiple_of(2 * LANES) => Self::Shorts(Pages::new(heads)),
            KvType::F16 => Self::F16(Pages::new(heads)),
            KvType::Q8_0 => Self::Q8_0(Pages::new(heads)),
            KvType::Q4_0 => Self::Q4_0(Pages::new(heads)),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Entry {
    Key,
    Value,
}

/// The piece of an entry that is written at once: one vector of floats, or a quantized block of two.
pub trait Block: Pod + Send + Sync {
    const TYPE: KvType;
    /// The largest magnitude that it holds.
    const MAX: f32;
    /// The number of vectors that it is written from.
    const LINES: usize = if Self::TYPE.is_quantized() { KV_BLOCK / LANES } else { 1 };
    /// Whether an entry's blocks share a scale.
    const IS_SCALED: bool = false;

    /// Returns one of an entry's vectors, in the form that attention multiplies.
    #[inline(always)]
    fn line<S: Simd>(entry: &[Self], simd: S, line: usize) -> S::F32 {
        entry[line / Self::LINES].load(simd, line % Self::LINES)
    }

    fn load<S: Simd>(&self, simd: S, line: usize) -> S::F32;

    #[inline(always)]
    fn scale(_: Entry, _values: &[f32]) -> f32 {
        1.0
    }

    #[inline(always)]
    fn store<S: Simd>(&mut self, _: S, lines: &[Line], _scale: f32) {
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
    fn store<S: Simd>(&mut self, _: S, lines: &[Line], _: f32) {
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
    fn store<S: Simd>(&mut self, simd: S, lines: &[Line], _: f32) {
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
    pages: Vec<Page<T>>,
    kv_heads: usize,
    /// The number of blocks in one entry.
    blocks: usize,
}

struct Page<T> {
    blocks: Box<[T]>,
    /// Each entry's scale, if the type has one.
    scales: Box<[f32]>,
}

/// Returns an entry's page, and its index there. Value heads are numbered after the key heads.
#[inline(always)]
fn locate(slot: Slot, head: usize) -> (usize, usize) {
    (slot.index() / PAGE_SLOTS, head * PAGE_SLOTS + slot.index() % PAGE_SLOTS)
}

impl<T: Block> Pages<T> {
    fn new(heads: Heads) -> Self {
        Self {
            pages: Vec::new(),
            kv_heads: heads.kv,
            blocks: heads.size.div_ceil(T::LINES * LANES),
        }
    }

    /// Copies one head of some slots: each of its lines to a row of `out`, and its scale to `scales`.
    #[inline(always)]
    pub(super) fn read<S: Simd>(
        &self,
        simd: S,
        slots: &[Slot],
        (kind, head): (Entry, usize),
        out: &mut [[Line; STRIP]],
        scales: &mut [f32],
    ) {
        let mut first = 0;
        // A sequence's slots mostly follow one another, and such a run is one slice of a page.
        for run in slots.chunk_by(|a, b| a.0 + 1 == b.0 && !b.index().is_multiple_of(PAGE_SLOTS)) {
            let (page, index) = locate(run[0], kind as usize * self.kv_heads + head);
            let (page, keys) = (&self.pages[page], first..first + run.len());
            let entries = &page.blocks[index * self.blocks..][..run.len() * self.blocks];
            for (key, entry) in keys.clone().zip(entries.chunks_exact(self.blocks)) {
                for (line, out) in out.iter_mut().enumerate() {
                    out[key] = simd.store(T::line(entry, simd, line));
                }
            }
            if T::IS_SCALED {
                scales[keys.clone()].copy_from_slice(&page.scales[index..][..run.len()]);
            }
            first = keys.end;
        }
    }

    /// Grows to hold `slots`, and returns a writer that several threads can share.
    pub(super) fn writer(&mut self, slots: usize) -> Writer<'_, T> {
        let entries = 2 * self.kv_heads * PAGE_SLOTS;
        while self.pages.len() * PAGE_SLOTS < slots {
            self.pages.push(Page {
                blocks: zeroed_slice_box(entries * self.blocks),
                scales: zeroed_slice_box(if T::IS_SCALED { entries } else { 0 }),
            });
        }
        let pages = self.pages.iter_mut();
        Writer {
            pages: Vec::from_iter(
                pages
                    .map(|page| (Disjoint::new(&mut page.blocks), Disjoint::new(&mut page.scales))),
            ),
            kv_heads: self.kv_heads,
            blocks: self.blocks,
        }
    }
}

pub(super) struct Writer<'a, T> {
    pages: Vec<(Disjoint<'a, T>, Disjoint<'a, f32>)>,
    kv_heads: usize,
    blocks: usize,
}

impl<T: Block> Writer<'_, T> {
    /// # Safety
    /// No other thread may be writing to `slot`.
    #[inline(always)]
    pub unsafe fn write<S: Simd>(&self, simd: S, slot: Slot, head: usize, values: &[f32]) {
        let (page, index) = locate(slot, head);
        let (blocks, scales) = &self.pages[page];
        let scale = T::scale(if head < self.kv_heads { Entry::Key } else { Entry::Value }, values);
        if T::IS_SCALED {
            // SAFETY: each slot has scales of its own.
            unsafe { scales.part(index..index + 1)[0] = scale };
        }
        // SAFETY: entries of different slots do not overlap.
        let entry = unsafe { blocks.part(index * self.blocks..(index + 1) * self.blocks) };
        let (whole, tail) = values.as_chunks();
        for (block, lines) in entry.iter_mut().zip(whole.chunks_exact(T::LINES)) {
            block.store(simd, lines, scale);
        }
        // Only floats can end in part of a vector.
        if !tail.is_empty() {
            let mut padded = [0.0; LANES];
            padded[..tail.len()].copy_from_slice(tail);
            entry[whole.len()].store(simd, &[padded], scale);
        }
    }
}
