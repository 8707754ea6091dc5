//! Options that the user passes on to `sbatch`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The sweep's two jobs depend on how these are set.
const RESERVED: [&str; 12] = [
    "array",
    "chdir",
    "error",
    "job-name",
    "open-mode",
    "output",
    "parsable",
    "quiet",
    "signal",
    "test-only",
    "wait",
    "wrap",
];

/// Besides any with `gpu` in its name, these say what a task needs and not where it may run.
const FOR_TASKS_ONLY: [&str; 14] = [
    "cpus-per-task",
    "dependency",
    "exclusive",
    "gres",
    "gres-flags",
    "hold",
    "mem",
    "mem-per-cpu",
    "mincpus",
    "time",
    "time-min",
    "tmp",
    "tres-bind",
    "tres-per-task",
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SbatchOption {
    name: String,
    value: Option<String>,
}

impl SbatchOption {
    pub fn new(name: &str, value: Option<&str>) -> Result<Self, String> {
        if value.is_some_and(|value| value.contains(char::is_control)) {
            return Err(format!("a script cannot hold a control character in --{name}; remove it"));
        }
        Ok(Self { name: name.into(), value: value.map(String::from) })
    }

    /// Tells whether the job that merges should have it too, as it should an account or a reservation.
    pub fn suits_the_merge(&self) -> bool {
        !self.name.contains("gpu") && !FOR_TASKS_ONLY.contains(&&*self.name)
    }

    pub fn asks_for_gpus(&self) -> bool {
        let value = self.value.as_deref().unwrap_or_default();
        let is_gres = self.name == "gres" && value.contains("gpu");
        (is_gres || self.name.starts_with("gpus")) && value.rsplit(':').next() != Some("0")
    }

    pub fn has_name_of(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl FromStr for SbatchOption {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').map_or((text, None), |(n, v)| (n, Some(v)));
        let is_name = |name: &&str| {
            name.starts_with(|c: char| c.is_ascii_lowercase())
                && name.chars().all(|c| c.is_ascii_lowercase() || c == '-')
        };
        let Some(name) = name.strip_prefix("--").filter(is_name) else {
            return Err("pass one option in its long form, such as --sbatch=--qos=high".into());
        };
        if RESERVED.contains(&name) {
            Err(format!("the sweep decides --{name} itself; leave it out"))
        } else if name.starts_with("cluster") && name != "cluster-constraint" {
            Err("set SLURM_CLUSTERS instead, so that squeue and scancel go there too".into())
        } else if "export".starts_with(name) && value.is_some_and(|value| value.contains('=')) {
            Err("a variable's value may be a secret, and the script is saved; set it in your environment, which the jobs inherit".into())
        } else {
            Self::new(name, value)
        }
    }
}

impl fmt::Display for SbatchOption {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "--{}", self.name)?;
        self.value.iter().try_for_each(|value| write!(formatter, "={value}"))
    }
}
