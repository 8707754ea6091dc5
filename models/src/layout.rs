//! Where a checkpoint keeps each tensor, and how it is brought into the decoder's form.

use anyhow::Result;
use corvid_kernels::Weights;

use crate::architecture::{Architecture, Part, Role, TensorKind};
use crate::checkpoint::Checkpoint;

/// The names and storage conventions of a checkpoint's tensors. A name leaves out `.weight`,
/// `.bias` and the checkpoint's prefix. It is empty where the family has no such tensor.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub embedding: &'static str,
    pub positions: &'static str,
    pub embedding_norm: &'static str,
    pub final_norm: &'static str,
    pub output: &'static str,
    /// The prefix of a layer's number.
    pub layers: &'static str,
    pub attention_norm: &'static str,
    pub qkv: Qkv,
    pub qk_norm: [&'static str; 2],
    pub attention_output: &'static str,
    pub after_attention_norm: &'static str,
    pub mlp_norm: &'static str,
    /// This is `None` where the gate is the first half of `up`.
    pub gate: Option<&'static str>,
    pub up: &'static str,
    pub down: &'static str,
    pub after_mlp_norm: &'static str,
    /// The layers' matrices are stored inputs by outputs.
    pub transposed: bool,
    /// RoPE pairs neighbouring elements of a head. The kernels pair its halves, so the rows of
    /// queries and keys are reordered as they load.
    pub interleaved_rope: bool,
    /// A norm's stored weight is its real weight minus one.
    pub zero_centered_norms: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Qkv {
    Separate([&'static str; 3]),
    /// One tensor holds all queries, then all keys, then all values.
    Stacked(&'static str),
    /// One tensor holds the first head's query, key and value, then the second's, and so on.
    ByHead(&'static str),
}

/// A stored tensor, and the rows of it that a role takes.
struct Location {
    name: String,
    stored_rows: usize,
    rows: Vec<usize>,
}

impl Layout {
    /// Returns the tensor's name without the checkpoint's prefix.
    pub fn name(&self, role: Role, kind: TensorKind) -> String {
        let stem = match role {
            Role::Embedding => self.embedding.into(),
            Role::Positions => self.positions.into(),
            Role::EmbeddingNorm => self.embedding_norm.into(),
            Role::FinalNorm => self.final_norm.into(),
            Role::Output => self.output.into(),
            Role::Layer(index, part) => format!("{}.{index}.{}", self.layers, self.part_name(part)),
        };
        stem + if kind == TensorKind::Weight { ".weight" } else { ".bias" }
    }

    fn part_name(&self, part: Part) -> &'static str {
        let qkv = |index: usize| match self.qkv {
            Qkv::Separate(names) => names[index],
            Qkv::Stacked(name) | Qkv::ByHead(name) => name,
        };
        match part {
            Part::AttentionNorm => self.attention_norm,
            Part::Query => qkv(0),
            Part::Key => qkv(1),
            Part::Value => qkv(2),
            Part::QueryNorm => self.qk_norm[0],
            Part::KeyNorm => self.qk_norm[1],
            Part::AttentionOutput => self.attention_output,
            Part::AfterAttentionNorm => self.after_attention_norm,
            Part::MlpNorm => self.mlp_norm,
            Part::Gate => self.gate.unwrap_or(self.up),
            Part::Up => self.up,
            Part::Down => self.down,
            Part::AfterMlpNorm => self.after_mlp_norm,
        }
    }

    /// Returns whether the part shares its stored tensor with others.
    pub fn is_fused(&self, architecture: &Architecture, part: Part) -> bool {
        match part {
            Part::Query | Part::Key | Part::Value => !matches!(self.qkv, Qkv::Separate(_)),
            Part::Gate | Part::Up => architecture.gated_mlp && self.gate.is_none(),
            _ => false,
        }
    }

    fn locate(&self, architecture: &Architecture, role: Role, kind: TensorKind) -> Location {
        let [count, _] = architecture.shape(role, kind);
        let mut location = Location {
            name: self.name(role, kind),
            stored_rows: count,
            rows: (0..count).collect(),
        };
        let Role::Layer(_, part) = role else { return location };
        let heads = architecture.heads;
        let qkv_index = [Part::Query, Part::Key, Part::Value].iter().position(|&p| p == part);

        if let (Some(0 | 1), true, [rotary, ..]) =
            (qkv_index, self.interleaved_rope, architecture.rotaries())
        {
            let pairs = rotary.frequencies.len();
            for row in &mut location.rows {
                let element = *row % heads.size;
                if element < 2 * pairs {
                    *row = *row - element + 2 * (element % pairs) + element / pairs;
                }
            }
        }
        if self.is_fused(architecture, part) {
            let starts = [0, heads.query_width(), heads.query_width() + heads.kv_width()];
            location.stored_rows = qkv_index.map_or(2 * count, |_| starts[2] + heads.kv_width());
            for row in &mut location.rows {
                *row += match (qkv_index, self.qkv) {
                    (Some(index), Qkv::ByHead(_)) => (*row / heads.size * 2 + index) * heads.size,
                    (Some(index), _) => starts[index],
                    (None, _) => {
                        if part == Part::Up {
                            count
                        } else {
                            0
                        }
                    }
                };
            }
        }
        location
    }

    /// Reads a tensor in the shape that [`Architecture::shape`] gives.
    pub fn read(
        &self,
        checkpoint: &Checkpoint,
        architecture: &Architecture,
        role: Role,
        kind: TensorKind,
    ) -> Result<Weights> {
        let Location { name, stored_rows, rows } = self.locate(architecture, role, kind);
        let [_, columns] = architecture.shape(role, kind);
        let name = self.full_name(checkpoint, &name);
        let mut weights = if self.transposed && columns > 1 && matches!(role, Role::Layer(..)) {
            checkpoint.read(&name, [columns, stored_rows])?.transposed()?
        } else {
            checkpoint.read(&name, [stored_rows, columns])?
        };
        if !rows.iter().copied().eq(0..stored_rows) {
            weights = weights.select_rows(&rows)?;
        }
        if self.zero_centered_norms && role.is_norm() {
            let values = Vec::from_iter(weights.to_f32()?.iter().map(|value| value + 1.0));
            weights = Weights::from_f32(weights.shape(), &values)?;
        }
        Ok(weights)
    }

    /// Returns the prefix of the network's tensors, such as `model.` or `language_model.model.`. Of
    /// several networks, transformers' own comes first, and then the outermost.
    pub fn prefix<'a>(&self, checkpoint: &'a Checkpoint) -> &'a str {
        let first = self.name(Role::Layer(0, Part::AttentionNorm), TensorKind::Weight);
        let prefixes = checkpoint.names().filter_map(|stored| stored.strip_suffix(&first));
        let rank = |prefix: &&str| (!["model.", "transformer."].contains(prefix), prefix.len());
        let prefixes = prefixes.filter(|prefix| prefix.is_empty() || prefix.ends_with('.'));
        prefixes.min_by_key(rank).unwrap_or_default()
    }

    /// Returns the name with its prefix. The output layer has only a part of it.
    pub fn full_name(&self, checkpoint: &Checkpoint, name: &str) -> String {
        let prefix = self.prefix(checkpoint);
        let prefixes = prefix.match_indices('.').map(|(dot, _)| &prefix[..=dot]).rev().chain([""]);
        let mut names = prefixes.map(|prefix| format!("{prefix}{name}"));
        names.find(|name| checkpoint.has(name)).unwrap_or_else(|| name.into())
    }
}
