//! Accounting for every tensor of a checkpoint in the transformers layout.

use std::collections::HashSet;

use anyhow::Result;
use corvid_diagnostics::refuse;
use rayon::ThreadPool;

use crate::architecture::{Architecture, Part, Role, TensorKind};
use crate::checkpoint::{Checkpoint, adapter};
use crate::findings::listed;
use crate::layout::is_of_another_network;
use crate::model::Model;
use crate::quantized;

/// torch.compile, FSDP, activation checkpointing and Lightning wrap modules under these names.
pub const WRAPPERS: [&str; 4] =
    ["_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_forward_module"];

/// The names of buffers that transformers computes anew, and of trainers' state, end in these.
const BUFFERS: [&str; 8] = [
    "inv_freq",
    "cos_cached",
    "sin_cached",
    "position_ids",
    ".attn.bias",
    ".attn.masked_bias",
    "causal_mask",
    "_extra_state",
];

impl Model {
    /// Fetches the weights, and returns them with the architecture that they complete. Each tensor
    /// is then used, known to change nothing, refused, or named in a notice.
    pub(crate) fn take_inventory(
        &self,
        threads: &ThreadPool,
    ) -> Result<(Architecture, Checkpoint)> {
        let files = &self.source.files;
        let named = files.json("config.json")?.get::<String>("transformers_weights")?;
        let mut checkpoint = Checkpoint::discover(files, named.as_deref(), &self.findings)?;
        adapter::refuse_inside(&checkpoint, files)?;
        for name in Vec::from_iter(checkpoint.names().map(String::from)) {
            let parts = name.split('.').filter(|part| !WRAPPERS.contains(part));
            checkpoint.rename(&name, Vec::from_iter(parts).join("."));
        }
        match &self.quantization {
            Some(quantization) => quantization.join_tensors(&mut checkpoint, files)?,
            None => quantized::refuse_undeclared(&checkpoint, files)?,
        }
        if let Some(adapter) = &self.adapter {
            threads.install(|| adapter.lay_over(&mut checkpoint, &self.findings))?;
        }

        let mut architecture = self.architecture.clone();
        if architecture.tied_embeddings {
            architecture.tied_embeddings = threads.install(|| self.tie(&mut checkpoint))?;
        }
        self.account_for_unused(&checkpoint, &architecture)?;
        Ok((architecture, checkpoint))
    }

    /// Returns the name of a weight that is one tensor.
    fn stored_name(&self, checkpoint: &Checkpoint, role: Role) -> String {
        self.layout.stored_names(checkpoint, &self.architecture, role, TensorKind::Weight).remove(0)
    }

    /// Returns whether a model that its config calls tied is so. As in transformers, either of the
    /// two matrices stands for both, and two that differ are both used.
    fn tie(&self, checkpoint: &mut Checkpoint) -> Result<bool> {
        let [embedding, output] =
            [Role::Embedding, Role::Output].map(|role| self.stored_name(checkpoint, role));
        if !checkpoint.has(&embedding) || !checkpoint.has(&output) {
            checkpoint.rename(&output, embedding);
            return Ok(true);
        }
        let read =
            |role| self.layout.read(checkpoint, &self.architecture, role, TensorKind::Weight);
        let is_copy = read(Role::Embedding)?.bytes() == read(Role::Output)?.bytes();
        if !is_copy {
            self.findings.note(format!(
                "the config of {} sets 'tie_word_embeddings', but '{output}' is no copy of \
                 '{embedding}'; both are used, as in transformers",
                self.source.files
            ));
        }
        Ok(is_copy)
    }

    fn account_for_unused(
        &self,
        checkpoint: &Checkpoint,
        architecture: &Architecture,
    ) -> Result<()> {
        let (files, layers) = (&self.source.files, architecture.layers.len());
        let mut used = HashSet::new();
        for (role, kind) in architecture.tensors() {
            // A missing tensor says more than the ones that stand in its place.
            for name in self.layout.stored_names(checkpoint, architecture, role, kind) {
                checkpoint.dtype(&name)?;
                used.insert(name);
            }
        }
        used.insert(self.stored_name(checkpoint, Role::Output));
        // A layer that shares another's keys and values may still be saved with its own projections.
        for (index, layer) in architecture.layers.iter().enumerate() {
            if layer.attention().is_some_and(|attention| attention.reuses_kv()) {
                let parts = [Part::Key, Part::Value, Part::KeyNorm];
                used.extend(
                    parts.map(|part| self.stored_name(checkpoint, Role::Layer(index, part))),
                );
            }
        }
        let changes_nothing = |name: &str| {
            BUFFERS.iter().any(|ending| name.ends_with(ending))
                || is_of_another_network(name)
                || checkpoint.is_zero_bias(name)
        };
        let unused =
            checkpoint.names().filter(|&name| !used.contains(name) && !changes_nothing(name));

        // The network was trained with whatever lies in one of its modules or layers.
        let first_layer = format!("{}{}.", self.layout.prefix(checkpoint), self.layout.layers);
        let layer_of =
            |name: &str| name.strip_prefix(&first_layer)?.split('.').next()?.parse().ok();
        let modules = HashSet::<_>::from_iter(used.iter().filter_map(|name| module_of(name)));
        let (inside, outside): (Vec<_>, Vec<_>) = unused.partition(|name| {
            layer_of(name).is_some_and(|layer: usize| layer < layers)
                || module_of(name).is_some_and(|module| modules.contains(module))
        });
        if let Some(names) = listed(inside) {
            refuse!(
                "the weights of {files} hold {names}, which the '{}' network of its config has no place \
                 for; check that the two belong together",
                architecture.family
            );
        }
        if let Some(names) = listed(outside) {
            self.findings.warn(format!(
                "the weights of {files} hold {names}, outside the language model of {layers} layers that \
                 its config describes; as in transformers, they are not used"
            ));
        }
        Ok(())
    }
}

fn module_of(tensor: &str) -> Option<&str> {
    Some(tensor.rsplit_once('.')?.0)
}
