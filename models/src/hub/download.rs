//! Downloads that resume, and that enter the cache only with the right size and hash.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::client::{Client, RemoteFile};
use super::{create_parent, unwritable};
use crate::{BadInput, notice, printable};

const TRIES_WITHOUT_PROGRESS: usize = 3;
const WORTH_A_NOTICE: u64 = 10 << 20;

pub fn download(client: &Client, file: &RemoteFile, folder: &Path, blob: &Path) -> Result<()> {
    let _lock = lock(folder, &file.hash).with_context(|| unwritable(folder))?;
    if fs::metadata(blob).is_ok_and(|cached| cached.len() == file.size) {
        return Ok(());
    }
    let partial_path = blob.with_extension("incomplete");
    let mut partial = create_parent(blob)
        .and_then(|()| File::options().create(true).read(true).append(true).open(&partial_path))
        .with_context(|| unwritable(folder))?;

    let progress = progress_bar(file)?;
    let (mut furthest, mut stalls) = (partial.metadata()?.len(), 0);
    while furthest < file.size {
        let outcome = resume(client, file, &mut partial, &progress);
        let reached = partial.metadata()?.len();
        stalls = if reached > furthest { 0 } else { stalls + 1 };
        furthest = furthest.max(reached);
        match outcome {
            Err(error) if error.is::<BadInput>() => return Err(error),
            outcome if stalls == TRIES_WITHOUT_PROGRESS => {
                let cause =
                    outcome.err().map_or("it ended early".into(), |error| format!("{error:#}"));
                bail!("cannot download {}: {cause}; run again to resume", file.name)
            }
            _ => {}
        }
    }
    progress.finish_and_clear();

    partial.rewind()?;
    if hash(&partial, file)? != file.hash {
        fs::remove_file(&partial_path)?;
        bail!(
            "{} arrived damaged: its hash is not the hub's; run again to fetch it anew",
            file.name
        );
    }
    partial.sync_all()?;
    Ok(fs::rename(partial_path, blob)?)
}

/// The lock that `huggingface_hub` takes too.
fn lock(folder: &Path, hash: &str) -> io::Result<File> {
    let locks = folder.with_file_name(".locks").join(folder.file_name().unwrap_or_default());
    fs::create_dir_all(&locks)?;
    let lock = File::create(locks.join(format!("{hash}.lock")))?;
    lock.lock()?;
    Ok(lock)
}

fn resume(
    client: &Client,
    file: &RemoteFile,
    partial: &mut File,
    progress: &ProgressBar,
) -> Result<()> {
    let (start, body) = client.read(&file.commit, &file.name, partial.metadata()?.len())?;
    partial.set_len(start)?;
    progress.set_position(start);
    io::copy(&mut progress.wrap_read(body.take(file.size - start)), partial)?;
    Ok(())
}

fn hash(content: &File, file: &RemoteFile) -> io::Result<String> {
    let mut content = io::BufReader::with_capacity(1 << 20, content);
    if file.hash.len() == 64 {
        let mut hasher = Sha256::new();
        io::copy(&mut content, &mut hasher)?;
        Ok(format!("{:x}", hasher.finalize()))
    } else {
        let mut hasher = Sha1::new_with_prefix(format!("blob {}\0", file.size));
        io::copy(&mut content, &mut hasher)?;
        Ok(format!("{:x}", hasher.finalize()))
    }
}

fn progress_bar(file: &RemoteFile) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let bar = ProgressBar::new(file.size).with_style(style).with_message(printable(&file.name));
    if bar.is_hidden() && file.size >= WORTH_A_NOTICE {
        notice(format!("downloading {} ({})", file.name, HumanBytes(file.size)));
    }
    Ok(bar)
}
