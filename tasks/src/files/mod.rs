//! Readers of the formats that materials and answers come in.

mod archive;
mod npz;
mod pickle;
mod table;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

pub use archive::{Files, gather, pack, unpack};
pub use npz::{Mark, Npz};
pub use table::{Row, Table, heading_key};

/// Bounds what one file, archive or array may take in memory.
const MAX_BYTES: u64 = 256 << 20;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let read = File::open(path).map_err(Into::into).and_then(|file| read_bounded(file, MAX_BYTES));
    read.with_context(|| format!("cannot read {} (check the path)", path.display()))
}

fn read_bounded(source: impl Read, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        bail!("it holds more than {} MiB, which is the limit", MAX_BYTES >> 20);
    }
    Ok(bytes)
}

/// Takes UTF-8, or UTF-16 with a byte-order mark. Every line then ends in a plain newline.
pub fn decode(name: &str, bytes: &[u8]) -> Result<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if let Some(place) = text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER))
    {
        let line = 1 + text[..place].matches('\n').count();
        bail!("line {line} of {name} is not UTF-8 text; save it as UTF-8 (\"CSV UTF-8\" in Excel)");
    }
    Ok(text)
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
