//! The library's errors, as exceptions.

use pyo3::exceptions::PyException;
use pyo3::{PyErr, create_exception};

create_exception!(corvid, Error, PyException, "A call failed. It names the cause and the fix.");
create_exception!(corvid, BadInput, Error, "The fault lies in what was passed.");

pub fn exception(error: corvid::Error) -> PyErr {
    let message = error.to_string();
    if error.is_bad_input() { BadInput::new_err(message) } else { Error::new_err(message) }
}
