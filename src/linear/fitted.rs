//! A fitted linear classifier.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, Axis};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::classifier::Kind;
use crate::backend::{Affine, Passes, Prediction, Report, RowData};
use crate::solver::linear::Start;
use crate::{Data, Device, Error, Excess, Label, Number, Real, Result, Separation, Stop, Work};

/// How a fit ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Convergence {
    /// Why it stopped.
    pub stop: Stop,
    /// Its steps over all rows.
    pub iterations: usize,
    /// The classifier's objective; for one class against the rest, the sum over the classes.
    pub objective: f64,
    /// How much of that lies above the optimum, and whether that is proved. `None` if the model has no record of it.
    #[serde(default)]
    pub excess: Option<Excess>,
    /// With [`Stop::Separable`], where the coefficients grow.
    #[serde(default)]
    pub separation: Option<Separation>,
}

impl Convergence {
    pub(crate) fn expect_optimum<L: Label>(&self, classes: &[L]) -> Result<()> {
        match (self.stop, self.separation) {
            (Stop::Optimum, _) => Ok(()),
            (_, Some(Separation { column, class })) => {
                Err(Error::Separable { column, class: format!("{:?}", classes[class]) })
            }
            (stop, None) => Err(Error::NotConverged(stop.to_string())),
        }
    }
}

/// A fitted classifier without its labels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LinearModel {
    pub kind: Kind,
    pub c: Option<f64>,
    pub map: Affine,
    /// The decision values at 0. Predictions use `map`, in which large offsets do not cancel.
    pub intercept: Vec<f64>,
    pub convergence: Convergence,
    /// Format version 1 has none.
    #[serde(default)]
    pub threshold: Option<f64>,
}

impl LinearModel {
    /// The same predictions, when class k is the one that was `order[k]`.
    pub fn reorder(&mut self, order: &[usize]) {
        if order == [1, 0] {
            self.map
                .coef
                .iter_mut()
                .chain(&mut self.map.bias)
                .chain(&mut self.intercept)
                .for_each(|v| *v = 0.0 - *v);
            self.threshold =
                self.threshold.map(|threshold| f64::from(self.kind == Kind::Logistic) - threshold);
        } else if order.len() > 2 {
            self.map.coef = self.map.coef.select(Axis(0), order);
            self.map.bias = order.iter().map(|&k| self.map.bias[k]).collect();
            self.intercept = order.iter().map(|&k| self.intercept[k]).collect();
        }
    }
}

/// A fitted [`LogisticRegression`](crate::LogisticRegression) or [`LinearSvc`](crate::LinearSvc).
///
/// It has one output for two classes, positive for the last, and otherwise one per class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FittedClassifier<L> {
    classes: Vec<L>,
    pub(crate) model: LinearModel,
    pub(crate) report: Report,
}

impl<L: Label> FittedClassifier<L> {
    pub(crate) fn new(model: LinearModel, classes: Vec<L>, report: Report) -> Self {
        Self { classes, model, report }
    }

    /// The classifier with these decision values, which are log-odds if `logistic`. It has no record of a fit.
    pub fn from_affine(map: Affine, classes: Vec<L>, logistic: bool) -> Result<Self> {
        map.check(map.coef.ncols())?;
        let model = LinearModel {
            kind: if logistic { Kind::Logistic } else { Kind::Svc },
            c: Some(1.0),
            intercept: map.at(&vec![0.0; map.origin.len()]),
            map,
            convergence: Convergence {
                stop: Stop::Optimum,
                iterations: 0,
                objective: 0.0,
                excess: None,
                separation: None,
            },
            threshold: None,
        };
        let made = Self::new(model, classes, Report::default());
        made.check().map(|()| made)
    }

    pub(crate) fn as_start(&self) -> Arc<Start> {
        Arc::new(Start { map: self.model.map.clone(), intercept: self.model.intercept.clone() })
    }

    /// The labels, in the order of the outputs.
    pub fn classes(&self) -> &[L] {
        &self.classes
    }

    /// The same model with each label replaced, in place.
    pub fn map_labels<M: Label>(self, rename: impl FnMut(L) -> M) -> FittedClassifier<M> {
        FittedClassifier::new(self.model, self.classes.into_iter().map(rename).collect(), self.report)
    }

