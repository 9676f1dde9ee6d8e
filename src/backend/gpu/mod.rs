//! The GPU backend: WGSL kernels through wgpu. `docs/gpu.md` is its manual.
//!
//! A pass is a `job` that walks over the rows, dispatches kernels on each piece, and reads back one set of totals.

#[cfg_attr(
    not(feature = "gpu"),
    allow(dead_code, reason = "settings are accepted, and unused, without a GPU")
)]
mod settings;

#[cfg(not(feature = "gpu"))]
mod absent;
#[cfg(feature = "gpu")]
mod backend;
#[cfg(feature = "gpu")]
mod context;
#[cfg(feature = "gpu")]
mod gradient;
#[cfg(feature = "gpu")]
mod job;
#[cfg(feature = "gpu")]
mod kernel;
#[cfg(feature = "gpu")]
mod layout;
#[cfg(feature = "gpu")]
mod matrix;
#[cfg(feature = "gpu")]
mod moments;
#[cfg(feature = "gpu")]
mod project;
#[cfg(feature = "gpu")]
mod scatter;
#[cfg(feature = "gpu")]
mod scratch;
#[cfg(feature = "gpu")]
mod tables;
#[cfg(feature = "gpu")]
mod upload;
#[cfg(feature = "gpu")]
mod walk;

pub(crate) use settings::Settings;
pub use settings::{Adapter, Counters, Tiles};

#[cfg(not(feature = "gpu"))]
pub(crate) use absent::{Context, Matrix};
#[cfg(feature = "gpu")]
pub(crate) use {backend::Gpu, backend::Kept, context::Context, matrix::Matrix};
