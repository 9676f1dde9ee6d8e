//! Standardisation: z = (x − mean) / √variance for each column, with divisor Σ s.
//!
//! A fit is one moments pass, which skips NaN. The transform works on the host, in `f64`, and rounds once.

use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::backend::{Affine, Moments, Passes, Report, RowData, Weighting};
use crate::data::Data;
use crate::device::{Device, Work};
use crate::error::{Error, Result, check_stored, expect_count};
use crate::real::{Number, Precision, Real, zeros};
use crate::sparse::Sparse;
use crate::spread::{divisor, is_constant, rounding};

/// Rounding errors above this would show beside standardised columns.
const VISIBLE: f64 = 1e-3;

/// The settings of a scaler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StandardScaler {
    with_mean: bool,
    with_std: bool,
}

impl Default for StandardScaler {
    fn default() -> Self {
        Self::new()
    }
}

impl StandardScaler {
    /// Centres and scales.
    pub fn new() -> Self {
        Self { with_mean: true, with_std: true }
    }

    /// Whether to subtract the mean. Default true.
    pub fn with_mean(self, with_mean: bool) -> Self {
        Self { with_mean, ..self }
    }

    /// Whether to divide by the standard deviation. Default true.
    pub fn with_std(self, with_std: bool) -> Self {
        Self { with_std, ..self }
    }

    /// Measures the columns of `x`. NaN counts as missing; infinity is an error.
    pub fn fit(&self, device: &Device, x: &(impl Data + ?Sized)) -> Result<FittedScaler> {
        self.fit_passes(&x.passes(device, RowData::default(), Work::once(1))?)
    }

    /// The same for rows that are already on a device or behind a backend.
    pub fn fit_passes(&self, passes: &Passes<'_>) -> Result<FittedScaler> {
        let measure = |passes: Passes<'_>| passes.moments_of(&Weighting::default(), true);
        let moments = match measure(passes.unless_brief(1)) {
            Err(Error::Overflow { .. }) => measure(passes.in_double()),
            found => found,
        }?;
        if moments.weight.iter().all(|&weight| weight == 0.0) {
            // Values may all be missing, but weights may not all be 0.
            divisor(passes.census()?.weight.sum(), 0)?;
        }
        Ok(FittedScaler { report: passes.report(), ..self.of_moments(&moments, passes.stored()) })
    }

    /// The scaler of columns whose statistics are known.
    pub fn from_moments(&self, moments: &Moments) -> Result<FittedScaler> {
        let made = self.of_moments(moments, Precision::Double);
        made.check().map(|()| made)
    }

    pub(crate) fn of_moments(&self, moments: &Moments, stored: Precision) -> FittedScaler {
        FittedScaler {
            settings: *self,
            moments: moments.clone(),
            rounding: rounding(stored),
            report: Report::default(),
        }
    }
}

/// The mean and spread of each column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FittedScaler {
    settings: StandardScaler,
    moments: Moments,
    /// See [`rounding`].
    #[serde(default = "crate::spread::unstated_rounding")]
    rounding: f64,
    report: Report,
}

impl FittedScaler {
    /// The mean of each column; 0 where every value was missing.
    pub fn mean(&self) -> &[f64] {
        &self.moments.mean
    }

    /// The variance of each column, with divisor Σ s; 0 where every value was missing.
    pub fn variance(&self) -> Vec<f64> {
        let pairs = self.moments.squares.iter().zip(self.weight());
        pairs.map(|(squares, &weight)| if weight > 0.0 { squares / weight } else { 0.0 }).collect()
    }

    /// The summed weight of the values present in each column; without weights, their number.
    pub fn weight(&self) -> &[f64] {
        &self.moments.weight
    }

    /// What the transform subtracts: the mean, or 0 without `with_mean`.
    pub fn shift(&self) -> Vec<f64> {
        self.mean().iter().map(|&mean| if self.settings.with_mean { mean } else { 0.0 }).collect()
    }

