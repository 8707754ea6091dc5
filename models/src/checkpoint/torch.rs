//! The index of a PyTorch `.bin` file: a zip of raw storages and one pickle that describes them.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use candle_core::pickle::Object;
use corvid_diagnostics::refuse;
use corvid_kernels::WeightType;
use zip::{CompressionMethod, ZipArchive};

use super::pickle::unpickle;
use super::{Entry, Index};

const MAX_PICKLE: u64 = 16 << 20;

pub fn index(path: &Path) -> Result<Index> {
    const PICKLE_START: [u8; 1] = [0x80];
    let mut first = [0];
    File::open(path)?.read_exact(&mut first)?;
    if first == PICKLE_START {
        refuse!(
            "{} is in the format of PyTorch before 1.6; load it with transformers and save it again as safetensors",
            path.display()
        );
    }
    ensure!(ends_as_a_zip(File::open(path)?)?, "it does not end as a zip does");
    let mut archive = ZipArchive::new(BufReader::new(File::open(path)?))?;
    let folder = archive
        .file_names()
        .flatten()
        .find_map(|name| Some(name.strip_suffix("data.pkl")?.to_owned()));
    let folder = folder.context("it holds no data.pkl")?;
    let mut pickle = Vec::new();
    archive.by_name(&format!("{folder}data.pkl"))?.take(MAX_PICKLE).read_to_end(&mut pickle)?;
    let Object::Dict(items) = unpickle(&pickle)? else {
        bail!("it holds no dictionary of tensors")
    };

    let mut index = Index::new();
    for (name, value) in &items {
        let (Object::Unicode(name), Object::Reduce { .. }) = (name, value) else { continue };
        let Some(view) = view(value) else {
            // It may be a tensor of another kind, so it must still be accounted for.
            let dtype = Err("an object other than a plain tensor".into());
            let entry = Entry { dtype, shape: Vec::new(), offset: 0, column_major: false };
            index.push((name.clone(), entry));
            continue;
        };
        let storage = archive.by_name(&format!("{folder}data/{}", view.storage))?;
        ensure!(storage.compression() == CompressionMethod::Stored, "'{name}' is compressed");
        let start = storage.data_start().context("its zip directory is unreadable")?;
        let entry = view
            .entry(start, storage.size())
            .with_context(|| format!("'{name}' overruns its storage"))?;
        index.push((name.clone(), entry));
    }
    Ok(index)
}

/// The zip reader would search all the gigabytes of a file that is cut short.
fn ends_as_a_zip(mut file: File) -> Result<bool> {
    const END_RECORD: &[u8] = b"PK\x05\x06";
    const MAX_RECORD_BYTES: u64 = 22 + u16::MAX as u64;
    let mut tail = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_RECORD_BYTES)))?;
    file.read_to_end(&mut tail)?;
    Ok(tail.windows(END_RECORD.len()).any(|bytes| bytes == END_RECORD))
}

/// A tensor as a view of a storage. Its offset and strides count elements.
struct View<'a> {
    storage: &'a str,
    class: &'a str,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

fn view(object: &Object) -> Option<View<'_>> {
    let Object::Reduce { callable, args } = object else { return None };
    let (Object::Class { class_name, .. }, Object::Tuple(arguments)) = (&**callable, &**args)
    else {
        return None;
    };
    match (class_name.as_str(), &arguments[..]) {
        ("_rebuild_parameter" | "_rebuild_parameter_with_state", [tensor, ..]) => view(tensor),
        ("_rebuild_tensor_v2", [Object::PersistentLoad(storage), offset, shape, strides, ..]) => {
            let Object::Tuple(storage) = &**storage else { return None };
            let [_, Object::Class { class_name, .. }, Object::Unicode(key), ..] = &storage[..]
            else {
                return None;
            };
            Some(View {
                storage: key,
                class: class_name,
                offset: number(offset)?,
                shape: numbers(shape)?,
                strides: numbers(strides)?,
            })
        }
        _ => None,
    }
}

fn number(object: &Object) -> Option<usize> {
    object.clone().int_or_long().ok()?.try_into().ok()
}

fn numbers(object: &Object) -> Option<Vec<usize>> {
    let Object::Tuple(items) = object else { return None };
    items.iter().map(number).collect()
}

impl View<'_> {
    fn entry(self, storage_start: u64, storage_size: u64) -> Option<Entry> {
        let mut dtype = match self.class {
            "FloatStorage" => Ok(WeightType::F32),
            "HalfStorage" => Ok(WeightType::F16),
            "BFloat16Storage" => Ok(WeightType::BF16),
            other => Err(other.to_owned()),
        };
        let column_major = match (&self.shape[..], &self.strides[..]) {
            ([_], [1]) => false,
            (&[_, columns], &[down, 1]) if down == columns => false,
            (&[rows, _], &[1, across]) if across == rows => true,
            _ => {
                dtype = dtype.and(Err("a strided view".into()));
                false
            }
        };
        let size = dtype.as_ref().map_or(0, |dtype| dtype.type_size());
        let count =
            self.shape.iter().try_fold(1usize, |count, &length| count.checked_mul(length))?;
        let end = self.offset.checked_add(count)?.checked_mul(size)?;
        let offset = storage_start.checked_add((self.offset * size) as u64)?;
        (end as u64 <= storage_size).then_some(Entry {
            dtype,
            shape: self.shape,
            offset,
            column_major,
        })
    }
}
