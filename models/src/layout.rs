//! Where a checkpoint keeps each tensor, and how it is brought into the decoder's form.

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::{WeightType, Weights};

use crate::architecture::{Architecture, Part, Role, TensorKind};
use crate::checkpoint::Checkpoint;

/// The names that a weight may have, of which the first that a checkpoint holds counts. A `*` stands
/// for an expert's number. Parts of a layer that come to one name share that tensor.
pub type Names = &'static [&'static str];

/// These modules see only images or sound, or guess tokens ahead.
const OTHER_NETWORKS: [&str; 8] = [
    "vision_tower",
    "multi_modal_projector",
    "visual",
    "vision_embedder",
    "embed_vision",
    "audio_tower",
    "embed_audio",
    "mtp",
];

/// The parts that may share a tensor, in their order within it.
const SHARING: [&[Part]; 5] = [
    &[Part::Query, Part::Key, Part::Value, Part::AttentionGate],
    &[Part::DeltaInput, Part::DeltaGate],
    &[Part::DeltaBeta, Part::DeltaAlpha],
    &[Part::Gate, Part::Up],
    &[Part::ExpertGate, Part::ExpertUp],
];

/// The names and storage conventions of a checkpoint's tensors. Names leave out its prefix.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    /// The names outside the layers leave out `.weight` too. One is empty where there is no such tensor.
    pub embedding: &'static str,
    pub positions: &'static str,
    pub embedding_norm: &'static str,
    /// The embedding, the projection and the norm that make each layer's own input.
    pub layer_inputs: [&'static str; 3],
    pub final_norm: &'static str,
    pub output: &'static str,
    /// The prefix of a layer's number.
    pub layers: &'static str,
    pub parts: fn(Part) -> Names,
    /// A tensor that attention's parts share holds all of the first head's rows, then the second's.
    pub fused_by_head: bool,
    /// The layers' matrices are stored inputs by outputs.
    pub transposed: bool,
    /// The experts' matrices are stored inputs by outputs, with gate and up in alternate outputs.
    pub interleaved_experts: bool,
    /// RoPE pairs neighbouring elements of a head. The kernels pair its halves, so the rows of
    /// queries and keys are reordered as they load.
    pub interleaved_rope: bool,
    /// A norm's stored weight is its real weight minus one.
    pub zero_centered_norms: bool,
    /// A recurrent layer's decay rates are stored as the logarithms of their sizes.
    pub log_decay_rates: bool,
}

pub fn is_of_another_network(name: &str) -> bool {
    name.split('.').any(|module| OTHER_NETWORKS.contains(&module))
}

impl Layout {
    /// Returns the tensor's name without the prefix: the one that the checkpoint uses, or else the first.
    pub fn name(&self, checkpoint: Option<&Checkpoint>, role: Role, kind: TensorKind) -> String {
        let outer = |stem| format!("{stem}.weight");
        let weight = match role {
            Role::Embedding => outer(self.embedding),
            Role::Positions => outer(self.positions),
            Role::EmbeddingNorm => outer(self.embedding_norm),
            Role::LayerInputEmbedding => outer(self.layer_inputs[0]),
            Role::LayerInputProjection => outer(self.layer_inputs[1]),
            Role::LayerInputNorm => outer(self.layer_inputs[2]),
            Role::FinalNorm => outer(self.final_norm),
            Role::Output => outer(self.output),
            Role::Layer(index, part) => {
                let names =
                    (self.parts)(part).iter().map(|name| format!("{}.{index}.{name}", self.layers));
                let first = names.clone().next().unwrap_or_default();
                let found = checkpoint.filter(|_| names.len() > 1).and_then(|checkpoint| {
                    let prefix = self.prefix(checkpoint);
                    names.into_iter().find(|name| {
                        checkpoint.has(&full_name(checkpoint, prefix, &name.replace('*', "0")))
                    })
                });
                found.unwrap_or(first)
            }
        };
        match (kind, weight.strip_suffix(".weight")) {
            (TensorKind::Weight, _) => weight,
            (TensorKind::Bias, Some(module)) => format!("{module}.bias"),
            (TensorKind::Bias, None) => format!("{weight}_bias"),
        }
    }

