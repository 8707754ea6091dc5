//! A loaded model, and what can be done with it.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;
use corvid_diagnostics::OrRefuse;

use super::{Error, Reply, Request, Scores, Task};
use crate::answerer::Answerer;
use crate::cli::{Effort, Loading, Respondent};
use crate::engine::INTAKE;
use crate::run::Shard;

/// How to load a model. Each setting takes what the program's flag of that name does.
#[derive(Debug, Clone)]
#[must_use]
pub struct Options {
    precision: String,
    device: String,
    threads: Option<NonZeroUsize>,
}

impl Default for Options {
    fn default() -> Self {
        Self { precision: "auto".into(), device: "auto".into(), threads: None }
    }
}

impl Options {
    /// Such as `bf16` or `q4_k_m`. The default is the checkpoint's own.
    pub fn precision(self, precision: &str) -> Self {
        Self { precision: precision.into(), ..self }
    }

    /// Such as `cpu` or `cuda:0,cuda:1`. The default is a GPU if there is one.
    pub fn device(self, device: &str) -> Self {
        Self { device: device.into(), ..self }
    }

    /// The default, and 0, is the physical cores.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: NonZeroUsize::new(threads), ..self }
    }

    fn load(&self, name: &str) -> Result<Respondent> {
        let precision = self.precision.parse().or_refuse(|cause| cause.to_string())?;
        let effort = Effort { threads: self.threads.map(usize::from), batch_tokens: None };
        let runner = Loading::on(&self.device).of(name, precision, effort).load()?;
        Ok(Respondent::Local { name: name.into(), runner: Box::new(runner) })
    }
}

/// A model with its weights loaded. Progress and notices go to standard error.
pub struct Model(Respondent);

impl Model {
    /// Takes a hub id, a folder or a `.gguf` file.
    pub fn load(name: &str) -> Result<Self, Error> {
        Self::load_with(name, &Options::default())
    }

    /// The same, at another precision or on another device.
    pub fn load_with(name: &str, options: &Options) -> Result<Self, Error> {
        options.load(name).map(Self).map_err(Error)
    }

    /// The replies, in order. Pass many requests at once: what they share is computed once.
    pub fn answer(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Vec<Reply>, Error> {
        let answered = self.0.ask(|answerer| answer_in_order(answerer, requests));
        answered.map(|(replies, _)| replies).map_err(Error)
    }

    /// Runs the task into a run folder. As with `corvid run`, the same call again resumes it.
    pub fn run(&mut self, task: &Task, folder: impl AsRef<Path>) -> Result<Scores, Error> {
        let mut run = || {
            let assignments = vec![task.assignment()?];
            self.0.run_into(folder.as_ref(), assignments, 0, Shard::WHOLE)?.sum_up()
        };
        run().map(|summary| task.scores_in(&summary)).map_err(Error)
    }
}

fn answer_in_order(
    answerer: &mut dyn Answerer,
    requests: impl IntoIterator<Item = Request>,
) -> Result<Vec<Reply>> {
    let mut turns = requests.into_iter().map(|request| vec![request.0]).enumerate().peekable();
    let mut answered = Vec::new();
    while turns.peek().is_some() || !answerer.is_idle() {
        while turns.peek().is_some() && answerer.has_room() {
            answerer.submit(turns.by_ref().take(INTAKE).collect());
        }
        answered.extend(answerer.step()?);
    }
    answered.sort_by_key(|(ticket, _)| *ticket);
    Ok(answered.into_iter().flat_map(|(_, answers)| answers).map(Reply).collect())
}
