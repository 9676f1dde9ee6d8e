//! PCA and linear classifiers on any GPU or a tuned CPU path.

#![warn(missing_docs)]

pub mod backend;
mod data;
mod device;
mod error;
pub mod files;
mod labels;
pub mod metrics;
mod real;
mod solver;
mod split;
pub mod synthetic;
mod threads;

pub use data::{Data, Weighted, Work};
pub use device::Device;
pub use error::{Error, Result};
pub use labels::Label;
pub use metrics::{Average, Confusion, Metric};
pub use real::{Precision, Real, Values, View};
pub use split::{Folds, GroupKFold, KFold, Split, StratifiedKFold, TrainTest};

/// The types that most programs need.
pub mod prelude {
    pub use crate::{
        Average, Confusion, Folds, GroupKFold, KFold, Metric, Split, StratifiedKFold, TrainTest,
    };
    pub use crate::{Data, Device};
}
