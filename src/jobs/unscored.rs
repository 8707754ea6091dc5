//! Puts back the episodes that an earlier launch could not score, once the server can.

use anyhow::Result;
use corvid_diagnostics::Cancelled;

use super::items::SelectedTask;
use crate::backends::served::Server;
use crate::records::run::{EpisodeKey, RunFolder, SavedEpisodes};

/// Takes them out of the folder and of `saved`, if the `tasks` ask for them.
pub fn reopen(
    server: &Server,
    tasks: &[SelectedTask],
    folder: &mut RunFolder,
    saved: &mut SavedEpisodes,
) -> Result<()> {
    let is_asked = |key: &EpisodeKey| {
        tasks.iter().any(|task| task.name == key.task && key.episode < task.record.limit)
    };
    let mut reopened = Vec::new();
    for (key, kind) in folder.unscored()?.into_iter().filter(|(key, _)| is_asked(key)) {
        match server.scores(kind) {
            Ok(scores) => reopened.extend(scores.then_some(key)),
            Err(error) if error.is::<Cancelled>() => return Err(error),
            // A folder with nothing else to ask is still of use without its server.
            Err(error) => {
                server.monitor().info(format!("some choices stay unscored: {error:#}"));
                break;
            }
        }
    }
    if !reopened.is_empty() {
        let count = reopened.len();
        server
            .monitor()
            .info(format!("the server now scores choices, so {count} episodes run again"));
        folder.forget(&reopened)?;
    }
    reopened.iter().for_each(|key| _ = saved.remove(key));
    Ok(())
}
