//! NumPy's `.npz`: a zip of `.npy` arrays. An array is read as nested lists, and NaN as null.

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use zip::ZipArchive;

use super::archive::open_zip;
use super::{MAX_BYTES, pickle, read, read_bounded};

/// The most values and lists that one array may come to. The authors' largest has about 560,000.
pub(super) const MAX_VALUES: usize = 1_000_000;

pub struct Npz {
    name: String,
    archive: ZipArchive<Cursor<Vec<u8>>>,
}

impl Npz {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(&path.display().to_string(), read(path)?)
    }

    pub fn new(name: &str, bytes: Vec<u8>) -> Result<Self> {
        let archive = open_zip(Cursor::new(bytes))
            .map_err(|cause| anyhow!("{name} is not a usable .npz file ({cause}); get it again"))?;
        Ok(Self { name: name.into(), archive })
    }

    pub fn has(&self, key: &str) -> bool {
        self.archive.index_for_name(&format!("{key}.npy")).is_some()
    }

    pub fn get<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        ensure!(
            self.has(key),
            "{} has no array '{key}'; check that it is this task's file",
            self.name
        );
        let mut attempt = || -> Result<T> {
            let bytes = read_bounded(self.archive.by_name(&format!("{key}.npy"))?, MAX_BYTES)?;
            Ok(serde_json::from_value(npy(&bytes)?)?)
        };
        attempt().map_err(|cause| {
            anyhow!(
                "cannot read '{key}' in {} ({cause:#}); pass the file as it was published",
                self.name
            )
        })
    }
}

/// Right or wrong, stored as a boolean or as 0 and 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark(pub bool);

impl<'de> Deserialize<'de> for Mark {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let number = value.as_f64().filter(|number| [0.0, 1.0].contains(number));
        let mark = value.as_bool().or(number.map(|number| number == 1.0));
        mark.map(Self).ok_or_else(|| D::Error::custom("a mark is neither 0 nor 1"))
    }
}

pub fn npy(bytes: &[u8]) -> Result<Value> {
    let (length, rest) = match bytes.strip_prefix(b"\x93NUMPY") {
        Some([1, _, a, b, rest @ ..]) => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        Some([2 | 3, _, a, b, c, d, rest @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => bail!("it is no NumPy array"),
    };
    let (header, data) =
        rest.split_at_checked(length as usize).context("its header is cut short")?;
    let header = String::from_utf8_lossy(header);
    let between = |start: &str, end: char| {
        let field = header.split_once(start).and_then(|(_, rest)| rest.split_once(end));
        field.map(|(field, _)| field).context("its header is malformed")
    };
    let dtype = between("'descr': '", '\'')?;
    if dtype == "|O" {
        return pickle::load(data);
    }
    ensure!(between("'fortran_order': ", ',')? == "False", "it is in Fortran order");
    let sizes =
        between("'shape': (", ')')?.split(',').map(str::trim).filter(|size| !size.is_empty());
    let shape = sizes.map(str::parse).collect::<Result<Vec<usize>, _>>()?;
    nest(&shape, elements(dtype, data)?)
}

/// `dtype` is a byte order, a kind and a size, as in `<i8`.
pub(super) fn elements(dtype: &str, data: &[u8]) -> Result<Vec<Value>> {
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
pub(super) fn nest(shape: &[usize], values: Vec<Value>) -> Result<Value> {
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

/// The values and the lists that hold them. Even an empty array can have any number of rows.
pub(super) fn unfolded_size(shape: &[usize]) -> usize {
    shape.iter().rfold(1, |inner, &size| size.saturating_mul(inner).saturating_add(1))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn array(dtype: &str, shape: &str, data: &[u8]) -> Result<Value> {
        let header =
            format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({shape}), }}");
        npy(&[b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), data].concat())
    }

    #[test]
    fn plain_arrays_become_nested_lists() {
        assert_eq!(
            array("|b1", "2, 2", &[1, 0, 0, 1]).unwrap(),
            json!([[true, false], [false, true]])
        );
        assert_eq!(array("<i8", "", &(-3i64).to_le_bytes()).unwrap(), json!(-3));
        assert_eq!(array("<U2", "1,", &[0xe9, 0, 0, 0, 0, 0, 0, 0]).unwrap(), json!(["é"]));
        assert_eq!(array("<f8", "1,", &f64::NAN.to_le_bytes()).unwrap(), json!([null]));
    }

    #[test]
    fn a_shape_that_the_data_do_not_fill_is_refused() {
        for shape in ["3,", "99999999999, 99999999999", "99999999999, 0"] {
            assert!(array("|b1", shape, &[]).is_err(), "{shape}");
        }
    }

    #[test]
    fn lists_count_towards_an_arrays_size() {
        let data = vec![0; MAX_VALUES / 4];
        assert!(array("|b1", &format!("{},", data.len()), &data).is_ok());
        let error = array("|b1", &format!("{}, 1, 1, 1, 1", data.len()), &data).unwrap_err();
        assert_eq!(error.to_string(), "it is too large");
    }
}
