//! The linear support vector classifier.

use super::classifier::Kind;
use super::*;
use crate::{Data, Device, Label, Result};

/// A linear support vector classifier with the squared hinge, one class against the rest.
///
/// With t = ±1 and z the decision value, it minimises ½(‖w‖² + (b / scaling)²) + C Σ s·max(0, 1 − tz)², as liblinear
/// does, so the intercept is penalised. With three or more classes, a class weight applies to the positive side only.
#[derive(Clone, Debug, PartialEq)]
pub struct LinearSvc(pub(crate) Classifier);

impl Default for LinearSvc {
    fn default() -> Self {
        Self(Classifier::of(Kind::Svc))
    }
}

impl LinearSvc {
    /// An L2 penalty with C = 1.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses the penalty ‖w‖₁ + |b / scaling|, which makes exact zeros. Default `false`.
    pub fn l1(mut self, l1: bool) -> Self {
        self.0.l1_ratio = l1.into();
        self
    }

    /// Uses the plain hinge, max(0, 1 − tz), which needs the L2 penalty. Default `false`.
    pub fn hinge(mut self, hinge: bool) -> Self {
        self.0.is_hinge = hinge;
        self
    }

    /// A larger value weakens the penalty on the intercept. Default 1.
    pub fn intercept_scaling(mut self, scaling: f64) -> Self {
        self.0.intercept_scaling = Some(scaling);
        self
    }

    shared_methods!();
}

impl From<LinearSvc> for Classifier {
    fn from(model: LinearSvc) -> Self {
        model.0
    }
}
