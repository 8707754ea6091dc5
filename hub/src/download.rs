//! Downloads that resume, and that enter the cache only with the right size and hash.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use corvid_diagnostics::{BadInput, Meter, Monitor, Unit};

use crate::cache::{create_parent, lock_blob, unwritable};
use crate::checksum::{git_sha1, is_sha256, sha256};
use crate::client::{Client, RemoteFile};

const TRIES_WITHOUT_PROGRESS: usize = 3;

/// Downloads `file` to `blob`, which lies in the repository's `folder`.
pub fn download(client: &Client, file: &RemoteFile, folder: &Path, blob: &Path) -> Result<()> {
    let monitor = client.monitor();
    let _lock = lock_blob(folder, &file.hash, monitor)?;
    if fs::metadata(blob).is_ok_and(|cached| cached.len() == file.size) {
        return Ok(());
    }
    let partial_path = blob.with_extension("incomplete");
    let mut partial = create_parent(blob)
        .and_then(|()| File::options().create(true).read(true).append(true).open(&partial_path))
        .with_context(|| unwritable(folder))?;
    complete(client, file, &mut partial)?;

    partial.rewind()?;
    if hash(&partial, file, monitor)? != file.hash {
        fs::remove_file(&partial_path)?;
        bail!(
            "{} arrived damaged: its hash is not the hub's; run again to fetch it anew",
            file.name
        );
    }
    partial.sync_all()?;
    Ok(fs::rename(partial_path, blob)?)
}

/// Asks for the rest of the file until it is whole, or until several tries in a row add nothing.
fn complete(client: &Client, file: &RemoteFile, partial: &mut File) -> Result<()> {
    let monitor = client.monitor();
    let (mut furthest, mut stalls) = (partial.metadata()?.len(), 0);
    let stage = format!("downloading {}", file.name);
    let mut meter = monitor.stage(stage, Unit::Bytes, furthest.min(file.size), file.size);
    while furthest < file.size {
        let before = furthest;
        let outcome = resume(client, file, partial, &mut furthest, &mut meter);
        // A cancelled try is neither repeated nor blamed on the network.
        monitor.check()?;
        stalls = if furthest > before { 0 } else { stalls + 1 };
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
    Ok(())
}

/// A server that takes no ranges starts over, so only the bytes past `furthest` are progress.
fn resume(
    client: &Client,
    file: &RemoteFile,
    partial: &mut File,
    furthest: &mut u64,
    meter: &mut Meter,
) -> Result<()> {
    let (mut position, body) = client.read(&file.commit, &file.name, partial.metadata()?.len())?;
    partial.set_len(position)?;
    let mut body = BufReader::with_capacity(1 << 20, body.take(file.size - position));
    loop {
        let chunk = body.fill_buf()?;
        let length = chunk.len();
        if length == 0 {
            return Ok(());
        }
        partial.write_all(chunk)?;
        body.consume(length);
        position += length as u64;
        let gained = position.saturating_sub(*furthest);
        *furthest += gained;
        meter.advance(gained)?;
    }
}

fn hash(content: &File, file: &RemoteFile, monitor: &Monitor) -> Result<String> {
    if is_sha256(&file.hash) {
        sha256(content, monitor)
    } else {
        git_sha1(content, file.size, monitor)
    }
}
