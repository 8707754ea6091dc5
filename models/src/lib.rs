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
mod hub;
mod layout;
mod model;
mod name;
mod precision;
mod rotary;
mod tokenizer;

pub use architecture::Architecture;
pub use chat::{ChatFormat, ChatOrigin};
pub use decoder::Forward;
pub use error::{BadInput, Blame, notice, printable};
pub use model::{Kernels, Loaded, Model};
pub use precision::Precision;
pub use tokenizer::{Continuation, TextStream, Tokenizer};
