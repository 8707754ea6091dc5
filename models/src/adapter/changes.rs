//! Sorting an adapter's tensors by the tensor of the base that each one changes.

use std::collections::BTreeMap;

use anyhow::Result;
use corvid_diagnostics::{abridged, refuse};

use super::settings::Settings;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::patch::{Term, Update};
use crate::inventory::WRAPPERS;
use crate::layout::is_of_another_network;

/// The modules that hold a network. Which of them a name opens with depends on the class that
/// loaded the model, and on the release of transformers.
const CONTAINERS: [&str; 4] = ["base_model", "model", "transformer", "language_model"];

/// peft keeps the module that it wraps under one of these names.
const WRAPPED: [&str; 2] = ["base_layer", "original_module"];

/// Each change, by the [`bare`] name of the base's tensor.
pub type Changes = BTreeMap<String, Change>;

/// What an adapter holds for one tensor of its base, by the names of the adapter's own.
#[derive(Clone, Default)]
pub struct Change {
    /// The tensor of a module in `modules_to_save`, which is tied to no other.
    pub copy: Option<String>,
    /// The base's own tensor as training left it: a trained bias, or a resized embedding.
    pub original: Option<String>,
    pub update: Option<Update>,
}

/// Returns a name without the containers before it, and without trainers' wrappers.
pub fn bare(name: &str) -> String {
    Vec::from_iter(unwrapped(name).skip_while(|part| CONTAINERS.contains(part))).join(".")
}

fn unwrapped(name: &str) -> impl Iterator<Item = &str> {
    name.split('.').filter(|part| !WRAPPERS.contains(part))
}

pub struct Reader<'a> {
    pub weights: &'a Checkpoint,
    pub settings: &'a Settings,
    /// The [`bare`] name of the output layer's matrix.
    pub output: &'a str,
    /// The base stores its layers' matrices inputs by outputs.
    pub transposed: bool,
}

impl Reader<'_> {
    /// Each tensor is used, known to change nothing, or refused.
    pub fn changes(&self) -> Result<Changes> {
        let mut changes = Changes::new();
        for name in self.weights.names() {
            if !is_of_another_network(name) {
                self.check_readable(name)?;
                self.sort(name, &mut changes)?;
            }
        }
        if changes.is_empty() {
            refuse!("it has no tensor for a language model; check that it was saved whole");
        }
        Ok(changes)
    }

    fn check_readable(&self, name: &str) -> Result<()> {
        match self.weights.shape(name) {
            shape if shape.contains(&0) => refuse!(
                "'{name}' is empty, as in one process's share under ZeRO-3 or FSDP; gather the weights, and save it again"
            ),
            [_] | [_, _] => self.weights.dtype(name).map(drop),
            shape => refuse!(
                "'{name}' has the shape {shape:?}, and only vectors and matrices are merged; merge it with PEFT's merge_and_unload()"
            ),
        }
    }

    fn sort(&self, name: &str, changes: &mut Changes) -> Result<()> {
        let path = Vec::from_iter(unwrapped(name));
        let path = path.strip_prefix(&["base_model", "model"]).unwrap_or(&path);
        let (module, kind, change) = match path {
            [module @ .., "lora_A", "weight"] => {
                (module, "weight", self.product(module, name, "lora_")?)
            }
            [module @ .., "lora_embedding_A"] => {
                (module, "weight", self.product(module, name, "lora_embedding_")?)
            }
            // Each B is taken with its A.
            [.., "lora_B", "weight"] => return self.partner(name, "lora_B", "lora_A").map(drop),
            [.., "lora_embedding_B"] => {
                return self.partner(name, "lora_embedding_B", "lora_embedding_A").map(drop);
            }
            [module @ .., "lora_B", "bias"] => {
                (module, "bias", self.update(&module.join("."), Term::Bias(name.into()))?)
            }
            _ if self.is_repeated(name) => return Ok(()),
            [module @ .., kind] => (module, *kind, self.whole(module, name)),
            [] => refuse!("'{name}' names no tensor; save the adapter again"),
        };
        let parts = module.iter().copied().filter(|part| !WRAPPED.contains(part)).chain([kind]);
        let tensor = bare(&Vec::from_iter(parts).join("."));
        if !changes.entry(tensor).or_default().take_in(change) {
            refuse!("'{name}' is a second tensor for one module; save one adapter alone");
        }
        Ok(())
    }

    /// peft may save a trained module again under its inner name, with or without the adapter's.
    fn is_repeated(&self, name: &str) -> bool {
        let Some((module, inner)) = name.split_once(".modules_to_save.") else { return false };
        let unnamed = inner.split_once('.').map_or(inner, |(_, rest)| rest);
        [inner, unnamed].iter().any(|rest| self.weights.has(&format!("{module}.{rest}")))
    }

    fn whole(&self, module: &[&str], name: &str) -> Change {
        let is_wrapped = module.iter().any(|part| WRAPPED.contains(part));
        if !is_wrapped && self.settings.saves(&module.join(".")) {
            Change { copy: Some(name.into()), ..Change::default() }
        } else {
            Change { original: Some(name.into()), ..Change::default() }
        }
    }

    /// The factors' names end in `stem` and a letter.
    fn product(&self, module: &[&str], a: &str, stem: &str) -> Result<Change> {
        let module = module.join(".");
        let b = self.partner(a, &format!("{stem}A"), &format!("{stem}B"))?;
        let (rank, stated) = (self.weights.shape(a)[0], self.settings.rank(&module)?);
        if rank as f64 != stated {
            refuse!(
                "'{a}' has the rank {rank}, where its config calls for {stated}; check that the two belong together"
            );
        }
        let transposed = stem == "lora_embedding_" || self.transposed && !self.is_output(&module);
        self.update(&module, Term::Product { a: a.into(), b, rank, transposed })
    }

    fn update(&self, module: &str, term: Term) -> Result<Change> {
        // The output layer then follows the embedding, and is not listed.
        let follows = self.settings.keeps_tie && self.is_output(module);
        if !follows && self.settings.targets(module)? == Some(false) {
            refuse!(
                "it has a LoRA for '{}', which its config does not target, so PEFT would drop it; correct 'target_modules'",
                abridged(module)
            );
        }
        let update = Update { term, scale: self.settings.scale(module)? };
        Ok(Change { update: Some(update), ..Change::default() })
    }

    fn is_output(&self, module: &str) -> bool {
        bare(&format!("{module}.weight")) == self.output
    }

    fn partner(&self, name: &str, own: &str, other: &str) -> Result<String> {
        let partner = name.replace(own, other);
        if !self.weights.has(&partner) {
            refuse!("it holds '{name}' without '{partner}'; save the adapter again");
        }
        Ok(partner)
    }
}

impl Change {
    /// Returns whether the two had no part in common.
    fn take_in(&mut self, other: Self) -> bool {
        fn fill<T>(slot: &mut Option<T>, value: Option<T>) -> bool {
            value.and_then(|value| slot.replace(value)).is_none()
        }
        fill(&mut self.copy, other.copy)
            && fill(&mut self.original, other.original)
            && fill(&mut self.update, other.update)
    }

    /// Returns the tensor that takes the place of the base's.
    pub fn replacement(&self) -> Option<&String> {
        self.copy.as_ref().or(self.original.as_ref())
    }
}
