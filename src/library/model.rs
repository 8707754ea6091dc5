//! A model that is ready to answer, and what can be done with it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use corvid_diagnostics::{Monitor, OrRefuse, Unit, refuse};
use corvid_models::ChatFormat;
use corvid_tasks::{self as tasks, Context, Failure};

use super::{Error, Options, Prompt, Reply, Request, Run, Scores, Task};
use crate::backends::{FixedWorkload, ModelHandle, prefix_order, take_traces};
use crate::context::JobContext;
use crate::jobs::finished::FinishedRun;
use crate::jobs::items::SelectedTask;
use crate::jobs::run::{default_folder, manifest_for, run_into};
use crate::records::run::Shard;

/// A local model with its weights loaded, or a served one.
///
/// Progress and notices go to standard error, unless its [`Options`] name a callback.
pub struct Model {
    handle: ModelHandle,
    /// Each call makes a context of its own, since a monitor gives a warning only once.
    options: Options,
}

impl Model {
    /// Loads a hub id, a folder or a `.gguf` file.
    pub fn load(name: &str) -> Result<Self, Error> {
        Self::load_with(name, &Options::default())
    }

    /// Loads a model at another precision or on another device, or connects to a served one.
    pub fn load_with(name: &str, options: &Options) -> Result<Self, Error> {
        let handle = options.model(name).and_then(|spec| spec.open(&options.context()));
        Ok(Self { handle: handle.map_err(Error)?, options: options.clone() })
    }

    /// Returns its name with its precision, as a heading has it.
    pub fn label(&self) -> String {
        self.handle.label()
    }

    /// Returns the replies, in order. Pass many requests at once: what they share is computed once.
    pub fn answer(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Vec<Reply>, Error> {
        let (requests, monitor) = (Vec::from_iter(requests), self.options.context().monitor);
        let whole = requests.iter().map(|request| request.inner.clone());
        let mut replies = self.ask(whole, &monitor).map_err(Error)?;
        let too_long = Vec::from_iter((0..requests.len()).filter(|&place| {
            requests[place].may_truncate && matches!(replies[place].0, Err(Failure::TooLong(_)))
        }));
        if too_long.is_empty() {
            return Ok(replies);
        }
        monitor.warn(format!(
            "{} of {} prompts do not fit the model's context, so their starts are cut; shorten them, or use fewer examples",
            too_long.len(),
            requests.len()
        ));
        let cut = |&place: &usize| tasks::Request::Truncated(requests[place].inner.clone().into());
        let second = self.ask(too_long.iter().map(cut), &monitor).map_err(Error)?;
        too_long.into_iter().zip(second).for_each(|(place, reply)| replies[place] = reply);
        Ok(replies)
    }

    fn ask(
        &mut self,
        requests: impl Iterator<Item = tasks::Request>,
        monitor: &Monitor,
    ) -> Result<Vec<Reply>> {
        let turns = requests
            .enumerate()
            .map(|(place, request)| (prefix_order::prompt_of([&request]), (place, vec![request])));
        let (places, turns): (Vec<_>, Vec<_>) =
            prefix_order::grouped(turns.collect()).into_iter().unzip();
        let meter = monitor.stage("answering", Unit::Requests, 0, places.len() as u64);
        let mut replies = vec![None; places.len()];
        let keep = |id: usize, mut answers| {
            let trace = take_traces(&mut answers).pop();
            replies[places[id]] = answers.pop().map(|answer| Reply(answer, trace));
            Ok(())
        };
        self.handle.answer(&mut FixedWorkload::new(turns.into_iter(), meter, keep))?;
        Ok(replies.into_iter().map(|reply| reply.expect("every turn is answered")).collect())
    }

    /// Runs the task into a run folder. As with `corvid run`, the same call again resumes it.
    pub fn run(&mut self, task: &Task, folder: impl AsRef<Path>) -> Result<Scores, Error> {
        let context = &self.options.context();
        let mut run = || {
            let selected = task.select(context)?;
            if selected.len() != 1 {
                refuse!("that is several tasks; run each by its own name, or use Model::run_all");
            }
            self.run_selected(task, selected, Some(folder.as_ref()), context)
        };
        run().map(|run| Scores::of(run.tasks().pop())).map_err(Error)
    }

    /// Runs a group such as `standard`, or [several](Task::several) tasks. Without a folder, it
    /// takes the one under `runs/` that `corvid run` would. Failed requests bring a warning.
    pub fn run_all(&mut self, tasks: &Task, folder: Option<&Path>) -> Result<Run, Error> {
        let context = &self.options.context();
        let selected = tasks.select(context).map_err(Error)?;
        let run = self.run_selected(tasks, selected, folder, context).map_err(Error)?;
        run.check_no_failures().unwrap_or_else(|failures| context.monitor.warn(failures));
        Ok(Run::of(&run))
    }

    fn run_selected(
        &mut self,
        task: &Task,
        selected: Vec<SelectedTask>,
        folder: Option<&Path>,
        context: &JobContext,
    ) -> Result<FinishedRun> {
        let (handle, items) = (&mut self.handle, task.spec_with_source()?);
        SelectedTask::check_thinking(&selected, handle.thinking(), &context.monitor)?;
        let folder =
            folder.map_or_else(|| default_folder(handle, &items, Shard::WHOLE), PathBuf::from);
        let manifest = manifest_for(handle, &selected, items.options.seed)?;
        let answered = run_into(handle, &folder, selected, manifest, context)?;
        answered.tell_of_surplus(&context.monitor);
        answered.finish()
    }

    /// Returns the source of a local model's chat template.
    pub fn chat_template(&self) -> Result<&str, Error> {
        self.chat().map(ChatFormat::source).map_err(Error)
    }

    /// Returns the text that a local model continues for this prompt, with thinking off. If a chat
    /// ends with the assistant's message, that message is left open.
    pub fn render(&self, prompt: &Prompt) -> Result<String, Error> {
        let messages = match &prompt.0 {
            Context::Text(text) => return Ok(text.clone()),
            Context::Chat(messages) => messages,
        };
        let mut turns = Vec::from_iter(messages.iter().map(|own| (&*own.role, &*own.content)));
        let begun = turns.pop_if(|(role, _)| *role == "assistant");
        let prompt = self.chat().and_then(|chat| chat.render(&turns).or_refuse(|cause| cause));
        let prompt = prompt.map_err(Error)?;
        Ok(match begun {
            Some((_, text)) => format!("{}{}{text}", prompt.text, prompt.reply_opening),
            None => prompt.for_generation().text,
        })
    }

    fn chat(&self) -> Result<&ChatFormat> {
        let Some(local) = self.handle.local() else {
            refuse!("a server keeps its chat template to itself; load the model locally");
        };
        Ok(&local.model.chat)
    }
}
