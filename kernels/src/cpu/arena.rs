//! Memory for weights, on huge pages where the system has them: long reads then miss the TLB less.
//! Most matrices are smaller than such a page, so they share slabs.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use memmap2::{MmapMut, MmapRaw};
use rayon::prelude::*;

use super::simd::CACHE_LINE;

const HUGE_PAGE: usize = 2 << 20;
const SLAB: usize = 32 * HUGE_PAGE;

/// A bump allocator. It holds the slab with the most free bytes, and the number of its used bytes.
#[derive(Default)]
pub struct Arena(Mutex<Option<(Arc<MmapRaw>, usize)>>);

/// A slice that owns its part of a slab.
pub struct ArenaSlice<T> {
    slab: Arc<MmapRaw>,
    offset: usize,
    len: usize,
    element: PhantomData<T>,
}

impl Arena {
    /// Allocates a slice, and makes each element from its index on all threads.
    pub fn store<T: Copy + Send>(
        &self,
        len: usize,
        make: impl Fn(usize) -> T + Sync,
    ) -> Result<ArenaSlice<T>> {
        const { assert!(align_of::<T>() <= CACHE_LINE) };
        let (slab, offset) = self.take(len * size_of::<T>())?;
        // SAFETY: this part lies inside the slab, is aligned, and was given to nobody else.
        let cells: &mut [MaybeUninit<T>] =
            unsafe { std::slice::from_raw_parts_mut(slab.as_mut_ptr().add(offset).cast(), len) };
        cells.par_iter_mut().enumerate().for_each(|(index, cell)| _ = cell.write(make(index)));
        Ok(ArenaSlice { slab, offset, len, element: PhantomData })
    }

    /// Allocates bytes that are zero, for `fill` to write.
    pub fn store_bytes(&self, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<ArenaSlice<u8>> {
        let (slab, offset) = self.take(len)?;
        // SAFETY: this part lies inside the slab and was given to nobody else. A new map is zeroed.
        fill(unsafe { std::slice::from_raw_parts_mut(slab.as_mut_ptr().add(offset), len) });
        Ok(ArenaSlice { slab, offset, len, element: PhantomData })
    }

    fn take(&self, bytes: usize) -> Result<(Arc<MmapRaw>, usize)> {
        let bytes = bytes.next_multiple_of(CACHE_LINE);
        let mut open = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let free = open.as_ref().map_or(0, |(slab, taken)| slab.len() - taken);
        if let Some((slab, taken)) = open.as_mut().filter(|_| bytes <= free) {
            *taken += bytes;
            return Ok((slab.clone(), *taken - bytes));
        }
        let size = if bytes < SLAB / 2 { SLAB } else { bytes.next_multiple_of(HUGE_PAGE) };
        let slab = MmapMut::map_anon(size)
            .context("there is no memory for the weights; pass a smaller --precision")?;
        // The weights work without huge pages, so a refusal is ignored.
        #[cfg(target_os = "linux")]
        let _ = slab.advise(memmap2::Advice::HugePage);
        let slab = Arc::new(MmapRaw::from(slab));
        if size - bytes > free {
            *open = Some((slab.clone(), bytes));
        }
        Ok((slab, 0))
    }
}

impl<T> Deref for ArenaSlice<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: every element was written, and nothing writes to this part again.
        unsafe { std::slice::from_raw_parts(self.slab.as_ptr().add(self.offset).cast(), self.len) }
    }
}

#[test]
fn slices_of_any_size_keep_their_own_values() {
    let arena = Arena::default();
    let lengths = [1, 1000, SLAB / 20, 3, SLAB / 7, SLAB / 20, SLAB / 20, 17];
    let stored = lengths.map(|len| arena.store(len, |index| index + len).unwrap());
    for (values, len) in stored.iter().zip(lengths) {
        assert!(
            values.iter().copied().eq(len..2 * len)
                && values.as_ptr().addr().is_multiple_of(CACHE_LINE)
        );
    }
}
