//! `corvid submit` on a real Slurm of one node, which the test starts on the loopback address.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Outcome, Sandbox, finish};

/// Only so that a broken test ends.
const PATIENCE: Duration = Duration::from_secs(300);

struct Slurm {
    folder: TempDir,
    daemons: Vec<Child>,
}

impl Slurm {
    fn start() -> Self {
        let mut slurm = Self { folder: tempfile::tempdir().unwrap(), daemons: Vec::new() };
        let folder = slurm.folder.path().to_owned();
        // munged wants its socket within everyone's reach.
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        let (at, user) = (folder.display(), slurm.ask("id -un"));
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [controller, node] = listeners.map(|listener| listener.local_addr().unwrap().port());
        // A requeued job waits until its old credential has expired.
        let configuration = format!(
            "ClusterName=test
            SlurmctldHost=localhost
            SlurmctldPort={controller}
            SlurmdPort={node}
            CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
            AuthInfo=socket={at}/munge.sock,cred_expire=5
            SlurmUser={user}
            SlurmdUser={user}
            SlurmctldPidFile={at}/slurmctld.pid
            SlurmdPidFile={at}/slurmd.pid
            StateSaveLocation={at}/state
            SlurmdSpoolDir={at}/spool
            MailProg=/bin/true
            ProctrackType=proctrack/linuxproc
            SelectType=select/cons_tres
            SelectTypeParameters=CR_CPU
            SchedulerParameters=batch_sched_delay=0,sched_interval=1
            SlurmdParameters=config_overrides
            NodeName=localhost CPUs=2 RealMemory=8000
            PartitionName=main Nodes=ALL Default=YES
            PartitionName=spare Nodes=ALL\n"
        );
        fs::write(folder.join("slurm.conf"), configuration).unwrap();
        ["state", "spool"].iter().for_each(|name| fs::create_dir(folder.join(name)).unwrap());

        slurm.ask(&format!("mungekey -c -k {at}/key"));
        slurm.spawn(&format!(
            "munged -F --key-file {at}/key -S {at}/munge.sock --pid-file {at}/munge.pid --seed-file {at}/seed"
        ));
        slurm.wait_for("munged", || folder.join("munge.sock").exists());
        slurm.spawn("slurmctld -D");
        slurm.spawn("slurmd -D -N localhost");
        let state = || slurm.command("sinfo -h -p main -o %t").output().unwrap().stdout;
        slurm.wait_for("the node", || state() == b"idle\n");
        slurm
    }

