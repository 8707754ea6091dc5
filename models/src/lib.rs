//! From a model's name or path to a decoder that does one packed forward.
//!
//! [`Model::open`] reads what is small: the config, the tokenizer and the chat format.
//! [`Model::load`] then fetches the weights and builds the [`Forward`] that the engine drives.

mod architecture;
mod chat;
mod checkpoint;
mod config;
mod decoder;
mod error;
mod family;
mod files;
#[cfg(feature = "fixtures")]
pub mod fixtures;
mod gguf;
mod head;
mod http;
mod hub;
mod layout;
mod load;
mod model;
mod name;
mod placement;
mod precision;
mod rotary;
mod signature;
mod source;
mod specimen;
mod terminal;
mod tokenizer;

pub use architecture::Architecture;
pub use chat::{ChatFormat, TemplateTrial, Thinking};
pub use decoder::{Forward, Network};
pub use error::{BadInput, Blame};
pub use head::Head;
pub use http::http_agent;
pub use load::{Footprint, Loaded};
pub use model::{Model, OpenOptions};
pub use name::{ModelName, last_part, real_last_part};
pub use placement::{Kernels, Placement};
pub use precision::Precision;
pub use signature::Signature;
pub use specimen::{Recital, Specimen};
pub use terminal::{notice, printable};
pub use tokenizer::{Continuation, TextStream, Tokenizer};