    /// Outputs × columns.
    pub fn coefficients(&self) -> ArrayView2<'_, f64> {
        self.model.map.coef.view()
    }

    /// One per output.
    pub fn intercept(&self) -> &[f64] {
        &self.model.intercept
    }

    /// The map from a row to its decision values.
    pub fn affine(&self) -> &Affine {
        &self.model.map
    }

    /// The C that it was fitted with; infinite for no penalty.
    pub fn c(&self) -> f64 {
        self.model.c.unwrap_or(f64::INFINITY)
    }

    /// Whether it is logistic regression, and so gives probabilities.
    pub fn has_probabilities(&self) -> bool {
        self.model.kind == Kind::Logistic
    }

    /// The probability above which it predicts the last of two classes, or for an SVC the decision value, if one is set.
    pub fn threshold(&self) -> Option<f64> {
        self.model.threshold
    }

    /// The same model with this [`threshold`](Self::threshold). Probabilities and decision values stay as they are.
    pub fn with_threshold(mut self, threshold: Option<f64>) -> Result<Self> {
        self.model.threshold = threshold;
        self.check_threshold().map(|()| self)
    }

    /// The decision value above which it predicts the last of two classes.
    pub fn cut(&self) -> f64 {
        let logit = |p: f64| if self.has_probabilities() { p.ln() - (-p).ln_1p() } else { p };
        self.threshold().map_or(0.0, logit)
    }

    fn check_threshold(&self) -> Result<()> {
        let allowed = match self.threshold() {
            Some(_) if self.classes.len() != 2 => "it needs two classes",
            Some(_) if self.cut().is_nan() || self.cut().is_infinite() && !self.has_probabilities() => {
                if self.has_probabilities() { "a probability lies from 0 to 1" } else { "it must be finite" }
            }
            _ => return Ok(()),
        };
        Err(Error::parameter("threshold", self.threshold().unwrap_or_default(), allowed))
    }

    /// Why the fit stopped, after how many steps, at which objective, and how near the optimum.
    pub fn convergence(&self) -> Convergence {
        self.model.convergence
    }

    /// Where the fit ran, and how many passes it made.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Checks a deserialised model.
    pub fn check(&self) -> Result<()> {
        let (map, classes) = (&self.model.map, self.classes.len());
        map.check(map.coef.ncols())?;
        let outputs = if classes == 2 { 1 } else { classes };
        if classes < 2 || map.outputs() != outputs || self.intercept().len() != outputs {
            let (rows, intercepts) = (map.outputs(), self.intercept().len());
            return Err(Error::Model(format!(
                "{classes} classes do not fit {rows} rows of coefficients and {intercepts} intercepts"
            )));
        }
        if self.classes.iter().collect::<std::collections::BTreeSet<_>>().len() < classes {
            return Err(Error::Model("a class is listed twice".into()));
        }
        self.check_threshold()
    }

    /// Rows × outputs, in the type of `x`.
    pub fn decision_values<D: Data + ?Sized>(&self, device: &Device, x: &D) -> Result<Array2<D::Element>> {
        self.prepare(device, x)?.apply(&self.model.map).map(Real::unwrap)
    }

    fn prepare<'a>(&self, device: &Device, x: &'a (impl Data + ?Sized)) -> Result<Passes<'a>> {
        x.passes(device, RowData::default(), Work::once(self.model.map.outputs()))
    }

    /// Rows × classes. A [`LinearSvc`](crate::LinearSvc) has none, and gives an error.
    pub fn probabilities<D: Data + ?Sized>(&self, device: &Device, x: &D) -> Result<Array2<D::Element>> {
        self.chances(device, x, Prediction::Probabilities)
    }

    /// The logarithms of [`FittedClassifier::probabilities`], exact where those round to 0.
    pub fn log_probabilities<D: Data + ?Sized>(&self, device: &Device, x: &D) -> Result<Array2<D::Element>> {
        self.chances(device, x, Prediction::LogProbabilities)
    }

    fn chances<D: Data + ?Sized>(
        &self,
        device: &Device,
        x: &D,
        kind: Prediction,
    ) -> Result<Array2<D::Element>> {
        self.expect_probabilities()?;
        self.prepare(device, x)?.predict(&self.model.map, kind).map(Real::unwrap)
    }

    pub(crate) fn expect_probabilities(&self) -> Result<()> {
        if !self.has_probabilities() {
            return Err(Error::parameter(
                "classifier",
                "linear SVC",
                "only logistic regression gives probabilities",
            ));
        }
        Ok(())
    }

    /// Each row's predicted class, as an index into [`FittedClassifier::classes`].
    pub fn predict_indices(&self, device: &Device, x: &(impl Data + ?Sized)) -> Result<Vec<u32>> {
        if self.threshold().is_some() {
            let (values, cut) = (self.decision_values(device, x)?, self.cut());
            return Ok(values.iter().map(|value| u32::from(value.f64() > cut)).collect());
        }
        let classify = |passes: &Passes<'_>| -> Result<Vec<u32>> {
            let classes = f32::unwrap(passes.predict(&self.model.map, Prediction::Classes)?);
            Ok(classes.as_slice().unwrap_or_default().iter().map(|&class| class as u32).collect())
        };
        let passes = self.prepare(device, x)?;
        let is_whole =
            passes.borrow_rows().is_some() || device.adapter().is_some() || passes.rates().density.is_some();
        if is_whole || self.model.map.outputs() < 4 {
            return classify(&passes);
        }
        // Many decision values for each row of a stream may not fit in memory. Its blocks come one at a time.
        let mut indices = Vec::with_capacity(x.size().0);
        x.for_each_block(device, &mut |block| {
            let found = self.prepare(device, &block).and_then(|passes| classify(&passes));
            indices.extend(found.map_err(|error| error.offset_rows(indices.len()))?);
            Ok(())
        })?;
        Ok(indices)
    }

    /// Each row's predicted label.
    pub fn predict(&self, device: &Device, x: &(impl Data + ?Sized)) -> Result<Vec<L>> {
        let (indices, label) =
            (self.predict_indices(device, x)?, |&k: &u32| self.classes[k as usize].clone());
        if indices.len() < 1 << 16 {
            return Ok(indices.iter().map(label).collect());
        }
        device.host().install(|| Ok(indices.par_iter().with_min_len(1 << 14).map(label).collect()))
    }
}
