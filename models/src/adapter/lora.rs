//! A LoRA's weights, and how they are laid over a checkpoint of its base.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use corvid_diagnostics::refuse;

use super::changes::{Change, Changes, Reader, bare};
use super::settings::{Settings, lies_in};
use crate::architecture::{MAX_VOCABULARY, Role, TensorKind};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::patch::Patch;
use crate::family::Family;
use crate::findings::{Findings, listed};

pub struct Lora {
    settings: Settings,
    weights: Arc<Checkpoint>,
    changes: Changes,
    /// The bare names of the embedding and of the output layer, which have a row for each token.
    ends: [String; 2],
    /// The base's config says that the two are one matrix.
    is_base_tied: bool,
    vocabulary: usize,
}

/// The names of a checkpoint's tensors, by their bare names.
type Stored = BTreeMap<String, Vec<String>>;

impl Lora {
    /// Reads no tensor yet. The family gets the vocabulary and the tie that the adapter leaves it.
    pub fn new(settings: Settings, weights: Checkpoint, family: &mut Family) -> Result<Self> {
        let Family { architecture, layout } = family;
        let ends = [Role::Embedding, Role::Output]
            .map(|role| bare(&layout.name(None, role, TensorKind::Weight)));
        let (output, transposed) = (&ends[1], layout.transposed);
        let changes =
            Reader { weights: &weights, settings: &settings, output, transposed }.changes()?;

        let of_ends = || ends.iter().filter_map(|end| changes.get(end));
        if let Some(name) = of_ends().find_map(Change::replacement) {
            architecture.vocabulary = weights.shape(name)[0];
            if architecture.vocabulary > MAX_VOCABULARY {
                refuse!("'{name}' has more than {MAX_VOCABULARY} rows; fetch the adapter again");
            }
        }
        let (is_base_tied, vocabulary) = (architecture.tied_embeddings, architecture.vocabulary);
        architecture.tied_embeddings &=
            settings.keeps_tie || of_ends().all(|own| own.copy.is_none());
        Ok(Self { settings, weights: Arc::new(weights), changes, ends, is_base_tied, vocabulary })
    }

    /// Makes the checkpoint give merged tensors.
    pub fn lay_over(&self, checkpoint: &mut Checkpoint, findings: &Findings) -> Result<()> {
        let mut stored = Stored::new();
        for name in checkpoint.names() {
            stored.entry(bare(name)).or_default().push(name.into());
        }
        self.check_complete(&stored, findings)?;
        let mut patches = BTreeMap::from_iter(self.changes.iter().map(|(tensor, change)| {
            let (replacement, updates) = (change.replacement().cloned(), change.update.clone());
            (tensor, Patch { replacement, updates: Vec::from_iter(updates) })
        }));
        if self.ends.iter().any(|end| patches.contains_key(end)) {
            if self.is_base_tied && self.complete_tie(checkpoint, &mut stored)? {
                let [embedding, output] = self.tied_patches(findings);
                // A matrix that stays tied is then merged only once.
                if embedding == output {
                    let names = stored.remove(&self.ends[1]).unwrap_or_default();
                    names.iter().for_each(|name| checkpoint.remove(name));
                    patches.remove(&self.ends[1]);
                } else {
                    patches.insert(&self.ends[1], output);
                }
                patches.insert(&self.ends[0], embedding);
            }
            self.check_vocabulary(checkpoint, &stored, &patches)?;
        }
        if let Some(names) = listed(patches.keys().filter(|name| !stored.contains_key(**name))) {
            refuse!(
                "it changes {names}, which the base lacks; pass the model that it was trained on, or \
                 merge it with PEFT's merge_and_unload()"
            );
        }
        for (tensor, patch) in patches {
            for name in &stored[tensor] {
                checkpoint.patch(name, patch.clone(), &self.weights)?;
            }
        }
        Ok(())
    }

