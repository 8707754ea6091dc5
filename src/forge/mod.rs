//! Putting the forge's jobs to models, and keeping their replies.

mod folder;

use anyhow::Result;
use corvid_tasks::Request;
use corvid_tasks::forge::Call;

pub use self::folder::{ForgeFolder, Member, Settings};
use crate::answerer::Answerer;
use crate::engine::INTAKE;
use crate::run::Progress;

/// Logs each reply as it comes.
pub fn work(
    answerer: &mut dyn Answerer,
    jobs: &[(Call, Request)],
    folder: &mut ForgeFolder,
) -> Result<()> {
    let mut progress = Progress::new(jobs.len(), 0, "requests")?;
    let mut turns = jobs.iter().map(|(_, request)| vec![request.clone()]).enumerate();
    loop {
        if answerer.has_room() && turns.len() > 0 {
            answerer.submit(turns.by_ref().take(INTAKE).collect());
        } else if answerer.is_idle() {
            return Ok(());
        } else {
            for (ticket, answers) in answerer.step()? {
                let (job, request) = &jobs[ticket];
                answers.into_iter().try_for_each(|answer| folder.log(*job, request, answer))?;
                progress.finish_one();
            }
            progress.show(answerer.usage().tokens_computed);
        }
    }
}
