//! The keys and values of one span, gathered from the cache into the form of the products.
//!
//! A span has more than 64 keys where the tree branches, and then several strips of them.

use std::ops::Range;

use super::arithmetic::Arithmetic;
use crate::batch::RowGroup;
use crate::cpu::cache::{Block, Entry, Pages};
use crate::cpu::memory::Buffer;
use crate::cpu::simd::{LANES, Line, Simd};
use crate::cpu::tile::{PANELS, STRIP, Sums};

/// Up to 64 keys, and their values.
pub struct Strip {
    pub len: usize,
    pub positions: [u32; STRIP],
    /// The mask, as the group has it. No row sees a key past the last.
    pub seen_by: [u32; STRIP],
    /// Whether every row sees all 64, and takes their scores as they are.
    pub is_plain: bool,
    /// The number of lines that the keys fill, and that their weights are packed from.
    pub panels: usize,
    /// For each word of a key, all the keys' side by side.
    pub keys: Buffer<Sums>,
    /// For each 64 elements of a value, one row for each word of the weights.
    values: Buffer<[Sums; STRIP]>,
    weight_words: usize,
    /// Each line of the keys or of the values, as the cache has it.
    entries: Buffer<[Line; STRIP]>,
    pub key_scales: Sums,
    pub value_scales: Sums,
}

impl Strip {
    pub fn new(head_size: usize) -> Self {
        Self {
            len: 0,
            positions: [0; STRIP],
            seen_by: [0; STRIP],
            is_plain: false,
            panels: 0,
            keys: Buffer::for_overwrite(head_size.next_multiple_of(LANES)),
            values: Buffer::for_overwrite(head_size.div_ceil(STRIP)),
            weight_words: 0,
            entries: Buffer::for_overwrite(head_size.div_ceil(LANES)),
            key_scales: [[1.0; LANES]; PANELS],
            value_scales: [[1.0; LANES]; PANELS],
        }
    }

    /// Returns one strip of the values' elements.
    #[inline(always)]
    pub fn values(&self, strip: usize) -> &[Sums] {
        &self.values[strip][..self.weight_words]
    }

    /// Reads one head of the group's keys in `range`.
    #[inline(always)]
    pub fn gather<A: Arithmetic, T: Block>(
        &mut self,
        arithmetic: A,
        (cache, head): (&Pages<T>, usize),
        group: &RowGroup,
        range: Range<usize>,
    ) {
        let (simd, slots) = (arithmetic.simd(), &group.slots[range.clone()]);
        (self.len, self.seen_by) = (slots.len(), [0; STRIP]);
        self.positions[..self.len].copy_from_slice(&group.positions[range.clone()]);
        self.seen_by[..self.len].copy_from_slice(&group.seen_by[range]);
        self.panels = self.len.div_ceil(LANES).next_multiple_of(A::PER_WORD);

        let lines = self.keys.len() / LANES / A::PER_WORD;
        let entries = &mut self.entries[..lines];
        cache.read(simd, slots, (Entry::Key, head), entries, self.key_scales.as_flattened_mut());
        for (keys, entries) in self.keys.as_chunks_mut::<LANES>().0.iter_mut().zip(&*entries) {
            for panel in 0..self.len.div_ceil(LANES).min(PANELS) {
                let mut square = [simd.splat(0.0); LANES];
                for lane in 0..LANES {
                    square[lane] = simd.load(&entries[panel * LANES + lane]);
                }
                let square = simd.transpose(square);
                for word in 0..LANES {
                    keys[word][panel] = simd.store(square[word]);
                }
            }
        }

        cache.read(
            simd,
            slots,
            (Entry::Value, head),
            entries,
            self.value_scales.as_flattened_mut(),
        );
        let keys_a_line = A::PER_WORD * LANES;
        self.weight_words = self.len / keys_a_line * LANES + LANES.min(self.len % keys_a_line);
        for (line, entries) in entries.iter().enumerate() {
            let (strip, panel) = (line * A::PER_WORD / PANELS, line * A::PER_WORD % PANELS);
            for (word, values) in self.values[strip][..self.weight_words].iter_mut().enumerate() {
                let key = word / LANES * keys_a_line + word % LANES;
                arithmetic.pack_values(&entries[key..], &mut values[panel..]);
            }
        }
    }
}
