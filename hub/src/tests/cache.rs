//! Caches that others wrote or share, and file systems that lack locks or links.

use std::{fs, thread};

use super::mock::{COMMIT, CONTENT, Mock, Reply, content_hash};
use crate::file_sha256;

#[test]
fn processes_that_can_take_no_lock_download_side_by_side() {
    let mock = Mock::start(|call| match call.is_get() {
        true => Reply::new(206, &CONTENT[call.offset()..][..1]),
        false => Reply::file(),
    });
    fs::write(mock.hub.cache.join(".locks"), "no folder can be made here").unwrap();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| mock.assert_fetches());
        }
    });
    assert_eq!(fs::read_dir(mock.folder().join("blobs")).unwrap().count(), 1);
}

#[test]
fn a_cache_that_takes_no_reference_still_serves_its_files() {
    let mock = Mock::start(|_| Reply::file());
    mock.open(COMMIT).unwrap().fetch("weights").unwrap();
    fs::write(mock.folder().join("refs"), "no folder can be made here").unwrap();
    mock.assert_fetches();
    assert_eq!(mock.downloads(), 1);
}

#[test]
fn without_symlinks_a_snapshot_holds_plain_files() {
    let mut mock = Mock::start(|_| Reply::file());
    mock.hub.symlinks = false;
    assert!(!mock.assert_fetches().is_symlink());
}

/// Fills the cache as `huggingface_hub` 2.8 does, but with content that reading would give away.
#[cfg(unix)]
#[test]
fn a_blob_in_the_shared_store_is_known_by_its_link_and_not_read() {
    use std::os::unix::fs::symlink;

    let (mock, xet_hash) = (Mock::start(|_| Reply::file()), "ab".repeat(32));
    let stored = mock.hub.cache.join("blobs/ab").join(&xet_hash);
    let blob = mock.folder().join("blobs").join(content_hash());
    [&stored, &blob].into_iter().for_each(|path| crate::cache::create_parent(path).unwrap());
    fs::write(&stored, CONTENT.to_ascii_uppercase()).unwrap();
    symlink(format!("../../blobs/ab/{xet_hash}"), &blob).unwrap();

    let entry = mock.fetch("weights").unwrap().unwrap();
    assert_eq!(
        (file_sha256(&entry, &mock.monitor).unwrap(), mock.downloads()),
        (content_hash(), 0)
    );
    fs::write(&stored, CONTENT).unwrap();
    assert_eq!(file_sha256(&stored, &mock.monitor).unwrap(), content_hash());
}
