//! Whatever answers requests: the engine over a local model, or a server.
//!
//! A [`ModelSpec`] opens into a [`ModelHandle`], which puts a [`Workload`] to its answerer.

mod answerer;
pub mod device;
mod driver;
pub mod engine;
mod gpu_meter;
mod handle;
mod local;
pub mod memory;
mod options;
pub mod prefix_order;
mod replicas;
pub mod served;
mod settings;
mod thinking;

pub use answerer::{Answerer, TURNS_PER_SUBMIT, Turn, TurnId, Usage};
pub use driver::{FixedWorkload, Workload, drive, size_in_memory};
pub use gpu_meter::{GpuMeter, joules_per_token};
pub use handle::{ModelHandle, ModelSpec};
pub use local::{LoadOptions, LoadedModel, LocalSpec, RuntimeOptions, kv_remark};
pub use options::ModelOptions;
pub use settings::{LaunchSettings, LocalSettings};
pub use thinking::{Thinking, take_traces};
