//! Runs a call on a thread of its own. The caller's thread passes on its events and handles signals,
//! and otherwise waits without the GIL.

use std::ffi::OsString;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use corvid::{Event, Options};
use pyo3::prelude::*;

use crate::error::exception;

/// Python handles a signal only when it is asked to, which happens this often.
const POLL: Duration = Duration::from_millis(50);

/// This is the stack of a program's main thread.
const STACK_BYTES: usize = 8 << 20;

/// An interpreter, and the arguments that make it the `corvid` program.
pub type WorkerCommand = (OsString, Vec<OsString>);

enum Message {
    Notice { text: String, is_warning: bool },
    Progress { stage: String, unit: &'static str, done: u64, total: u64 },
    Ended,
}

pub struct Link {
    sender: Sender<Message>,
    messages: Receiver<Message>,
    cancelled: Arc<AtomicBool>,
}

impl Link {
    pub fn new() -> Self {
        let (sender, messages) = mpsc::channel();
        Self { sender, messages, cancelled: Arc::default() }
    }

    /// Returns the options whose calls report to this link, and are cancelled by it.
    pub fn options(&self, (program, arguments): WorkerCommand) -> Options {
        let sender = self.sender.clone();
        let send = move |event: Event| {
            let _ = sender.send(match event {
                Event::Notice(text) => Message::Notice { text: text.into(), is_warning: false },
                Event::Warning(text) => Message::Notice { text: text.into(), is_warning: true },
                Event::Progress(corvid::Progress { stage, unit, done, total, .. }) => {
                    Message::Progress { stage: stage.into(), unit, done, total }
                }
                _ => return,
            });
        };
        let options = Options::default().worker_command(program, &arguments);
        options.on_event(send).cancelled_by(self.cancelled.clone())
    }

    /// An exception from a signal's handler or from the listener cancels the call, and is raised
    /// once that has ended.
    pub fn wait_for<T: Send>(
        &mut self,
        listener: &Bound<PyAny>,
        call: impl FnOnce() -> Result<T, corvid::Error> + Send,
    ) -> PyResult<T> {
        let (py, Self { sender, messages, cancelled }) = (listener.py(), self);
        cancelled.store(false, Ordering::Relaxed);
        thread::scope(|scope| {
            let thread =
                thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || {
                    let result = panic::catch_unwind(AssertUnwindSafe(call));
                    let _ = sender.send(Message::Ended);
                    result.unwrap_or_else(|cause| panic::resume_unwind(cause))
                })?;
            let mut heard = Ok(());
            loop {
                let messages = &mut *messages;
                let message = py.detach(move || messages.recv_timeout(POLL)).ok();
                heard =
                    heard.and_then(|()| py.check_signals()).and_then(|()| tell(listener, &message));
                cancelled.store(heard.is_err(), Ordering::Relaxed);
                if matches!(message, Some(Message::Ended)) {
                    break;
                }
            }
            let result = thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
            heard.and(result.map_err(exception))
        })
    }
}

fn tell(listener: &Bound<PyAny>, message: &Option<Message>) -> PyResult<()> {
    match message {
        Some(Message::Notice { text, is_warning }) => {
            listener.call_method1("notice", (text, *is_warning)).map(drop)
        }
        Some(Message::Progress { stage, unit, done, total }) => {
            listener.call_method1("progress", (stage, *unit, *done, *total)).map(drop)
        }
        Some(Message::Ended) | None => Ok(()),
    }
}
