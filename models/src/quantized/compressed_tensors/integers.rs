//! compressed-tensors' integers: `scale · (level - zero)`, with signed levels and zero points.
//!
//! They are either a byte each, or packed into streams of words with half their range added. Each row
//! of the levels is a stream, and each column of the zero points.

use std::sync::Arc;

use anyhow::Result;
use corvid_kernels::{BlockHeader, Weights};
use safetensors::Dtype;

use super::scheme::Scheme;
use crate::checkpoint::packed::{Packed, RawTensor};
use crate::quantized::tiles::Tiles;
use crate::quantized::{Module, levels};

pub fn matrix(module: &mut Module, scheme: &Scheme, bits: usize) -> Result<Packed> {
    let (weight, shape @ [_, columns]) = take_levels(module, bits)?;
    let tiles = Tiles::new(&weight, columns, scheme.tile)?;
    let scale = module.take(".weight_scale")?.of_shape(&tiles.shape())?;
    // Older versions save a symmetric scheme's zero points too.
    let zero_point = module.take_if(!scheme.is_symmetric, ".weight_zero_point")?;
    let zero_point = zero_point.map(|own| check_zero_points(own, tiles, bits)).transpose()?;
    let g_idx = module.take_if(scheme.needs_g_idx, ".weight_g_idx")?;
    let g_idx = g_idx.map(|own| own.of_shape(&[columns])).transpose()?;
    // Bytes can hold more than the scheme's bits.
    let stored_bits = if weight.element == Dtype::I8 { 8 } else { bits };
    let dtype = module.block_type(levels::with_zero_point(stored_bits), tiles.width, columns)?;

    let read = move || {
        let order = g_idx.as_ref().map(|own| levels::column_order(own, tiles.width)).transpose()?;
        let (mut streams, scales) = (weight.bytes()?, scale.floats()?);
        if weight.element == Dtype::I8 {
            streams.iter_mut().for_each(|level| *level ^= 0x80);
        }
        let signed_zeros = match &zero_point {
            Some(own) => read_zero_points(own, tiles, bits)?,
            None => vec![0; scales.len()],
        };
        let (row_size, middle) = (streams.len() / shape[0], 1u8 << (stored_bits - 1));
        Weights::from_levels(
            dtype,
            shape,
            order.flatten(),
            &|row, out| levels::unpack(&streams[row * row_size..], stored_bits, out),
            &|row, column| {
                let index = tiles.index(row, column);
                let zero = middle.wrapping_add_signed(signed_zeros[index]);
                BlockHeader::with_zero_point(scales[index], zero)
            },
        )
    };
    Ok(Packed { dtype, shape, read: Arc::new(read) })
}

/// Returns the tensor of levels, and the matrix's shape.
fn take_levels(module: &mut Module, bits: usize) -> Result<(RawTensor, [usize; 2])> {
    let Some(packed) = module.optional(".weight_packed")? else {
        let weight = module.take(".weight")?.of_type(&[Dtype::I8])?;
        return weight.matrix_shape().map(|shape| (weight, shape));
    };
    let stated = module.take(".weight_shape")?.of_shape(&[2])?;
    let sizes = Vec::from_iter(stated.integers()?.into_iter().map(usize::try_from));
    let [Ok(rows @ 1..), Ok(columns @ 1..)] = sizes[..] else {
        return Err(stated.damaged("holds a size below 1"));
    };
    let packed = packed.of_type(&[Dtype::I32])?.of_shape(&[rows, levels::words(columns, bits)])?;
    if packed.shape.len() != 2 || packed.shape[0] != rows {
        return Err(packed.damaged(format!("does not have {rows} rows")));
    }
    Ok((packed, [rows, columns]))
}

fn check_zero_points(tensor: RawTensor, tiles: Tiles, bits: usize) -> Result<RawTensor> {
    let (tensor, [matrices, down, across]) =
        (tensor.of_type(&[Dtype::I32, Dtype::I8])?, tiles.shape());
    match tensor.element {
        Dtype::I8 => tensor.of_shape(&tiles.shape()),
        _ => tensor.of_shape(&[levels::words(matrices * down, bits), across]),
    }
}

/// Returns the signed zero point of each tile.
fn read_zero_points(tensor: &RawTensor, tiles: Tiles, bits: usize) -> Result<Vec<i8>> {
    let (middle, [matrices, down, across]) = (1u8 << (bits - 1), tiles.shape());
    if tensor.element == Dtype::I8 {
        let zeros = Vec::from_iter(tensor.bytes()?.into_iter().map(u8::cast_signed));
        return match zeros.iter().find(|zero| i16::from(**zero) < -i16::from(middle)) {
            Some(zero) => Err(tensor.damaged(format!("holds {zero}, which {bits} bits cannot"))),
            None => Ok(zeros),
        };
    }
    let words = tensor.count() / across;
    let streams = tensor.transposed_words([words, across])?;
    let zero = |index: usize| {
        let stream = &streams.bytes()[4 * words * (index % across)..];
        levels::level_at(stream, bits, index / across).wrapping_sub(middle).cast_signed()
    };
    Ok((0..matrices * down * across).map(zero).collect())
}
