//! The start of a GGUF file: its metadata and its list of tensors.
//!
//! It is read from a stream, so that a file on the hub need not be downloaded for it.

use std::collections::HashSet;
use std::io::{BufReader, Read, Take};
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use corvid_kernels::WeightType;
use serde_json::{Map, Value};

use crate::checkpoint::{Entry, Index};

pub const MAGIC: [u8; 4] = *b"GGUF";

/// These limits are several times what the largest vocabularies need.
const MAX_BYTES: u64 = 256 << 20;
const MAX_VALUES: u64 = 1 << 23;
const MAX_DIMENSIONS: u32 = 4;

pub struct Header {
    pub metadata: Map<String, Value>,
    /// Where the file holds each key of the metadata, with its value.
    pub spans: Vec<Range<usize>>,
    pub alignment: u64,
    pub tensors: Index,
}

struct Reader<R> {
    source: Take<BufReader<R>>,
    values_left: u64,
}

pub fn read(source: impl Read) -> Result<Header> {
    let mut reader =
        Reader { source: BufReader::new(source).take(MAX_BYTES), values_left: MAX_VALUES };
    ensure!(reader.bytes()? == MAGIC, "it does not start as a GGUF file does");
    let version = reader.u32()?;
    ensure!(!matches!(version.swap_bytes(), 2 | 3), "it was written for a big-endian machine");
    ensure!(version == 2 || version == 3, "its GGUF version is {version}, not 2 or 3");
    let (tensor_count, key_count) = (reader.count()?, reader.count()?);

    let (mut metadata, mut spans) = (Map::new(), Vec::new());
    for _ in 0..key_count {
        let start = reader.position();
        let (key, kind) = (reader.string()?, reader.u32()?);
        let value = reader.value(kind)?;
        // JSON has only null for such a number, which would read as absent.
        ensure!(!value.is_null(), "'{key}' is not finite");
        ensure!(!metadata.contains_key(&key), "it sets '{key}' twice");
        metadata.insert(key, value);
        spans.push(start as usize..reader.position() as usize);
    }
    let mut tensors: Index = (0..tensor_count).map(|_| reader.tensor()).collect::<Result<_>>()?;

    let alignment = metadata.get("general.alignment").and_then(Value::as_u64).unwrap_or(32);
    ensure!(alignment.is_power_of_two(), "its alignment is {alignment}");
    let data_start = reader.position().next_multiple_of(alignment);
    for (_, entry) in &mut tensors {
        entry.offset = entry.offset.saturating_add(data_start);
    }
    check_apart(&tensors)?;
    Ok(Header { metadata, spans, alignment, tensors })
}

/// Refuses the damage that would otherwise give plausible numbers.
fn check_apart(tensors: &Index) -> Result<()> {
    let (mut names, mut tensors) = (HashSet::new(), Vec::from_iter(tensors));
    if let Some((name, _)) = tensors.iter().find(|(name, _)| !names.insert(name)) {
        bail!("it lists '{name}' twice");
    }
    tensors.sort_by_key(|(_, entry)| entry.offset);
    for ((name, entry), (next, next_entry)) in tensors.iter().zip(tensors.iter().skip(1)) {
        ensure!(entry.end() <= next_entry.offset, "'{name}' overlaps '{next}'");
    }
    Ok(())
}

impl<R: Read> Reader<R> {
    fn position(&self) -> u64 {
        MAX_BYTES - self.source.limit()
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.source.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn count(&mut self) -> Result<u64> {
        let count = self.u64()?;
        ensure!(count <= self.values_left, "its header claims {count} entries");
        self.values_left -= count;
        Ok(count)
    }

    fn string(&mut self) -> Result<String> {
        let (length, mut bytes) = (self.u64()?, Vec::new());
        ensure!(length <= self.source.limit(), "its header claims a text of {length} bytes");
        let read = (&mut self.source).take(length).read_to_end(&mut bytes)?;
        ensure!(read as u64 == length, "it ends inside its header");
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn value(&mut self, kind: u32) -> Result<Value> {
        const ARRAY: u32 = 9;
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => f32::from_le_bytes(self.bytes()?).into(),
            7 => (self.bytes()? != [0]).into(),
            8 => self.string()?.into(),
            ARRAY => {
                let (kind, count) = (self.u32()?, self.count()?);
                ensure!(kind != ARRAY, "its header nests arrays");
                (0..count).map(|_| self.value(kind)).collect::<Result<_>>()?
            }
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => f64::from_le_bytes(self.bytes()?).into(),
            _ => bail!("its header holds a value of the unknown type {kind}"),
        })
    }

    fn tensor(&mut self) -> Result<(String, Entry)> {
        let (name, dimensions) = (self.string()?, self.u32()?);
        ensure!(dimensions <= MAX_DIMENSIONS, "'{name}' has {dimensions} dimensions");
        let mut shape =
            (0..dimensions).map(|_| Ok(self.u64()?.try_into()?)).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        Ok((
            name,
            Entry {
                dtype: weight_type(self.u32()?),
                shape,
                offset: self.u64()?,
                column_major: false,
            },
        ))
    }
}

fn weight_type(code: u32) -> Result<WeightType, String> {
    #[rustfmt::skip]
    const UNSUPPORTED: [(u32, &str); 11] = [
        (9, "Q8_1"), (24, "I8"), (25, "I16"), (26, "I32"), (27, "I64"), (28, "F64"), (34, "TQ1_0"),
        (35, "TQ2_0"), (41, "Q1_0"), (42, "Q2_0"), (43, "F8_E4M3"),
    ];
    WeightType::from_ggml_id(code).ok_or_else(|| {
        let known = UNSUPPORTED.iter().find(|(known, _)| *known == code);
        known.map_or(format!("the GGML type {code}"), |(_, name)| (*name).into())
    })
}
