use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use corvid_models::fixtures;
use serde_json::Value;
use tempfile::TempDir;

/// A scratch folder to run in, with a tiny model at `tiny`.
pub struct Sandbox(TempDir);

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self::empty();
        sandbox.model("tiny", 0, serde_json::json!({}));
        sandbox
    }

    /// Returns one without the model.
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn model(&self, name: &str, seed: u64, changes: Value) {
        fixtures::write_llama(&self.path(name), seed, changes).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub fn edit_json(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut value = self.json(name);
        edit(&mut value);
        std::fs::write(self.path(name), value.to_string()).unwrap();
    }

    /// Sets the last value of a tensor of `tiny`.
    pub fn set_weight(&self, tensor: &str, value: f32) {
        let path = self.path("tiny/model.safetensors");
        let mut bytes = std::fs::read(&path).unwrap();
        let start = 8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
        let header: Value = serde_json::from_slice(&bytes[8..start]).unwrap();
        let end = start + number(&header[tensor]["data_offsets"][1]) as usize;
        bytes[end - 4..end].copy_from_slice(&value.to_le_bytes());
        std::fs::write(path, bytes).unwrap();
    }

    /// The two run folders hold the same trials and summary, byte for byte.
    #[track_caller]
    pub fn assert_same_results(&self, run: &str, other: &str) {
        for file in ["trials.jsonl", "summary.json"] {
            let [own, others] = [run, other].map(|run| self.read(&format!("{run}/{file}")));
            assert!(own == others, "{file} differs between {run} and {other}");
        }
    }

    pub fn command(&self, arguments: &str) -> Command {
        self.prepare(Command::new(env!("CARGO_BIN_EXE_corvid")), arguments)
    }

    /// The program, started by a shell once that has run `setup`.
    pub fn shell(&self, setup: &str, arguments: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"{setup}; exec "$0" "$@""#), env!("CARGO_BIN_EXE_corvid")]);
        self.prepare(shell, arguments)
    }

    fn prepare(&self, mut command: Command, arguments: &str) -> Command {
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command.env("CORVID_CACHE", self.path("cache"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn corvid(&self, arguments: &str) -> Outcome {
        self.feed(arguments, "")
    }

    pub fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Outcome {
        finish(&mut self.command(arguments), input.as_ref())
    }

    /// The replies to `requests`, all of which must succeed.
    #[track_caller]
    pub fn score(&self, options: &str, requests: &[Value]) -> Vec<Value> {
        self.feed(&format!("score - {options}"), to_lines(requests)).succeeded().lines()
    }
}

pub fn finish(command: &mut Command, input: &[u8]) -> Outcome {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        // The program may refuse the call before it reads.
        scope.spawn(move || stdin.write_all(input).ok());
        child.wait_with_output().unwrap()
    });
    Outcome {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Outcome {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    /// Exit status 2, with an error that holds each of `words`.
    #[track_caller]
    pub fn refused(self, words: &[&str]) -> Self {
        assert_eq!(self.code, Some(2), "expected {words:?}, got: {}", self.stderr);
        assert!(
            words.iter().all(|word| self.stderr.contains(word)),
            "expected {words:?}, got: {}",
            self.stderr
        );
        self
    }

    /// Standard output with single spaces, wherever its lines were broken.
    pub fn words(&self) -> String {
        Vec::from_iter(self.stdout.split_whitespace()).join(" ")
    }

    pub fn lines(&self) -> Vec<Value> {
        from_lines(&self.stdout)
    }
}

pub fn to_lines(values: &[Value]) -> String {
    values.iter().map(|value| format!("{value}\n")).collect()
}

pub fn from_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn workload(name: &str) -> Vec<Value> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/workloads").join(name);
    from_lines(&std::fs::read_to_string(path).unwrap())
}

/// A folder that a marked test needs.
pub fn folder_from(variable: &str) -> PathBuf {
    std::env::var_os(variable)
        .unwrap_or_else(|| panic!("set {variable}; see docs/testing.md"))
        .into()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// The mean distance between two sets of replies, in nats a choice.
pub fn drift(replies: &[Value], others: &[Value]) -> f64 {
    let logprobs = |replies: &[Value]| {
        Vec::from_iter(
            replies
                .iter()
                .flat_map(|reply| list(&reply["choices"]))
                .map(|choice| number(&choice["logprob"])),
        )
    };
    let (a, b) = (logprobs(replies), logprobs(others));
    assert_eq!(a.len(), b.len());
    a.iter().zip(&b).map(|(a, b)| (a - b).abs()).sum::<f64>() / a.len() as f64
}
