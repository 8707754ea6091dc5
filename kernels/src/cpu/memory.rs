//! Working memory: recycled buffers, and slices that several threads fill at once.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

thread_local! {
    static SPARE: RefCell<Vec<Vec<CacheLine>>> = const { RefCell::new(Vec::new()) };
}

/// An aligned slice whose memory goes back to its thread when it is dropped. So a forward pass
/// neither allocates nor takes page faults once the first has run.
pub struct Buffer<T> {
    lines: Vec<CacheLine>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// Returns a buffer that still holds the values of an earlier use.
    pub fn for_overwrite(len: usize) -> Self {
        let needed = (len * size_of::<T>()).div_ceil(size_of::<CacheLine>());
        // The best spare buffer is the smallest that fits, or else the largest.
        let misfit = |lines: &Vec<_>| (lines.len() < needed, lines.len().abs_diff(needed));
        let mut lines = SPARE.with_borrow_mut(|spare| {
            let best = (0..spare.len()).min_by_key(|&index| misfit(&spare[index]));
            best.map(|index| spare.swap_remove(index)).unwrap_or_default()
        });
        if lines.len() < needed {
            lines = bytemuck::zeroed_vec(needed + needed / 8);
        }
        Self { lines, len, element: PhantomData }
    }

    pub fn zeroed(len: usize) -> Self {
        let mut buffer = Self::for_overwrite(len);
        bytemuck::fill_zeroes(&mut buffer);
        buffer
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        let bytes: &[u8] = bytemuck::cast_slice(&self.lines);
        bytemuck::cast_slice(&bytes[..self.len * size_of::<T>()])
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.lines);
        bytemuck::cast_slice_mut(&mut bytes[..self.len * size_of::<T>()])
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        let lines = std::mem::take(&mut self.lines);
        // This fails only on a thread that is ending, which needs no spare buffers.
        let _ = SPARE.try_with(|spare| spare.borrow_mut().push(lines));
    }
}

/// A mutable slice whose parts go to different threads.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: sharing it only hands out `&mut [T]` that do not overlap, which `T: Send` allows.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other live part may overlap `range`.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub unsafe fn part(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is inside the borrowed slice, and the caller keeps parts apart.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
