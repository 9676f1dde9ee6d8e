//! The native half of the Python package. It converts arguments and results; `_native.pyi` describes each item.

mod call;
mod error;
mod file;
mod fit;
mod model;
mod remote;
mod rows;
mod settings;
mod synthetic;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        file::File,
        fit::{Plan, fit_pca, fit_pipeline, fit_scaler, search},
        model::Model,
        remote::run_pass,
        rows::encode_labels,
        settings::adapters,
        synthetic::synthetic,
    };
}
