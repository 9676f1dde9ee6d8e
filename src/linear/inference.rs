//! Wald inference for unpenalised logistic regression.

use std::f64::consts::SQRT_2;
use std::fmt;

use ndarray::AsArray;

use super::variances::variances;
use super::*;
use crate::backend::{Batch, Passes, RowData, Weighting};
use crate::{Data, Device, Error, Label, Result};

/// One coefficient with its standard error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// The change in the log odds per unit of its column.
    pub value: f64,
    /// From the observed information, with weights counted as repeated rows.
    pub standard_error: f64,
}

impl Estimate {
    /// The value in standard errors.
    pub fn z(&self) -> f64 {
        self.value / self.standard_error
    }

    /// The two-sided p-value for a true value of 0.
    pub fn p_value(&self) -> f64 {
        libm::erfc(self.z().abs() / SQRT_2)
    }

    /// The factor on the odds per unit of its column.
    pub fn odds_ratio(&self) -> f64 {
        self.value.exp()
    }

    /// The confidence interval at a `level` such as 0.95.
    pub fn interval(&self, level: f64) -> Result<(f64, f64)> {
        if !(level > 0.0 && level < 1.0) {
            return Err(Error::parameter("level", level, "it must lie between 0 and 1"));
        }
        let (mut low, mut high) = (0.0, 10.0);
        for _ in 0..64 {
            let middle = 0.5 * (low + high);
            *(if libm::erfc(middle / SQRT_2) > 1.0 - level { &mut low } else { &mut high }) = middle;
        }
        Ok((self.value - low * self.standard_error, self.value + low * self.standard_error))
    }

    /// The confidence interval of the odds ratio.
    pub fn odds_ratio_interval(&self, level: f64) -> Result<(f64, f64)> {
        self.interval(level).map(|(low, high)| (low.exp(), high.exp()))
    }
}

/// An unpenalised fit with its standard errors. Each class after the first is compared with the first.
#[derive(Clone, Debug, PartialEq)]
pub struct Inference<L> {
    /// The fitted model.
    pub model: FittedClassifier<L>,
    /// One for each class after the first; empty if no intercept was fitted.
    pub intercepts: Vec<Estimate>,
    /// For each class after the first, one for each column.
    pub coefficients: Vec<Vec<Estimate>>,
}

impl LogisticRegression {
    /// Fits an [unpenalised](LogisticRegression::unpenalised) model and gives its standard errors.
    ///
    /// Where those do not exist, the error is [`Error::Separable`] or [`Error::Collinear`].
    pub fn infer<'a, L: Label + 'a>(
        &self,
        device: &Device,
        x: &(impl Data + ?Sized),
        labels: impl AsArray<'a, L>,
    ) -> Result<Inference<L>> {
        let (classes, codes) = labelled(device, labels.into())?;
        let passes =
            x.passes(device, RowData::labelled(&codes, classes.len()), Classifier::work(classes.len(), 1))?;
        self.0.infer_passes(&passes, classes)
    }
}

impl Classifier {
    /// [`LogisticRegression::infer`] for rows that carry their own class numbers, which index the sorted `classes`.
    pub fn infer_passes<L: Label>(&self, passes: &Passes<'_>, classes: Vec<L>) -> Result<Inference<L>> {
        if !self.has_probabilities() {
            return Err(Error::parameter(
                "classifier",
                "linear SVC",
                "only logistic regression has standard errors",
            ));
        }
        if self.c != f64::INFINITY {
            return Err(Error::parameter("C", self.c, "standard errors need a fit with no penalty"));
        }
        let count = classes.len();
        let model = self.fit_passes(passes, classes)?;
        model.convergence().expect_optimum(model.classes())?;
        let totals = passes.census()?.class_weights(&Weighting::default());
        let by_class = self.class_factors(&totals);
        if let Some(k) = (0..count).find(|&k| totals[k] == 0.0 || by_class.get(k) == Some(&0.0)) {
            return Err(Error::class(&model.classes()[k], "has no weight, so its odds cannot be estimated"));
        }
        let weightings = vec![Weighting { by_class, ..Weighting::default() }];
        let batch = Batch { weightings, ..Batch::new(self.loss(count), model.affine().clone()) };
        let variances = passes.install(|| variances(passes, batch, self.intercept))?;
        let estimate = |k: usize, at: usize, value: &dyn Fn(usize) -> f64| Estimate {
            value: if count == 2 { value(0) } else { value(k + 1) - value(0) },
            standard_error: variances[[k, at]].sqrt(),
        };
        let skip = usize::from(self.intercept);
        let intercepts = (0..(count - 1) * skip).map(|k| estimate(k, 0, &|k| model.intercept()[k])).collect();
        let row = |k| {
            (0..passes.columns()).map(|j| estimate(k, j + skip, &|k| model.coefficients()[[k, j]])).collect()
        };
        Ok(Inference { intercepts, coefficients: (0..count - 1).map(row).collect(), model })
    }
}

impl<L: Label> fmt::Display for Inference<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (k, coefficients) in self.coefficients.iter().enumerate() {
            writeln!(f, "{:?} against {:?}", self.model.classes()[k + 1], self.model.classes()[0])?;
            let titles = ["estimate", "std. error", "p-value", "2.5%", "97.5%", "odds ratio"];
            writeln!(f, "{:<11}{}", "", titles.map(|title| format!("{title:>12}")).concat())?;
            let intercept = self.intercepts.get(k).map(|estimate| ("intercept".to_string(), estimate));
            let columns =
                coefficients.iter().enumerate().map(|(j, estimate)| (format!("column {j}"), estimate));
            for (name, estimate) in intercept.into_iter().chain(columns) {
                let (low, high) = estimate.interval(0.95).map_err(|_| fmt::Error)?;
                let cells = [
                    estimate.value,
                    estimate.standard_error,
                    estimate.p_value(),
                    low,
                    high,
                    estimate.odds_ratio(),
                ];
                writeln!(f, "{name:<11}{}", cells.map(|cell| format!("{cell:>12.3e}")).concat())?;
            }
        }
        Ok(())
    }
}
