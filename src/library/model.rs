//! A model that is ready to answer, and what can be done with it.

use std::path::Path;

use corvid_diagnostics::Unit;

use super::{Error, Options, Reply, Request, Scores, Task};
use crate::backends::{FixedWorkload, ModelHandle, take_traces};
use crate::context::JobContext;
use crate::jobs::items::SelectedTask;
use crate::jobs::run::{manifest_for, run_into};

/// A local model with its weights loaded, or a served one.
///
/// Progress and notices go to standard error, unless its [`Options`] name a callback.
pub struct Model {
    handle: ModelHandle,
    context: JobContext,
}

impl Model {
    /// Loads a hub id, a folder or a `.gguf` file.
    pub fn load(name: &str) -> Result<Self, Error> {
        Self::load_with(name, &Options::default())
    }

    /// Loads a model at another precision or on another device, or connects to a served one.
    pub fn load_with(name: &str, options: &Options) -> Result<Self, Error> {
        let context = options.context();
        let handle = options.model(name).and_then(|spec| spec.open(&context)).map_err(Error)?;
        Ok(Self { handle, context })
    }

    /// Returns the replies, in order. Pass many requests at once: what they share is computed once.
    pub fn answer(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Vec<Reply>, Error> {
        let turns = requests.into_iter().map(|request| vec![request.0]);
        let (count, mut answered) = (turns.size_hint().0 as u64, Vec::new());
        let meter = self.context.monitor.stage("answering", Unit::Requests, 0, count);
        let keep = |id, answers| {
            answered.push((id, answers));
            Ok(())
        };
        self.handle.answer(&mut FixedWorkload::new(turns, meter, keep)).map_err(Error)?;
        answered.sort_by_key(|(id, _)| *id);
        let replies = answered.into_iter().filter_map(|(_, mut answers)| {
            let trace = take_traces(&mut answers).pop();
            Some(Reply(answers.pop()?, trace))
        });
        Ok(replies.collect())
    }

    /// Runs the task into a run folder. As with `corvid run`, the same call again resumes it.
    pub fn run(&mut self, task: &Task, folder: impl AsRef<Path>) -> Result<Scores, Error> {
        let (handle, context) = (&mut self.handle, &self.context.for_part());
        let mut run = || {
            let tasks = vec![task.select(context)?];
            SelectedTask::check_thinking(&tasks, handle.thinking(), &context.monitor)?;
            let manifest = manifest_for(handle, &tasks, task.seed_of_items())?;
            let answered = run_into(handle, folder.as_ref(), tasks, manifest, context)?;
            answered.tell_of_surplus(&context.monitor);
            answered.finish()
        };
        run().map(|run| Scores::of(run.tasks().pop())).map_err(Error)
    }
}