    /// Lists the whole names of the tensors that hold a role: one, or one for each expert.
    pub fn stored_names(
        &self,
        checkpoint: &Checkpoint,
        architecture: &Architecture,
        role: Role,
        kind: TensorKind,
    ) -> Vec<String> {
        let (name, prefix) = (self.name(Some(checkpoint), role, kind), self.prefix(checkpoint));
        let count = if name.contains('*') { expert_count(architecture, role) } else { 1 };
        let stored =
            |expert: usize| full_name(checkpoint, prefix, &name.replace('*', &expert.to_string()));
        (0..count).map(stored).collect()
    }

    /// Returns the prefix of the network's tensors, such as `model.` or `language_model.model.`. Of
    /// several networks, transformers' own comes first, and then the outermost.
    pub fn prefix<'a>(&self, checkpoint: &'a Checkpoint) -> &'a str {
        let norms = [Part::MixerNorm, Part::AfterMixerNorm].into_iter().flat_map(self.parts);
        let firsts = Vec::from_iter(norms.map(|name| format!("{}.0.{name}", self.layers)));
        // This runs for every tensor, so the usual prefixes are looked up before all names are read.
        let holds =
            |prefix: &&str| firsts.iter().any(|first| checkpoint.has(&format!("{prefix}{first}")));
        if let Some(usual) = ["model.", "transformer.", ""].into_iter().find(holds) {
            return usual;
        }
        let prefixes = (checkpoint.names())
            .filter_map(|stored| firsts.iter().find_map(|first| stored.strip_suffix(first)))
            .filter(|prefix| prefix.ends_with('.') && !is_of_another_network(prefix));
        prefixes.min_by_key(|prefix| prefix.len()).unwrap_or_default()
    }

    /// Lists the parts that are in the same stored tensor as `role`, itself included.
    pub fn sharers(
        &self,
        checkpoint: Option<&Checkpoint>,
        architecture: &Architecture,
        role: Role,
    ) -> Vec<Role> {
        let Role::Layer(index, part) = role else { return vec![role] };
        let Some(group) = SHARING.iter().find(|group| group.contains(&part)) else {
            return vec![role];
        };
        let name = |role| self.name(checkpoint, role, TensorKind::Weight);
        let (own, others) = (name(role), group.iter().map(|&part| Role::Layer(index, part)));
        others.filter(|&other| architecture.has(other) && name(other) == own).collect()
    }

    /// Returns the number of rows in the role's stored tensor, and which of them are the role's.
    fn locate(
        &self,
        checkpoint: &Checkpoint,
        architecture: &Architecture,
        role: Role,
    ) -> (usize, Vec<usize>) {
        let height = |&role: &Role| architecture.shape(role, TensorKind::Weight)[0];
        let mut rows = Vec::from_iter(0..height(&role));
        let Role::Layer(index, part) = role else { return (rows.len(), rows) };
        let heads = architecture.layers[index].attention().map(|attention| attention.heads);

        if let (Part::Query | Part::Key, true, Some(heads), [rotary, ..]) =
            (part, self.interleaved_rope, heads, architecture.rotaries())
        {
            let pairs = rotary.frequencies.len();
            for row in &mut rows {
                let element = *row % heads.size;
                if element < 2 * pairs {
                    *row = *row - element + 2 * (element % pairs) + element / pairs;
                }
            }
        }
        // A shared tensor is a sequence of blocks, each with its share of every part.
        let sharers = self.sharers(Some(checkpoint), architecture, role);
        let blocks = match (part, heads) {
            _ if sharers.len() == 1 => 1,
            (Part::ExpertGate | Part::ExpertUp, _) if self.interleaved_experts => rows.len(),
            (_, Some(heads)) if self.fused_by_head && SHARING[0].contains(&part) => heads.query,
            _ => expert_count(architecture, role),
        };
        let total: usize = sharers.iter().map(height).sum();
        let before: usize = sharers.iter().take_while(|&&other| other != role).map(height).sum();
        let share = rows.len() / blocks;
        for row in &mut rows {
            *row = *row / share * (total / blocks) + before / blocks + *row % share;
        }
        (total, rows)
    }

    /// Reads a tensor in the shape that [`Architecture::shape`] gives.
    pub fn read(
        &self,
        checkpoint: &Checkpoint,
        architecture: &Architecture,
        role: Role,
        kind: TensorKind,
    ) -> Result<Weights> {
        let (stored_rows, rows) = self.locate(checkpoint, architecture, role);
        let ([_, columns], experts) =
            (architecture.shape(role, kind), expert_count(architecture, role));
        let is_transposed = matches!(role, Role::Layer(..))
            && columns > 1
            && (self.transposed || self.interleaved_experts && is_of_experts(role));
        let mut weights = match &self.stored_names(checkpoint, architecture, role, kind)[..] {
            // A quantized matrix is outputs by inputs in every layout.
            [name] if is_transposed && !checkpoint.is_packed(name) => checkpoint
                .read(name, [experts * columns, stored_rows / experts])?
                .each_transposed(experts)?,
            [name] => checkpoint.read(name, [stored_rows, columns])?,
            names => read_each_expert(checkpoint, names, [stored_rows / experts, columns])?,
        };
        if !rows.iter().copied().eq(0..stored_rows) {
            weights = weights.select_rows(&rows)?;
        }
        let real_value: fn(f32) -> f32 = match role {
            Role::Layer(_, Part::DecayRates) if self.log_decay_rates => |value| -value.exp(),
            Role::Layer(_, Part::DeltaNorm) => return Ok(weights),
            _ if self.zero_centered_norms && role.is_norm() => |value| value + 1.0,
            _ => return Ok(weights),
        };
        Weights::from_f32(
            weights.shape(),
            &Vec::from_iter(weights.to_f32()?.into_iter().map(real_value)),
        )
    }
}

