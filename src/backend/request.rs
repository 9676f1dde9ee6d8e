//! What a backend is asked to compute. Everything here is plain, serialisable data.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, aview1};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, expect_count};
use crate::real::all_finite;

/// The map x ↦ `coef`·(x − `origin`) + `bias`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Affine {
    /// A point near the data, one value per column, subtracted before multiplying.
    pub origin: Vec<f64>,
    /// Outputs × columns.
    pub coef: Array2<f64>,
    /// The outputs at `origin`.
    pub bias: Vec<f64>,
}

impl Affine {
    /// The map with no bias.
    pub fn linear(origin: Vec<f64>, coef: Array2<f64>) -> Self {
        Self { origin, bias: vec![0.0; coef.nrows()], coef }
    }

    /// The number of outputs.
    pub fn outputs(&self) -> usize {
        self.coef.nrows()
    }

    /// The outputs at `point`.
    pub fn at(&self, point: &[f64]) -> Vec<f64> {
        let step: ndarray::Array1<f64> = point.iter().zip(&self.origin).map(|(p, o)| p - o).collect();
        self.coef.rows().into_iter().zip(&self.bias).map(|(row, bias)| bias + row.dot(&step)).collect()
    }

    /// The map that applies `first`, then `self`.
    pub fn after(&self, first: &Affine) -> Affine {
        Affine { origin: first.origin.clone(), coef: self.coef.dot(&first.coef), bias: self.at(&first.bias) }
    }

    pub(crate) fn check(&self, columns: usize) -> Result<()> {
        expect_count("columns of X", self.coef.ncols(), columns)?;
        expect_count("length of the origin", columns, self.origin.len())?;
        expect_count("length of the bias", self.outputs(), self.bias.len())?;
        if self.outputs() == 0 {
            return Err(Error::shape("rows of coefficients", "at least 1", 0));
        }
        if all_finite(self.coef.view()) && all_finite(aview1(&self.origin)) && all_finite(aview1(&self.bias))
        {
            return Ok(());
        }
        match self.coef.iter().chain(&self.origin).chain(&self.bias).find(|v| !v.is_finite()) {
            Some(value) => Err(Error::parameter("a coefficient", value, "it must be finite")),
            None => Ok(()),
        }
    }
}

/// Factors on the sample weights. This is how a fold or class weights reach a pass without a copy of X.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Weighting {
    /// One factor per row group; empty means all 1.
    pub by_group: Vec<f64>,
    /// One factor per class; empty means all 1.
    pub by_class: Vec<f64>,
}

impl Weighting {
    /// The factor for a row of this group and class.
    #[inline]
    pub fn factor(&self, group: u32, class: u32) -> f64 {
        let of = |table: &[f64], i: u32| table.get(i as usize).copied().unwrap_or(1.0);
        of(&self.by_group, group) * of(&self.by_class, class)
    }
}

/// The loss of one row, given its decision values z. The sign t is +1 on the positive class, else −1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Loss {
    /// log(1 + e^(−tz)).
    Logistic,
    /// max(0, 1 − tz)².
    SquaredHinge,
    /// log Σₖ e^(zₖ) − z of the row's class, over this many classes.
    Softmax(usize),
    /// z²/2. Its gradient is the scatter matrix times the coefficients: one power step.
    Squares,
}

impl Loss {
    /// Decision values per model.
    pub fn width(self) -> usize {
        if let Self::Softmax(classes) = self { classes } else { 1 }
    }
}

/// What a classifier makes of a row's decision values. One value means two classes; more mean softmax.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Prediction {
    /// Each class's probability.
    Probabilities,
    /// Their logarithms, which stay finite where the probabilities round to 0.
    LogProbabilities,
    /// The number of the first likeliest class.
    Classes,
}

impl Prediction {
    /// The values that it gives for a row with this many decision values.
    pub(crate) fn width(self, outputs: usize) -> usize {
        if self == Self::Classes { 1 } else { outputs.max(2) }
    }
}

/// Which rows one model of a [`Batch`] sees, and how.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// An index into [`Batch::weightings`].
    pub weighting: usize,
    /// The positive class of a two-sided loss.
    pub positive: u32,
    /// A further factor on the positive rows of a two-sided loss.
    pub positive_weight: f64,
    /// Whether `positive` is instead one bit, and every class whose number has it is positive.
    pub is_bit: bool,
}

impl Target {
    pub(crate) fn is_positive(&self, class: u32) -> bool {
        if self.is_bit { class & self.positive != 0 } else { class == self.positive }
    }
}

impl Default for Target {
    fn default() -> Self {
        Self { weighting: 0, positive: 1, positive_weight: 1.0, is_bit: false }
    }
}

/// Linear models that share one pass.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// The loss of every model.
    pub loss: Loss,
    /// [`Loss::width`] consecutive outputs per model.
    pub map: Affine,
    /// One per model.
    pub targets: Vec<Target>,
    /// The weightings that the targets name.
    pub weightings: Vec<Weighting>,
}

impl Batch {
    /// Models that all see every row, with class 1 positive.
    pub fn new(loss: Loss, map: Affine) -> Self {
        let targets = vec![Target::default(); map.outputs() / loss.width().max(1)];
        Self { loss, map, targets, weightings: vec![Weighting::default()] }
    }

    /// The outputs of a run of models.
    pub(crate) fn outputs_of(&self, models: &Range<usize>) -> Range<usize> {
        models.start * self.loss.width()..models.end * self.loss.width()
    }

    fn check(&self, columns: usize) -> Result<()> {
        self.map.check(columns)?;
        expect_count("rows of coefficients", self.targets.len() * self.loss.width(), self.map.outputs())?;
        match self.targets.iter().find(|target| target.weighting >= self.weightings.len()) {
            Some(target) => {
                Err(Error::parameter("weighting", target.weighting, "the batch has no such weighting"))
            }
            None => Ok(()),
        }
    }
}

