//! How the portable attention's cost grows with the number of sequences. Both measures count for
//! the whole process, so this is the file's only test.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use candle_core::Tensor;
use corvid_kernels::{
    Attention, Backend, Batch, Device, Geometry, Heads, KvType, Portable, Rotary, Row, Slot,
};

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller keeps the same contract with this allocator.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract with this allocator.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Counts operations by tensor ids, since candle numbers every result, views included.
fn operations_so_far() -> usize {
    let id = format!("{:?}", Tensor::new(0f32, &candle_core::Device::Cpu).unwrap().id());
    id.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap()
}

/// Returns the operations and the bytes that one layer's attention takes, its plan included. Each
/// sequence is its length and the number of its last tokens that are in the batch.
fn cost(sequences: &[(u32, u32)]) -> [usize; 2] {
    let (mut rows, mut parents) = (Vec::new(), Vec::new());
    for &(length, fresh) in sequences {
        for position in 0..length {
            let slot = Slot(parents.len() as u32);
            parents.push((position > 0).then(|| Slot(slot.0 - 1)));
            rows.extend((position + fresh >= length).then_some(Row { token: 0, position, slot }));
        }
    }
    let (backend, heads) = (Portable::new(Device::CPU), Heads { query: 4, kv: 2, size: 16 });
    let rotaries = [Rotary { frequencies: vec![0.5; 8], gain: 1.0 }];
    let geometry = Geometry { heads: &[heads], rotaries: &rotaries, vocabulary: 1 };
    let attention = Attention { rotary: Some(0), ..Attention::plain(heads, 1.0) };
    let qkv = backend.upload(&vec![0.5; rows.len() * 128], 128).unwrap();
    let mut cache = backend.cache(heads, KvType::F16);
    // The first time also fills what is kept between batches.
    let [_, second] = [(); 2].map(|()| {
        let before = [operations_so_far(), ALLOCATED.load(Relaxed)];
        let plan = backend.plan(
            &Batch { rows: &rows, logits_requests: &[], parents: &parents, states: &[] },
            &geometry,
        );
        backend.attention(qkv.clone(), &attention, &mut cache, &plan.unwrap()).unwrap();
        [operations_so_far() - before[0], ALLOCATED.load(Relaxed) - before[1]]
    });
    second
}

#[test]
fn operations_stay_fixed_and_memory_grows_in_line_with_the_sequences() {
    let mix = [(40, 40), (300, 1), (70, 9), (130, 1)];
    let [operations, bytes] = cost(&mix);
    for copies in [4, 16, 64] {
        let [more_operations, more_bytes] = cost(&mix.repeat(copies));
        println!(
            "{copies} times: {more_operations} operations, {more_bytes} bytes, from {operations} and {bytes}"
        );
        assert_eq!(more_operations, operations);
        assert!(
            more_bytes <= copies * bytes * 11 / 10,
            "{more_bytes} bytes for {copies} times {bytes}"
        );
    }
    let all_different = Vec::from_iter((1..200).map(|index| (3 * index, 1 + index % 37)));
    assert_eq!(cost(&all_different)[0], operations);
}
