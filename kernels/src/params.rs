//! The parameters of each operation.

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

/// A norm of each run of values that is as long as its weight: of a whole row, or of each head.
pub struct Norm<V> {
    pub kind: NormKind,
    pub epsilon: f32,
    pub weight: V,
    pub bias: Option<V>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Activation {
    Silu,
    /// The tanh approximation of GELU.
    GeluTanh,
    Sigmoid,
    /// With `g = min(gate, limit)`, this is `g · sigmoid(alpha · g)`. The up projection that it
    /// multiplies is first clamped to `±limit`, and raised by 1.
    ClampedSwiglu {
        alpha: f32,
        limit: f32,
    },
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
    /// The norms of the queries, the keys and the values, which are applied before RoPE. Each spans
    /// one head or all of them.
    pub query_norm: Option<Norm<V>>,
    pub key_norm: Option<Norm<V>>,
    pub value_norm: Option<Norm<V>>,
    pub query_scaling: Option<QueryScaling>,
    /// The rows hold only queries, since an earlier layer has put their keys and values in the cache.
    pub reuses_kv: bool,
    /// Only the results of rows that need logits are read, so a backend may leave the others zero.
    pub only_logits_rows: bool,
    /// A quantized cache takes so many of RoPE's pairs side by side, where llama.cpp keeps a head in
    /// that order. It decides which elements share a block.
    pub interleaved_pairs: usize,
    /// The sliding window: how many positions a row sees, its own included.
    pub window: Option<u32>,
    /// Scores become `cap · tanh(score / cap)`.
    pub soft_cap: Option<f32>,
    /// Each query head's ALiBi penalty per position of distance.
    pub slopes: Option<V>,
    /// Each query head's sink: a score that joins the softmax, and has no value.
    pub sinks: Option<V>,
}

impl<V> Attention<V> {
    /// Returns causal attention with none of the options.
    pub fn plain(heads: Heads, scale: f32) -> Self {
        Self {
            heads,
            scale,
            rotary: None,
            query_norm: None,
            key_norm: None,
            value_norm: None,
            query_scaling: None,
            reuses_kv: false,
            only_logits_rows: false,
            interleaved_pairs: 0,
            window: None,
            soft_cap: None,
            slopes: None,
            sinks: None,
        }
    }
}

/// Queries grow by a step at every `period` positions, as in Llama 4.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct QueryScaling {
    pub beta: f32,
    pub period: u32,
}

impl QueryScaling {
    pub(crate) fn factor(self, position: u32) -> f32 {
        1.0 + self.beta * ((position / self.period) as f32).ln_1p()
    }
}

/// The shape of a Gated DeltaNet layer. Each value head has a state of `key_size` by `value_size`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeltaHeads {
    /// The number of query heads and of key heads, which divides `value`.
    pub key: usize,
    pub value: usize,
    pub key_size: usize,
    pub value_size: usize,
    /// The number of tokens that the causal convolution spans, which is at least 2.
    pub taps: usize,
}

impl DeltaHeads {
    /// This is added to a query's or a key's sum of squares, when it is scaled to unit length.
    pub(crate) const EPSILON: f32 = 1e-6;

    pub fn key_width(self) -> usize {
        self.key * self.key_size
    }

    pub fn value_width(self) -> usize {
        self.value * self.value_size
    }

    /// Returns the width of the queries, keys and values, which are what is convolved.
    pub fn channels(self) -> usize {
        2 * self.key_width() + self.value_width()
    }

    /// Returns the width of an input row: the channels, each head's `b`, and each head's `a`.
    pub fn input_width(self) -> usize {
        self.channels() + 2 * self.value
    }

    /// Returns the size of one kept state, which is in f32.
    pub fn state_bytes(self) -> usize {
        size_of::<f32>() * (self.key_size * self.value_width() + self.taps * self.channels())
    }
}

/// The parameters of one Gated DeltaNet layer.
///
/// The channels pass a convolution and SiLU. Queries and keys are scaled to unit length, and queries
/// also by `1 / sqrt(key_size)`. For each token, a head's state `S` is multiplied by
/// `exp(decay_rate · softplus(a + time_bias))`, gains `sigmoid(b) · k (v - Sᵀk)ᵀ`, and gives `Sᵀq`.
pub struct DeltaNet<V> {
    pub heads: DeltaHeads,
    /// The weights as `[taps, channels]`. The first tap is for the newest token.
    pub convolution: V,
    /// Each value head's rate, which is negative.
    pub decay_rates: V,
    pub time_biases: V,
    /// The value heads take the key heads in turn, as in a GGUF. Otherwise neighbours share one.
    pub cycles_key_heads: bool,
}

impl<V> DeltaNet<V> {
    pub(crate) fn key_head(&self, value_head: usize) -> usize {
        let DeltaHeads { key, value, .. } = self.heads;
        if self.cycles_key_heads { value_head % key } else { value_head / (value / key) }
    }
}

/// The dimensions of the network that a plan depends on.
#[derive(Debug, Clone, Copy)]
pub struct Geometry<'a> {
    /// Each shape of attention heads that the layers have.
    pub heads: &'a [Heads],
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
