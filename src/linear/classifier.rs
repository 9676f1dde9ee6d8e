//! Either classifier's parameters, and their translation into problems for the solver.

use std::fmt;
use std::sync::Arc;

use ndarray::{ArrayView1, AsArray, Axis};
use serde::{Deserialize, Serialize};

use super::*;
use crate::backend::{Affine, Census, Loss, Passes, RowData, Target, Weighting};
use crate::error::{expect_count, expect_positive};
use crate::solver::linear::{Intercept, Problem, Problems, Solution, Start, Units, promise, solve};
use crate::{Data, Device, Error, Excess, Label, Result, Separation, Stop, Work};

/// Factors on the sample weights, by class.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum ClassWeight {
    /// All 1.
    #[default]
    Equal,
    /// Each class gets the same total weight. In a search, that is within each fold's training rows.
    Balanced,
    /// One factor for each class, in the sorted order of the labels.
    Given(Vec<f64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Logistic,
    Svc,
}

/// A [`LogisticRegression`] or a [`LinearSvc`]; both convert into it.
#[derive(Clone, Debug, PartialEq)]
pub struct Classifier {
    pub(crate) kind: Kind,
    /// Whether an SVC has the plain hinge.
    pub(crate) is_hinge: bool,
    pub(crate) c: f64,
    pub(crate) l1_ratio: f64,
    pub(crate) intercept: bool,
    /// `None` leaves the intercept out of the penalty.
    pub(crate) intercept_scaling: Option<f64>,
    pub(crate) class_weight: ClassWeight,
    pub(crate) tolerance: f64,
    pub(crate) start: Option<Arc<Start>>,
    pub(crate) most_iterations: usize,
    pub(crate) accept_unconverged: bool,
}

/// One classifier to fit, on some of the rows.
pub(crate) struct Job<'a> {
    pub classifier: &'a Classifier,
    /// Which of the batch's sets of rows.
    pub rows: usize,
    pub units: Arc<Units>,
    /// Whether the columns are principal components, which the user cannot name.
    pub is_reduced: bool,
}

/// The sorted classes and each row's number among them.
pub(crate) fn labelled<L: Label>(device: &Device, labels: ArrayView1<'_, L>) -> Result<(Vec<L>, Vec<u32>)> {
    device.host().install(|| crate::split::encode_view(labels))
}

impl Classifier {
    pub(crate) fn of(kind: Kind) -> Self {
        Self {
            kind,
            is_hinge: false,
            c: 1.0,
            l1_ratio: 0.0,
            intercept: true,
            intercept_scaling: (kind == Kind::Svc).then_some(1.0),
            class_weight: ClassWeight::Equal,
            tolerance: 0.0,
            start: None,
            most_iterations: 10_000,
            accept_unconverged: false,
        }
    }

    /// The inverse strength of the penalty; infinite for none.
    pub fn c(&self) -> f64 {
        self.c
    }

    /// The L1 share of the penalty.
    pub fn l1_ratio(&self) -> f64 {
        self.l1_ratio
    }

    /// Whether it is logistic regression, and so gives probabilities.
    pub fn has_probabilities(&self) -> bool {
        self.kind == Kind::Logistic
    }

    pub(crate) fn check(&self, classes: usize) -> Result<()> {
        if self.kind == Kind::Svc || self.c != f64::INFINITY {
            expect_positive("C", self.c)?;
            if self.c < 1e-300 {
                return Err(Error::parameter("C", format!("{:e}", self.c), "it must be at least 1e-300"));
            }
        }
        expect_positive("intercept_scaling", self.intercept_scaling.unwrap_or(1.0))?;
        if !(0.0..=1.0).contains(&self.l1_ratio) {
            return Err(Error::parameter("l1_ratio", self.l1_ratio, "it must be between 0 and 1"));
        }
        if self.is_hinge && self.l1_ratio > 0.0 {
            return Err(Error::parameter("loss", "hinge", "an L1 penalty needs the squared hinge"));
        }
        if !(self.tolerance >= 0.0 && self.tolerance.is_finite()) {
            return Err(Error::parameter("tolerance", self.tolerance, "it must be finite and not negative"));
        }
        if let ClassWeight::Given(factors) = &self.class_weight {
            expect_count("number of class weights", classes, factors.len())?;
            if let Some(factor) = factors.iter().find(|f| !(f.is_finite() && **f >= 0.0)) {
                return Err(Error::parameter("class_weight", factor, "it must be finite and not negative"));
            }
        }
        Ok(())
    }

