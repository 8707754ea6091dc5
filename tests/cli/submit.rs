//! `corvid submit`, with stand-ins for Slurm's programs. `slurm.rs` has the real ones.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use crate::support::{Outcome, Sandbox, finish};

const SUBMIT: &str = "submit --model tiny --task digit-matrices --limit 6 --out sweep";

/// A login node whose Slurm notes each call in `calls`, and runs nothing.
struct Login(Sandbox);

impl Login {
    fn new() -> Self {
        let login = Self(Sandbox::new());
        fs::create_dir(login.0.path("bin")).unwrap();
        fs::write(login.0.path("calls"), "").unwrap();
        login.install("sbatch", "case $* in *merge.sh) echo 42 ;; *) echo 41 ;; esac");
        ["squeue", "scancel", "scontrol"].iter().for_each(|name| login.install(name, ""));
        login
    }

    fn install(&self, name: &str, body: &str) {
        let path = self.0.path("bin").join(name);
        let text = format!("#!/bin/sh\necho {name} \"$@\" >>\"$CALLS\"\n{body}\n");
        // Written by a child: a file that any thread's fork holds open for writing cannot be run.
        let write = Command::new("sh")
            .args(["-c", "printf %s \"$1\" >\"$0\""])
            .arg(&path)
            .arg(text)
            .status();
        assert!(write.unwrap().success());
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn finish(&self, command: &mut Command) -> Outcome {
        let path = format!("{}:{}", self.0.path("bin").display(), std::env::var("PATH").unwrap());
        finish(command.env("PATH", path).env("CALLS", self.0.path("calls")), b"")
    }

    fn corvid(&self, arguments: &str) -> Outcome {
        self.finish(&mut self.0.command(arguments))
    }

    /// As a node would, from another folder.
    fn run(&self, script: &str, task: usize) -> Outcome {
        let mut bash = Command::new("bash");
        bash.arg(self.0.path(script)).current_dir(self.0.path("bin"));
        bash.env("SLURM_ARRAY_JOB_ID", "41").env("SLURM_ARRAY_TASK_ID", task.to_string());
        let piped = std::process::Stdio::piped;
        self.finish(bash.stdin(piped()).stdout(piped()).stderr(piped()))
    }

    /// That of a program, with `word` in it.
    fn call(&self, program: &str, word: &str) -> Option<String> {
        let calls = self.0.read("calls");
        calls.lines().find(|call| call.starts_with(program) && call.contains(word)).map(Into::into)
    }
}

#[test]
fn a_dry_run_prints_the_scripts_and_neither_writes_nor_submits() {
    let login = Login::new();
    let sweep = format!("{SUBMIT} --precision auto,q8_0 --shards 3 --max-running 2");
    let mut command = login.0.command(&format!("{sweep} --dry-run"));
    command.env("HF_TOKEN", "hf_secret").env("OPENAI_API_KEY", "sk_secret");
    let printed = login.finish(&mut command).succeeded().stdout;
    for line in ["--array=1-6%2", "--requeue", "--open-mode=append"] {
        assert!(printed.contains(&format!("\n#SBATCH {line}\n")), "{line}: {printed}");
    }
    assert!(!printed.contains("secret") && !login.0.path("sweep").exists());
    assert_eq!(login.0.read("calls"), "");

    login.corvid(&sweep).succeeded();
    assert_eq!(
        printed,
        ["sweep/array.sh", "sweep/merge.sh"].map(|file| login.0.read(file)).join("\n")
    );

    let mut command = login.0.command("submit --model org/a,org/b --model other/a --dry-run");
    command.env("HF_HUB_OFFLINE", "1").env("HF_HOME", login.0.path("hub"));
    let printed = login.finish(&mut command).succeeded().stdout;
    assert!(printed.contains("--array=1-3\n") && !login.0.path("hub").exists());
    assert_eq!(printed.matches("name=a-auto ").count(), 1, "{printed}");
}

#[test]
fn the_merge_waits_for_any_ending_and_asks_for_no_gpu() {
    let login = Login::new();
    let options = "--partition gpu --account lab --time 4:00:00 --mem 32G --cpus 8 --gpus a100:2 \
        --sbatch=--qos=low --sbatch --mem-per-gpu=1G --merge-sbatch=--partition=short --program bin/squeue";
    let printed = login.corvid(&format!("{SUBMIT} {options}")).succeeded().stdout;
    for word in ["Job array: 41", "Merge job: 42", "tiny-auto", "sweep/report.html"] {
        assert!(printed.contains(word), "{word}: {printed}");
    }
    let (array, merge) = (login.call("sbatch", "array.sh"), login.call("sbatch", "merge.sh"));
    let ending = "--partition=gpu --account=lab --time=4:00:00 --mem=32G --cpus-per-task=8 \
        --gres=gpu:a100:2 --qos=low --mem-per-gpu=1G array.sh";
    assert!(array.as_ref().unwrap().ends_with(ending), "{array:?}");
    let ending =
        "append --account=lab --qos=low --partition=short --dependency=afterany:41 merge.sh";
    assert!(merge.as_ref().unwrap().ends_with(ending), "{merge:?}");
}

#[test]
fn a_wrong_call_is_refused_before_anything_is_queued() {
    let login = Login::new();
    login.0.model("hollow", 0, json!({}));
    fs::remove_file(login.0.path("hollow/model.safetensors")).unwrap();
    let mut cases = vec![
        ("--task digit-matrixes", "no task"),
        ("--precision q9", "q8_0"),
        ("--model ./gone", "no model at"),
        ("--model hollow", "hollow"),
        ("--chat-template gone.jinja", "gone.jinja"),
        ("--device cpu --kernels mmx", "mmx"),
        ("--forced-choice", "n-back"),
        ("--shards 0", "--shards"),
        ("--program gone", "--program"),
        ("--sbatch=-N2", "long form"),
        ("--sbatch=--array=1-2", "--array"),
        ("--sbatch=--export=ALL,HF_TOKEN=x", "environment"),
        ("--merge-sbatch=--clusters=north", "SLURM_CLUSTERS"),
        ("--partition a\u{1b}b", "control character"),
    ];
    if cfg!(not(any(feature = "cuda", feature = "metal"))) {
        cases.extend([("--gpus 1", "--program"), ("--sbatch=--gpus=1", "--program")]);
    }
    for (options, word) in cases {
        login.corvid(&format!("{SUBMIT} {options}")).refused(&[word]);
    }
    finish(login.0.command(SUBMIT).env("PATH", login.0.path("tiny")), b"")
        .refused(&["sbatch", "--dry-run"]);
    assert!(!login.0.path("sweep").exists());

    login.corvid("run --model tiny --task digit-matrices --limit 1 --out sweep").succeeded();
    login.corvid(SUBMIT).refused(&["holds a run"]);
    assert_eq!(login.call("sbatch", ".sh"), None);
}

#[test]
fn a_folder_that_slurm_would_read_as_a_pattern_is_refused() {
    let login = Login::new();
    fs::create_dir(login.0.path("100%j")).unwrap();
    std::os::unix::fs::symlink("100%j", login.0.path("link")).unwrap();
    for out in ["100%j", r"a\b", "link/sweep"] {
        login.corvid(&SUBMIT.replace("sweep", out)).refused(&["pattern", "--out"]);
    }
    assert_eq!(login.call("sbatch", ".sh"), None);
}

#[test]
fn a_sweep_is_queued_whole_and_once() {
    let login = Login::new();
    login.install("sbatch", "case $* in *merge.sh) echo no such QOS >&2; exit 1 ;; esac; echo 41");
    login.corvid(SUBMIT).refused(&["no such QOS", "--merge-sbatch", "41 is cancelled"]);
    assert!(login.call("scancel", "41").is_some());

    login.install("squeue", "printf '41\\n41\\n42\\n'");
    login.corvid(&SUBMIT.replace("sweep", "./bin/../sweep/")).refused(&["`scancel 41 42`"]);
    let calls = login.0.read("calls");
    let asked = Vec::from_iter(calls.lines().filter(|call| call.starts_with("squeue")));
    assert_eq!(asked[0], asked[1]);
}

#[test]
fn names_stay_text_and_options_reach_the_runs() {
    let login = Login::new();
    let odd = "-a b,'c' \"d\" $(touch touched) `touch touched` %j \\ #\r\n#SBATCH --hold\n\u{1b}é";
    let (out, task) = (format!("{odd} out").replace(['%', '\\'], ""), "it's $mine.jsonl");
    login.0.model(odd, 1, json!({}));
    fs::write(login.0.path(task), r#"{"context":"a","choices":["b","c"],"answer":"b"}"#).unwrap();
    let shared = "--task digit-matrices --limit 5 --seed 3 --chat --precision f16 --threads 1";
    let call = |start: &str, out: &str| {
        let mut command = login.0.command(&format!("{start} {shared}"));
        command.args([format!("--model={odd}"), format!("--task={task}"), format!("--out={out}")]);
        login.finish(&mut command).succeeded().stdout
    };
    call("run", "plain");
    let printed = call("submit --shards 2", &out);
    assert!(!printed.contains('\u{1b}'));

    for (script, task) in [("array.sh", 2), ("array.sh", 1), ("merge.sh", 0)] {
        let text = login.0.read(&format!("{out}/{script}"));
        assert!(!text.contains(['\r', '\u{1b}']) && !text.contains("\n#SBATCH --hold"), "{text}");
        login.run(&format!("{out}/{script}"), task).succeeded();
    }
    let run = fs::read_dir(login.0.path(&out).join("runs")).unwrap().next().unwrap().unwrap();
    let merged = fs::read_to_string(run.path().join("trials.jsonl")).unwrap();
    assert_eq!(merged, login.0.read("plain/trials.jsonl"));
    assert!(!login.0.path("touched").exists() && !login.0.path("bin/touched").exists());
}

#[test]
fn a_failed_task_is_named_hides_no_other_run_and_runs_at_the_next_submission() {
    let login = Login::new();
    login.0.model("other", 1, json!({}));
    let sweep = format!("{SUBMIT} --model other --shards 2");
    login.corvid(&sweep).succeeded();
    for task in [1, 3, 4] {
        login.run("sweep/array.sh", task).succeeded();
    }
    let merge = login.run("sweep/merge.sh", 0);
    assert_eq!(merge.code, Some(1));
    assert!(merge.stdout.contains("tiny-auto: shard 2 did not end well; see logs/task-2.log"));
    let report = login.0.read("sweep/report.html");
    assert!(
        report.contains("other") && !login.0.path("sweep/runs/tiny-auto/summary.json").exists()
    );

    login.corvid(&sweep).succeeded();
    let resumed = (1..=4).map(|task| login.run("sweep/array.sh", task).succeeded().stderr);
    assert_eq!(
        Vec::from_iter(resumed.map(|log| log.contains("kept 3"))),
        [true, false, true, true]
    );
    login.run("sweep/merge.sh", 0).succeeded();
    assert_ne!(login.0.read("sweep/report.html"), report);

    // The shards of before still merge, and must not pass for those that were asked for.
    login.corvid(&format!("{sweep} --seed 1")).succeeded();
    login.run("sweep/array.sh", 1).refused(&["seed"]);
    assert_eq!(login.run("sweep/merge.sh", 0).code, Some(1));
}

#[test]
fn near_its_time_limit_a_task_requeues_itself_only_if_it_got_further() {
    let login = Login::new();
    let shard = "sweep/shards/tiny-auto/1-of-1";
    // It warns its script as Slurm would, and ends once that has answered in the log.
    let warn = "kill -USR1 $PPID; until grep -q 'limit is near' log; do sleep 0.01; done; exit 3";
    for (work, requeues) in [("", false), (&*format!("echo >>{shard}/trials.jsonl"), true)] {
        login.install("stand-in", &format!("mkdir -p {shard}; {work}\n{warn}"));
        login.corvid(&format!("{SUBMIT} --program bin/stand-in")).succeeded();
        let logged = "cd ..; exec bash sweep/array.sh >log";
        fs::write(login.0.path("logged.sh"), logged).unwrap();
        assert_eq!(login.run("logged.sh", 1).code, Some(3));
        assert_eq!(login.call("scontrol", "requeue 41_1").is_some(), requeues);
    }
}
