//! A weight tensor in the form that files store, before a backend packs it.

use std::borrow::Cow;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use candle_core::quantized::{QTensor, ggml_file::qtensor_from_ggml};
use candle_core::{Device, Tensor};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use rayon::prelude::*;

use crate::k_quants;

pub use candle_core::quantized::GgmlDType as WeightType;

/// Returns the type's usual name, such as `bf16` or `q4_k`.
pub fn type_name(dtype: WeightType) -> String {
    format!("{dtype:?}").replace('K', "_k").to_lowercase()
}

/// A row-major matrix of little-endian values or GGML blocks. A vector is one column.
pub struct Weights {
    dtype: WeightType,
    rows: usize,
    columns: usize,
    storage: Storage,
}

enum Storage {
    Bytes(Box<dyn AsRef<[u8]> + Send + Sync>),
    /// The bytes are put together on first use, which on CUDA never comes.
    Slices(Slices, OnceLock<Vec<u8>>),
}

/// Rows that are slices of one short run of bytes, each from its own start.
pub(crate) struct Slices {
    pub run: Vec<u8>,
    pub starts: Vec<usize>,
}

impl Weights {
    pub fn new(
        dtype: WeightType,
        [rows, columns]: [usize; 2],
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<Self> {
        let size = bytes.as_ref().len();
        ensure!(
            size > 0 && Self::size_of(dtype, [rows, columns]) == Some(size),
            "{size} bytes are not {rows} x {columns} values of {}",
            type_name(dtype)
        );
        Ok(Self { dtype, rows, columns, storage: Storage::Bytes(Box::new(bytes)) })
    }

    /// Returns a matrix whose rows are `columns` of these values, each from the start of one of the
    /// `rows`. A GPU can make a large one from the little that is here.
    pub fn slices_from(&self, rows: &[usize], columns: usize) -> Result<Self> {
        let (run, starts) =
            (self.bytes().to_vec(), Vec::from_iter(rows.iter().map(|row| row * self.row_size())));
        let fits = |size| starts.iter().all(|start| start + size <= run.len());
        ensure!(
            !rows.is_empty() && Self::size_of(self.dtype, [1, columns]).is_some_and(fits),
            "{columns} values are no slice"
        );
        let storage = Storage::Slices(Slices { run, starts }, OnceLock::new());
        Ok(Self { dtype: self.dtype, rows: rows.len(), columns, storage })
    }

    pub fn from_f32(shape: [usize; 2], values: &[f32]) -> Result<Self> {
        Self::new(WeightType::F32, shape, to_bytes(values))
    }

    /// Returns the size of such a matrix in bytes, if its rows are whole blocks.
    pub fn size_of(dtype: WeightType, [rows, columns]: [usize; 2]) -> Option<usize> {
        let blocks =
            (columns.is_multiple_of(dtype.block_size())).then(|| columns / dtype.block_size())?;
        blocks.checked_mul(dtype.type_size())?.checked_mul(rows)
    }

    pub fn dtype(&self) -> WeightType {
        self.dtype
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.rows, self.columns]
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Bytes(bytes) => (**bytes).as_ref(),
            Storage::Slices(Slices { run, starts }, bytes) => bytes.get_or_init(|| {
                Vec::from_iter(starts.iter().map(|&start| &run[start..][..self.row_size()]))
                    .concat()
            }),
        }
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn slices(&self) -> Option<&Slices> {
        if let Storage::Slices(slices, _) = &self.storage { Some(slices) } else { None }
    }

    pub(crate) fn row_size(&self) -> usize {
        self.columns / self.dtype.block_size() * self.dtype.type_size()
    }

    pub(crate) fn row(&self, row: usize) -> &[u8] {
        &self.bytes()[row * self.row_size()..][..self.row_size()]
    }

    pub fn to_f32(&self) -> Result<Vec<f32>> {
        decode(self.dtype, self.bytes())
    }

    /// Returns the given rows, in the given order.
    pub fn select_rows(&self, rows: &[usize]) -> Result<Self> {
        let bytes = rows.iter().map(|&row| self.row(row)).collect::<Vec<_>>();
        Self::new(self.dtype, [rows.len(), self.columns], bytes.concat())
    }

    /// Stacks `parts`, which have one type and width, and pads with zeros to a multiple of
    /// `multiple` rows.
    pub fn stacked(parts: &[Self], multiple: usize) -> Result<Self> {
        let rows = parts.iter().map(|part| part.rows).sum::<usize>().next_multiple_of(multiple);
        let mut bytes = Vec::with_capacity(rows * parts[0].row_size());
        parts.iter().for_each(|part| bytes.extend_from_slice(part.bytes()));
        bytes.resize(rows * parts[0].row_size(), 0);
        Self::new(parts[0].dtype, [rows, parts[0].columns], bytes)
    }