    /// About what fitting `models` such classifiers computes.
    pub(crate) fn work(classes: usize, models: usize) -> Work {
        let (passes, outputs) = if classes > 2 { (15.0, classes) } else { (6.0, 1) };
        Work { passes, products: 2.0 * passes * (outputs * models) as f64 }
    }

    /// Fits the rows of `x` to their labels.
    pub fn fit<'a, L: Label + 'a>(
        &self,
        device: &Device,
        x: &(impl Data + ?Sized),
        labels: impl AsArray<'a, L>,
    ) -> Result<FittedClassifier<L>> {
        let (classes, codes) = labelled(device, labels.into())?;
        self.check(classes.len())?;
        let rows = RowData::labelled(&codes, classes.len());
        self.fit_passes(&x.passes(device, rows, Self::work(classes.len(), 1))?, classes)
    }

    /// Fits rows that carry their own class numbers, which index the sorted `classes`.
    pub fn fit_passes<L: Label>(&self, passes: &Passes<'_>, classes: Vec<L>) -> Result<FittedClassifier<L>> {
        let job = Job {
            classifier: self,
            rows: 0,
            units: Arc::new(Units::plain(passes.columns())),
            is_reduced: false,
        };
        let fit = || fit_batch(passes, &passes.census()?, &classes, &[Weighting::default()], &[job], true);
        let model = passes.install(fit)?.remove(0);
        Ok(FittedClassifier::new(model, classes, passes.report()))
    }

    /// Fits several labels of each row as one batch. Each bit of a row's class number is one, and gets a model.
    pub fn fit_bits(&self, passes: &Passes<'_>) -> Result<Vec<FittedClassifier<bool>>> {
        self.check(2)?;
        let (census, everything) = (passes.census()?, Weighting::default());
        let weights = census.class_weights(&everything);
        let job = Job {
            classifier: self,
            rows: 0,
            units: Arc::new(Units::plain(passes.columns())),
            is_reduced: false,
        };
        let mut problems =
            Problems { loss: self.loss(2), weightings: Vec::new(), models: Vec::new(), polish: true };
        for bit in (0..weights.len().next_power_of_two().ilog2()).map(|place| 1 << place) {
            let (side, mut totals) = (|class: usize| usize::from(class & bit != 0), [0.0; 2]);
            weights.iter().enumerate().for_each(|(class, weight)| totals[side(class)] += weight);
            expect_two_classes(&[false, true], &totals, &self.class_factors(&totals))?;
            let mut own = Problems { weightings: Vec::new(), models: Vec::new(), ..problems };
            self.pose(passes, &job, &everything, &totals, &mut own);
            let factors = &own.weightings[0].by_class;
            let by_class = (0..weights.len()).filter_map(|class| factors.get(side(class)).copied()).collect();
            let weighting = Weighting { by_class, by_group: Vec::new() };
            if problems.weightings.last() != Some(&weighting) {
                problems.weightings.push(weighting);
            }
            let target = Target {
                weighting: problems.weightings.len() - 1,
                positive: bit as u32,
                is_bit: true,
                ..Target::default()
            };
            problems.models.push(Problem { target, ..own.models.remove(0) });
        }
        if problems.models.is_empty() {
            return Err(Error::shape("number of classes", "at least 2", weights.len()));
        }
        let fitted = passes.install(|| solve(passes, &census, &problems))?.into_iter().map(|solution| {
            let model = self.assemble(vec![solution], false);
            if !self.accept_unconverged {
                model.convergence.expect_optimum(&[false, true])?;
            }
            Ok(FittedClassifier::new(model, vec![false, true], passes.report()))
        });
        fitted.collect()
    }

