//! Every integration test, in one binary so that the engine is linked once.

mod common;
mod files;
mod metrics;
mod passes;
mod split;
