//! Many small files, from a folder or a `.tar.gz`. Nothing is ever unpacked to disk.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use super::{MAX_BYTES, read, read_bounded};

/// Ends a circle of links.
const MAX_DEPTH: usize = 12;

/// By path, with `/` between its parts.
pub type Files = BTreeMap<String, Vec<u8>>;

/// The files that `keep` wants, out of one file, an archive, or a folder of both. A file in a folder
/// has its path from there, and one in an archive its path inside.
pub fn gather(path: &Path, keep: &dyn Fn(&str) -> bool) -> Result<Files> {
    let mut files = Files::new();
    let own_name = path.file_name().filter(|_| !path.is_dir()).unwrap_or_default();
    visit(path, &own_name.to_string_lossy(), keep, &mut files)?;
    Ok(files)
}

fn visit(path: &Path, name: &str, keep: &dyn Fn(&str) -> bool, files: &mut Files) -> Result<()> {
    let unreadable = || format!("cannot read {} (check the path)", path.display());
    if fs::metadata(path).with_context(unreadable)?.is_dir() {
        for entry in fs::read_dir(path).with_context(unreadable)? {
            let entry = entry.with_context(unreadable)?;
            let own = entry.file_name().to_string_lossy().into_owned();
            if !own.starts_with('.') && name.matches('/').count() < MAX_DEPTH {
                let name = if name.is_empty() { own } else { format!("{name}/{own}") };
                visit(&entry.path(), &name, keep, files)?;
            }
        }
    } else if name.ends_with(".tar.gz") || name.ends_with(".tgz") {
        let damaged = || format!("{} is not a whole .tar.gz (get it again)", path.display());
        files.extend(unpack(&read(path)?[..], keep).with_context(damaged)?);
    } else if keep(name) {
        files.insert(name.into(), read(path)?);
    }
    Ok(())
}

pub fn unpack(compressed: impl Read, keep: &dyn Fn(&str) -> bool) -> Result<Files> {
    let (mut files, mut room) = (Files::new(), MAX_BYTES);
    // What is passed over must still be decompressed, so that too has a bound.
    let mut archive = tar::Archive::new(GzDecoder::new(compressed).take(16 * MAX_BYTES));
    for entry in archive.entries()? {
        let entry = entry?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).trim_start_matches("./").to_owned();
        // macOS adds a hidden twin of each file.
        let hidden = name.rsplit('/').next().is_some_and(|own| own.starts_with('.'));
        if entry.header().entry_type().is_file() && !hidden && keep(&name) {
            let bytes = read_bounded(entry, room)?;
            room -= bytes.len() as u64;
            files.insert(name, bytes);
        }
    }
    // The checksum comes last.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(files)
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
