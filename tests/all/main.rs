//! Every integration test, in one binary so that the engine is linked once.

mod classifiers;
#[cfg(feature = "cli")]
mod cli;
mod common;
mod exact;
mod files;
#[cfg(feature = "gpu")]
mod gpu;
mod lasso;
mod linear;
mod margin;
mod metrics;
mod optimum;
mod passes;
mod pca;
mod pca_accuracy;
#[cfg(feature = "plot")]
mod plot;
mod saved;
mod scaler;
mod search;
mod sparse;
mod split;
mod stopping;
mod streamed;
#[cfg(feature = "table")]
mod table_encoder;
#[cfg(feature = "table")]
mod table_read;
#[cfg(feature = "parquet")]
mod table_stored;
