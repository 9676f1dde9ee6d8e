//! Linear classifiers: their parameters, and the fitted model that they share.

mod classifier;
mod fitted;
mod inference;
mod logistic;
mod svc;
mod variances;

pub use classifier::{ClassWeight, Classifier};
pub(crate) use classifier::{Job, fit_batch, labelled};
pub(crate) use fitted::LinearModel;
pub use fitted::{Convergence, FittedClassifier};
pub use inference::{Estimate, Inference};
pub use logistic::LogisticRegression;
pub use svc::LinearSvc;

/// The methods that both classifiers have.
macro_rules! shared_methods {
    () => {
        /// The inverse strength of the penalty. Default 1.
        pub fn c(mut self, c: f64) -> Self {
            self.0.c = c;
            self
        }

        /// Whether to fit an intercept. Default `true`.
        pub fn intercept(mut self, intercept: bool) -> Self {
            self.0.intercept = intercept;
            self
        }

        /// A factor on the rows of each class. Default [`ClassWeight::Equal`].
        pub fn class_weight(mut self, class_weight: ClassWeight) -> Self {
            self.0.class_weight = class_weight;
            self
        }

        /// How far above its optimum the objective may end, relatively. The default, and the least that has an effect,
        /// is the accuracy promise: 1e-8 for `f64` passes and 1e-6 for `f32`.
        pub fn tolerance(mut self, tolerance: f64) -> Self {
            self.0.tolerance = tolerance;
            self
        }

        /// Starts from an earlier model. That changes the time and not the optimum, and a model of another shape is
        /// ignored.
        pub fn warm_start<L: Label>(mut self, model: &FittedClassifier<L>) -> Self {
            self.0.start = Some(model.as_start());
            self
        }

        /// The most steps over all rows. Default 10,000; most fits take about ten.
        pub fn most_iterations(mut self, iterations: usize) -> Self {
            self.0.most_iterations = iterations;
            self
        }

        /// Returns the last iterate, with the reason in [`Convergence::stop`](crate::Convergence::stop), where a
        /// fit would fail for not reaching an optimum. Default `false`.
        pub fn accept_unconverged(mut self, accept: bool) -> Self {
            self.0.accept_unconverged = accept;
            self
        }

        /// Fits the rows of `x` to their labels.
        pub fn fit<'a, L: Label + 'a>(
            &self,
            device: &Device,
            x: &(impl Data + ?Sized),
            labels: impl ndarray::AsArray<'a, L>,
        ) -> Result<FittedClassifier<L>> {
            self.0.fit(device, x, labels)
        }
    };
}
use shared_methods;
