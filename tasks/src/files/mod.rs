//! Readers of the formats that materials and answers come in.

pub mod archive;
mod array;
mod delimited;
mod grid;
pub mod json;
mod limits;
pub mod npz;
pub mod parquet;
mod pickle;
mod records;
mod table;
mod unseen;
mod workbook;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

use self::limits::too_large;
pub use archive::{Files, gather, pack, unpack};
pub use limits::{MAX_BYTES, check_json, check_record_size};
pub use npz::{Mark, Npz};
pub use records::{Format, each_record};
pub use table::{Row, Table, heading_key};

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let shown = path.display();
    let file = File::open(path).with_context(|| format!("cannot read {shown} (check the path)"))?;
    read_bounded(file, MAX_BYTES)
        .map_err(|cause| anyhow!("cannot read {shown}: {cause}; pass another file"))
}

fn read_bounded(source: impl Read, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ensure!(source.take(limit as u64 + 1).read_to_end(&mut bytes)? <= limit, too_large(limit));
    Ok(bytes)
}

/// Takes UTF-8, or UTF-16 with a byte-order mark. Every line then ends in a plain newline.
pub fn decode(name: &str, bytes: &[u8]) -> Result<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let with_newlines = |text: &str| text.replace("\r\n", "\n").replace('\r', "\n");
    if let Some(place) = text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER))
    {
        let line = 1 + with_newlines(&text[..place]).matches('\n').count();
        bail!("line {line} of {name} is not UTF-8 text; save it as UTF-8 (\"CSV UTF-8\" in Excel)");
    }
    Ok(with_newlines(&text))
}

/// A string, or a number that stands for one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            Value::Number(number) => Ok(Self(number.to_string())),
            _ => Err(D::Error::custom("a value is not text")),
        }
    }
}
