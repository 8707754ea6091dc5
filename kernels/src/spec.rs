//! The parameters of each operation.

use crate::Backend;

/// `x · matrixᵀ + bias`.
pub struct Linear<B: Backend + ?Sized> {
    pub matrix: B::Matrix,
    pub bias: Option<B::Vector>,
}

/// What becomes of a product.
pub enum After<Rows> {
    Nothing,
    AddTo(Rows),
    /// If `gated`, the matrix has two equal parts: the first's is activated, and times the second's.
    Activate {
        activation: Activation,
        gated: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NormKind {
    /// Divides by the root mean square.
    Rms,
    /// Subtracts the mean first.
    Layer,
}

pub struct Norm<V> {
    pub kind: NormKind,
    pub epsilon: f32,
    pub weight: V,
    pub bias: Option<V>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activation {
    Silu,
    /// The tanh approximation of GELU.
    GeluTanh,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Heads {
    pub query: usize,
    /// A divisor of `query`.
    pub kv: usize,
    pub size: usize,
}

impl Heads {
    pub fn query_width(self) -> usize {
        self.query * self.size
    }

    pub fn kv_width(self) -> usize {
        self.kv * self.size
    }

    pub(crate) fn queries_per_kv(self) -> usize {
        self.query / self.kv
    }
}

/// How keys and values are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KvType {
    F32,
    F16,
}

impl KvType {
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 => 2,
        }
    }
}

/// Rotary positions. With `n` frequencies, element `i` of a head turns with element `i + n`, and
/// elements from `2n` on stay as they are.
#[derive(Debug, Clone, PartialEq)]
pub struct Rotary {
    pub frequencies: Vec<f32>,
    /// Multiplies the cosines and sines.
    pub gain: f32,
}

impl Rotary {
    /// Cosines and sines, one row a position. The angle is an f32 product, as in transformers.
    pub(crate) fn table(&self, positions: impl Iterator<Item = u32>) -> (Vec<f32>, Vec<f32>) {
        positions
            .flat_map(|position| self.frequencies.iter().map(move |f| position as f32 * f))
            .map(|angle| (angle.cos() * self.gain, angle.sin() * self.gain))
            .unzip()
    }
}

/// One layer's attention.
pub struct Attention<V> {
    pub heads: Heads,
    /// Multiplies the scores.
    pub scale: f32,
    /// Which of the plan's rotary tables applies, if any.
    pub rotary: Option<usize>,
    /// Norms of each query head and key head, applied before the rotation.
    pub head_norms: Option<[Norm<V>; 2]>,
    /// How many positions a row sees, its own included.
    pub window: Option<u32>,
    /// Scores become `cap · tanh(score / cap)`.
    pub soft_cap: Option<f32>,
    /// ALiBi: each query head's penalty per position of distance.
    pub slopes: Option<V>,
}

/// What a plan must know of the network.
#[derive(Debug, Clone, Copy)]
pub struct Geometry<'a> {
    pub heads: Heads,
    /// [`Attention::rotary`] indexes these.
    pub rotaries: &'a [Rotary],
    pub vocabulary: usize,
}

/// What picks each row's entry in a table of embeddings.
#[derive(Debug, Clone, Copy)]
pub enum Lookup {
    Token,
    Position,
}