    /// The factor on each class, given the classes' total weights; empty for none.
    pub(crate) fn class_factors(&self, totals: &[f64]) -> Vec<f64> {
        match &self.class_weight {
            ClassWeight::Equal => Vec::new(),
            ClassWeight::Given(factors) => factors.clone(),
            ClassWeight::Balanced => {
                let mean =
                    totals.iter().sum::<f64>() / totals.iter().filter(|&&total| total > 0.0).count() as f64;
                totals.iter().map(|&total| if total > 0.0 { mean / total } else { 1.0 }).collect()
            }
        }
    }

    pub(crate) fn loss(&self, classes: usize) -> Loss {
        match self.kind {
            Kind::Svc => Loss::SquaredHinge,
            Kind::Logistic if classes > 2 => Loss::Softmax(classes),
            Kind::Logistic => Loss::Logistic,
        }
    }

    /// Appends this classifier's problems, and returns how many there are.
    fn pose(
        &self,
        passes: &Passes<'_>,
        job: &Job<'_>,
        rows: &Weighting,
        totals: &[f64],
        problems: &mut Problems,
    ) -> usize {
        let factors = self.class_factors(totals);
        let against_rest = self.kind == Kind::Svc && totals.len() > 2;
        let by_class = if against_rest { Vec::new() } else { factors.clone() };
        let weighting = Weighting { by_group: rows.by_group.clone(), by_class };
        // Jobs on the same rows are neighbours, so a short look back finds most repeats.
        let recent =
            problems.weightings.iter().enumerate().rev().take(8).find(|(_, known)| **known == weighting);
        let weighting = recent.map(|(index, _)| index).unwrap_or_else(|| {
            problems.weightings.push(weighting);
            problems.weightings.len() - 1
        });
        let positives = if against_rest { 0..totals.len() } else { 1..2 };
        let shape = (positives.len() * problems.loss.width(), passes.columns());
        let start = self.start.as_ref().filter(|start| start.map.coef.dim() == shape);
        let start_of = |class: usize| match start {
            Some(start) if against_rest => Some(Arc::new(start.output(class))),
            _ => start.cloned(),
        };
        problems.models.extend(positives.clone().map(|class| Problem {
            target: Target {
                weighting,
                positive: class as u32,
                positive_weight: factors.get(class).copied().filter(|_| against_rest).unwrap_or(1.0),
                is_bit: false,
            },
            units: job.units.clone(),
            intercept: match self.intercept_scaling {
                _ if !self.intercept => Intercept::Absent,
                Some(scaling) if self.c.is_finite() && (against_rest || totals.len() == 2) => {
                    Intercept::Penalised(scaling)
                }
                _ => Intercept::Free,
            },
            l2: (1.0 - self.l1_ratio) / self.c,
            l1: self.l1_ratio / self.c,
            most_iterations: self.most_iterations,
            tolerance: self.tolerance.max(promise(passes.precision())),
            start: start_of(class),
            is_hinge: self.is_hinge,
        }));
        positives.len()
    }

    fn assemble(&self, parts: Vec<Solution>, is_reduced: bool) -> LinearModel {
        let endings = || parts.iter().map(|part| part.ending);
        let excess = Excess {
            share: endings().map(|ending| ending.excess().share).fold(0.0, f64::max),
            proved: endings().all(|ending| ending.excess().proved),
        };
        let separation = endings().find_map(|ending| ending.separation());
        let coef: Vec<_> = parts.iter().map(|part| part.map.coef.view()).collect();
        let objective: f64 = parts.iter().map(|part| part.objective).sum();
        LinearModel {
            threshold: None,
            kind: self.kind,
            c: self.c.is_finite().then_some(self.c),
            map: Affine {
                origin: parts[0].map.origin.clone(),
                coef: ndarray::concatenate(Axis(0), &coef).expect("all have the columns of X"),
                bias: parts.iter().flat_map(|part| &part.map.bias).copied().collect(),
            },
            intercept: parts.iter().flat_map(|part| &part.intercept).copied().collect(),
            convergence: Convergence {
                stop: endings().map(|ending| ending.stop()).max().unwrap_or(Stop::Optimum),
                excess: Some(excess),
                separation: separation
                    .map(|at| Separation { column: at.column.filter(|_| !is_reduced), ..at }),
                iterations: parts.iter().map(|part| part.iterations).max().unwrap_or(0),
                objective: if self.kind == Kind::Svc { objective * self.c } else { objective },
            },
        }
    }
}

