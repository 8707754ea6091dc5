//! What a layer remembers of earlier batches: keys and values, or recurrent states.

use std::sync::Arc;

use anyhow::Result;

use super::gpu::{Address, Buffer, Gpu};

/// Equal slots in one buffer, which grows on demand.
pub struct Store {
    pub(super) slot_bytes: usize,
    pub(super) slots: usize,
    /// Unless it is reserved, it grows by multiples of so many slots.
    page_slots: usize,
    buffer: Option<Buffer>,
}

impl Store {
    pub(super) fn new(slot_bytes: usize, page_slots: usize) -> Self {
        Self { slot_bytes, slots: 0, page_slots, buffer: None }
    }

    /// Makes room for `slots`. If this fails, the contents stay as they were.
    pub(super) fn reserve(&mut self, slots: usize, gpu: &Arc<Gpu>) -> Result<Address> {
        match &self.buffer {
            Some(buffer) if self.slots >= slots => Ok(buffer.address),
            old => {
                let mut grown = gpu.alloc(slots * self.slot_bytes)?;
                old.iter().filter(|_| self.slots > 0).try_for_each(|old| grown.copy_from(old))?;
                self.slots = slots;
                Ok(self.buffer.insert(grown).address)
            }
        }
    }

    /// Makes room for the slots that are `needed`, and for some more if it has to grow.
    pub(super) fn holding(&mut self, needed: usize, gpu: &Arc<Gpu>) -> Result<Address> {
        let roomy = (needed * 5 / 4).next_multiple_of(self.page_slots);
        self.reserve(if needed <= self.slots { needed } else { roomy }, gpu)
    }
}
