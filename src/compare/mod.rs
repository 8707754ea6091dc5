//! Paired comparisons of runs against the first.

mod record;

pub use record::{Comparison, Divergence, Pair, Side, Support, TextScore, Unit, Verdict};
