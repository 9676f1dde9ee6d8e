//! PCA and linear classifiers on any GPU or a tuned CPU path.

#![warn(missing_docs)]

pub mod backend;
mod data;
mod device;
mod error;
mod labels;
mod real;

pub use data::{Data, Weighted, Work};
pub use device::Device;
pub use error::{Error, Result};
pub use labels::Label;
pub use real::{Precision, Real, Values, View};

/// The types that most programs need.
pub mod prelude {
    pub use crate::{Data, Device};
}
