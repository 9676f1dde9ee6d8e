//! The one error type.

use serde::{Deserialize, Serialize};

/// The result of every fallible call.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. Rows and columns count from 0.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows its fields")]
pub enum Error {
    #[error("X contains NaN or infinity at row {row}, column {column}")]
    NonFinite { row: usize, column: usize },
    #[error("column {column} holds values too large for the arithmetic in use; rescale it")]
    Overflow { column: usize },
    #[error("row {row} of the sparse X {problem}")]
    Sparse { row: usize, problem: String },
    #[error("{what}: expected {expected}, found {found}")]
    Shape { what: String, expected: String, found: usize },
    #[error("{name} = {value} is not allowed: {allowed}")]
    Parameter { name: String, value: String, allowed: String },
    #[error("the sample weight of row {row} is {value}; weights must be finite and not negative")]
    Weight { row: usize, value: f64 },
    #[error("class {class} {problem}")]
    Class { class: String, problem: String },
    #[error(
        "no optimum exists: rows of class {class} are separable from the others{}, so unpenalised coefficients grow \
         without bound; add a penalty",
        column.map_or(String::new(), |column| format!(", chiefly by column {column}"))
    )]
    Separable { column: Option<usize>, class: String },
    #[error("column {column} is a linear combination of earlier columns or the intercept")]
    Collinear { column: usize },
    #[error("the fit did not reach the optimum: {0}")]
    NotConverged(String),
    #[error("GPU: {0}")]
    Gpu(String),
    #[error("could not allocate {bytes} bytes")]
    OutOfMemory { bytes: usize },
    #[error("cancelled by the progress callback")]
    Cancelled,
    #[error("{path}: {problem}")]
    File { path: String, problem: String },
    #[error("column {column:?} {problem}")]
    Column { column: String, problem: String },
    #[error("not a usable eigenfit model: {0}")]
    Model(String),
    #[error("backend: {0}")]
    Backend(String),
}

impl Error {
    pub(crate) fn parameter(name: &str, value: impl ToString, allowed: impl ToString) -> Self {
        Self::Parameter { name: name.into(), value: value.to_string(), allowed: allowed.to_string() }
    }

    pub(crate) fn shape(what: &str, expected: impl ToString, found: usize) -> Self {
        Self::Shape { what: what.into(), expected: expected.to_string(), found }
    }

    pub(crate) fn class(class: &impl std::fmt::Debug, problem: impl ToString) -> Self {
        Self::Class { class: format!("{class:?}"), problem: problem.to_string() }
    }

    pub(crate) fn no_threads(cause: impl std::fmt::Display) -> Self {
        Self::Backend(format!("could not start threads: {cause}"))
    }

    /// The same error, for a block that starts at `first_row` of a larger matrix.
    pub(crate) fn offset_rows(mut self, first_row: usize) -> Self {
        if let Self::NonFinite { row, .. } | Self::Weight { row, .. } = &mut self {
            *row += first_row;
        }
        self
    }
}

pub(crate) fn expect_count(what: &str, expected: usize, found: usize) -> Result<()> {
    if expected == found { Ok(()) } else { Err(Error::shape(what, expected, found)) }
}

pub(crate) fn expect_positive(name: &str, value: f64) -> Result<()> {
    if value > 0.0 && value.is_finite() {
        Ok(())
    } else {
        Err(Error::parameter(name, value, "it must be positive and finite"))
    }
}

/// Checks one array of a model that was read from outside.
pub(crate) fn check_stored<'a>(
    name: &str,
    values: impl IntoIterator<Item = &'a f64>,
    count: usize,
    least: f64,
) -> Result<()> {
    let mut found = 0;
    if let Some(value) = values.into_iter().inspect(|_| found += 1).find(|v| !(v.is_finite() && **v >= least))
    {
        return Err(Error::Model(format!("`{name}` holds the value {value}")));
    }
    if found != count || count == 0 {
        return Err(Error::Model(format!("`{name}` holds {found} values, not {}", count.max(1))));
    }
    Ok(())
}
