//! A weight tensor in the form that files store, before a backend packs it.

use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

use crate::formats::{random, write_block};
use crate::{BlockHeader, WeightType, type_name};

/// A row-major matrix of little-endian values or GGML blocks. A vector is one column.
pub struct Weights {
    dtype: WeightType,
    rows: usize,
    columns: usize,
    storage: Storage,
    /// The order of each row's columns, which differs only between stacked matrices. This is empty
    /// where no row has one.
    orders: Vec<Option<ColumnOrder>>,
}

/// The true column of each stored one. GPTQ's act-order scatters a group's columns, and this brings
/// them together in a block.
pub(crate) type ColumnOrder = Arc<[u32]>;

/// Moves the values of a stored row to their true columns.
pub(crate) fn restore_columns(order: &[u32], row: &mut [f32]) {
    let stored = row.to_vec();
    order.iter().zip(stored).for_each(|(&column, value)| row[column as usize] = value);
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
        let storage = Storage::Bytes(Box::new(bytes));
        Ok(Self { dtype, rows, columns, storage, orders: Vec::new() })
    }

    /// Makes blocks of a header and levels. `levels` writes a row's, one to a byte, and they are then
    /// stored in `order`. `header` takes a row and the first stored column of a block.
    pub fn from_levels(
        dtype: WeightType,
        shape @ [_, columns]: [usize; 2],
        order: Option<Vec<u32>>,
        levels: &(dyn Fn(usize, &mut [u8]) + Sync),
        header: &(dyn Fn(usize, usize) -> BlockHeader + Sync),
    ) -> Result<Self> {
        let (Some(field), Some(size @ 1..)) = (dtype.levels(), Self::size_of(dtype, shape)) else {
            bail!("{shape:?} levels make no blocks of {}", type_name(dtype));
        };
        let is_whole = |order: &[u32]| {
            let mut sorted = order.to_vec();
            sorted.sort_unstable();
            sorted.into_iter().eq(0..columns as u32)
        };
        ensure!(order.as_deref().is_none_or(is_whole), "an order does not list each column once");
        let (mut bytes, format) = (vec![0; size], dtype.format());
        let rows = bytes.par_chunks_mut(size / shape[0]).enumerate();
        rows.for_each(|(row, blocks)| {
            let mut own = vec![0; columns];
            levels(row, &mut own);
            if let Some(order) = &order {
                own = Vec::from_iter(order.iter().map(|&column| own[column as usize]));
            }
            let firsts = (0..columns).step_by(format.block_size);
            for (block, first) in blocks.chunks_exact_mut(format.type_size).zip(firsts) {
                write_block(block, field, header(row, first), &own[first..][..format.block_size]);
            }
        });
        Ok(Self::new(dtype, shape, bytes)?.stored_in(order.map(Arc::from)))
    }

    /// Says that the stored columns are those that the `order` lists.
    pub(crate) fn stored_in(self, order: Option<ColumnOrder>) -> Self {
        let orders = if order.is_some() { vec![order; self.rows] } else { Vec::new() };
        Self { orders, ..self }
    }

    pub(crate) fn has_column_order(&self) -> bool {
        self.orders.iter().any(Option::is_some)
    }

    pub(crate) fn column_order(&self, row: usize) -> Option<&ColumnOrder> {
        self.orders.get(row)?.as_ref()
    }

    /// Tells whether two matrices, neither of which is a stack, can be one product.
    pub(crate) fn is_stored_like(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.column_order(0) == other.column_order(0)
    }

    /// Returns the values of some rows, from `first` on.
    fn expand(&self, first: usize, bytes: &[u8]) -> Vec<f32> {
        let mut values = self.dtype.expand(bytes);
        for (row, order) in values.chunks_mut(self.columns).zip(self.orders.iter().skip(first)) {
            order.iter().for_each(|order| restore_columns(order, row));
        }
        values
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
        Ok(Self { dtype: self.dtype, rows: rows.len(), columns, storage, orders: Vec::new() })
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
        Ok(self.expand(0, self.bytes()))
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
        let orders = rows.iter().filter_map(|&row| self.orders.get(row).cloned()).collect();
        Ok(Self { orders, ..Self::new(self.dtype, [rows.len(), self.columns], bytes.concat())? })
    }

    /// Stacks `parts`, which have one type and width, and pads with zeros to a multiple of
    /// `multiple` rows.
    pub fn stacked(parts: &[Self], multiple: usize) -> Result<Self> {
        let rows = parts.iter().map(|part| part.rows).sum::<usize>().next_multiple_of(multiple);
        let mut bytes = Vec::with_capacity(rows * parts[0].row_size());
        parts.iter().for_each(|part| bytes.extend_from_slice(part.bytes()));
        bytes.resize(rows * parts[0].row_size(), 0);
        let mut stacked = Self::new(parts[0].dtype, [rows, parts[0].columns], bytes)?;
        if parts.iter().any(Self::has_column_order) {
            let of_rows = |part: &Self| {
                Vec::from_iter((0..part.rows).map(|row| part.column_order(row).cloned()))
            };
            stacked.orders.extend(parts.iter().flat_map(of_rows));
            stacked.orders.resize(rows, None);
        }
        Ok(stacked)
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
            .enumerate()
            .try_for_each(|(index, (to, from))| {
                let values = self.expand(index * ROWS_AT_ONCE, from);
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
