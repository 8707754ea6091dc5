//! Calls Slurm's own programs.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use corvid_diagnostics::{Monitor, refuse};
use itertools::Itertools;

use super::scripts::Script;

pub fn require_sbatch() -> Result<()> {
    if let Err(cause) = Command::new("sbatch").arg("--version").output() {
        refuse!(
            "cannot run sbatch ({cause}); submit from a login node of a Slurm cluster, or pass --dry-run to see the scripts"
        );
    }
    Ok(())
}

/// Queues a script that is saved in `folder`, and returns its job's id.
pub fn sbatch(
    folder: &Path,
    script: &Script,
    after: Option<u64>,
    monitor: &Monitor,
) -> Result<u64> {
    let mut command = Command::new("sbatch");
    // The logs' paths start here.
    command.current_dir(folder).arg("--parsable");
    // The script has these too, but there a variable such as SBATCH_PARTITION would overrule them.
    command.args(&script.options);
    // The merge runs even if a task fails, since the others' results are still wanted.
    command.args(after.map(|job| format!("--dependency=afterany:{job}")));
    let output = command.arg(script.file).output().context("cannot run sbatch")?;

    let remarks = String::from_utf8_lossy(&output.stderr);
    if !remarks.trim().is_empty() {
        monitor.info(remarks.trim_end());
    }
    if !output.status.success() {
        let fix = if after.is_some() { "add --merge-sbatch" } else { "change the Slurm" };
        refuse!("sbatch did not take {}, for the reason above; {fix} options", script.file);
    }
    let printed = String::from_utf8_lossy(&output.stdout);
    job_id(&printed).with_context(|| {
        format!("sbatch printed no job id, but '{}'; see `squeue --me`", printed.trim())
    })
}

/// Reads `ID` or `ID;CLUSTER`, which may follow a site's own greeting.
fn job_id(printed: &str) -> Option<u64> {
    printed.lines().rev().find_map(|line| line.split(';').next()?.trim().parse().ok())
}

/// Returns the ids of this user's jobs of that name that have not ended.
pub fn queued(name: &str) -> Result<Vec<String>> {
    let listed = output_of("squeue", &["--me", "--noheader", "--format=%F", "--name", name])?;
    let ids = listed.lines().filter_map(|line| line.trim().parse::<u64>().ok());
    Ok(ids.sorted().dedup().map(|id| id.to_string()).collect())
}

pub fn scancel(job: u64) -> Result<()> {
    output_of("scancel", &[&job.to_string()]).map(drop)
}

fn output_of(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let remarks = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {}", remarks.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_id_is_found_beside_a_cluster_or_a_greeting() {
        for printed in ["41\n", "41;north\n", "You have used\n7\nhours.\n41\n"] {
            assert_eq!(job_id(printed), Some(41), "{printed}");
        }
        assert_eq!(job_id("Welcome\n"), None);
    }
}
