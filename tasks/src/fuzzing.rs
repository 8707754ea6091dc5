//! What the targets in `fuzz/` need beyond the public interface.

pub use anyhow::Result;

pub use crate::files::archive::{Files, pack, zip};
pub use crate::files::npz::npy;
