//! The native half of the Python package. It converts arguments and results; `_native.pyi` describes each item.

mod call;
mod encoder;
mod error;
mod file;
mod fit;
mod model;
mod remote;
mod rows;
mod settings;
mod sparse;
mod statistics;
mod synthetic;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        encoder::Encoder,
        error::{ClassError, ParameterError},
        file::File,
        fit::{Plan, fit_bits, fit_pca, fit_pipeline, fit_scaler, search, simplest},
        model::Model,
        remote::run_pass,
        rows::encode_labels,
        settings::adapters,
        statistics::{Summary, infer},
        synthetic::synthetic,
    };
}
