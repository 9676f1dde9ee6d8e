//! Logistic regression.

use super::classifier::Kind;
use super::*;
use crate::{Data, Device, Label, Result};

/// Logistic regression for two classes, and softmax regression for more.
///
/// With s the sample weight times the class weight and r the L1 ratio, it minimises
/// Σ s·logloss + (r·‖w‖₁ + (1 − r)·‖w‖²/2) / C. The intercept is not penalised. Classes are sorted, and the last of
/// two is the positive one. Softmax has a row of coefficients per class, and intercepts that add up to 0.
///
/// ```
/// use eigenfit::prelude::*;
/// use ndarray::array;
///
/// let (device, x) = (Device::cpu(), array![[0.5, 1.0], [1.0, 0.5], [3.0, 2.5], [2.5, 3.5]]);
/// let model = LogisticRegression::new().c(10.0).fit(&device, &x, &["low", "low", "top", "top"])?;
/// assert_eq!(model.predict(&device, &array![[3.0, 3.0]])?, ["top"]);
/// # Ok::<(), eigenfit::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct LogisticRegression(pub(crate) Classifier);

impl Default for LogisticRegression {
    fn default() -> Self {
        Self(Classifier::of(Kind::Logistic))
    }
}

impl LogisticRegression {
    /// An L2 penalty with C = 1.
    pub fn new() -> Self {
        Self::default()
    }

    /// No penalty, as with C = ∞. A fit fails with [`Error::Separable`](crate::Error::Separable) if no optimum exists.
    pub fn unpenalised() -> Self {
        Self::new().c(f64::INFINITY)
    }

    /// The L1 share of the penalty, from 0 (L2, the default) through the elastic net to 1 (L1).
    pub fn l1_ratio(mut self, ratio: f64) -> Self {
        self.0.l1_ratio = ratio;
        self
    }

    /// With two classes, penalises b / `scaling` like a coefficient, as liblinear does. Softmax keeps free intercepts.
    pub fn penalise_intercept(mut self, scaling: f64) -> Self {
        self.0.intercept_scaling = Some(scaling);
        self
    }

    shared_methods!();
}

impl From<LogisticRegression> for Classifier {
    fn from(model: LogisticRegression) -> Self {
        model.0
    }
}
