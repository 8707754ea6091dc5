//! A weight tensor in the form that files store, before a backend packs it.

use std::sync::OnceLock;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

use crate::formats::random;
use crate::{WeightType, type_name};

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
        Self::new(WeightType::F32, shape, bytemuck::cast_slice(values).to_vec())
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
        Ok(self.dtype.expand(self.bytes()))
    }

    /// Tells whether no weight is NaN or infinite.
    pub fn is_finite(&self) -> bool {
        const BLOCKS_AT_ONCE: usize = 1 << 15;
        let format = self.dtype.format();
        self.bytes().par_chunks(BLOCKS_AT_ONCE * format.type_size).all(format.is_finite)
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

    /// Converts weights that mean nothing. A type that cannot be written gets random blocks, whose
    /// weights are no larger.
    pub fn convert_or_draw(self, dtype: WeightType) -> Result<Self> {
        if dtype.has_quantizer() {
            return self.convert(dtype);
        }
        let bound = self.to_f32()?.into_iter().map(f32::abs).fold(0.0, f32::max);
        let count = self.rows * self.columns / dtype.block_size();
        let bytes = random::blocks(dtype.format(), count, bound, bound.to_bits().into());
        Self::new(dtype, self.shape(), bytes)
    }

    /// Rounds or quantizes to `dtype`, a few rows at a time on all threads.
    pub fn convert(self, dtype: WeightType) -> Result<Self> {
        const ROWS_AT_ONCE: usize = 16;
        if dtype == self.dtype {
            return Ok(self);
        }
        let Some(row_size) = Self::size_of(dtype, [1, self.columns]) else {
            bail!("{} columns do not fill blocks of {}", self.columns, type_name(dtype));
        };
        let Some(quantize) = dtype.format().quantize else {
            bail!("{} can be read but not written", type_name(dtype));
        };
        let mut bytes = vec![0; self.rows * row_size];
        (bytes.par_chunks_mut(ROWS_AT_ONCE * row_size))
            .zip(self.bytes().par_chunks(ROWS_AT_ONCE * self.row_size()))
            .try_for_each(|(to, from)| {
                let values = self.dtype.expand(from);
                // Quantizing would turn NaN and infinity into plausible numbers.
                ensure!(
                    dtype.block_size() == 1 || values.iter().all(|value| value.is_finite()),
                    "it holds values that are not finite"
                );
                quantize(&values, to);
                Ok(())
            })?;
        Self::new(dtype, self.shape(), bytes)
    }
}
