//! From a model's name or path to a decoder that runs packed batches.
//!
//! [`Model::open`] reads what is small: the config, the tokenizer and the chat format.
//! [`Model::load`] then fetches the weights and builds the [`Forward`] that the engine drives.
//! Nothing here prints: notices and progress go to the monitor in [`OpenOptions`].

mod adapter;
mod architecture;
mod chat;
mod checkpoint;
mod config;
mod decoder;
mod error;
mod family;
mod files;
mod findings;
mod fingerprint;
#[cfg(feature = "fixtures")]
pub mod fixtures;
mod generation_config;
mod gguf;
mod head;
mod inventory;
mod kv_precision;
mod layout;
mod load;
mod model;
mod name;
mod original;
mod placement;
mod precision;
mod quantized;
mod recipe;
mod rotary;
mod signature;
mod source;
mod sweep;
mod test_model;
mod tokenizer;
mod work;

pub use adapter::{AdapterRecord, with_adapter};
pub use architecture::Architecture;
pub use chat::{ChatFormat, Prompt, TemplateCheck, TraceFormat, TraceMarks};
pub use decoder::{Forward, Network};
pub use gguf::{GgufCopy, starts_as_gguf};
pub use head::Head;
pub use kv_precision::KvPrecision;
pub use load::Loaded;
pub use model::{Model, OpenOptions};
pub use name::{ModelName, resolved_short_name, short_name};
pub use original::{Matrix, Mix, Original};
pub use placement::{Kernels, Placement};
pub use precision::Precision;
pub use quantized::{QuantizationRecord, Rounding};
pub use recipe::Footprint;
pub use signature::{ChatSignature, Signature};
pub use sweep::{Sequence, Sweep, Walk};
pub use test_model::{TestModel, TestOutput};
pub use tokenizer::{Continuation, TextStream, Tokenizer, silence_caught_panics};
pub use work::Product;
