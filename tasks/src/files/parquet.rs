//! The rows of a Parquet file, as JSON objects.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::{Field, Row};
use serde_json::{Value, json};

use super::json::{Object, Record};
use super::limits::{MAX_BYTES, MAX_VALUES, too_large};

pub const MAGIC: &[u8] = b"PAR1";

pub fn each_record(
    name: &str,
    path: &Path,
    mut visit: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let reader = guarded(name, || SerializedFileReader::new(File::open(path)?))?;
    let groups = reader.metadata().row_groups();
    let total = |size: fn(&RowGroupMetaData) -> i64| {
        groups.iter().map(|group| size(group).unsigned_abs()).fold(0, u64::saturating_add)
    };
    ensure!(
        total(|group| group.num_rows()) <= MAX_VALUES as u64,
        "{name} has more than {MAX_VALUES} rows; split it"
    );
    let check_size = |bytes: u64| {
        ensure!(
            bytes <= MAX_BYTES as u64,
            "{name} is too large: {}; split it",
            too_large(MAX_BYTES)
        );
        Ok(())
    };
    check_size(total(|group| group.total_byte_size()))?;
    let (mut rows, mut bytes) = (guarded(name, || reader.get_row_iter(None))?, 0);
    for number in 1.. {
        // A dictionary lets a small file hold far more text than its pages do.
        check_size(bytes as u64)?;
        let Some(row) = guarded(name, || rows.next().transpose())? else { break };
        visit(Record {
            place: format!("row {number} of {name}"),
            fields: object(&row, &mut bytes),
        })?;
    }
    Ok(())
}

/// The library panics on some damaged files, and on types that it does not know.
fn guarded<T>(name: &str, read: impl FnOnce() -> parquet::errors::Result<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(read)).map_err(|_| "it is damaged".to_owned());
    result.and_then(|own| own.map_err(|error| error.to_string())).map_err(|cause| {
        anyhow!("{name} is not a usable Parquet file ({cause:.200}); write it again, with snappy or zstd")
    })
}

fn object(row: &Row, bytes: &mut usize) -> Object {
    row.get_column_iter().map(|(name, field)| (name.clone(), value(field, bytes))).collect()
}

fn value(field: &Field, bytes: &mut usize) -> Value {
    *bytes += 1;
    match field {
        Field::Null => Value::Null,
        Field::Str(text) => {
            *bytes += text.len();
            json!(text)
        }
        // Bytes that are no text, such as an image's, are nothing that a prompt could hold.
        Field::Bytes(own) => {
            *bytes += own.len();
            json!(own.as_utf8().ok())
        }
        Field::Bool(own) => json!(own),
        Field::Byte(own) => json!(own),
        Field::Short(own) => json!(own),
        Field::Int(own) => json!(own),
        Field::Long(own) => json!(own),
        Field::UByte(own) => json!(own),
        Field::UShort(own) => json!(own),
        Field::UInt(own) => json!(own),
        Field::ULong(own) => json!(own),
        // Widening would turn 0.1 into 0.10000000149.
        Field::Float(own) => json!(own.to_string().parse::<f64>().ok()),
        Field::Double(own) => json!(own),
        Field::Group(row) => object(row, bytes).into(),
        Field::ListInternal(list) => list.elements().iter().map(|own| value(own, bytes)).collect(),
        Field::MapInternal(map) => {
            let key = |key: Value| key.as_str().map_or_else(|| key.to_string(), String::from);
            map.entries()
                .iter()
                .map(|(name, own)| (key(value(name, bytes)), value(own, bytes)))
                .collect()
        }
        other => json!(other.to_string()),
    }
}
