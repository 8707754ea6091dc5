//! Reads a model's tensors in the types of a mix.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use corvid_kernels::{WeightType, Weights};

use crate::architecture::{Role, TensorKind};
use crate::checkpoint::finite;
use crate::original::{Matrix, Mix, Original};
use crate::precision::Precision;

/// It holds each tensor as it is stored and in the last other type, until it is cleared.
pub struct Reader<'a> {
    original: &'a Original<'a>,
    matrices: HashMap<Role, &'a Matrix>,
    stored: HashMap<(Role, TensorKind), Shared>,
    converted: HashMap<Role, Shared>,
}

#[derive(Clone)]
struct Shared(Arc<Weights>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl Shared {
    fn weights(&self) -> Result<Weights> {
        Weights::new(self.0.dtype(), self.0.shape(), self.clone())
    }
}

impl<'a> Reader<'a> {
    pub fn new(original: &'a Original) -> Self {
        let roles = |matrix: &'a Matrix| matrix.roles.iter().map(move |&role| (role, matrix));
        let matrices = original.matrices.iter().flat_map(roles).collect();
        Self { original, matrices, stored: HashMap::new(), converted: HashMap::new() }
    }

    /// Returns the name of the role's matrix and its type in the mix, unless that is the stored one.
    pub fn change(&self, mix: &Mix, role: Role) -> Option<(&'a str, WeightType)> {
        let &Matrix { ref name, stored, .. } = *self.matrices.get(&role)?;
        Some((name, *mix.get(name).filter(|&&dtype| dtype != stored)?))
    }

    pub fn read(&mut self, mix: &Mix, role: Role, kind: TensorKind) -> Result<Weights> {
        let Original { model, checkpoint, .. } = self.original;
        model.monitor.check()?;
        if !self.stored.contains_key(&(role, kind)) {
            let read =
                self.original.recipe(Precision::Auto).read(checkpoint.as_ref(), role, kind)?;
            self.stored.insert((role, kind), Shared(read.into()));
        }
        let stored = self.stored[&(role, kind)].weights()?;
        let change = self.change(mix, role).filter(|_| kind == TensorKind::Weight);
        let Some((name, dtype)) = change else { return Ok(stored) };
        if self.converted.get(&role).is_none_or(|held| held.0.dtype() != dtype) {
            self.converted.insert(role, Shared(finite::convert(stored, dtype, name)?.into()));
        }
        self.converted[&role].weights()
    }

    pub fn clear(&mut self) {
        self.stored.clear();
        self.converted.clear();
    }
}
