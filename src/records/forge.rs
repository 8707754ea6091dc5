//! The forge's folder: its settings, a log of every reply, and the items that follow from them.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use corvid_diagnostics::{Monitor, OrRefuse, refuse};
use corvid_tasks::forge::{Call, Output};
use corvid_tasks::{Answer, Context, Finish, Generation, Reply, Request};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::records::run::ModelRecord;
use crate::records::storage::{Journal, lock, replace, scan, unwritable, write_json};

const MANIFEST: &str = "forge.json";
const REPLIES: &str = "replies.jsonl";
const ITEMS: &str = "items.jsonl";
const LOSSES: &str = "dropped.json";

/// All that a reply depends on. The number of themes is not part of it, and so may change.
#[derive(Serialize)]
pub struct Settings {
    pub version: u32,
    pub seed: u64,
    pub temperature: f32,
    pub max_tokens: usize,
    pub models: Vec<ModelRole>,
}

#[derive(Serialize)]
pub struct ModelRole {
    pub name: String,
    /// This is `served`, or a local model's precision with any unusual KV cache.
    pub runs: String,
    pub writes: bool,
    pub judges: bool,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    settings: serde_json::Map<String, Value>,
    /// What each model proved to be when it was first asked.
    #[serde(rename = "subjects")]
    models: Vec<Option<ModelRecord>>,
}

/// A line of the log.
#[derive(Serialize, Deserialize)]
struct Exchange {
    #[serde(flatten)]
    call: Call,
    #[serde(flatten)]
    context: Context,
    #[serde(flatten)]
    result: Logged,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Logged {
    Reply { text: String, cut_off: bool },
    Failure { error: String },
}

/// A folder that this process alone writes to.
pub struct ForgeFolder {
    path: PathBuf,
    manifest: Manifest,
    log: Journal,
    /// The latest exchange for each call.
    exchanges: HashMap<Call, Exchange>,
    _lock: File,
}

impl ForgeFolder {
    /// Starts a folder, or continues one that was made with the same settings and models. `now` tells
    /// what has become of a model that the folder knows. A folder that is refused stays as it was.
    pub fn open(
        path: &Path,
        settings: &Settings,
        monitor: &Monitor,
        now: impl FnMut(usize, &ModelRecord) -> Result<ModelRecord>,
    ) -> Result<Self> {
        check_not_foreign(path)?;
        let (lock, log_path) = (lock(path)?, path.join(REPLIES));
        let earlier = read_manifest(path)?;
        let (mut exchanges, mut whole) = (HashMap::new(), 0);
        if log_path.exists() {
            scan(&log_path, |exchange: Exchange, bytes| {
                exchanges.insert(exchange.call, exchange);
                whole = bytes.end;
            })?;
        }
        let fresh = Manifest {
            settings: serde_json::from_slice(&serde_json::to_vec(settings)?)?,
            models: vec![None; settings.models.len()],
        };
        // Until a reply is saved, a mistaken call can be corrected in place.
        let kept =
            exchanges.values().filter(|own| matches!(own.result, Logged::Reply { .. })).count();
        let manifest = match earlier.filter(|_| kept > 0) {
            Some(earlier) => earlier.continued(fresh, path, now)?,
            None => fresh,
        };
        write_json(&path.join(MANIFEST), &manifest)?;
        // A kill may have cut the last line short.
        let log = (File::options().create(true).write(true).truncate(false).open(&log_path))
            .and_then(|log| log.set_len(whole))
            .and_then(|()| Journal::open(&log_path))
            .with_context(|| unwritable(&log_path))?;
        if kept > 0 {
            monitor.info(format!("resuming {}: kept {kept} replies", path.display()));
        }
        Ok(Self { path: path.into(), manifest, log, exchanges, _lock: lock })
    }

