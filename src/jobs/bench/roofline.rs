//! Measures what the CPU allows a model: its rate of reading memory, and its peak.

use std::collections::HashMap;

use anyhow::Result;
use corvid_kernels::{Cpu, Isa};
use corvid_models::Product;

use crate::backends::LocalSettings;
use crate::machine;
use crate::records::speed::{Roofline, Work};

/// A limit is the best of this many tries, since nothing makes a try too fast.
const TRIES: usize = 3;

/// The memory that is read must be well beyond the caches, which grow with the cores.
const LEAST_BYTES: usize = 256 << 20;
const BYTES_PER_THREAD: usize = 32 << 20;

/// Returns `None` for a GPU or the portable kernels, whose limits are not measured.
pub fn measure(products: &[Product], settings: &LocalSettings) -> Result<Option<Roofline>> {
    let Some(isa) = Isa::available().into_iter().find(|isa| isa.name() == settings.kernels) else {
        return Ok(None);
    };
    let cpu = Cpu::new(isa, settings.threads)?;
    let size = LEAST_BYTES.max(BYTES_PER_THREAD * settings.threads);
    let Some(bytes_per_s) = cpu.bandwidth(size.min(machine::usable_memory() / 4), TRIES) else {
        return Ok(None);
    };
    let (mut peaks, mut seconds, mut works) = (HashMap::new(), 0.0, [Work::default(); 2]);
    for &Product { dtype, weights, bytes, is_for_logits } in products {
        let best = || (0..TRIES).map(|_| cpu.peak(dtype)).fold(0.0, f64::max);
        let (work, operations) = (&mut works[usize::from(is_for_logits)], 2.0 * weights as f64);
        seconds += operations / *peaks.entry(dtype).or_insert_with(best);
        work.operations += operations;
        work.bytes += bytes as f64;
    }
    let [each_token, each_prediction] = works;
    let operations_per_s = (each_token.operations + each_prediction.operations) / seconds;
    Ok(Some(Roofline { bytes_per_s, operations_per_s, each_token, each_prediction }))
}