    /// What the transform divides by: the standard deviation, or 1 without `with_std`.
    ///
    /// For a column that is constant up to rounding it is 1, or the size of the mean where the rounding errors would
    /// otherwise exceed 1e-3.
    pub fn scale(&self) -> Vec<f64> {
        let scale = |(variance, &mean): (f64, &f64)| match variance.sqrt() {
            _ if !self.settings.with_std => 1.0,
            deviation if !is_constant(variance, mean, self.rounding) => deviation,
            deviation if deviation > VISIBLE => mean.abs(),
            _ => 1.0,
        };
        self.variance().into_iter().zip(self.mean()).map(scale).collect()
    }

    /// The settings that it was fitted with.
    pub fn settings(&self) -> StandardScaler {
        self.settings
    }

    /// Where the fit ran.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The scaler of the rows of both, with the settings of this one. This is how to fit batch by batch.
    pub fn merge(&self, other: &Self) -> Result<Self> {
        expect_count("columns of X", self.mean().len(), other.mean().len())?;
        let rounding = self.rounding.max(other.rounding);
        let mut merged = Self { rounding, report: other.report.clone(), ..self.clone() };
        merged.moments.merge(&other.moments, 1.0);
        match merged.moments.squares.iter().position(|squares| !squares.is_finite()) {
            Some(column) => Err(Error::Overflow { column }),
            None => Ok(merged),
        }
    }

    /// The transform as a map that others can be composed with. Its matrix is columns × columns.
    pub fn affine(&self) -> Affine {
        Affine::linear(self.shift(), Array2::from_diag(&Array1::from(self.scale()).recip()))
    }

    /// Standardises `x`. NaN stays NaN. A column-major array gives a column-major result.
    pub fn transform<D: Data + ?Sized>(&self, device: &Device, x: &D) -> Result<Array2<D::Element>> {
        let inverse: Vec<f64> = self.scale().into_iter().map(f64::recip).collect();
        map_columns(device, x, &self.shift(), &inverse, |v, shift, inverse| (v - shift) * inverse)
    }

