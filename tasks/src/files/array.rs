//! The values of a NumPy array, which both `.npy` files and pickles hold.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The most values and lists that one array may come to. The authors' largest has about 560,000.
pub const MAX_VALUES: usize = 1_000_000;

/// `dtype` is a byte order, a kind and a size, as in `<i8`.
pub fn elements(dtype: &str, data: &[u8]) -> Result<Vec<Value>> {
    fn each<const N: usize>(data: &[u8], value: fn([u8; N]) -> Value) -> Result<Vec<Value>> {
        ensure!(data.len() / N <= MAX_VALUES, "it is too large");
        Ok(data.as_chunks().0.iter().copied().map(value).collect())
    }
    match dtype {
        "|b1" => each(data, |[byte]| (byte != 0).into()),
        "<i4" => each(data, |bytes| i32::from_le_bytes(bytes).into()),
        "<i8" => each(data, |bytes| i64::from_le_bytes(bytes).into()),
        "<f4" => each(data, |bytes| f32::from_le_bytes(bytes).into()),
        "<f8" => each(data, |bytes| f64::from_le_bytes(bytes).into()),
        "<U0" => Ok(vec!["".into()]),
        _ => {
            let width = dtype.strip_prefix("<U").and_then(|width| width.parse::<usize>().ok());
            let width = width.filter(|&width| width > 0);
            let width = width.with_context(|| format!("its type {dtype} is not supported"))?;
            ensure!(data.len() / 4 / width <= MAX_VALUES, "it is too large");
            let texts = data.as_chunks().0.chunks_exact(width).map(|units| {
                let text = units.iter().map(|&unit| char::from_u32(u32::from_le_bytes(unit)));
                let text: String =
                    text.collect::<Option<_>>().context("its text is not Unicode")?;
                Ok(text.trim_end_matches('\0').into())
            });
            texts.collect()
        }
    }
}

/// Folds values in C order into lists of lists.
pub fn nest(shape: &[usize], values: Vec<Value>) -> Result<Value> {
    fn take(shape: &[usize], values: &mut impl Iterator<Item = Value>) -> Value {
        match shape {
            [] => values.next().unwrap_or_default(),
            [size, inner @ ..] => Value::from_iter((0..*size).map(|_| take(inner, values))),
        }
    }
    let product = shape.iter().try_fold(1usize, |all, &size| all.checked_mul(size));
    ensure!(shape.len() <= 8 && product == Some(values.len()), "its shape does not fit its data");
    ensure!(unfolded_size(shape) <= MAX_VALUES, "it is too large");
    Ok(take(shape, &mut values.into_iter()))
}

/// Counts the values and the lists that hold them. Even an empty array can have any number of rows.
pub fn unfolded_size(shape: &[usize]) -> usize {
    shape.iter().rfold(1, |inner, &size| size.saturating_mul(inner).saturating_add(1))
}
