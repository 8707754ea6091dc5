//! A matrix of activations, and a parallel loop over its rows.

use std::ops::Range;

use super::memory::{Buffer, Disjoint};
use super::thread_pool::ThreadPool;

pub struct Rows {
    values: Buffer<f32>,
    count: usize,
    width: usize,
}

impl Rows {
    /// Returns rows with leftover values, each of which must be written before it is read.
    pub(super) fn for_overwrite(count: usize, width: usize) -> Self {
        Self { values: Buffer::for_overwrite(count * width), count, width }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    #[inline(always)]
    pub(super) fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.width..][..self.width]
    }

    pub(super) fn values(&self) -> &[f32] {
        &self.values
    }

    pub(super) fn values_mut(&mut self) -> &mut [f32] {
        &mut self.values
    }

    pub(super) fn disjoint(&mut self) -> DisjointRows<'_> {
        DisjointRows { width: self.width, values: Disjoint::new(&mut self.values) }
    }

    /// Calls `job` with each row and its index, on the pool's threads.
    pub(super) fn update(
        mut self,
        pool: &ThreadPool,
        job: impl Fn(usize, &mut [f32]) + Sync,
    ) -> Self {
        const VALUES_PER_JOB: usize = 8192;
        let (count, width) = (self.count, self.width);
        let rows_per_job = VALUES_PER_JOB.div_ceil(width);
        let cells = self.disjoint();
        pool.run(count.div_ceil(rows_per_job), |index| {
            for row in index * rows_per_job..count.min((index + 1) * rows_per_job) {
                // SAFETY: each row belongs to one job.
                job(row, unsafe { cells.part(row, 0..width) });
            }
        });
        self
    }
}

/// Rows that several threads fill at once.
pub(super) struct DisjointRows<'a> {
    values: Disjoint<'a, f32>,
    width: usize,
}

impl DisjointRows<'_> {
    /// # Safety
    /// No other live part may overlap this one.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub unsafe fn part(&self, row: usize, columns: Range<usize>) -> &mut [f32] {
        assert!(columns.end <= self.width);
        let start = row * self.width;
        // SAFETY: the caller keeps the parts apart.
        unsafe { self.values.part(start + columns.start..start + columns.end) }
    }
}
