//! Every integration test, in one binary so that the engine is linked once.

mod common;
mod files;
#[cfg(feature = "gpu")]
mod gpu;
mod metrics;
mod passes;
mod shaders;
#[cfg(feature = "plot")]
mod plot;
mod split;
