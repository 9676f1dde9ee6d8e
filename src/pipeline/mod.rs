//! A scaler, a PCA and a classifier, fitted in turn and applied as one map.

mod batch;
mod fitted;
mod statistics;

use std::fmt;

use ndarray::AsArray;

pub(crate) use batch::{Member, Space, Task};
pub use fitted::FittedPipeline;

use crate::backend::{Passes, RowData, Weighting};
use crate::linear::labelled;
use crate::{
    Classifier, Data, Device, Label, LinearSvc, LogisticRegression, Pca, Result, StandardScaler, Work,
};

/// An optional scaler, then an optional PCA, then a classifier. Sample weights apply to every step.
///
/// ```
/// use eigenfit::prelude::*;
///
/// let (x, labels) = eigenfit::synthetic::Synthetic::new(500, 12).raw(true).labelled::<f32>();
/// let pipeline = Pipeline::new().scale(StandardScaler::new()).pca(Pca::new(4)).classify(LinearSvc::new());
/// let model = pipeline.fit(&Device::cpu(), &x, &labels)?;
/// assert_eq!(model.coefficients().dim(), (1, 12));
/// # Ok::<(), eigenfit::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Pipeline {
    scaler: Option<StandardScaler>,
    pca: Option<Pca>,
    classifier: Classifier,
}

impl Default for Pipeline {
    fn default() -> Self {
        LogisticRegression::new().into()
    }
}

impl From<Classifier> for Pipeline {
    fn from(classifier: Classifier) -> Self {
        Self { scaler: None, pca: None, classifier }
    }
}

impl From<LogisticRegression> for Pipeline {
    fn from(classifier: LogisticRegression) -> Self {
        classifier.0.into()
    }
}

impl From<LinearSvc> for Pipeline {
    fn from(classifier: LinearSvc) -> Self {
        classifier.0.into()
    }
}

impl Pipeline {
    /// Only [`LogisticRegression::new`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the first step.
    pub fn scale(self, scaler: StandardScaler) -> Self {
        Self { scaler: Some(scaler), ..self }
    }

    /// Sets the second step.
    pub fn pca(self, pca: Pca) -> Self {
        Self { pca: Some(pca), ..self }
    }

    /// Sets the last step.
    pub fn classify(self, classifier: impl Into<Classifier>) -> Self {
        Self { classifier: classifier.into(), ..self }
    }

    /// The last step.
    pub fn classifier(&self) -> &Classifier {
        &self.classifier
    }

    /// Fits every step to the rows of `x`.
    pub fn fit<'a, L: Label + 'a>(
        &self,
        device: &Device,
        x: &(impl Data + ?Sized),
        labels: impl AsArray<'a, L>,
    ) -> Result<FittedPipeline<L>> {
        let (classes, codes) = labelled(device, labels.into())?;
        self.classifier.check(classes.len())?;
        let work = Self::work(std::slice::from_ref(self), x.size().1, classes.len(), 1);
        self.fit_passes(&x.passes(device, RowData::labelled(&codes, classes.len()), work)?, classes)
    }

    /// Fits rows that carry their own class numbers, which index the sorted `classes`.
    pub fn fit_passes<L: Label>(&self, passes: &Passes<'_>, classes: Vec<L>) -> Result<FittedPipeline<L>> {
        passes.install(|| {
            let (census, row_sets) = (passes.census()?, [Weighting::default()]);
            let candidates = std::slice::from_ref(self);
            let task = Task {
                passes,
                census: &census,
                classes: &classes,
                candidates,
                row_sets: &row_sets,
                is_final: true,
            };
            let fit = |space: &Space<'_>| {
                Ok(vec![FittedPipeline::new(space, &space.members[0], &classes, passes.report())])
            };
            Ok(task.run(fit)?.remove(0).remove(0))
        })
    }

    /// About what fitting these candidates on `folds` sets of rows computes.
    pub fn work(candidates: &[Self], columns: usize, classes: usize, folds: usize) -> Work {
        let reduced = candidates.iter().filter(|candidate| candidate.pca.is_some()).count();
        let mut work = Classifier::work(classes, candidates.len() * folds);
        if reduced > 0 {
            work.products =
                work.products * (1.0 - 0.7 * reduced as f64 / candidates.len() as f64) + columns as f64 / 2.0;
        }
        work
    }
}

impl fmt::Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scaler = self.scaler.map(|_| "scale".to_string());
        let steps = scaler
            .into_iter()
            .chain(self.pca.map(|pca| pca.to_string()))
            .chain([self.classifier.to_string()]);
        f.pad(&steps.collect::<Vec<_>>().join(", "))
    }
}
