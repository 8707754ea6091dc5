//! Reads a speed record back.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, refuse};
use serde::Deserialize;

use super::SpeedRecord;

impl SpeedRecord {
    pub const FORMAT_VERSION: u32 = 1;

    /// Tells whether a path that may name a run or a speed record names the latter.
    pub fn is_at(path: &Path) -> bool {
        path.is_file()
    }

    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format_version: Option<u32>,
        }
        let unreadable = |cause: String| {
            format!(
                "{} is not a speed record ({cause}); pass only files that `corvid bench --out` wrote, or only run folders",
                path.display()
            )
        };
        let open = || File::open(path).map(BufReader::new).or_refuse(unreadable);
        let Versioned { format_version } =
            serde_json::from_reader(open()?).or_refuse(unreadable)?;
        if format_version > Some(Self::FORMAT_VERSION) {
            refuse!("{} has a format that is newer than this Corvid; upgrade it", path.display());
        }
        let record: Self = serde_json::from_reader(open()?).or_refuse(unreadable)?;
        let is_timed =
            |samples: &[f64]| !samples.is_empty() && samples.iter().all(|&own| own > 0.0);
        if record.speeds().next().is_none()
            || !record.speeds().all(|(_, speed)| is_timed(&speed.spread.samples))
        {
            refuse!("{}", unreadable("it lacks a test's speeds".into()));
        }
        Ok(record)
    }
}
