//! PCA and linear classifiers on any GPU or a tuned CPU path.
//!
//! Settings such as [`Pca`], [`LogisticRegression`], [`LinearSvc`], [`Pipeline`] and [`GridSearch`] have a `fit` that
//! takes a [`Device`] and any [`Data`], and returns a fitted model of plain host data.
//!
//! ```
//! use eigenfit::prelude::*;
//!
//! let (x, labels) = eigenfit::synthetic::Synthetic::new(2000, 20).labelled::<f32>();
//! let device = Device::auto();
//! let model = Pipeline::new().scale(StandardScaler::new()).pca(Pca::new(5)).fit(&device, &x, &labels)?;
//! assert_eq!(model.probabilities(&device, &x)?.dim(), (2000, 2));
//! # Ok::<(), eigenfit::Error>(())
//! ```

#![warn(missing_docs)]

pub mod backend;
mod choice;
mod covariance;
mod data;
mod device;
#[cfg(feature = "gpu")]
mod embedded;
mod error;
#[doc(hidden)]
pub mod files;
mod labels;
mod linear;
pub mod metrics;
mod parts;
mod pca;
mod pipeline;
#[cfg(feature = "plot")]
pub mod plot;
mod real;
mod resident;
mod saved;
mod scaler;
mod selection;
mod simd;
mod solver;
pub mod source;
mod sparse;
mod split;
mod spread;
pub mod synthetic;
pub mod table;
mod threads;
mod vector;
mod view;
mod watch;

#[doc(hidden)]
pub use backend::gpu::Fault;
pub use backend::gpu::{Adapter, Counters, MatrixUnits, Tiles};
pub use covariance::{Covariance, FittedCovariance};
pub use data::{BlockVisitor, Data, Weighted};
pub use device::{Device, Work};
#[cfg(feature = "gpu")]
pub use embedded::BufferMatrix;
pub use error::{Error, Result};
pub use labels::{AnyLabel, Label};
pub use linear::{
    ClassWeight, Classifier, Convergence, Estimate, FittedClassifier, Inference, LinearSvc,
    LogisticRegression,
};
pub use metrics::{Average, Confusion, Metric};
pub use pca::{FittedPca, Pca, PcaSolver, RowSummary};
pub use pipeline::{FittedPipeline, Pipeline};
pub use real::{Number, Precision, Real};
pub use resident::Resident;
pub use saved::{Model, ModelFile};
pub use scaler::{FittedScaler, StandardScaler};
pub use selection::{Candidate, Comparison, FittedSearch, GridSearch, LogisticRegressionCv, Rule, Scores};
pub use solver::linear::{Excess, Separation, Stop};
pub use sparse::{Sparse, SparseIndex, SparseValues, SparseView};
#[doc(hidden)]
pub use split::encode_view as encode_labels;
pub use split::{Fold, FoldPlan, Folds, GroupKFold, KFold, Split, StratifiedKFold, TrainTest};
pub use view::{Values, View};
/// The version of wgpu that [`Device::from_wgpu`] takes.
#[cfg(feature = "gpu")]
pub use wgpu;
/// The versions of the crates whose types X is made of.
pub use {half, ndarray};

/// The types that most programs need.
pub mod prelude {
    pub use crate::{
        Average, ClassWeight, Classifier, Confusion, Covariance, Data, Device, FittedClassifier,
        FittedPipeline, Folds, GridSearch, GroupKFold, KFold, LinearSvc, LogisticRegression,
        LogisticRegressionCv, Metric, Pca, PcaSolver, Pipeline, Rule, Sparse, Split, StandardScaler,
        StratifiedKFold, TrainTest,
    };
}
