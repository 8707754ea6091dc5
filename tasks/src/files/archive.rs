//! Many small files, from a folder, a `.tar.gz` or a zip. Nothing is ever unpacked to disk.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use zip::ZipArchive;

use super::limits::{Budget, MAX_BYTES};
use super::{read, read_bounded};

/// This bounds the whole stream, since what is passed over must still be decompressed.
const MAX_STREAM_BYTES: u64 = 2 << 30;

/// The limit on an entry's name and attributes, which `tar` reads into memory whatever their size.
const MAX_HEADER_BYTES: u64 = 1 << 20;

const MAX_ZIP_ENTRIES: usize = 10_000;

/// Files' contents by path, with `/` between the path's parts.
pub type Files = BTreeMap<String, Vec<u8>>;

/// Returns the files that `keep` wants, out of one file, an archive, or a folder of both. A file in
/// a folder has its path from there, and one in an archive its path inside.
pub fn gather(path: &Path, keep: &dyn Fn(&str) -> bool) -> Result<Files> {
    let mut search = Search::new(keep);
    let own_name = path.file_name().filter(|_| !path.is_dir()).unwrap_or_default();
    search.visit(path, &own_name.to_string_lossy())?;
    Ok(search.files)
}

pub fn unpack(compressed: impl Read, keep: &dyn Fn(&str) -> bool) -> Result<Files> {
    let mut search = Search::new(keep);
    search.unpack(compressed)?;
    Ok(search.files)
}

pub(super) fn open_zip<R: Read + Seek>(source: R) -> Result<ZipArchive<R>> {
    let archive = ZipArchive::new(source)?;
    ensure!(archive.len() <= MAX_ZIP_ENTRIES, "it has more than {MAX_ZIP_ENTRIES} entries");
    archive.file_names().try_for_each(|name| check_name(&name?))?;
    Ok(archive)
}

/// Refuses a name that leads out of its folder. Such an entry could do no harm here, but no honest
/// archive has one.
fn check_name(name: &str) -> Result<()> {
    let escapes = name.starts_with('/') || name.split(['/', '\\']).any(|part| part == "..");
    ensure!(!escapes, "its entry '{name:.80}' points outside it");
    Ok(())
}

struct Search<'a> {
    keep: &'a dyn Fn(&str) -> bool,
    files: Files,
    room: Budget,
    /// Links to a folder are followed once, since they may run in circles.
    followed: HashSet<PathBuf>,
}

impl<'a> Search<'a> {
    fn new(keep: &'a dyn Fn(&str) -> bool) -> Self {
        Self { keep, files: Files::new(), room: Budget::default(), followed: HashSet::new() }
    }

    fn visit(&mut self, path: &Path, name: &str) -> Result<()> {
        let shown = path.display();
        let unreadable = || format!("cannot read {shown} (check the path)");
        if fs::metadata(path).with_context(unreadable)?.is_dir() {
            let real = path.canonicalize().with_context(unreadable)?;
            if path.is_symlink() && !self.followed.insert(real) {
                return Ok(());
            }
            for entry in fs::read_dir(path).with_context(unreadable)? {
                let entry = entry.with_context(unreadable)?;
                let (own, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
                // Opening a pipe would wait for ever.
                let is_special = fs::metadata(&path).is_ok_and(|is| !is.is_file() && !is.is_dir());
                if !own.starts_with('.') && !is_special {
                    let name = if name.is_empty() { own } else { format!("{name}/{own}") };
                    self.visit(&path, &name)?;
                }
            }
        } else if name.ends_with(".tar.gz") || name.ends_with(".tgz") {
            self.unpack(&read(path)?[..]).map_err(|cause| {
                anyhow!("{shown} is not a usable .tar.gz ({cause:#}); get it again")
            })?;
        } else if (self.keep)(name) {
            self.add(name.into(), read(path)?).map_err(|cause| {
                anyhow!("the folder of {shown} is too large: {cause}; pass a smaller one")
            })?;
        }
        Ok(())
    }

    fn unpack(&mut self, compressed: impl Read) -> Result<()> {
        let end = Cell::new(MAX_HEADER_BYTES);
        let stream = LimitedReader { source: GzDecoder::new(compressed), position: 0, end: &end };
        let mut archive = tar::Archive::new(stream);
        for entry in archive.entries()? {
            let entry = entry?;
            let (kind, size) = (entry.header().entry_type(), entry.size());
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            check_name(&name)?;
            ensure!(!kind.is_gnu_sparse(), "its entry '{name:.80}' is sparse");
            let data_end = entry.raw_file_position().saturating_add(size);
            ensure!(data_end <= MAX_STREAM_BYTES, "it unpacks to more than 2 GiB");
            end.set(data_end + MAX_HEADER_BYTES);

            let name = name.trim_start_matches("./");
            // macOS adds a hidden twin of each file.
            let hidden = name.rsplit('/').next().is_some_and(|own| own.starts_with('.'));
            if kind.is_file() && !hidden && (self.keep)(name) {
                self.add(name.into(), read_bounded(entry, MAX_BYTES)?)?;
            }
        }
        // The checksum comes last.
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        Ok(())
    }

    fn add(&mut self, name: String, bytes: Vec<u8>) -> Result<()> {
        self.room.spend(1, name.len() + bytes.len())?;
        self.files.insert(name, bytes);
        Ok(())
    }
}

/// A reader that fails past a limit, which moves on with each entry.
struct LimitedReader<'a, R> {
    source: R,
    position: u64,
    end: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position > self.end.get() {
            return Err(io::Error::other("it holds more than 1 MiB between two entries"));
        }
        let count = self.source.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

pub fn pack(files: &Files) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, &bytes[..])?;
    }
    archive.into_inner()?.finish()
}

/// Stores the files as they are.
#[cfg(feature = "fuzzing")]
pub fn zip(files: &Files) -> Result<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
    let stored =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, bytes) in files {
        archive.start_file(name, stored)?;
        io::Write::write_all(&mut archive, bytes)?;
    }
    Ok(archive.finish()?.into_inner())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_gives_its_own_files_and_those_of_its_archives() {
        let folder = tempfile::tempdir().unwrap();
        let files = |names: &[&str]| Files::from_iter(names.iter().map(|&n| (n.into(), n.into())));
        fs::create_dir(folder.path().join("a")).unwrap();
        fs::write(folder.path().join("a/1.txt"), "a/1.txt").unwrap();
        let packed = pack(&files(&["b/2*2.txt", "b/._2.txt", "b/3.png"])).unwrap();
        fs::write(folder.path().join("a/more.tar.gz"), &packed).unwrap();
        let found = gather(folder.path(), &|name| name.ends_with(".txt")).unwrap();
        assert_eq!(found, files(&["a/1.txt", "b/2*2.txt"]));

        for length in 0..packed.len() {
            assert!(unpack(&packed[..length], &|_| true).is_err(), "{length} bytes pass as whole");
        }
    }
}
