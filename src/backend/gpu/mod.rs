//! The GPU backend: WGSL kernels through wgpu. `docs/gpu.md` is its manual.
//!
//! A pass is a `job` that walks over the rows, dispatches kernels on each piece, and reads back one set of totals.
//! Each group of modules below uses only the groups above it.

// Plain data and arithmetic.
mod band;
mod basis;
mod kernel;
mod layout;
mod params;
mod settings;
mod shapes;

// The device, its memory, and one pass in the making.
mod context;
mod failure;
mod job;
mod scratch;
mod totals;
mod workspace;

// Rows on the device, and how they get there.
mod buffer;
mod feed;
mod gather;
mod matrix;
mod packed;
mod sparse;
mod tables;
mod upload;
mod walk;

// The passes.
mod decide;
mod evaluate;
mod gradient;
mod moments;
mod product;
mod project;
mod scatter;

// What the rest of the crate sees.
mod backend;
mod derive;
mod trial;

#[cfg(test)]
mod translation;

pub(crate) use backend::Gpu;
pub(crate) use buffer::Region;
pub(crate) use context::Context;
pub(crate) use feed::Feed;
pub(crate) use matrix::Matrix;
pub(crate) use settings::Settings;
pub use settings::{Adapter, Counters, Fault, MatrixUnits, Tiles};
