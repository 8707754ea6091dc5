//! A scratch copy of a release's folder, and the index of what the release wrote there.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::RELEASES;
use crate::server::{Served, Server};
use crate::support::{Outcome, Sandbox, from_lines, list};

/// A release's `index.json`.
#[derive(Deserialize)]
pub struct Index {
    pub finished: Vec<Written>,
    pub interrupted: Vec<Written>,
    pub shards: Vec<Written>,
    pub comparisons: Vec<Written>,
    pub forges: Vec<Written>,
    pub outputs: Vec<Output>,
}

/// A folder, and the command that wrote it. Most commands leave its name to the program.
#[derive(Deserialize)]
pub struct Written {
    pub command: String,
    pub folder: String,
}

/// A file in `outputs/`, and the command that printed or wrote it.
#[derive(Deserialize)]
pub struct Output {
    pub command: String,
    pub status: i32,
    pub file: String,
    pub printed: bool,
}

/// A copy of a release's folder to run in, with a server that answers as the recorded one did.
pub struct Release {
    name: &'static str,
    sandbox: Sandbox,
    pub index: Index,
    pub server: Server,
}

impl Deref for Release {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Release {
    pub fn all() -> impl Iterator<Item = Self> {
        RELEASES.iter().copied().map(Self::open)
    }

    pub fn open(name: &'static str) -> Self {
        let sandbox = Sandbox::empty();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(name);
        copy_folder(&source, &sandbox.path(""));
        let index: Index = serde_json::from_value(sandbox.json("index.json")).unwrap();
        let mut replies = HashMap::new();
        for Written { folder, .. } in &index.forges {
            for exchange in from_lines(&sandbox.read(&format!("{folder}/replies.jsonl"))) {
                let prompt = &list(&exchange["messages"]).last().unwrap()["content"];
                replies.insert(text(prompt).to_owned(), text(&exchange["text"]).to_owned());
            }
        }
        let server = Server::start(move |call| {
            Served::text(replies.get(call.prompt()).map_or("a b c]", String::as_str))
        });
        Self { name, sandbox, index, server }
    }

    /// Runs a recorded command again.
    pub fn repeat(&self, command: &str) -> Outcome {
        println!("{}: corvid {command}", self.name);
        self.feed(&command.replace("ENDPOINT", &self.server.url), "the figs")
    }

    /// Returns another copy, in which today's program has written the folder from nothing.
    pub fn written_today(&self, Written { command, folder }: &Written) -> Self {
        let today = Self::open(self.name);
        fs::remove_dir_all(today.path(folder)).unwrap();
        today.repeat(command).succeeded();
        assert!(today.path(folder).is_dir(), "`{command}` no longer writes to {folder}");
        today
    }

    /// Returns each run folder that the release wrote, except those inside a comparison.
    pub fn runs(&self) -> Vec<&str> {
        let Index { finished, interrupted, shards, .. } = &self.index;
        let written = finished.iter().chain(interrupted).chain(shards);
        written.map(|written| &*written.folder).chain(["runs/library"]).collect()
    }

    pub fn manifest(&self, run: &str) -> Value {
        self.json(&format!("{run}/manifest.json"))
    }

    pub fn summary(&self, run: &str) -> Value {
        self.json(&format!("{run}/summary.json"))
    }

    /// Returns the lines of a run's whole episodes, in order of task and episode.
    pub fn trial_lines(&self, run: &str) -> Vec<String> {
        let bytes = fs::read(self.path(&format!("{run}/trials.jsonl"))).unwrap();
        let end = bytes.iter().rposition(|&byte| byte == b'\n').unwrap();
        let mut episodes = BTreeMap::<_, Vec<String>>::new();
        for line in str::from_utf8(&bytes[..end]).unwrap().split('\n') {
            let trial: Value = serde_json::from_str(line).unwrap();
            let size = trial["episode_size"].as_u64().unwrap_or(1) as usize;
            let key = (text(&trial["task"]).to_owned(), trial["episode"].as_u64().unwrap(), size);
            episodes.entry(key).or_default().push(line.into());
        }
        episodes.retain(|(_, _, size), lines| lines.len() == *size);
        episodes.into_values().flatten().collect()
    }

    pub fn trials(&self, run: &str) -> Vec<Value> {
        from_lines(&self.trial_lines(run).join("\n"))
    }

    /// Returns the tasks of a run whose version is higher in today's run. None may be lower.
    pub fn raised_tasks(&self, today: &Self, run: &str) -> Vec<String> {
        let (released, today) = (self.manifest(run), today.manifest(run));
        let mut raised = Vec::new();
        for (task, record) in released["tasks"].as_object().unwrap() {
            let [old, new] = [record, &today["tasks"][task]].map(|own| own["version"].as_u64());
            assert!(new >= old, "{task} had version {old:?}, and has {new:?}");
            raised.extend((new > old).then(|| task.clone()));
        }
        raised
    }

    /// Checks that the command refuses its folder, and leaves it as it was.
    pub fn assert_refused_untouched(&self, Written { command, folder }: &Written) {
        let before = files(&self.path(folder));
        self.repeat(command).refused(&[folder]);
        assert!(files(&self.path(folder)) == before, "the refused {folder} has changed");
    }

    /// Returns the tokens that the launches after the first `skipped` asked of the model.
    pub fn tokens_requested(&self, run: &str, skipped: usize) -> u64 {
        let manifest = self.manifest(run);
        let launches = list(&manifest["launches"])[skipped..].iter();
        launches.map(|launch| launch["tokens_requested"].as_u64().unwrap()).sum()
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

pub fn copy_folder(from: &Path, to: &Path) {
    for (name, bytes) in files(from) {
        fs::create_dir_all(to.join(&name).parent().unwrap()).unwrap();
        fs::write(to.join(name), bytes).unwrap();
    }
}

/// Reads every file under a folder, by its path from there.
pub fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), PathBuf::from(entry.file_name()));
        if path.is_dir() {
            found.extend(files(&path).into_iter().map(|(inner, bytes)| (name.join(inner), bytes)));
        } else {
            found.insert(name, fs::read(path).unwrap());
        }
    }
    found
}