/// One pass over the rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Pass {
    /// Rows and weight of each group and class. Does not read X.
    Census,
    /// Keeps each row with probability min(1, `rates[class]` × weight), by a hash of its position.
    Sample {
        /// One per class.
        rates: Vec<f64>,
    },
    /// Weight, mean and squared deviations of each column, once per weighting.
    Moments {
        /// One result each.
        weightings: Vec<Weighting>,
        /// Treat NaN as a missing value instead of an error.
        skip_nan: bool,
    },
    /// Weight, mean and centred XᵀX, once per weighting.
    Scatter(Vec<Weighting>),
    /// The same with each row also weighted by a model's second derivative: once per model and pair.
    Curvature {
        /// The models.
        batch: Batch,
        /// For softmax, (k, l) weighs by pₖpₗ and (k, k) by pₖ(1 − pₖ). Other losses take `[(0, 0)]`.
        pairs: Vec<(usize, usize)>,
    },
    /// Summed loss and its gradient, for each model.
    Gradient(Batch),
    /// The map applied to every row.
    Project(Affine),
    /// Confusion matrix and log loss of each model on the rows that its weighting keeps.
    Evaluate {
        /// The models: one output for two classes, or one per class.
        batch: Batch,
        /// Also return each row's decision value, for metrics that rank.
        keep_scores: bool,
    },
    /// The rows of least margin among those that a model's weighting keeps.
    Nearest {
        /// One model with one output.
        batch: Batch,
        /// The most rows to return.
        count: usize,
        /// Takes the margins nearest to 1 instead, and also sums over all rows.
        at_kink: bool,
    },
}

impl Pass {
    /// The name shown in progress reports.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Census => "census",
            Self::Sample { .. } => "sample",
            Self::Moments { .. } => "moments",
            Self::Scatter(_) => "scatter",
            Self::Curvature { .. } => "curvature",
            Self::Gradient(_) => "gradient",
            Self::Project(_) => "project",
            Self::Evaluate { .. } => "evaluate",
            Self::Nearest { .. } => "nearest",
        }
    }

    /// About the memory that a pass takes for its sums, apart from what grows with the rows.
    pub(crate) fn bytes(&self, columns: usize) -> f64 {
        let columns = columns as f64;
        let values = match self {
            Self::Census | Self::Sample { .. } => 4.0 * columns,
            Self::Moments { weightings, .. } => 4.0 * columns * weightings.len() as f64,
            Self::Scatter(weightings) => columns * (columns * weightings.len() as f64 + 1024.0) / 2.0,
            Self::Curvature { batch, pairs } => {
                columns * (columns * (batch.targets.len() * pairs.len()) as f64 + 1024.0) / 2.0
            }
            Self::Gradient(batch) => 2.0 * batch.map.coef.len() as f64,
            Self::Project(map) => map.coef.len() as f64,
            Self::Evaluate { batch, .. } => {
                batch.map.outputs() as f64 * (columns + batch.loss.width() as f64)
            }
            Self::Nearest { count, .. } => *count as f64 * columns,
        };
        // Each range of rows in progress has sums of its own.
        8.0 * values
            * (2.0 + rayon::current_thread_index().map_or(0, |_| rayon::current_num_threads()).min(8) as f64)
    }

    /// Whether the pass reads all of X.
    pub fn reads_all_rows(&self) -> bool {
        !matches!(self, Self::Census | Self::Sample { .. })
    }
}

/// A pass, and how to read the rows for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// What to compute.
    pub pass: Pass,
    /// Run the pass on the rows as mapped by this, not on the rows themselves.
    pub view: Option<Arc<Affine>>,
    /// Compute in `f64`, whatever the rows are stored in.
    pub precise: bool,
    /// The result only steers. Where that is faster, a curvature or gradient pass may round each factor of its products
    /// by up to 7e-4 of their usual size.
    pub rough: bool,
}

impl From<Pass> for Request {
    fn from(pass: Pass) -> Self {
        Self { pass, view: None, precise: false, rough: false }
    }
}

impl Request {
    /// Whether no GPU runs it: it needs `f64`, or the products of a sparse X with itself.
    pub(crate) fn needs_host(&self, is_sparse: bool) -> bool {
        let squares = matches!(self.pass, Pass::Moments { .. } | Pass::Scatter(_) | Pass::Curvature { .. });
        self.precise
            || matches!(self.pass, Pass::Nearest { .. })
            || (is_sparse && squares && self.view.is_none())
    }

    /// Checks that the request suits a matrix with this many columns.
    pub fn check(&self, mut columns: usize) -> Result<()> {
        if let Some(view) = &self.view {
            view.check(columns)?;
            columns = view.outputs();
        }
        match &self.pass {
            Pass::Curvature { batch, pairs } => {
                let widest = pairs.iter().map(|&(k, l)| k.max(l)).max();
                if widest.is_none_or(|k| k >= batch.loss.width()) {
                    return Err(Error::parameter(
                        "pairs",
                        format!("{pairs:?}"),
                        "they must name outputs of a model",
                    ));
                }
                batch.check(columns)
            }
            Pass::Gradient(batch) | Pass::Evaluate { batch, .. } => batch.check(columns),
            Pass::Nearest { batch, .. } => {
                expect_count("rows of coefficients", 1, batch.map.outputs())?;
                batch.check(columns)
            }
            Pass::Project(map) => map.check(columns),
            Pass::Census | Pass::Sample { .. } | Pass::Moments { .. } | Pass::Scatter(_) => Ok(()),
        }
    }
}