    /// Records what a model is, or refuses one that has changed under its name.
    pub fn record_model(&mut self, model: usize, record: ModelRecord) -> Result<()> {
        match &mut self.manifest.models[model] {
            Some(earlier) => check_same_in_chats(earlier, &record)
                .or_refuse(|what| other_settings(&self.path, what)),
            unknown => {
                *unknown = Some(record);
                write_json(&self.path.join(MANIFEST), &self.manifest)
            }
        }
    }

    /// Returns the saved reply to just this request, or the reason that it last failed.
    pub fn answer(&self, call: &Call, request: &Request) -> Option<Result<Generation, &str>> {
        let exchange = self.exchanges.get(call).filter(|own| own.context == *request.context())?;
        Some(match &exchange.result {
            Logged::Reply { text, cut_off } => Ok(Generation {
                text: text.clone(),
                finish: if *cut_off { Finish::Length } else { Finish::Eos },
            }),
            Logged::Failure { error } => Err(error),
        })
    }

    pub fn log(&mut self, call: Call, request: &Request, answer: Answer) -> Result<()> {
        let result = match answer {
            Ok(Reply::Text(Generation { text, finish })) => {
                Logged::Reply { text, cut_off: finish == Finish::Length }
            }
            Ok(_) => bail!("a request for text was answered with scores"),
            Err(failure) => Logged::Failure { error: failure.to_string() },
        };
        let exchange = Exchange { call, context: request.context().clone(), result };
        let written = self.log.write_all(format!("{}\n", json!(exchange)).as_bytes());
        self.exchanges.insert(call, exchange);
        written.with_context(|| unwritable(&self.path.join(REPLIES)))
    }

    /// Writes the items and the dropped themes, and returns the path of the items.
    pub fn save(&self, Output { items, losses }: &Output) -> Result<PathBuf> {
        write_json(&self.path.join(LOSSES), losses)?;
        let path = self.path.join(ITEMS);
        replace(&path, |out| items.iter().try_for_each(|item| writeln!(out, "{}", json!(item))))?;
        Ok(path)
    }
}

impl Manifest {
    fn continued(
        mut self,
        later: Self,
        folder: &Path,
        mut now: impl FnMut(usize, &ModelRecord) -> Result<ModelRecord>,
    ) -> Result<Self> {
        for (name, new) in &later.settings {
            let old = self.settings.get(name).unwrap_or(&Value::Null);
            if old != new {
                refuse!("{}", other_settings(folder, format!("the {name} {old}, not {new}")));
            }
        }
        self.models.resize(later.models.len(), None);
        for (model, earlier) in self.models.iter().enumerate() {
            if let Some(earlier) = earlier {
                check_same_in_chats(earlier, &now(model, earlier)?)
                    .or_refuse(|what| other_settings(folder, what))?;
            }
        }
        Ok(self)
    }
}

fn check_same_in_chats(earlier: &ModelRecord, now: &ModelRecord) -> Result<(), String> {
    earlier.check_same(now).and_then(|()| earlier.check_same_chats(now))
}

fn other_settings(folder: &Path, what: String) -> String {
    format!("{} was made with {what}; pass another --out", folder.display())
}

/// The settings are written first, so these files without them are someone else's.
fn check_not_foreign(folder: &Path) -> Result<()> {
    let found = [REPLIES, ITEMS, LOSSES].into_iter().find(|name| folder.join(name).exists());
    if let Some(name) = found.filter(|_| !folder.join(MANIFEST).exists()) {
        refuse!("{} has {name} but no {MANIFEST}; pass another --out", folder.display());
    }
    Ok(())
}

fn read_manifest(folder: &Path) -> Result<Option<Manifest>> {
    let path = folder.join(MANIFEST);
    if !path.exists() {
        return Ok(None);
    }
    let unreadable = |cause| {
        format!("{} is not the forge's settings ({cause}); pass another --out", path.display())
    };
    serde_json::from_slice(&fs::read(&path).or_refuse(unreadable)?).or_refuse(unreadable)
}
