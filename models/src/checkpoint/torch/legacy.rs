//! The format before PyTorch 1.6: five pickles, and then each storage after its length.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use candle_core::pickle::Object;

use super::pickle::{MAX_PICKLE, unpickle};
use super::state;
use crate::checkpoint::Index;

/// The first two pickles hold a magic number and the format's version, 1001.
const SIGNATURE: &[u8] =
    b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.";

pub fn index(path: &Path) -> Result<Index> {
    let (mut file, mut head) = (File::open(path)?, Vec::new());
    (&mut file).take(MAX_PICKLE).read_to_end(&mut head)?;
    let rest = &mut head.strip_prefix(SIGNATURE).context("it lacks that format's signature")?;
    // The storages are little-endian, whichever machine this describes.
    let _machine = unpickle(rest)?;
    let state = unpickle(rest)?;
    let Object::List(keys) = unpickle(rest)? else { bail!("it does not list its storages") };

    let views = state::views(&state)?.into_iter().filter_map(|(_, view)| view);
    let classes = HashMap::<_, _>::from_iter(views.map(|view| (view.storage, view.class)));
    let (mut storages, mut end) = (HashMap::new(), (head.len() - rest.len()) as u64);
    let size = file.metadata()?.len();
    for key in &keys {
        let Object::Unicode(key) = key else { bail!("a storage has no name") };
        let class = classes.get(key.as_str()).context("it holds more than plain tensors")?;
        let mut length = [0; 8];
        file.seek(SeekFrom::Start(end))?;
        file.read_exact(&mut length).context("it is cut short")?;
        let bytes = u64::from_le_bytes(length).saturating_mul(element_size(class)?);
        let start = end + length.len() as u64;
        end = start.saturating_add(bytes);
        ensure!(end <= size, "it is cut short");
        storages.insert(key.as_str(), start..end);
    }
    ensure!(end == size, "it has {size} bytes, where its storages end at {end}");
    state::index(&state, |key| storages.get(key).cloned().context("it lacks a storage"))
}

fn element_size(class: &str) -> Result<u64> {
    Ok(match class {
        "BoolStorage" | "ByteStorage" | "CharStorage" => 1,
        "BFloat16Storage" | "HalfStorage" | "ShortStorage" => 2,
        "FloatStorage" | "IntStorage" => 4,
        "DoubleStorage" | "LongStorage" => 8,
        other => bail!("it holds a {other}"),
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use crate::checkpoint::Checkpoint;
    use crate::files::Files;

    /// The README beside this file says what PyTorch saved in it.
    const SAMPLE: &str =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/cases/legacy-bin/pytorch_model.bin");

    fn open(bytes: &[u8]) -> anyhow::Result<(tempfile::TempDir, Checkpoint)> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("pytorch_model.bin"), bytes)?;
        let files = Files::Folder(folder.path().into());
        Ok((folder, Checkpoint::discover(&files, None, &Default::default())?))
    }

    #[test]
    fn views_are_read_past_storages_of_other_types() {
        let (_folder, checkpoint) = open(&fs::read(SAMPLE).unwrap()).unwrap();
        let read = |name, shape| checkpoint.read(name, shape).unwrap().to_f32().unwrap();
        assert_eq!(read("whole", [2, 3]), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
        assert_eq!(read("transposed", [3, 2]), [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
        assert_eq!(read("row", [3, 1]), [3.0, 4.0, 5.0]);
        assert_eq!(read("half", [2, 1]), [0.5, -2.0]);
        assert!(checkpoint.has("mask") && checkpoint.has("positions"));
    }

    #[test]
    fn a_file_of_any_other_length_is_refused() {
        let whole = fs::read(SAMPLE).unwrap();
        let longer = [&whole[..], b"\0"].concat();
        for length in (1..whole.len()).chain([longer.len()]) {
            let error = open(&longer[..length]).err().unwrap().to_string();
            assert!(error.contains("before 1.6"), "{length}: {error}");
        }
    }
}
