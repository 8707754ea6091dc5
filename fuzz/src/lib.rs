//! What the targets share. An error is a right answer to bad input; a panic, a hang or a large
//! allocation is a finding.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::{env, fs, process};

use corvid_models::{TextStream, Tokenizer};
use corvid_tasks::fuzzing::{Files, pack, zip};
use corvid_tasks::{
    AnalysisInput, Ending, Execution, Options, Published, Setup, Source, Task, TaskSummary, Trial,
};

/// Writes to a folder of this process's own.
pub fn file(name: &str, bytes: &[u8]) -> PathBuf {
    let path = scratch().join(name);
    fs::create_dir_all(scratch()).and_then(|()| fs::write(&path, bytes)).unwrap();
    path
}

pub fn scratch() -> PathBuf {
    env::temp_dir().join(format!("corvid-fuzz-{}", process::id()))
}

/// A changed byte would only ever break an archive's checksum, so an input may spell one out: `ZIP`
/// or `TAR`, and for each member [`MEMBER`], a line with its name, and its content.
pub fn packed(input: &[u8]) -> Vec<u8> {
    match input.split_first_chunk() {
        Some((b"ZIP", rest)) => zip(&members(rest)).unwrap_or_default(),
        Some((b"TAR", rest)) => pack(&members(rest)).unwrap_or_default(),
        _ => input.into(),
    }
}

/// A byte that neither UTF-8 nor the seeds' arrays hold.
const MEMBER: u8 = 0xf5;

fn members(input: &[u8]) -> Files {
    let members = input.split(|&byte| byte == MEMBER).filter_map(|member| {
        let end = member.iter().position(|&byte| byte == b'\n')?;
        Some((String::from_utf8_lossy(&member[..end]).into(), member[end + 1..].into()))
    });
    members.collect()
}

/// Fetches nothing, and its Python only echoes.
pub fn setup(source: Source) -> Setup<'static> {
    static EMPTY: LazyLock<Published> = LazyLock::new(|| {
        Published::new(scratch(), Box::new(|_| Err(std::io::Error::other("offline").into())))
    });
    let python = |cells: &[String]| {
        Ok(Execution {
            output: cells.last().cloned().unwrap_or_default(),
            ending: Ending::Finished,
        })
    };
    let (options, python, notify) = (Options::default(), Arc::new(python), Arc::new(drop));
    Setup {
        seed: 0,
        source,
        options,
        materials: None,
        published: &EMPTY,
        datasets: std::sync::Arc::new(|id, _| Err(std::io::Error::other(id.to_owned()).into())),
        python,
        notify,
    }
}

pub fn sum_up(task: &dyn Task, setup: &Setup, trials: Vec<Trial>) {
    let run = [(task.info().name, trials.clone())].into();
    let input = AnalysisInput { source: setup.source, trials: &trials, run: &run };
    TaskSummary::new(task, &setup.options, &input);
}

/// A vocabulary that loads must also be safe to use.
pub fn exercise(tokenizer: &Tokenizer) {
    const CONTEXT: &str = "<s>the  café <|user|> 12\n";
    if let Ok(scored) = tokenizer.continuation(CONTEXT, " [語]") {
        assert!((1..scored.tokens.len()).contains(&scored.first_scored));
    }
    if let (Ok(ids), Ok(mut stream)) = (tokenizer.prompt(CONTEXT), TextStream::new(tokenizer)) {
        for id in ids.into_iter().take(8).chain([3, u32::MAX]) {
            let _ = stream.push(tokenizer, id);
        }
    }
}
