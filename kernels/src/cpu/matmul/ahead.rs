//! Fetching weights from memory before they are needed.
//!
//! The first tile to meet some weights would wait for them, and the rest would leave memory idle. So
//! while the tiles make one pass, each asks for its part of the next. A thread's next strip is taken
//! to be the next in order.

use std::ops::Range;

use crate::cpu::simd::{CACHE_LINE, prefetch};
use crate::cpu::tile::PANELS;

/// So few tiles wait for memory whatever they do. The first asks for what lies just ahead.
const FEW_TILES: usize = 2;
const JUST_AHEAD: usize = 3072;

/// The weights of one strip and the one after it. Sizes are in bytes.
#[derive(Clone, Copy)]
pub struct Stream {
    start: *const u8,
    panel: usize,
    step: usize,
    /// From the end of a panel to the start of its like in the next strip.
    leap: isize,
    tiles: usize,
}

/// What one tile fetches: from `offset` in each panel, `stride` bytes a step.
#[derive(Clone, Copy)]
pub struct Ahead {
    stream: Stream,
    offset: usize,
    stride: usize,
}

impl Stream {
    pub fn new<B>(first_panel: &[B], steps: usize, strips_to_next: isize, tiles: usize) -> Self {
        let panel = size_of_val(first_panel);
        let leap = (strips_to_next * PANELS as isize - 1) * panel as isize;
        Self { start: first_panel.as_ptr().cast(), panel, step: panel / steps, leap, tiles }
    }

    #[inline(always)]
    pub fn ahead(self, pass: &Range<usize>, tile: usize) -> Ahead {
        let (offset, stride) = if self.tiles > FEW_TILES {
            let stride = self.step.div_ceil(self.tiles);
            (pass.end * self.step + tile * pass.len() * stride, stride)
        } else {
            (pass.start * self.step + JUST_AHEAD, if tile == 0 { self.step } else { 0 })
        };
        Ahead { stream: self, offset, stride }
    }
}

impl Ahead {
    /// For one step of the pass, in the `WIDTH` panels from `first`.
    #[inline(always)]
    pub fn at<const WIDTH: usize>(&self, step: usize, first: usize) -> Fetch<WIDTH> {
        let Stream { start, panel, leap, .. } = self.stream;
        let offset = self.offset + step * self.stride;
        let from = start.wrapping_add(first * panel + offset);
        let from = if offset < panel { from } else { from.wrapping_offset(leap) };
        Fetch { from, panel, bytes: self.stride }
    }
}

pub struct Fetch<const WIDTH: usize> {
    from: *const u8,
    panel: usize,
    bytes: usize,
}

impl<const WIDTH: usize> Fetch<WIDTH> {
    #[inline(always)]
    pub fn all(&self) {
        let mut offset = 0;
        while offset < self.bytes {
            self.line(offset);
            offset += CACHE_LINE;
        }
    }

    /// For a step of floats, which has too many lines to ask for at once.
    #[inline(always)]
    pub fn part(&self, index: usize, parts: usize) {
        self.line(index * (self.bytes / parts));
    }

    #[inline(always)]
    fn line(&self, offset: usize) {
        for panel in 0..WIDTH {
            prefetch(self.from.wrapping_add(panel * self.panel + offset));
        }
    }
}
