//! Merging an adapter's tensors into a stored one, as that is read.

use std::sync::Arc;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::Weights;
use rayon::prelude::*;

use super::{Checkpoint, finite};

/// What an adapter makes of one stored tensor, by the names of the adapter's own.
#[derive(Clone, Default, PartialEq)]
pub struct Patch {
    /// This tensor takes the stored one's place, before any update is added.
    pub replacement: Option<String>,
    pub updates: Vec<Update>,
}

#[derive(Clone, PartialEq)]
pub struct Update {
    pub term: Term,
    pub scale: f32,
}

#[derive(Clone, PartialEq)]
pub enum Term {
    /// The product B × A, or its transpose for a matrix that is stored inputs by outputs.
    Product {
        a: String,
        b: String,
        rank: usize,
        transposed: bool,
    },
    Bias(String),
}

impl Checkpoint {
    /// Reads one tensor, which must have the given shape; a vector is one column. One that an
    /// adapter changes may come in another type than [`Self::dtype`], so that it is rounded only once.
    pub fn read(&self, name: &str, shape: [usize; 2]) -> Result<Weights> {
        let Some((adapter, Patch { replacement, updates })) = self.patches.get(name) else {
            return self.read_stored(name, shape);
        };
        let start = match replacement {
            Some(own) => adapter.read_finite(own, shape)?,
            None => self.read_stored(name, shape)?,
        };
        if updates.is_empty() {
            return Ok(start);
        }
        let mut values = start.to_f32()?;
        drop(start);
        for update in updates {
            update.add_to(&mut values, shape, adapter)?;
        }
        Weights::from_f32(shape, &values)
    }

    /// Makes each later read of the tensor apply the patch, which must fit it.
    pub fn patch(&mut self, name: &str, patch: Patch, adapter: &Arc<Self>) -> Result<()> {
        let stored = self.shape(name);
        let shape = patch.replacement.as_ref().map_or(stored, |own| adapter.shape(own));
        for (own, wanted) in patch.updates.iter().flat_map(|update| update.term.needs(shape)) {
            if adapter.shape(own) != wanted {
                refuse!(
                    "'{own}' has the shape {:?}, which does not fit the base's '{name}' of {shape:?}; \
                     pass the model that the adapter was trained on",
                    adapter.shape(own)
                );
            }
        }
        self.patches.insert(name.into(), (Arc::clone(adapter), patch));
        Ok(())
    }

    /// Returns the shape in the file. That of a missing tensor is empty.
    pub fn shape(&self, name: &str) -> &[usize] {
        self.entry(name).map_or(&[], |entry| &entry.shape)
    }

    fn read_finite(&self, name: &str, shape: [usize; 2]) -> Result<Weights> {
        finite::convert(self.read_stored(name, shape)?, self.dtype(name)?, name)
    }
}

impl Term {
    /// Returns each of its tensors with the shape that it needs, to be added to one of `shape`.
    fn needs(&self, shape: &[usize]) -> Vec<(&str, Vec<usize>)> {
        match (self, shape) {
            (Self::Bias(name), _) => vec![(name, shape.to_vec())],
            (Self::Product { a, b, rank, transposed: false }, &[outputs, inputs])
            | (Self::Product { a, b, rank, transposed: true }, &[inputs, outputs]) => {
                vec![(a, vec![*rank, inputs]), (b, vec![outputs, *rank])]
            }
            // No factor has this shape, as only a matrix takes a product.
            (Self::Product { a, .. }, _) => vec![(a, Vec::new())],
        }
    }
}

impl Update {
    fn add_to(&self, values: &mut [f32], shape: [usize; 2], adapter: &Checkpoint) -> Result<()> {
        let ([rows, columns], read) = (shape, |name, shape| adapter.read_finite(name, shape));
        let (left, right) = match &self.term {
            Term::Product { a, b, rank, transposed: false } => {
                (read(b, [rows, *rank])?, read(a, [*rank, columns])?)
            }
            Term::Product { a, b, rank, transposed: true } => {
                (read(a, [*rank, rows])?.transposed()?, read(b, [columns, *rank])?.transposed()?)
            }
            Term::Bias(name) => (read(name, [rows, 1])?, Weights::from_f32([1, 1], &[1.0])?),
        };
        add_product(values, columns, &left.to_f32()?, &right.to_f32()?, self.scale);
        Ok(())
    }
}

/// Adds `scale` × `left` × `right`. Each sum has one order, so the threads change no bit.
fn add_product(values: &mut [f32], columns: usize, left: &[f32], right: &[f32], scale: f32) {
    let rows = values.par_chunks_mut(columns).zip(left.par_chunks(right.len() / columns));
    rows.for_each(|(row, factors)| {
        let mut sums = vec![0.0f32; columns];
        for (factor, terms) in factors.iter().zip(right.chunks(columns)) {
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
        }
        row.iter_mut().zip(sums).for_each(|(value, sum)| *value += scale * sum);
    });
}
