//! The library's errors as Python's.

use eigenfit::Error;
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

// The module is the one that pickles find them in.
pyo3::create_exception!(
    eigenfit,
    ParameterError,
    PyValueError,
    "A parameter does not suit the data. `name` says which."
);
pyo3::create_exception!(
    eigenfit,
    ClassError,
    PyValueError,
    "A class is missing from some rows, or too rare for them."
);

pub fn raise(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Gpu(_) | Error::Backend(_) => PyRuntimeError::new_err(message),
        Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
        Error::File { .. } => PyOSError::new_err(message),
        Error::Class { .. } => ClassError::new_err(message),
        Error::Parameter { name, .. } => Python::attach(|py| {
            let error = ParameterError::new_err(message);
            error.value(py).setattr("name", name).err().unwrap_or(error)
        }),
        Error::Cancelled => PyKeyboardInterrupt::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// A class as a fit sees it. Python keeps the labels, so they may be of any type.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub number: i64,
    name: String,
}

impl Class {
    pub fn all(names: &[String]) -> Vec<Self> {
        names.iter().zip(0..).map(|(name, number)| Self { number, name: name.clone() }).collect()
    }
}

/// Errors name a class by this.
impl std::fmt::Debug for Class {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}
