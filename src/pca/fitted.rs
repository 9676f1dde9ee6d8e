//! A fitted PCA: scores = (x − mean)·Vᵀ, where the k × p matrix V has orthonormal rows.

use ndarray::{Array2, ArrayView2, ArrayViewMut1, Axis, aview1, s};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::problem::{Decomposition, Problem};
use super::{Pca, PcaSolver};
use crate::backend::{Affine, Passes, Report, RowData};
use crate::data::Data;
use crate::device::Device;
use crate::device::Work;
use crate::error::check_stored;
use crate::error::{Error, Result, expect_count};
use crate::real::Real;
use crate::real::expect_room;
use crate::scaler::FittedScaler;
use crate::solver::eigen::{along, complete};
use crate::view::Values;

/// Loadings within this share of the largest are tied with it, so that rounding cannot choose the sign.
const TIE: f64 = 1e-4;

/// The largest error of a score, as a share of its deviation, that is left to `f32` arithmetic.
const SCORE_ERROR: f64 = 1e-5;

/// Principal components, and the variance that they explain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FittedPca {
    mean: Vec<f64>,
    /// What each column is divided by; empty for nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    scale: Vec<f64>,
    components: Array2<f64>,
    explained_variance: Vec<f64>,
    total_variance: f64,
    noise_variance: f64,
    /// Σ s.
    weight: f64,
    /// The most by which the terms of a score exceed the score, in standard deviations.
    cancellation: f64,
    whiten: bool,
    solver: PcaSolver,
    report: Report,
}

/// Makes the first of the largest loadings positive.
fn orient(mut component: ArrayViewMut1<'_, f64>) {
    let largest = component.fold(0.0, |largest: f64, v| largest.max(v.abs()));
    if component.iter().find(|v| v.abs() >= (1.0 - TIE) * largest).is_some_and(|&v| v < 0.0) {
        component.mapv_inplace(|v| 0.0 - v);
    }
}

impl FittedPca {
    pub(super) fn new(pca: &Pca, problem: &Problem<'_>, found: &Decomposition) -> Result<Self> {
        let Decomposition { columns, spectrum, solver } = found;
        let (p, divisor) = (columns.mean.len(), problem.weight - 1.0);
        let (wanted, trace) = (pca.wanted(problem.rows.min(p))?, columns.squares.iter().sum::<f64>());
        if !trace.is_finite() {
            let column =
                (0..p).max_by(|&a, &b| columns.squares[a].total_cmp(&columns.squares[b])).unwrap_or(0);
            return Err(Error::Overflow { column });
        }
        let rank = wanted.among(&spectrum.values, trace).min(spectrum.values.len());
        let count = rank.max(wanted.count);
        let (kept, dropped) = spectrum.values.split_at(rank);
        expect_room(2.0 * 8.0 * (count * p) as f64)?;
        let mut components = complete(spectrum.vectors.slice(s![..rank, ..]).to_owned(), count)?;
        let rows: Vec<_> = components.rows_mut().into_iter().enumerate().collect();
        let cancellations = rows.into_par_iter().with_min_len((1 << 16) / p + 1).map(|(i, mut component)| {
            orient(component.view_mut());
            kept.get(i).map_or(1.0, |value| (along(&columns.squares, component.view()) / value).sqrt())
        });
        let cancellation = cancellations.reduce(|| 1.0, f64::max);
        let rest = (dropped.iter().sum::<f64>() + spectrum.rest).max(0.0);
        let rest = if columns.is_rounding(rest, components.view()) { 0.0 } else { rest };
        // Weights are frequencies, so they can make more rows than there are.
        let left_out = problem.rows.max(problem.weight as usize).min(p) - count;
        Ok(Self {
            mean: columns.mean.clone(),
            scale: Vec::new(),
            components,
            explained_variance: (0..count)
                .map(|i| kept.get(i).map_or(0.0, |value| value / divisor))
                .collect(),
            total_variance: trace / divisor,
            noise_variance: if left_out > 0 { rest / divisor / left_out as f64 } else { 0.0 },
            weight: problem.weight,
            cancellation,
            whiten: pca.whiten,
            solver: *solver,
            report: problem.passes.report(),
        })
    }

