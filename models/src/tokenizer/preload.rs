//! Parsing a cached `tokenizer.json` while the hub is asked whether it is still the current one.
//! Each takes about a quarter of a small model's start.

use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use super::guard::guarded;
use super::json::{self, TokenizerJson};
use crate::files::read_text;

pub(crate) struct Preloaded {
    path: PathBuf,
    thread: JoinHandle<Option<TokenizerJson>>,
}

impl Preloaded {
    pub fn start(path: PathBuf) -> Option<Self> {
        let own = path.clone();
        let parse = move || guarded(|| json::parse(&read_text(&own)?)).ok();
        Some(Self { path, thread: thread::Builder::new().spawn(parse).ok()? })
    }

    /// Returns `None` if the model's file has turned out to be another, or a bad one. A snapshot's
    /// path names its commit.
    pub(super) fn take_for(self, path: &Path) -> Option<TokenizerJson> {
        (self.path == path).then(|| self.thread.join().ok()?)?
    }
}

#[test]
fn only_the_same_file_is_taken() {
    let folder = tempfile::tempdir().unwrap();
    let [old, new] = ["old", "new"].map(|commit| {
        crate::fixtures::write_llama(&folder.path().join(commit), 0, serde_json::json!({}))
            .unwrap();
        folder.path().join(commit).join("tokenizer.json")
    });
    let parsed = |path| Preloaded::start(old.clone()).unwrap().take_for(path).is_some();
    assert_eq!([parsed(&old), parsed(&new)], [true, false]);
}
