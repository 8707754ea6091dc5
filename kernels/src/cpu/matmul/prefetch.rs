//! Software prefetching of weights.
//!
//! The first tile to read some weights would wait for them, and the other tiles would leave memory
//! idle. So during one pass, each tile prefetches its share of the next pass. A thread's next strip
//! is assumed to be the next in order.

use std::ops::Range;

use crate::cpu::simd::{CACHE_LINE, prefetch};
use crate::cpu::tile::PANELS;

/// This many tiles wait for memory in any case, so the first prefetches only what lies just ahead.
pub const FEW_TILES: usize = 2;
const JUST_AHEAD: usize = 3072;

/// The weights of one strip and the one after it. Sizes are in bytes.
#[derive(Clone, Copy)]
pub struct WeightStream {
    start: *const u8,
    panel: usize,
    step: usize,
    /// The distance from the end of a panel to the start of the same panel in the next strip.
    next_strip_offset: isize,
    tiles: usize,
}

/// One tile's share of the prefetching: `stride` bytes for each step, from `offset` in each panel.
#[derive(Clone, Copy)]
pub struct Prefetcher {
    stream: WeightStream,
    offset: usize,
    stride: usize,
}

impl WeightStream {
    pub fn new<B>(first_panel: &[B], steps: usize, strips_to_next: isize, tiles: usize) -> Self {
        let panel = size_of_val(first_panel);
        let next_strip_offset = (strips_to_next * PANELS as isize - 1) * panel as isize;
        Self {
            start: first_panel.as_ptr().cast(),
            panel,
            step: panel / steps,
            next_strip_offset,
            tiles,
        }
    }

    #[inline(always)]
    pub fn prefetcher(self, pass: &Range<usize>, tile: usize) -> Prefetcher {
        let (offset, stride) = if self.tiles > FEW_TILES {
            let stride = self.step.div_ceil(self.tiles);
            (pass.end * self.step + tile * pass.len() * stride, stride)
        } else {
            (pass.start * self.step + JUST_AHEAD, if tile == 0 { self.step } else { 0 })
        };
        Prefetcher { stream: self, offset, stride }
    }
}

impl Prefetcher {
    /// Returns what to prefetch during one step of the pass, in the `WIDTH` panels from `first`.
    #[inline(always)]
    pub fn at<const WIDTH: usize>(&self, step: usize, first: usize) -> StepPrefetch<WIDTH> {
        let WeightStream { start, panel, next_strip_offset, .. } = self.stream;
        let offset = self.offset + step * self.stride;
        let from = start.wrapping_add(first * panel + offset);
        let from = if offset < panel { from } else { from.wrapping_offset(next_strip_offset) };
        StepPrefetch { from, panel, bytes: self.stride }
    }
}

pub struct StepPrefetch<const WIDTH: usize> {
    from: *const u8,
    panel: usize,
    bytes: usize,
}

impl<const WIDTH: usize> StepPrefetch<WIDTH> {
    #[inline(always)]
    pub fn all(&self) {
        let mut offset = 0;
        while offset < self.bytes {
            self.line(offset);
            offset += CACHE_LINE;
        }
    }

    /// Prefetches one of `parts` parts. A step of floats has too many cache lines to request at
    /// once.
    #[inline(always)]
    pub fn part(&self, index: usize, parts: usize) {
        self.line(index * (self.bytes / parts));
    }

    /// Prefetches the `bytes` that follow `index` times as many. With a constant size, there is no loop.
    #[inline(always)]
    pub fn share(&self, index: usize, bytes: usize) {
        for line in 0..bytes.div_ceil(CACHE_LINE) {
            self.line(index * bytes + line * CACHE_LINE);
        }
    }

    #[inline(always)]
    fn line(&self, offset: usize) {
        for panel in 0..WIDTH {
            prefetch(self.from.wrapping_add(panel * self.panel + offset));
        }
    }
}
