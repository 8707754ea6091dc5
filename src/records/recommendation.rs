//! Which side of a comparison to use.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Recommendation {
    pub kind: Ground,
    /// The label of the side to use, if one can be named.
    pub side: Option<String>,
    /// The labels of the sides that could be recommended in its place, once they are decided.
    pub undecided: Vec<String>,
    /// The recommendation in words, followed by its limits and by what would settle the rest.
    pub text: Vec<String>,
}

/// Why a side is recommended, or why none is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ground {
    /// The side is the smallest that is the same as the base, or better, on every measure.
    Smallest,
    /// The side saves no memory, but is better on some measure and the same on the rest.
    Better,
    /// The base stays, since no side is better, or smaller and the same.
    Base,
    /// A side that could be named is not decided yet.
    Undecided,
    /// No verdict says anything of the sides, as with random weights.
    Uninformative,
}
