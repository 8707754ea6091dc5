//! The parameters of each operation.

use candle_core::DType;

/// The step that follows a matrix product, which a backend may fuse into it.
pub enum Epilogue<Rows> {
    Nothing,
    /// The product is added to these rows, as in a residual connection.
    AddTo(Rows),
    /// The product is activated. If `gated`, the matrix has two equal parts, and the activated gate
    /// is multiplied by the up projection.
    Activate {
        activation: Activation,
        gated: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NormKind {
    /// RMSNorm, which divides by the root mean square.
    Rms,
    /// LayerNorm, which subtracts the mean first.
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

/// The shape of a layer's attention heads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Heads {
    /// The number of query heads.
    pub query: usize,
    /// The number of KV heads, which divides `query`.
    pub kv: usize,
    /// The dimension of one head.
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

/// The type in which keys and values are stored.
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

    pub(crate) fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F16 => DType::F16,
        }
    }
}

/// Rotary position embeddings (RoPE). With `n` frequencies, element `i` of a head is rotated with
/// element `i + n`, and elements from `2n` on stay as they are.
#[derive(Debug, Clone, PartialEq)]
pub struct Rotary {
    pub frequencies: Vec<f32>,
    /// The factor on the cosines and sines, which transformers calls the attention factor.
    pub gain: f32,
}

impl Rotary {
    /// Returns the cosines and the sines, with one row for each position. The angle is an f32
    /// product, as in transformers.
    pub(crate) fn table(&self, positions: impl Iterator<Item = u32>) -> (Vec<f32>, Vec<f32>) {
        positions
            .flat_map(|position| self.frequencies.iter().map(move |f| position as f32 * f))
            .map(|angle| (angle.cos() * self.gain, angle.sin() * self.gain))
            .unzip()
    }

    /// Returns a number of positions beyond `last`, and for each its cosines and then its sines. A GPU
    /// gets them from the CPU, since its own fast sines lose their accuracy at large angles.
    pub(crate) fn table_past(&self, last: u32) -> (u32, Vec<f32>) {
        let (count, pairs) = ((last + 1).max(256).next_power_of_two(), self.frequencies.len());
        let (cos, sin) = self.table(0..count);
        let values = cos.chunks(pairs).zip(sin.chunks(pairs)).flat_map(|(cos, sin)| [cos, sin]);
        (count, Vec::from_iter(values).concat())
    }
}

/// The parameters of one layer's attention.
pub struct Attention<V> {
    pub heads: Heads,
    /// The factor on the scores.
    pub scale: f32,
    /// The index of this layer's table in [`Geometry::rotaries`], if it uses RoPE.
    pub rotary: Option<usize>,
    /// The norms of each query head and each key head, which are applied before RoPE.
    pub qk_norm: Option<[Norm<V>; 2]>,
    /// The sliding window: how many positions a row sees, its own included.
    pub window: Option<u32>,
    /// Scores become `cap · tanh(score / cap)`.
    pub soft_cap: Option<f32>,
    /// Each query head's ALiBi penalty per position of distance.
    pub slopes: Option<V>,
}

/// The dimensions of the network that a plan depends on.
#[derive(Debug, Clone, Copy)]
pub struct Geometry<'a> {
    pub heads: Heads,
    /// The RoPE tables, which [`Attention::rotary`] indexes.
    pub rotaries: &'a [Rotary],
    pub vocabulary: usize,
}

/// The field of a row that indexes an embedding table.
#[derive(Debug, Clone, Copy)]
pub enum Lookup {
    Token,
    Position,
}
