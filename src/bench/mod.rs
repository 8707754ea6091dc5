//! Speed, latency and memory. Prefill and decode mean what they mean in llama-bench.

mod findings;
mod table;
mod timing;

pub use findings::{Findings, Sitting};
pub use timing::{Feed, Sample, Test};
