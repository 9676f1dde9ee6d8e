//! Whatever goes wrong on a device becomes an [`Error::Gpu`].

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};

pub fn failure(error: impl ToString) -> Error {
    Error::Gpu(error.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
}

pub fn lost() -> Error {
    failure("the device was lost")
}

/// A kernel found that its subgroups were not full, or too small.
pub fn misshapen() -> Error {
    failure("the driver's subgroups are not as it says")
}

/// A value is not finite. Whoever holds the rows replaces this by an error that names the place.
pub const NOT_FINITE: Error = Error::Overflow { column: usize::MAX };

/// wgpu panics on some driver failures.
pub fn unwound<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(failure(text.unwrap_or("the driver failed")))
    })
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