/// At least two classes must have weight.
fn expect_two_classes<L: Label>(classes: &[L], totals: &[f64], factors: &[f64]) -> Result<()> {
    let present = |k: &usize| totals[*k] * factors.get(*k).copied().unwrap_or(1.0) > 0.0;
    let present: Vec<usize> = (0..classes.len()).filter(present).collect();
    match (&present[..], classes) {
        ([], _) => Err(Error::parameter("the sum of the weights", 0, "the weights of the rows are all zero")),
        ([_], [only]) => Err(Error::class(only, "is the only one; a classifier needs more than one class")),
        (&[only], _) => {
            let absent = &classes[usize::from(only == 0)];
            Err(Error::class(absent, "has no weight among the training rows, which leaves only one class"))
        }
        _ if totals.iter().sum::<f64>().is_finite() => Ok(()),
        _ => Err(Error::parameter("the sum of the weights", f64::INFINITY, "rescale the weights")),
    }
}

/// Fits every job, sharing passes among those with the same loss. Call it inside [`Passes::install`].
///
/// A model `is_final` if the user gets it, and not just its score on a fold.
pub(crate) fn fit_batch<L: Label>(
    passes: &Passes<'_>,
    census: &Census,
    classes: &[L],
    row_sets: &[Weighting],
    jobs: &[Job<'_>],
    is_final: bool,
) -> Result<Vec<LinearModel>> {
    expect_count("number of classes", census.rows.ncols(), classes.len())?;
    let mut models: Vec<Option<LinearModel>> = vec![None; jobs.len()];
    for kind in [Kind::Logistic, Kind::Svc] {
        let chosen = || jobs.iter().enumerate().filter(|(_, job)| job.classifier.kind == kind);
        let loss = Classifier::of(kind).loss(classes.len());
        let mut problems = Problems { loss, weightings: Vec::new(), models: Vec::new(), polish: is_final };
        let mut counts = Vec::new();
        for (_, job) in chosen() {
            let (classifier, rows) = (job.classifier, &row_sets[job.rows]);
            classifier.check(classes.len())?;
            let totals = census.class_weights(rows);
            expect_two_classes(classes, &totals, &classifier.class_factors(&totals))?;
            counts.push(classifier.pose(passes, job, rows, &totals, &mut problems));
        }
        if !counts.is_empty() {
            let mut solutions = solve(passes, census, &problems)?.into_iter();
            for ((index, job), count) in chosen().zip(counts) {
                let model = job.classifier.assemble(solutions.by_ref().take(count).collect(), job.is_reduced);
                // A fold's rows can be separable where all rows are not. Its last iterate still classifies them.
                let is_excused = !is_final && model.convergence.stop == Stop::Separable;
                if !job.classifier.accept_unconverged && !is_excused {
                    model.convergence.expect_optimum(classes)?;
                }
                models[index] = Some(model);
            }
        }
    }
    Ok(models.into_iter().flatten().collect())
}

impl fmt::Display for Classifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.kind == Kind::Svc { "linear SVC" } else { "logistic" };
        if self.c.is_infinite() {
            write!(f, "{name}, no penalty")?;
        } else {
            // Six significant digits, without trailing zeros.
            write!(f, "{name} C={}", format!("{:.5e}", self.c).parse().unwrap_or(self.c))?;
        }
        match self.l1_ratio {
            0.0 => {}
            1.0 => f.write_str(" L1")?,
            ratio => write!(f, " L1 ratio={ratio}")?,
        }
        f.write_str(if self.is_hinge { " hinge" } else { "" })?;
        match &self.class_weight {
            ClassWeight::Equal => {}
            ClassWeight::Balanced => f.write_str(" balanced")?,
            ClassWeight::Given(factors) => write!(f, " class weights={factors:?}")?,
        }
        f.write_str(if self.intercept { "" } else { " no intercept" })
    }
}