    pub fn transposed(&self) -> Result<Self> {
        self.each_transposed(1)
    }

    /// Transposes each of the `count` matrices that are stacked here.
    pub fn each_transposed(&self, count: usize) -> Result<Self> {
        ensure!(self.dtype.block_size() == 1, "quantized weights cannot be transposed");
        let (size, rows) = (self.dtype.type_size(), self.rows / count);
        let mut bytes = vec![0; self.bytes().len()];
        bytes.par_chunks_mut(rows * size).enumerate().for_each(|(index, transposed)| {
            let (first, column) = (index / self.columns * rows, index % self.columns);
            for (value, row) in transposed.chunks_exact_mut(size).zip(first..) {
                value.copy_from_slice(&self.row(row)[column * size..][..size]);
            }
        });
        Self::new(self.dtype, [count * self.columns, rows], bytes)
    }

    /// Rounds or quantizes to `dtype`, a few rows at a time on all threads.
    pub fn convert(self, dtype: WeightType) -> Result<Self> {
        const ROWS_AT_ONCE: usize = 16;
        if dtype == self.dtype {
            return Ok(self);
        }
        let Some(row_size) = Self::size_of(dtype, [1, self.columns]) else {
            anyhow::bail!("{} columns do not fill blocks of {}", self.columns, type_name(dtype));
        };
        let mut bytes = vec![0; self.rows * row_size];
        (bytes.par_chunks_mut(ROWS_AT_ONCE * row_size))
            .zip(self.bytes().par_chunks(ROWS_AT_ONCE * self.row_size()))
            .try_for_each(|(to, from)| {
                to.copy_from_slice(&encode(dtype, decode(self.dtype, from)?)?);
                anyhow::Ok(())
            })?;
        Self::new(dtype, self.shape(), bytes)
    }

    pub(crate) fn to_qtensor(&self, device: &Device) -> Result<QTensor> {
        qtensor(self.dtype, self.bytes(), self.shape().to_vec(), device)
    }
}

fn qtensor(dtype: WeightType, bytes: &[u8], shape: Vec<usize>, device: &Device) -> Result<QTensor> {
    // candle reads the blocks in place, so they must be aligned.
    let mut aligned = vec![0u32; bytes.len().div_ceil(4)];
    let aligned = &mut bytemuck::cast_slice_mut(&mut aligned)[..bytes.len()];
    aligned.copy_from_slice(bytes);
    Ok(qtensor_from_ggml(dtype, aligned, shape, device)?)
}

fn to_bytes<T: bytemuck::Pod>(values: &[T]) -> Vec<u8> {
    bytemuck::cast_slice(values).to_vec()
}

pub(crate) fn decode(dtype: WeightType, bytes: &[u8]) -> Result<Vec<f32>> {
    Ok(match dtype {
        WeightType::F32 => bytemuck::pod_collect_to_vec(bytes),
        WeightType::F16 => bytemuck::pod_collect_to_vec::<_, f16>(bytes).to_f32_vec(),
        WeightType::BF16 => bytemuck::pod_collect_to_vec::<_, bf16>(bytes).to_f32_vec(),
        _ => {
            let count = bytes.len() / dtype.type_size() * dtype.block_size();
            let blocks = qtensor(dtype, bytes, vec![count], &Device::Cpu)?;
            blocks.dequantize(&Device::Cpu)?.to_vec1()?
        }
    })
}

fn encode(dtype: WeightType, values: Vec<f32>) -> Result<Vec<u8>> {
    fn narrow<T: bytemuck::Pod>(values: &[f32]) -> Vec<u8>
    where
        [T]: HalfFloatSliceExt,
    {
        let mut narrow = vec![T::zeroed(); values.len()];
        narrow.convert_from_f32_slice(values);
        to_bytes(&narrow)
    }
    let blocks = |encode: fn(&[f32; 256], &mut Vec<u8>)| {
        let mut bytes = Vec::new();
        values.as_chunks().0.iter().for_each(|block| encode(block, &mut bytes));
        bytes
    };
    // Quantizing would turn NaN and infinity into plausible numbers.
    ensure!(
        dtype.block_size() == 1 || values.iter().all(|value| value.is_finite()),
        "it holds values that are not finite"
    );
    Ok(match dtype {
        WeightType::F32 => to_bytes(&values),
        WeightType::F16 => narrow::<f16>(&values),
        WeightType::BF16 => narrow::<bf16>(&values),
        WeightType::Q4K => blocks(k_quants::encode_with_minimum::<4>),
        WeightType::Q5K => blocks(k_quants::encode_with_minimum::<5>),
        WeightType::Q6K => blocks(k_quants::encode_q6_k),
        _ => {
            let count = values.len();
            let blocks = QTensor::quantize(&Tensor::from_vec(values, count, &Device::Cpu)?, dtype)?;
            blocks.data().map(Cow::into_owned)?
        }
    })
}