    /// Returns whether the two ends are one matrix, and gives that both names. As in transformers,
    /// two that differ are not tied.
    fn complete_tie(&self, checkpoint: &mut Checkpoint, stored: &mut Stored) -> Result<bool> {
        let [embedding, output] = &self.ends;
        let name_of = |end: &String| stored.get(end).map(|names| names[0].clone());
        let (present, absent) = match [embedding, output].map(name_of) {
            [Some(one), Some(other)] => return checkpoint.are_copies(&one, &other),
            [Some(present), None] => (present, output),
            [None, Some(present)] => (present, embedding),
            [None, None] => return Ok(false),
        };
        checkpoint.alias(&present, absent.clone());
        stored.insert(absent.clone(), vec![absent.clone()]);
        Ok(true)
    }

    /// peft merges into the one matrix, so each end gets what was trained for the other too. Only a
    /// module that was trained whole is apart.
    fn tied_patches(&self, findings: &Findings) -> [Patch; 2] {
        let ends =
            self.ends.each_ref().map(|end| self.changes.get(end).cloned().unwrap_or_default());
        let updates = Vec::from_iter(ends.iter().filter_map(|end| end.update.clone()));
        if !updates.is_empty() && ends.iter().all(|end| end.copy.is_none()) {
            findings.warn(
                "the adapter has a LoRA for the embedding or the output layer, which its base ties; as in \
                 PEFT's merge_and_unload(), each such LoRA goes into both, so the model is not quite the \
                 one that was trained; to run that, use an untied copy of the base",
            );
        }
        let copy =
            ends.iter().find_map(|end| end.copy.as_ref()).filter(|_| self.settings.keeps_tie);
        let shared = copy.or(ends.iter().find_map(|end| end.original.as_ref()));
        ends.each_ref().map(|end| Patch {
            replacement: end.replacement().or(shared).cloned(),
            updates: if end.copy.is_some() { Vec::new() } else { updates.clone() },
        })
    }

    fn check_vocabulary(
        &self,
        checkpoint: &Checkpoint,
        stored: &Stored,
        patches: &BTreeMap<&String, Patch>,
    ) -> Result<()> {
        for (end, names) in self.ends.iter().filter_map(|end| stored.get_key_value(end)) {
            let shape = match patches.get(end).and_then(|patch| patch.replacement.as_ref()) {
                Some(own) => self.weights.shape(own),
                None => checkpoint.shape(&names[0]),
            };
            if shape.first() != Some(&self.vocabulary) {
                refuse!(
                    "it is for a vocabulary of {}, but leaves '{end}' with the shape {shape:?}; save it \
                     with save_embedding_layers=True, or pass the model that it was trained on",
                    self.vocabulary
                );
            }
        }
        Ok(())
    }

    /// Finds what the config promises and the weights lack.
    fn check_complete(&self, stored: &Stored, findings: &Findings) -> Result<()> {
        for module in &self.settings.modules_to_save {
            let is_inside = |tensor: &String| lies_in(tensor, &bare(module));
            if stored.keys().chain(&self.ends).any(is_inside) && !self.changes.keys().any(is_inside)
            {
                refuse!(
                    "its config lists '{module}' in 'modules_to_save', but its weights lack that; save the adapter again"
                );
            }
        }
        // A checkpoint may hold more than the network that was trained, such as a draft layer.
        let roots = BTreeSet::from_iter(self.changes.keys().map(|tensor| tensor.split('.').next()));
        let mut missing = Vec::new();
        for (tensor, names) in stored {
            if let Some(module) = names[0].strip_suffix(".weight")
                && roots.contains(&tensor.split('.').next())
                && !self.changes.contains_key(tensor)
                && self.settings.targets(module)? == Some(true)
            {
                missing.push(module);
            }
        }
        if let Some(modules) = listed(missing) {
            findings.warn(format!(
                "the adapter's config targets {modules}, for which it has no weights, so they stay as \
                 they are; check that this is its base, and that it was saved whole"
            ));
        }
        Ok(())
    }
}
