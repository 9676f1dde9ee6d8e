//! A fitted pipeline: its steps, and the one linear classifier that they amount to.

use std::ops::Deref;

use ndarray::{Array2, aview1, s};
use serde::{Deserialize, Serialize};

use super::{Member, Space};
use crate::backend::{Affine, Report};
use crate::error::expect_count;
use crate::linear::LinearModel;
use crate::{FittedClassifier, FittedPca, FittedScaler, Label, Result};

/// A fitted [`Pipeline`](crate::Pipeline).
///
/// It dereferences to the [`FittedClassifier`] that equals all its steps together. That one predicts in a single pass,
/// and its coefficients are in the units of the original columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FittedPipeline<L> {
    scaler: Option<FittedScaler>,
    pca: Option<FittedPca>,
    /// The classifier over the output of the steps before it, if there are any.
    last_step: Option<LinearModel>,
    pub(crate) whole: FittedClassifier<L>,
}

impl<L> Deref for FittedPipeline<L> {
    type Target = FittedClassifier<L>;

    fn deref(&self) -> &FittedClassifier<L> {
        &self.whole
    }
}

impl<L> From<FittedClassifier<L>> for FittedPipeline<L> {
    fn from(whole: FittedClassifier<L>) -> Self {
        Self { scaler: None, pca: None, last_step: None, whole }
    }
}

impl<L: Label> FittedPipeline<L> {
    pub(crate) fn new(
        space: &Space<'_>,
        Member { steps, model }: &Member,
        classes: &[L],
        report: Report,
    ) -> Self {
        let (scaler, units) = (steps.scaler.as_deref(), &steps.units);
        let whole = |model| FittedClassifier::new(model, classes.to_vec(), report.clone());
        if scaler.is_none() && steps.pca.is_none() {
            return whole(model.clone()).into();
        }
        let (used, width) =
            (units.scale.len(), steps.pca.as_ref().map_or(units.scale.len(), FittedPca::n_components));
        let mut coef = Array2::zeros((model.map.outputs(), width));
        coef.slice_mut(s![.., ..used])
            .assign(&(&model.map.coef.slice(s![.., ..used]) * &aview1(&units.scale)));
        let origin = (0..width)
            .map(|j| if j < used { (model.map.origin[j] - units.anchor[j]) / units.scale[j] } else { 0.0 });
        let map = Affine { origin: origin.collect(), coef, bias: model.map.bias.clone() };
        let combined = space.basis.map_or_else(|| model.map.clone(), |basis| model.map.after(basis));
        let intercept = combined.at(&vec![0.0; combined.origin.len()]);
        let shift = scaler.map(|scaler| {
            scaler.shift().iter().zip(scaler.scale()).map(|(shift, scale)| shift / scale).collect()
        });
        Self {
            scaler: scaler.cloned(),
            pca: steps.pca.clone().map(|pca| pca.shifted(&shift.unwrap_or_else(Vec::new), report.clone())),
            last_step: Some(LinearModel { map, ..model.clone() }),
            whole: whole(LinearModel { map: combined, intercept, ..model.clone() }),
        }
    }

    /// The pipeline of steps that were fitted one by one, each on the output of those before it.
    pub fn from_steps(
        scaler: Option<FittedScaler>,
        pca: Option<FittedPca>,
        mut whole: FittedClassifier<L>,
    ) -> Result<Self> {
        if scaler.is_none() && pca.is_none() {
            return Ok(whole.into());
        }
        let last_step = Some(whole.model.clone());
        let LinearModel { map, intercept, .. } = &mut whole.model;
        if let Some(pca) = &pca {
            expect_count("columns of the classifier", pca.n_components(), map.origin.len())?;
            *map = map.after(&pca.affine());
        }
        if let Some(scaler) = &scaler {
            let (shift, scale) = (scaler.shift(), scaler.scale());
            expect_count("columns after the scaler", shift.len(), map.origin.len())?;
            map.bias = map.at(&vec![0.0; shift.len()]);
            map.coef /= &aview1(&scale);
            map.origin = shift;
        }
        *intercept = map.at(&vec![0.0; map.origin.len()]);
        Ok(Self { scaler, pca, last_step, whole })
    }

    /// The first step.
    pub fn scaler(&self) -> Option<&FittedScaler> {
        self.scaler.as_ref()
    }

    /// The second step, which takes the scaler's output.
    pub fn pca(&self) -> Option<&FittedPca> {
        self.pca.as_ref()
    }

    /// The last step, which takes the output of those before it.
    pub fn last_step(&self) -> FittedClassifier<L> {
        let model = self.last_step.as_ref().unwrap_or(&self.whole.model).clone();
        FittedClassifier::new(model, self.classes().to_vec(), self.report().clone())
    }

    /// The same model with each label replaced, in place.
    pub fn map_labels<M: Label>(self, rename: impl FnMut(L) -> M) -> FittedPipeline<M> {
        let Self { scaler, pca, last_step, whole } = self;
        FittedPipeline { scaler, pca, last_step, whole: whole.map_labels(rename) }
    }

    /// See [`FittedClassifier::with_threshold`].
    pub fn with_threshold(mut self, threshold: Option<f64>) -> Result<Self> {
        self.last_step.iter_mut().for_each(|last| last.threshold = threshold);
        Ok(Self { whole: self.whole.with_threshold(threshold)?, ..self })
    }

    /// The same predictions with the classes in rising order, as scikit-learn expects them.
    pub fn with_sorted_classes(mut self) -> Self {
        let mut order = Vec::from_iter(0..self.classes().len());
        order.sort_by_key(|&k| &self.classes()[k]);
        let classes = order.iter().map(|&k| self.classes()[k].clone()).collect();
        self.last_step.iter_mut().chain([&mut self.whole.model]).for_each(|model| model.reorder(&order));
        Self { whole: FittedClassifier::new(self.whole.model, classes, self.whole.report), ..self }
    }

    /// Checks a deserialised model.
    pub fn check(&self) -> Result<()> {
        self.whole.check()?;
        let mut columns = self.coefficients().ncols();
        if let Some(scaler) = &self.scaler {
            scaler.check()?;
            expect_count("columns of the scaler", columns, scaler.mean().len())?;
        }
        if let Some(pca) = &self.pca {
            pca.check()?;
            expect_count("columns of the PCA", columns, pca.mean().len())?;
            columns = pca.n_components();
        }
        let last = self.last_step();
        last.check()?;
        expect_count("columns of the classifier", columns, last.coefficients().ncols())
    }
}
