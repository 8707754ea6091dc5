//! NumPy's `.npz`: a zip of `.npy` arrays. An array is read as nested lists, and NaN as null.

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use zip::ZipArchive;

use super::archive::open_zip;
use super::array::{elements, nest};
use super::{MAX_BYTES, pickle, read, read_bounded};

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

/// A mark of right or wrong, stored as a boolean or as 0 and 1.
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::files::array::MAX_VALUES;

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