/// Returns the name with its prefix. The output layer has only a part of it.
fn full_name(checkpoint: &Checkpoint, prefix: &str, name: &str) -> String {
    let prefixes = prefix.match_indices('.').map(|(dot, _)| &prefix[..=dot]).rev().chain([""]);
    let mut names = prefixes.map(|prefix| format!("{prefix}{name}"));
    names.find(|name| checkpoint.has(name)).unwrap_or_else(|| name.into())
}

fn is_of_experts(role: Role) -> bool {
    matches!(role, Role::Layer(_, Part::ExpertGate | Part::ExpertUp | Part::ExpertDown))
}

/// Returns the number of matrices that are stacked in a role.
fn expert_count(architecture: &Architecture, role: Role) -> usize {
    match role {
        Role::Layer(index, _) if is_of_experts(role) => {
            architecture.layers[index].experts().map_or(1, |experts| experts.count)
        }
        _ => 1,
    }
}

fn read_each_expert(
    checkpoint: &Checkpoint,
    names: &[String],
    shape: [usize; 2],
) -> Result<Weights> {
    for name in names {
        if checkpoint.dtype(name)? != checkpoint.dtype(&names[0])? {
            refuse!("'{}' and '{name}' differ in type; save all experts in one", names[0]);
        }
    }
    let mut each: Vec<_> =
        names.iter().map(|name| checkpoint.read(name, shape)).collect::<Result<_>>()?;
    // Those that an adapter has changed come in f32.
    if each.iter().any(|expert| expert.dtype() == WeightType::F32) {
        each = each
            .into_iter()
            .map(|expert| expert.convert(WeightType::F32))
            .collect::<Result<_>>()?;
    }
    Weights::stacked(&each, 1)
}
