//! Hands a call's keyword arguments to the library's builders.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use corvid::{Bench, Compare, Options, Task};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyList, PyTuple};

use crate::error::BadInput;

/// Each keyword is taken out as it is used, so those that remain are refused.
#[derive(FromPyObject)]
pub struct Settings<'py>(Bound<'py, PyDict>);

/// A value as a flag would have it. The items of a list are joined by commas.
struct Text(String);

impl FromPyObject<'_, '_> for Text {
    type Error = PyErr;

    fn extract(value: Borrowed<PyAny>) -> PyResult<Self> {
        Ok(Self(if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
            Vec::from_iter(value.extract::<Vec<Self>>()?.into_iter().map(|own| own.0)).join(",")
        } else if value.is_instance_of::<PyBool>() {
            value.is_truthy()?.to_string()
        } else {
            value.str()?.extract()?
        }))
    }
}

impl<'py> Settings<'py> {
    pub fn options(&self, mut own: Options) -> PyResult<Options> {
        own = self.set(own, "precision", |own, Text(text)| own.precision(&text))?;
        own = self.set(own, "kv_precision", |own, Text(text)| own.kv_precision(&text))?;
        own = self.set(own, "adapter", |own, Text(text)| own.adapter(&text))?;
        own = self.set(own, "chat_template", |own, Text(text)| own.chat_template(&text))?;
        own = self.set(own, "device", |own, Text(text)| own.device(&text))?;
        own = self.set(own, "endpoint", |own, Text(text)| own.endpoint(&text))?;
        own = self.set(own, "threads", Options::threads)?;
        own = self.set(own, "kv_memory", Options::kv_memory)?;
        self.set(own, "reasoning_tokens", Options::thinking)
    }

    pub fn task(&self, mut own: Task) -> PyResult<Task> {
        own = self.set(own, "limit", |own, limit: NonZeroUsize| own.limit(limit.get()))?;
        own = self.set(own, "seed", Task::seed)?;
        own = self.set(own, "source", |own, Text(text)| own.source(&text))?;
        own = self.set(own, "shots", Task::shots)?;
        own = self.set(own, "datasets", |own, folder: PathBuf| own.datasets(folder))?;
        own = self.set(own, "chat", |own, is_on| if is_on { own.chat() } else { own })?;
        own = self.set(own, "truncate", |own, is_on| if is_on { own.truncate() } else { own })?;
        self.set(own, "options", |own, options: BTreeMap<String, Text>| {
            options.into_iter().fold(own, |own, (name, Text(text))| own.option(&name, text))
        })
    }

    pub fn compare(&self, mut own: Compare) -> PyResult<Compare> {
        own = self.set(own, "margin", Compare::margin)?;
        own = self.set(own, "text", |own, file: PathBuf| own.text(file))?;
        own = self.set(own, "text_window", Compare::text_window)?;
        own = self.set(own, "kl_tokens", Compare::kl_tokens)?;
        own = self.set(own, "timing_rounds", Compare::timing_rounds)?;
        self.set(own, "until_decided", |own, is_on| if is_on { own.until_decided() } else { own })
    }

    pub fn bench(&self, mut own: Bench) -> PyResult<Bench> {
        own = self.set(own, "prompt", Bench::prompt)?;
        own = self.set(own, "generate", Bench::generate)?;
        own = self.set(own, "depths", |own, depths: Vec<_>| own.depths(&depths))?;
        own = self.set(own, "streams", |own, streams: Vec<_>| own.streams(&streams))?;
        own = self.set(own, "limit", Bench::limit)?;
        own = self.set(own, "repeats", Bench::repeats)?;
        self.set(own, "out", |own, file: PathBuf| own.out(file))
    }

    pub fn check_all_used(&self) -> PyResult<()> {
        match self.0.keys().iter().next() {
            Some(name) => Err(BadInput::new_err(format!(
                "this call has no use for '{name}'; leave it out, or see its help for the names"
            ))),
            None => Ok(()),
        }
    }

    /// `None` leaves the default.
    fn set<B, T>(&self, builder: B, name: &str, set: impl FnOnce(B, T) -> B) -> PyResult<B>
    where
        T: FromPyObjectOwned<'py>,
    {
        let value = self.0.call_method1("pop", (name, None::<bool>))?;
        if value.is_none() {
            return Ok(builder);
        }
        let value = value.extract::<T>().map_err(|cause| {
            let cause: PyErr = cause.into();
            BadInput::new_err(format!("'{name}' cannot be {value:?}: {cause}; see the call's help"))
        });
        Ok(set(builder, value?))
    }
}