    /// The model with these values, each named as the method that returns it. It always transforms in `f64`.
    pub fn from_parts(
        mean: Vec<f64>,
        components: Array2<f64>,
        explained_variance: Vec<f64>,
        [total_variance, noise_variance, weight]: [f64; 3],
        whiten: bool,
    ) -> Result<Self> {
        let made = Self {
            mean,
            scale: Vec::new(),
            components,
            explained_variance,
            total_variance,
            noise_variance,
            weight,
            cancellation: 1e16,
            whiten,
            solver: PcaSolver::Covariance,
            report: Report::default(),
        };
        made.check().map(|()| made)
    }

    /// The number of components kept.
    pub fn n_components(&self) -> usize {
        self.components.nrows()
    }

    /// The components as orthonormal rows, by falling variance. The largest loading of each is positive.
    pub fn components(&self) -> ArrayView2<'_, f64> {
        self.components.view()
    }

    /// The mean of each column.
    pub fn mean(&self) -> &[f64] {
        &self.mean
    }

    /// What each centred column is divided by before it is projected, after [`Pca::fit_scaled`].
    pub fn scale(&self) -> Option<&[f64]> {
        (!self.scale.is_empty()).then_some(&self.scale)
    }

    /// The same components, for rows that `scaler` has yet to standardise.
    pub(super) fn after(self, scaler: &FittedScaler) -> Self {
        Self { mean: scaler.mean().to_vec(), scale: scaler.scale(), ..self }
    }

    /// The model that applies `scaler` and then this one, whatever rows each was fitted to.
    pub fn preceded_by(mut self, scaler: &FittedScaler) -> Result<Self> {
        let (shift, mut scale) = (scaler.shift(), scaler.scale());
        expect_count("columns after the scaler", shift.len(), self.mean.len())?;
        for ((mean, shift), scale) in self.mean.iter_mut().zip(shift).zip(&scale) {
            *mean = shift + *mean * scale;
        }
        scale.iter_mut().zip(&self.scale).for_each(|(scale, own)| *scale *= own);
        Ok(Self { scale, ..self })
    }

    /// The variance along each component, with divisor Σ s − 1. Exactly 0 for a null direction.
    pub fn explained_variance(&self) -> &[f64] {
        &self.explained_variance
    }

    /// Each component's share of the total variance; 0 if there is none.
    pub fn explained_variance_ratio(&self) -> Vec<f64> {
        let share =
            |&variance: &f64| if variance > 0.0 { (variance / self.total_variance).min(1.0) } else { 0.0 };
        self.explained_variance.iter().map(share).collect()
    }

    /// The share of each component together with those before it.
    pub fn cumulative_ratio(&self) -> Vec<f64> {
        let add = |sum: &mut f64, share| {
            *sum += share;
            Some(sum.min(1.0))
        };
        self.explained_variance_ratio().into_iter().scan(0.0, add).collect()
    }

    /// The singular values of the centred, weighted rows.
    pub fn singular_values(&self) -> Vec<f64> {
        self.explained_variance.iter().map(|variance| (variance * (self.weight - 1.0)).sqrt()).collect()
    }

    /// The summed variance of all columns.
    pub fn total_variance(&self) -> f64 {
        self.total_variance
    }

    /// The mean variance of the components that were left out, as in probabilistic PCA.
    pub fn noise_variance(&self) -> f64 {
        self.noise_variance
    }

    /// How many of the kept components are not null. With [`Pca::all`], the numerical rank of the centred rows.
    pub fn rank(&self) -> usize {
        self.explained_variance.iter().filter(|&&variance| variance > 0.0).count()
    }

    /// The summed weight of the rows; without weights, their number.
    pub fn weight(&self) -> f64 {
        self.weight
    }

    /// Whether the transform scales each score to unit variance.
    pub fn whitens(&self) -> bool {
        self.whiten
    }

    /// The solver that gave the result; never [`PcaSolver::Auto`].
    pub fn solver(&self) -> PcaSolver {
        self.solver
    }

    /// Where the fit ran, and its passes.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The components, each multiplied by `whitened(its deviation)` if this model whitens.
    fn stretched(&self, whitened: impl Fn(f64) -> f64) -> Array2<f64> {
        let factors =
            aview1(&self.explained_variance).mapv(|v| if self.whiten { whitened(v.sqrt()) } else { 1.0 });
        &self.components * &factors.insert_axis(Axis(1))
    }

    /// The map from rows to scores. Whitening takes a null direction to 0.
    pub fn affine(&self) -> Affine {
        let mut coef = self.stretched(|deviation| if deviation > 0.0 { deviation.recip() } else { 0.0 });
        if let Some(scale) = self.scale() {
            coef /= &aview1(scale);
        }
        Affine::linear(self.mean.clone(), coef)
    }

    /// The map from scores back to rows.
    pub fn inverse_affine(&self) -> Affine {
        let mut coef = self.stretched(|deviation| deviation);
        if let Some(scale) = self.scale() {
            coef *= &aview1(scale);
        }
        let coef = coef.t().as_standard_layout().into_owned();
        Affine { origin: vec![0.0; self.n_components()], coef, bias: self.mean.clone() }
    }

    /// The scores of `x`, rows × components.
    pub fn transform<D: Data + ?Sized>(&self, device: &Device, x: &D) -> Result<Array2<D::Element>> {
        expect_count("columns of X", self.mean.len(), x.size().1)?;
        let passes = x.passes(device, RowData::default(), Work::once(self.n_components()))?;
        self.transform_passes(&passes).map(Real::unwrap)
    }

    /// The scores of rows that are already on a device or behind a backend.
    pub fn transform_passes(&self, passes: &Passes<'_>) -> Result<Values> {
        if self.needs_double(passes) {
            return passes.in_double().apply(&self.affine());
        }
        passes.apply(&self.affine())
    }

    /// The same components for rows of this mean and summed weight.
    pub(super) fn moved_to(self, mean: Vec<f64>, weight: f64) -> Self {
        Self { mean, weight, ..self }
    }

    pub(crate) fn needs_double(&self, passes: &Passes<'_>) -> bool {
        self.needs_double_beside(passes.precision())
    }

    pub(crate) fn needs_double_beside(&self, arithmetic: crate::Precision) -> bool {
        self.cancellation * arithmetic.epsilon() > SCORE_ERROR
    }

    /// The same components, for rows from which `shift` has been subtracted.
    pub(crate) fn shifted(mut self, shift: &[f64], report: Report) -> Self {
        self.mean.iter_mut().zip(shift).for_each(|(mean, shift)| *mean -= shift);
        Self { report, ..self }
    }

    /// The rows that have these scores and lie in the span of the components.
    pub fn inverse_transform<D: Data + ?Sized>(
        &self,
        device: &Device,
        scores: &D,
    ) -> Result<Array2<D::Element>> {
        expect_count("columns of the scores", self.n_components(), scores.size().1)?;
        let passes = scores.passes(device, RowData::default(), Work::once(self.mean.len()))?;
        passes.project(self.inverse_affine()).map(Real::unwrap)
    }

    /// Checks the shapes and values of a deserialised model.
    pub fn check(&self) -> Result<()> {
        let (k, p) = self.components.dim();
        check_stored("mean", &self.mean, p, f64::MIN)?;
        self.scale().map_or(Ok(()), |scale| check_stored("scale", scale, p, f64::MIN_POSITIVE))?;
        check_stored("components", &self.components, k * p, f64::MIN)?;
        check_stored("explained_variance", &self.explained_variance, k, 0.0)?;
        check_stored("total_variance", [&self.total_variance], 1, 0.0)?;
        check_stored("noise_variance", [&self.noise_variance], 1, 0.0)?;
        check_stored("weight", [&self.weight], 1, 1.0)?;
        check_stored("cancellation", [&self.cancellation], 1, 1.0)
    }
}
