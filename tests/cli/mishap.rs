//! What can befall a long command: a signal, a file that changes, or a full disk.
#![cfg(unix)]

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::support::{Outcome, Sandbox, finish};

/// Ctrl-C reaches a command's workers too, and the other two reach only the command.
pub const SIGNALS: [&str; 3] = ["KILL", "INT", "TERM"];

/// Sends the signal `delay` after `is_due` first holds, unless the command ends before. Returns once
/// every process that it started has ended, since they all hold its standard error.
pub fn signal_when(
    sandbox: &Sandbox,
    arguments: &str,
    (signal, delay): (&str, Duration),
    is_due: impl Fn() -> bool,
) -> Outcome {
    let mut child = sandbox.command(arguments).process_group(0).spawn().unwrap();
    while !is_due() && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(1));
    }
    std::thread::sleep(delay);
    if child.try_wait().unwrap().is_none() {
        let target = format!("{}{}", if signal == "INT" { "-" } else { "" }, child.id());
        send(signal, &target);
    }
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|own| String::from_utf8_lossy(&own).into());
    Outcome { code: output.status.code(), stdout, stderr }
}

/// Stops the command and its workers once it has said the `words`, and goes on after the `change`.
pub fn paused_at(
    sandbox: &Sandbox,
    arguments: &str,
    words: &str,
    change: impl FnOnce(),
) -> Outcome {
    let mut child = sandbox.command(arguments).process_group(0).spawn().unwrap();
    let (mut said, mut stderr) = (BufReader::new(child.stderr.take().unwrap()), String::new());
    while !stderr.contains(words) {
        assert!(said.read_line(&mut stderr).unwrap() > 0, "{stderr}");
    }
    send("STOP", &format!("-{}", child.id()));
    change();
    send("CONT", &format!("-{}", child.id()));
    said.read_to_string(&mut stderr).unwrap();
    Outcome { code: child.wait().unwrap().code(), stdout: String::new(), stderr }
}

fn send(signal: &str, target: &str) {
    Command::new("sh").args(["-c", r#"kill -s "$0" -- "$1""#, signal, target]).status().unwrap();
}

/// No file may grow beyond so many blocks of 512 bytes. A write is cut short there, as on a full disk.
pub fn with_room_for(sandbox: &Sandbox, blocks: usize, arguments: &str) -> Outcome {
    finish(&mut sandbox.shell(&format!("trap '' XFSZ; ulimit -f {blocks}"), arguments), b"")
}

/// Every file under a folder, which may be changing.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

pub fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    files_under(folder).into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}