    /// Points it at this cluster, and at no other that the machine belongs to.
    fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for (name, _) in std::env::vars() {
            if ["SLURM", "SBATCH", "SQUEUE", "SCANCEL"].iter().any(|start| name.starts_with(start))
            {
                command.env_remove(name);
            }
        }
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        command.env("PATH", path).env("SLURM_CONF", self.folder.path().join("slurm.conf"))
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        self.enter(command.args(words).current_dir(&self.folder));
        command
    }

    fn spawn(&mut self, line: &str) {
        let log = File::options().create(true).append(true).open(self.folder.path().join("log"));
        let daemon = self.command(line).stdout(Stdio::null()).stderr(log.unwrap()).spawn();
        self.daemons.push(daemon.expect("Slurm is installed; see .ci/slurm"));
    }

    #[track_caller]
    fn ask(&self, line: &str) -> String {
        let output = self.command(line).output().expect("Slurm is installed; see .ci/slurm");
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    #[track_caller]
    fn wait_for(&self, what: &str, mut is_there: impl FnMut() -> bool) {
        let start = Instant::now();
        while !is_there() {
            let log = || fs::read_to_string(self.folder.path().join("log")).unwrap();
            assert!(start.elapsed() < PATIENCE, "waited in vain for {what}:\n{}", log());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn submit(&self, command: &mut Command) -> Outcome {
        finish(self.enter(command), b"")
    }

    /// Waits for the sweep's end, and gives the state of its merge job.
    fn ending(&self, submitted: &Outcome) -> String {
        self.wait_for("an empty queue", || {
            std::thread::sleep(Duration::from_millis(200));
            self.ask("squeue -h").is_empty()
        });
        self.ask(&format!("squeue -h -t all -o %T -j {}", job(submitted, "Merge job: ")))
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        if std::thread::panicking() && self.daemons.len() == 3 {
            let _ = self.command("scancel --me").status();
            std::thread::sleep(Duration::from_secs(2));
        }
        // Asked to stop, a daemon takes its helpers along.
        for mut daemon in self.daemons.drain(..).rev() {
            let _ = Command::new("sh").args(["-c", &format!("kill {}", daemon.id())]).status();
            let _ = daemon.wait();
        }
    }
}

fn job(submitted: &Outcome, label: &str) -> String {
    let after = submitted.stdout.split_once(label).unwrap().1;
    after.chars().take_while(char::is_ascii_digit).collect()
}

#[test]
#[ignore = "needs Slurm and munge; see .ci/slurm"]
fn a_sweep_equals_plain_runs_and_resumes_after_a_failed_task() {
    let (sandbox, slurm) = (Sandbox::new(), Slurm::start());
    sandbox.model("other", 1, json!({}));
    let items = "--task digit-matrices,letter-strings --limit 21 --seed 2";
    let (out, comment) = ("it's \"a\"\nsweep", "a \"b\" \\ 'c' #d");
    let submit = |more: &str| {
        let mut command = sandbox.command(&format!(
            "submit --model tiny,other --precision auto,q8_0 --shards 2 {items} \
             --partition spare --time 10 --mem 1G --cpus 1 --max-running 2 {more}"
        ));
        command.args(["--out", out, "--sbatch", &format!("--comment={comment}")]);
        slurm.submit(command.env("SBATCH_PARTITION", "main"))
    };
    submit("--sbatch=--no-such-option").refused(&["no-such-option"]);

    let held = submit("--sbatch=--hold").succeeded();
    let array = job(&held, "Job array: ");
    assert_eq!(slurm.ask(&format!("squeue -h -o %P|%k -j {array}")), format!("spare|{comment}"));
    submit("").refused(&["still in the queue", &array]);
    fs::rename(sandbox.path("tiny"), sandbox.path("away")).unwrap();
    slurm.ask(&format!("scontrol release {array}"));
    assert_eq!(slurm.ending(&held), "FAILED");
    let log = sandbox.read(&format!("{out}/logs/merge.log"));
    assert!(log.contains("tiny-q8_0: shard 1 did not end well; see logs/task-3.log"), "{log}");
    let report = sandbox.read(&format!("{out}/report.html"));
    assert!(report.contains("other") && report.contains("q8_0"));

    fs::rename(sandbox.path("away"), sandbox.path("tiny")).unwrap();
    assert_eq!(slurm.ending(&submit("").succeeded()), "COMPLETED");
    assert!(sandbox.read(&format!("{out}/logs/task-8.log")).contains("kept"));
    for (model, precision) in itertools::iproduct!(["tiny", "other"], ["auto", "q8_0"]) {
        let run = format!("{model}-{precision}");
        let plain = format!("run --model {model} --precision {precision} {items} --out {run}");
        sandbox.corvid(&plain).succeeded();
        for file in ["trials.jsonl", "summary.json"] {
            let merged = sandbox.read(&format!("{out}/runs/{run}/{file}"));
            assert!(merged == sandbox.read(&format!("{run}/{file}")), "{run}/{file} differs");
        }
    }

    // The saved script means the same to sbatch on its own.
    let mut by_hand = slurm.command("sbatch --parsable --hold");
    let id = by_hand.arg(sandbox.path(out).join("array.sh")).output().unwrap().stdout;
    let id = String::from_utf8(id).unwrap();
    assert_eq!(slurm.ask(&format!("squeue -h -o %P|%k -j {id}")), format!("spare|{comment}"));
}

#[test]
#[ignore = "needs Slurm and munge; see .ci/slurm"]
fn a_task_resumes_after_a_requeue_and_after_the_warning_of_its_time_limit() {
    const EPISODES: usize = 640;
    let (sandbox, slurm) = (Sandbox::new(), Slurm::start());
    // Deep, so that the run is far from its end when it is cut off.
    sandbox.model("deep", 0, json!({"num_hidden_layers": 64}));
    let run = format!("--model deep --task digit-matrices --limit {EPISODES}");
    let submitted = slurm.submit(&mut sandbox.command(&format!("submit {run} --out sweep")));
    let submitted = submitted.succeeded();
    let task = format!("{}_1", job(&submitted, "Job array: "));

    let read = |file| fs::read_to_string(sandbox.path(file)).unwrap_or_default();
    let saved = || read("sweep/shards/deep-auto/1-of-1/trials.jsonl").matches('\n').count();
    let kept = || -> Vec<usize> {
        let log = read("sweep/logs/task-1.log");
        log.split("kept ").skip(1).filter_map(|rest| rest.split(' ').next()?.parse().ok()).collect()
    };
    slurm.wait_for("the first trials", || saved() > 0);
    slurm.ask(&format!("scontrol requeue {task}"));
    slurm.wait_for("more trials", || kept().first().is_some_and(|&kept| saved() > kept));
    slurm.ask(&format!("scancel --batch --signal=USR1 {task}"));
    assert_eq!(slurm.ending(&submitted), "COMPLETED", "{}", read("sweep/logs/merge.log"));

    let log = read("sweep/logs/task-1.log");
    println!("{log}");
    assert!(log.contains("requeues itself") && log.matches("shard 1 of 1, as job").count() == 3);
    assert!(matches!(kept()[..], [first, second] if first < second && second < EPISODES));
    sandbox.corvid(&format!("run {run} --out plain")).succeeded();
    assert!(read("sweep/runs/deep-auto/trials.jsonl") == sandbox.read("plain/trials.jsonl"));
}
