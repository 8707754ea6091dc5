//! Matrices that a checkpoint stores as several tensors: their levels, their scales and the like.

use std::fmt::Display;
use std::sync::Arc;

use anyhow::Result;
use corvid_diagnostics::{BadInput, refuse};
use corvid_kernels::{WeightType, Weights, type_name};
use safetensors::Dtype;

use super::file::WeightFile;
use super::{Checkpoint, Entry, incomplete};
use crate::error::unsupported;

pub type ReadPacked = Arc<dyn Fn() -> Result<Weights> + Send + Sync>;

/// A matrix, outputs by inputs, that is put into blocks of `dtype` when it is read.
pub struct Packed {
    pub dtype: WeightType,
    pub shape: [usize; 2],
    pub read: ReadPacked,
}

/// A tensor with any type of element, which can be read without its checkpoint. It is not empty.
pub struct RawTensor {
    pub name: String,
    pub element: Dtype,
    pub shape: Vec<usize>,
    file: WeightFile,
    offset: u64,
    size: usize,
}

impl Checkpoint {
    pub fn raw(&self, name: &str) -> Result<Option<RawTensor>> {
        let Some((file, entry)) = self.tensors.get(name).cloned() else { return Ok(None) };
        let (file, Entry { dtype, shape, offset, column_major }) = (&self.files[file], entry);
        let dtype = dtype.map_or_else(|name| name, |float| type_name(float).to_uppercase());
        let element = serde_json::from_value::<Dtype>(dtype.as_str().into()).ok();
        let Some(element) = element.filter(|own| !column_major && own.bitsize() >= 8) else {
            let file = file.path.display();
            return Err(unsupported(format!("{file} stores the quantized '{name}' as {dtype}")));
        };
        let size = shape.iter().fold(element.bitsize() / 8, |all, &own| own.saturating_mul(all));
        if size == 0 || offset.saturating_add(size as u64) > file.size {
            return Err(incomplete(&file.path, name));
        }
        Ok(Some(RawTensor { name: name.into(), element, shape, file: file.clone(), offset, size }))
    }

    /// Makes a matrix one tensor among the others.
    pub fn add_packed(&mut self, name: String, packed: Packed) -> Result<()> {
        let Packed { dtype, shape, read } = packed;
        let entry = Entry { dtype: Ok(dtype), shape: shape.into(), offset: 0, column_major: false };
        if self.tensors.insert(name.clone(), (0, entry)).is_some() {
            refuse!("the weights hold '{name}' both quantized and not; save the model again");
        }
        self.packed.insert(name, read);
        Ok(())
    }

    /// Tells whether a tensor is a quantized module's bias, and all zeros. AutoGPTQ saves one for
    /// every module.
    pub fn is_zero_bias(&self, name: &str) -> bool {
        let values = || self.raw(name).ok().flatten()?.floats().ok();
        name.strip_suffix(".bias").is_some_and(|module| self.is_packed(&format!("{module}.weight")))
            && values().is_some_and(|values| values.iter().all(|&value| value == 0.0))
    }

    pub fn is_packed(&self, name: &str) -> bool {
        self.packed.contains_key(name)
    }
}

impl RawTensor {
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Returns its shape as a matrix. The outer dimensions of stacked experts count as one.
    pub fn matrix_shape(&self) -> Result<[usize; 2]> {
        match self.shape[..] {
            [_, columns] | [_, _, columns] => Ok([self.count() / columns, columns]),
            _ => Err(self.damaged(format!("has the shape {:?}, and is no matrix", self.shape))),
        }
    }

    pub fn of_type(self, elements: &[Dtype]) -> Result<Self> {
        if elements.contains(&self.element) {
            return Ok(self);
        }
        let Self { name, element, file, .. } = self;
        let file = file.path.display();
        Err(unsupported(format!("{file} stores '{name}' as {element} in place of {}", elements[0])))
    }

    /// Dimensions of 1 do not count, since writers differ in them.
    fn has_shape(&self, shape: &[usize]) -> bool {
        self.shape.iter().filter(|&&own| own != 1).eq(shape.iter().filter(|&&own| own != 1))
    }

    pub fn of_shape(self, shape: &[usize]) -> Result<Self> {
        if self.has_shape(shape) {
            return Ok(self);
        }
        let found = &self.shape;
        Err(self.damaged(format!(
            "has the shape {found:?}, where its matrix and the config call for {shape:?}"
        )))
    }

    pub fn damaged(&self, predicate: impl Display) -> anyhow::Error {
        let (file, name) = (self.file.path.display(), &self.name);
        let fix = "check that the config belongs to the weights, or fetch them again";
        BadInput(format!("{file}: '{name}' {predicate}; {fix}")).into()
    }

    pub fn byte_count(&self) -> usize {
        self.size
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        self.file.read(self.offset, self.size)
    }

    /// Returns the bytes of a matrix of 32-bit words, column after column.
    pub fn transposed_words(&self, shape: [usize; 2]) -> Result<Weights> {
        Weights::new(WeightType::F32, shape, self.bytes()?)?.transposed()
    }

    pub fn integers(&self) -> Result<Vec<i64>> {
        let bytes = self.bytes()?;
        Ok(match self.element {
            Dtype::I64 => bytes.as_chunks().0.iter().map(|&own| i64::from_le_bytes(own)).collect(),
            Dtype::I32 => {
                bytes.as_chunks().0.iter().map(|&own| i32::from_le_bytes(own).into()).collect()
            }
            other => return Err(self.damaged(format!("holds {other} in place of integers"))),
        })
    }

    /// Returns values that are all finite.
    pub fn floats(&self) -> Result<Vec<f32>> {
        let expand = |dtype| Weights::new(dtype, [1, self.count()], self.bytes()?)?.to_f32();
        let values = match self.element {
            Dtype::F32 => expand(WeightType::F32)?,
            Dtype::F16 => expand(WeightType::F16)?,
            Dtype::BF16 => expand(WeightType::BF16)?,
            other => return Err(self.damaged(format!("holds {other} in place of floats"))),
        };
        if !values.iter().all(|value| value.is_finite()) {
            return Err(self.damaged("holds values that are not finite"));
        }
        Ok(values)
    }
}
