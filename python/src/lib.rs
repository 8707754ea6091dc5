//! `corvid._native`: Corvid's library, as the Python package calls it.

mod error;
mod link;
mod model;
mod request;
mod settings;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use corvid::{Bench, Compare, Task};
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::error::{BadInput, Error};
    use crate::link::{Link, WorkerCommand};
    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::request::Request;
    use crate::settings::Settings;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn main(py: Python, arguments: Vec<OsString>, worker: WorkerCommand) -> u8 {
        let command = [vec![worker.0], worker.1].concat();
        py.detach(|| corvid::main_with(arguments, command))
    }

    /// Compares the models on the tasks, or else the run folders. Returns the folder, text and JSON.
    #[pyfunction]
    fn compare(
        sides: Vec<PathBuf>,
        tasks: Option<Vec<String>>,
        out: Option<PathBuf>,
        settings: Settings,
        worker: WorkerCommand,
        listener: &Bound<PyAny>,
    ) -> PyResult<(PathBuf, String, String)> {
        let mut link = Link::new();
        let mut options = link.options(worker);
        let compare = if let Some(tasks) = tasks {
            options = settings.options(options)?;
            let models = sides.iter().map(|side| side.to_string_lossy());
            Compare::models(models, settings.task(Task::several(tasks))?)
        } else {
            Compare::runs(sides)
        };
        let compare = settings.compare(compare)?;
        settings.check_all_used()?;
        let found = link.wait_for(listener, move || compare.run_in(out.as_deref(), &options))?;
        Ok((found.folder().into(), found.to_string(), found.json()))
    }

    /// Returns the text and the JSON.
    #[pyfunction]
    fn bench(
        model: &str,
        settings: Settings,
        worker: WorkerCommand,
        listener: &Bound<PyAny>,
    ) -> PyResult<(String, String)> {
        let mut link = Link::new();
        let options = settings.options(link.options(worker))?;
        let bench = settings.bench(Bench::new(model))?;
        settings.check_all_used()?;
        let speed = link.wait_for(listener, move || bench.run(&options))?;
        Ok((speed.to_string(), speed.json()))
    }
}
