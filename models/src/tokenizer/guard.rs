//! The `tokenizers` crate panics on some damaged files, as it reads them or at their first use. So
//! does minijinja on some templates.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Installs a panic hook that prints nothing for the panics that the tokenizer turns into errors,
/// and passes every other panic to the hook before it. A program calls this once, as it starts.
pub fn silence_caught_panics() {
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |report| {
        if !GUARDED.get() {
            previous(report);
        }
    }));
}

/// Turns a panic in `work` into its error.
pub fn guarded<T>(work: impl FnOnce() -> tokenizers::Result<T>) -> tokenizers::Result<T> {
    let outer = GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    GUARDED.set(outer);
    outcome.unwrap_or_else(|_| Err("the parts of the tokenizer do not fit together".into()))
}
