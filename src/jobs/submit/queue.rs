//! Queues a sweep's two jobs.

use std::fs;
use std::io::Write;

use anyhow::{Context, Result};
use corvid_diagnostics::{Monitor, refuse};

use super::client;
use super::scripts::Script;
use super::sweep::{FINISHED, LOGS, Sweep};
use crate::records::storage::{lock, replace};

pub struct JobIds {
    pub array: u64,
    pub merge: u64,
}

impl Sweep {
    /// Queues both jobs, or neither.
    pub fn queue(&self, monitor: &Monitor) -> Result<JobIds> {
        let _lock = lock(&self.folder)?;
        self.refuse_if_queued(monitor)?;
        let [array, merge] = self.scripts()?;
        self.prepare_folder([&array, &merge])?;

        let array = client::sbatch(&self.folder, &array, None, monitor)?;
        let merge =
            client::sbatch(&self.folder, &merge, Some(array), monitor).inspect_err(|_| {
                match client::scancel(array) {
                    Ok(()) => monitor.info(format!(
                        "the job array {array} is cancelled, since nothing would merge it"
                    )),
                    Err(cause) => monitor.warn(format!("{cause:#}; run `scancel {array}`")),
                }
            })?;
        Ok(JobIds { array, merge })
    }

    /// A folder's lock may not reach from one node to another.
    fn refuse_if_queued(&self, monitor: &Monitor) -> Result<()> {
        match client::queued(&self.job_name) {
            Ok(jobs) if jobs.is_empty() => {}
            Ok(jobs) => refuse!(
                "the sweep in {} is still in the queue; wait for it, or stop it with `scancel {}`",
                self.folder.display(),
                jobs.join(" ")
            ),
            Err(cause) => {
                monitor.warn(format!("cannot tell if this sweep is queued already ({cause:#})"))
            }
        }
        Ok(())
    }

    fn prepare_folder(&self, scripts: [&Script; 2]) -> Result<()> {
        let finished = self.folder.join(FINISHED);
        let cleared = if finished.exists() { fs::remove_dir_all(&finished) } else { Ok(()) };
        cleared
            .and_then(|()| fs::create_dir(&finished))
            .and_then(|()| fs::create_dir_all(self.folder.join(LOGS)))
            .with_context(|| format!("cannot write to {}", self.folder.display()))?;
        scripts.into_iter().try_for_each(|Script { file, text, .. }| {
            replace(&self.folder.join(file), |out| out.write_all(text.as_bytes()))
        })
    }
}
