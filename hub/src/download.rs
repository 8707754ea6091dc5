//! Downloads that resume, and that enter the cache only with the right size and hash.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use corvid_diagnostics::{BadInput, Meter, Unit};

use crate::cache::{Part, link, lock_blob, unwritable};
use crate::checksum::{has_hash, sha1_of_text};
use crate::client::{Client, RemoteFile};
use crate::transport::{RETRIES, Unavailable};

/// Downloads `file` into the repository's `folder`, and gives it its `entry` in the snapshot.
pub fn download(
    client: &Client,
    file: &RemoteFile,
    folder: &Path,
    entry: &Path,
    symlinks: bool,
) -> Result<()> {
    // A mirror's own tag may be the same for two files, so it never names a blob.
    let by_place = || sha1_of_text(&format!("{}/{}", file.commit, file.name));
    let name = file.hash.clone().unwrap_or_else(by_place);
    let blob = folder.join("blobs").join(&name);
    let lock = lock_blob(folder, &name, client.monitor())?;
    if entry.is_file() {
        return Ok(());
    }
    if !fs::metadata(&blob).is_ok_and(|cached| file.size.is_none_or(|size| size == cached.len())) {
        let mut part = Part::open(&blob, lock.as_ref()).with_context(|| unwritable(folder))?;
        fill(client, file, &mut part.file)?;
        part.finish(&blob).with_context(|| unwritable(folder))?;
    }
    link(&blob, entry, &file.name, symlinks).with_context(|| unwritable(folder))
}

/// Completes the part and checks it. A part that an earlier run left may be what is damaged, so
/// that gets a second try from nothing.
fn fill(client: &Client, file: &RemoteFile, part: &mut File) -> Result<()> {
    let (name, was_begun) = (&file.name, part.metadata()?.len() > 0);
    complete(client, file, part)?;
    let length = part.metadata()?.len();
    let is_intact = match &file.hash {
        Some(hash) => has_hash(part, hash, client.monitor())?,
        None => {
            let warning = format!("the mirror gives no hash for {name}, so damage would not show");
            client.monitor().warn(warning);
            file.size.is_none_or(|size| size == length)
        }
    };
    if is_intact {
        return Ok(());
    }
    part.set_len(0)?;
    if !was_begun {
        bail!("{name} arrived damaged: its hash is not the hub's; run again to fetch it anew");
    }
    fill(client, file, part)
}

struct Progress {
    /// A server that takes no ranges starts over, so only the bytes past this are progress.
    furthest: u64,
    meter: Meter,
}

/// Asks for the rest of the file until it is whole, or until several tries in a row add nothing.
fn complete(client: &Client, file: &RemoteFile, part: &mut File) -> Result<()> {
    let (monitor, name) = (client.monitor(), &file.name);
    let (furthest, total) = (part.metadata()?.len(), file.size.unwrap_or(0));
    let meter =
        monitor.stage(format!("downloading {name}"), Unit::Bytes, furthest.min(total), total);
    let (mut progress, mut stalls) = (Progress { furthest, meter }, 0);
    while file.size.is_none_or(|size| progress.furthest < size) {
        let before = progress.furthest;
        let outcome = resume(client, file, part, &mut progress);
        // A cancelled try is neither repeated nor blamed on the network.
        monitor.check()?;
        let (cause, is_final) = match outcome {
            Ok(()) if file.size.is_none() => break,
            Ok(()) => ("it ended early".into(), false),
            Err(error) if error.is::<BadInput>() => return Err(error),
            Err(error) => (format!("{error:#}"), error.is::<Unavailable>()),
        };
        stalls = if progress.furthest > before { 0 } else { stalls + 1 };
        if is_final || stalls > RETRIES {
            bail!("cannot download {name}: {cause}; run again to resume");
        } else if stalls > 0 {
            client.transport.wait(&format!("cannot download {name}: {cause}"), stalls, None)?;
        }
    }
    Ok(())
}

fn resume(
    client: &Client,
    file: &RemoteFile,
    part: &mut File,
    progress: &mut Progress,
) -> Result<()> {
    let (mut position, body) = client.read(&file.commit, &file.name, part.metadata()?.len())?;
    part.set_len(position)?;
    let rest = file.size.unwrap_or(u64::MAX).saturating_sub(position);
    let mut body = BufReader::with_capacity(1 << 20, body.take(rest));
    loop {
        let chunk = body.fill_buf()?;
        let length = chunk.len();
        if length == 0 {
            return Ok(());
        }
        part.write_all(chunk).context("free some space, or set HF_HOME to another place")?;
        body.consume(length);
        position += length as u64;
        let gained = position.saturating_sub(progress.furthest);
        progress.furthest += gained;
        progress.meter.advance(if file.size.is_some() { gained } else { 0 })?;
    }
}
