//! What jobs leave on the disk. A record can be read back without its model.

pub mod comparison;
pub mod forge;
pub mod mixes;
pub mod recommendation;
pub mod run;
pub mod speed;
pub mod speed_comparison;
pub mod storage;