    /// Divides the values of `x` by the [scale](Self::scale). The scaler must not centre, which would fill the rows.
    pub fn transform_sparse<T: Real>(&self, x: &Sparse<'_, T>) -> Result<Sparse<'static, T>> {
        self.scale_sparse(x, &Vec::from_iter(self.scale().into_iter().map(f64::recip)))
    }

    /// The inverse of [`FittedScaler::transform_sparse`].
    pub fn inverse_transform_sparse<T: Real>(&self, z: &Sparse<'_, T>) -> Result<Sparse<'static, T>> {
        self.scale_sparse(z, &self.scale())
    }

    fn scale_sparse<T: Real>(&self, x: &Sparse<'_, T>, factors: &[f64]) -> Result<Sparse<'static, T>> {
        expect_count("columns of X", factors.len(), x.dim().1)?;
        if self.settings.with_mean {
            return Err(Error::parameter("with_mean", true, "centred rows are not sparse"));
        }
        let out = x.map(|column, value| value * factors[column])?;
        let has_infinity = out.view().find(&f64::is_infinite).is_some();
        if has_infinity { Err(x.view().blame(true)) } else { Ok(out) }
    }

    /// Takes standardised rows back to the original units.
    pub fn inverse_transform<D: Data + ?Sized>(&self, device: &Device, z: &D) -> Result<Array2<D::Element>> {
        map_columns(device, z, &self.shift(), &self.scale(), |v, shift, scale| v * scale + shift)
    }

    /// Checks the shapes and values of a deserialised model.
    pub fn check(&self) -> Result<()> {
        let p = self.mean().len();
        check_stored("rounding", [&self.rounding], 1, 0.0)?;
        check_stored("mean", self.mean(), p, f64::MIN)?;
        check_stored("weight", self.weight(), p, 0.0)?;
        check_stored("squares", &self.moments.squares, p, 0.0)?;
        check_stored("variance", &self.variance(), p, 0.0)
    }
}

/// Elements in one task: a huge page of `f32`, so that threads rarely wait on the same fault.
const TASK: usize = 1 << 19;

/// `map(x[i, j], shift[j], scale[j])` for every element.
fn map_columns<D: Data + ?Sized>(
    device: &Device,
    x: &D,
    shift: &[f64],
    scale: &[f64],
    map: impl Fn(f64, f64, f64) -> f64 + Sync,
) -> Result<Array2<D::Element>> {
    let (n, p) = x.size();
    expect_count("columns of X", shift.len(), p)?;
    // Repeated, so that narrow rows make long loops too.
    let times = 256usize.div_ceil(p.max(1));
    let columns = ColumnMap { shift: shift.repeat(times), scale: scale.repeat(times), map };
    let (mut out, mut done) = (None, 0);
    x.for_each_block(device, &mut |block| {
        let rows = done..done + block.nrows();
        if rows.end > n || block.ncols() != p {
            return Err(Error::Backend("a block does not fit the size of its source".into()));
        }
        let out = match &mut out {
            Some(out) => out,
            None if n > 1 && !block.is_standard_layout() && block.strides()[0] == 1 => {
                out.insert(zeros(p, n)?.reversed_axes())
            }
            None => out.insert(zeros(n, p)?),
        };
        let mut out = out.slice_mut(s![rows.clone(), ..]);
        let mut fill = || {
            if columns.fill(block, out.view_mut()) {
                return Ok(());
            }
            let infinite = |x: ArrayView2<'_, D::Element>| Number::view(x).find(&f64::is_infinite);
            Err(match infinite(block) {
                Some((row, column)) => Error::NonFinite { row: rows.start + row, column },
                None => Error::Overflow { column: infinite(out.view()).map_or(0, |at| at.1) },
            })
        };
        done = rows.end;
        device.host().install(&mut fill)
    })?;
    expect_count("rows of X", n, done)?;
    out.filter(|_| n > 0).ok_or_else(|| Error::shape("rows of X", "at least 1", 0))
}

struct ColumnMap<F> {
    shift: Vec<f64>,
    scale: Vec<f64>,
    map: F,
}

impl<F: Fn(f64, f64, f64) -> f64 + Sync> ColumnMap<F> {
    /// False if a result is infinite.
    fn fill<T: Real>(&self, x: ArrayView2<'_, T>, mut out: ArrayViewMut2<'_, T>) -> bool {
        if x.is_empty() {
            return true;
        }
        if out.is_standard_layout() {
            let step = TASK.div_ceil(x.ncols());
            let tasks: Vec<_> =
                x.axis_chunks_iter(Axis(0), step).zip(out.axis_chunks_iter_mut(Axis(0), step)).collect();
            return tasks.into_par_iter().all(|(x, out)| self.fill_rows(x, out));
        }
        let lanes: Vec<_> = x.columns().into_iter().zip(out.columns_mut()).collect();
        lanes.into_par_iter().enumerate().with_min_len(TASK.div_ceil(x.nrows())).all(|(j, (x, out))| {
            let (x, out) = (x.as_standard_layout(), out.into_slice().expect("the result is column-major"));
            let tasks =
                x.as_slice().expect("made contiguous above").par_chunks(TASK).zip(out.par_chunks_mut(TASK));
            let column = (&self.shift[j], &self.scale[j]);
            tasks.all(|(x, out)| self.run(x.iter().zip(out).map(|values| (values, column))))
        })
    }

    fn fill_rows<T: Real>(&self, x: ArrayView2<'_, T>, out: ArrayViewMut2<'_, T>) -> bool {
        let (out, columns) =
            (out.into_slice().expect("the result is row-major"), || self.shift.iter().zip(&self.scale));
        let run = |(x, out): (&[T], &mut [T])| self.run(x.iter().zip(out).zip(columns()));
        match x.as_slice() {
            Some(x) => x.chunks(self.shift.len()).zip(out.chunks_mut(self.shift.len())).all(run),
            None => x.rows().into_iter().zip(out.chunks_mut(x.ncols())).all(|(x, out)| match x.as_slice() {
                Some(x) => run((x, out)),
                None => self.run(x.iter().zip(out).zip(columns())),
            }),
        }
    }

    /// The loop has no early exit, so that it is vectorised.
    #[inline]
    fn run<'a, 'b, T: Real>(
        &self,
        elements: impl Iterator<Item = ((&'a T, &'a mut T), (&'b f64, &'b f64))>,
    ) -> bool {
        let (mut infinite, above, below) = (false, T::of(f64::INFINITY), T::of(f64::NEG_INFINITY));
        for ((x, out), (&shift, &scale)) in elements {
            *out = T::of((self.map)(x.f64(), shift, scale));
            infinite |= (*out == above) | (*out == below);
        }
        !infinite
    }
}
