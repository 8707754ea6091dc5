//! A loaded model.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use corvid::Task;
use pyo3::prelude::*;

use crate::error::exception;
use crate::link::{Link, WorkerCommand};
use crate::request::{Prompt, Reply, Request};
use crate::settings::Settings;

/// The mutex only lets Python's threads share it. PyO3 gives it to one call at a time.
#[pyclass(module = "corvid._native")]
pub struct Model(Mutex<(corvid::Model, Link)>);

#[pymethods]
impl Model {
    #[new]
    fn new(
        name: &str,
        settings: Settings,
        worker: WorkerCommand,
        listener: &Bound<PyAny>,
    ) -> PyResult<Self> {
        let mut link = Link::new();
        let options = settings.options(link.options(worker))?;
        settings.check_all_used()?;
        let model = link.wait_for(listener, || corvid::Model::load_with(name, &options))?;
        Ok(Self(Mutex::new((model, link))))
    }

    fn label(&mut self) -> String {
        self.parts().0.label()
    }

    fn answer(&mut self, requests: Vec<Request>, listener: &Bound<PyAny>) -> PyResult<Vec<Reply>> {
        let ((model, link), requests) = (self.parts(), requests.into_iter().map(|own| own.0));
        let replies = link.wait_for(listener, || model.answer(requests))?;
        Ok(replies.iter().map(Reply::of).collect())
    }

    /// Returns the folder, the text and the JSON.
    fn run(
        &mut self,
        tasks: Vec<String>,
        out: Option<PathBuf>,
        settings: Settings,
        listener: &Bound<PyAny>,
    ) -> PyResult<(PathBuf, String, String)> {
        let ((model, link), tasks) = (self.parts(), settings.task(Task::several(tasks))?);
        settings.check_all_used()?;
        let run = link.wait_for(listener, move || model.run_all(&tasks, out.as_deref()))?;
        Ok((run.folder().into(), run.to_string(), run.json()))
    }

    fn chat_template(&mut self) -> PyResult<String> {
        self.parts().0.chat_template().map(String::from).map_err(exception)
    }

    fn render(&mut self, prompt: Prompt, listener: &Bound<PyAny>) -> PyResult<String> {
        let (model, link) = self.parts();
        let model = &mut *model;
        link.wait_for(listener, move || model.render(&prompt.0))
    }
}

impl Model {
    fn parts(&mut self) -> &mut (corvid::Model, Link) {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}
