//! PCA from the scatter matrix S, p × p.
//!
//! Two things can spoil a small eigenvalue. The pass errs in Sᵢⱼ by η·dᵢ·dⱼ, where d² is the diagonal, and so moves the
//! eigenvalue of v by about η·Σ vⱼ²dⱼ²: that matters for nearly dependent columns, and is cured by further passes. A
//! dense eigensolver errs by ε·λ₁: that matters for columns of unequal scale, and is cured by factoring S on the host.

use ndarray::{Array2, Axis, CowArray, Ix2, Zip, aview1, s};

use super::PcaSolver;
use super::problem::{Columns, Decomposition, Problem};
use crate::backend::Scatter;
use crate::error::Result;
use crate::real::{Precision, expect_room};
use crate::solver::dense::{Cholesky, product, symmetric_eigen};
use crate::solver::eigen::{DENSE_ERROR, Leading, Spectrum, along, coverage, leading, leading_cost};

/// η where one short sum holds most of a column's squares. Its errors do not average out with those of other sums, and
/// the terms that follow an outlier can all be rounded away.
const OUTLIER_NOISE: f64 = 256.0 * f32::EPSILON as f64;

/// Copies of S that the host holds at once.
const COPIES: f64 = 4.0;

pub(super) fn decompose(problem: &Problem<'_>, given: Option<&Scatter>) -> Result<Decomposition> {
    let (passes, p) = (problem.passes, problem.passes.columns());
    let mut own = None;
    let mut scatter = match given {
        Some(scatter) => scatter,
        None => own.insert(passes.scatter_of(problem.weighting)?),
    };
    expect_room(COPIES * 8.0 * (p as f64).powi(2))?;
    if passes.precision() == Precision::Single {
        if !problem.small {
            let tall = Tall::new(problem, scatter, Precision::Single);
            // Do not risk a decomposition that costs more than the pass in `f64` that it might save.
            let cheap = leading_cost(p, problem.wanted) < passes.rows() as f64 * (p as f64).powi(2);
            let worth_trying = cheap || 2 * problem.wanted.count < p || tall.is_resolved();
            let spectrum = match worth_trying.then(|| tall.directly()).transpose()?.flatten() {
                None if tall.is_resolved() => Some(tall.by_factor()?),
                direct => direct,
            };
            if let Some(spectrum) = spectrum
                && tall.survives_outliers(&spectrum)?
            {
                return Ok(tall.finish(spectrum));
            }
        }
        scatter = own.insert(passes.in_double().scatter_of(problem.weighting)?);
    }
    let tall = Tall::new(problem, scatter, Precision::Double);
    Ok(tall.finish(match tall.directly()? {
        Some(spectrum) => spectrum,
        None => tall.by_factor()?,
    }))
}

/// The scatter of the columns that vary.
struct Tall<'a> {
    problem: &'a Problem<'a>,
    scatter: &'a Scatter,
    /// Which they are.
    varying: Vec<usize>,
    columns: Columns,
    matrix: CowArray<'a, f64, Ix2>,
    /// η.
    noise: f64,
    /// Eigenvalues above this floor are within the tolerance, and not null.
    floor: Vec<f64>,
}

/// The matrix with row and column j multiplied by `factor[j]`.
fn scale_both_sides(mut matrix: Array2<f64>, factor: &[f64]) -> Array2<f64> {
    Zip::from(matrix.rows_mut()).and(factor).for_each(|mut row, first| {
        row.zip_mut_with(&aview1(factor), |v, second| *v = *v * first * second);
    });
    matrix
}

/// The eigenpairs of the matrix divided on both sides by `norms`, with negative values raised to 0.
fn scaled_eigen(matrix: Array2<f64>, norms: &[f64]) -> Result<(Vec<f64>, Array2<f64>)> {
    let inverse: Vec<f64> = norms.iter().map(|&norm| if norm > 0.0 { norm.recip() } else { 0.0 }).collect();
    let (values, vectors) = symmetric_eigen(scale_both_sides(matrix, &inverse).view())?;
    Ok((values.into_iter().map(|value| value.max(0.0)).collect(), vectors))
}

/// Λ^½·Q, a factor of QᵀΛQ.
fn root(values: &[f64], vectors: Array2<f64>) -> Array2<f64> {
    vectors * aview1(values).sqrt().insert_axis(Axis(1))
}

impl<'a> Tall<'a> {
    fn new(problem: &'a Problem<'a>, scatter: &'a Scatter, precision: Precision) -> Self {
        let all = problem.columns(&scatter.moments());
        let varying: Vec<usize> = all.varying().collect();
        let pick = |values: &[f64]| varying.iter().map(|&j| values[j]).collect::<Vec<_>>();
        let columns = Columns { mean: pick(&all.mean), squares: pick(&all.squares), null: pick(&all.null) };
        let matrix =
            if varying.len() == all.squares.len() && problem.factor.iter().all(|&factor| factor == 1.0) {
                scatter.matrix.view().into()
            } else {
                let entry = |(i, j): (usize, usize)| scatter.matrix[[varying[i], varying[j]]];
                scale_both_sides(
                    Array2::from_shape_fn((varying.len(), varying.len()), entry),
                    &pick(&problem.factor),
                )
                .into()
            };
        let noise = problem.scatter_noise(precision);
        let floor = columns.floor(noise / problem.tolerance);
        Self { problem, scatter, varying, columns, matrix, noise, floor }
    }

    /// Vectors over the varying columns as vectors over all.
    fn widen(&self, vectors: Array2<f64>) -> Array2<f64> {
        if self.varying.len() == self.scatter.mean.len() {
            return vectors;
        }
        let mut out = Array2::zeros((vectors.nrows(), self.scatter.mean.len()));
        for (mut out, vector) in out.rows_mut().into_iter().zip(vectors.rows()) {
            self.varying.iter().zip(vector).for_each(|(&j, &v)| out[j] = v);
        }
        out
    }

    fn finish(&self, spectrum: Spectrum) -> Decomposition {
        let spectrum = Spectrum { vectors: self.widen(spectrum.vectors), ..spectrum };
        Decomposition {
            columns: self.problem.columns(&self.scatter.moments()),
            spectrum,
            solver: PcaSolver::Covariance,
        }
    }

    /// Whether every direction lies above the floor.
    fn is_resolved(&self) -> bool {
        let mut margin = self.matrix.to_owned();
        margin.diag_mut().zip_mut_with(&aview1(&self.floor), |v, floor| *v -= floor);
        Cholesky::new(margin.view()).is_some()
    }

    /// Whether these pairs from `f32` sums keep the tolerance even in the columns that have outliers.
    fn survives_outliers(&self, spectrum: &Spectrum) -> Result<bool> {
        let mut floor = self.columns.floor(OUTLIER_NOISE / self.problem.tolerance);
        let clears = |floor: &[f64]| spectrum.above(floor) == spectrum.values.len();
        if clears(&floor) {
            return Ok(true);
        }
        let outliers = self.problem.has_outliers(&self.scatter.moments())?;
        floor.iter_mut().zip(&self.varying).for_each(|(floor, &j)| *floor *= f64::from(outliers[j]));
        Ok(clears(&floor))
    }

    /// The eigenpairs of S as it stands, if the wanted ones are within the tolerance or null.
    fn directly(&self) -> Result<Option<Spectrum>> {
        let Problem { wanted, tolerance, .. } = *self.problem;
        if self.varying.is_empty() {
            return Ok(Some(Spectrum::empty(0)));
        }
        let Leading { mut spectrum, error } = leading(self.matrix.view(), wanted, &self.floor, tolerance)?;
        let count = wanted.among(&spectrum.values, self.matrix.diag().sum()).min(spectrum.values.len());
        let sharp = spectrum.values.iter().take_while(|&&value| value * tolerance > error).count();
        let trusted = spectrum.above(&self.floor).min(sharp);
        if trusted < count {
            let null = self.are_null(&spectrum, trusted, error)?;
            spectrum.truncate(trusted);
            return Ok(null.then_some(Spectrum { rest: 0.0, ..spectrum }));
        }
        spectrum.truncate(count);
        // Rounding may also have pushed a direction out of the leading ones, or swamped the noise variance.
        let covered = coverage(spectrum.vectors.view());
        let hidden = self
            .floor
            .iter()
            .zip(&covered)
            .any(|(floor, part)| floor * (1.0 - part) > spectrum.values[count - 1]);
        let swamped = count < self.varying.len()
            && self.columns.swamps(DENSE_ERROR * spectrum.values[0], spectrum.rest);
        Ok((!hidden && !swamped).then_some(spectrum))
    }

    /// Whether all pairs from `first` on, which may be off by `error`, are null, as one-hot columns make them.
    fn are_null(&self, spectrum: &Spectrum, first: usize, error: f64) -> Result<bool> {
        let vectors = spectrum.vectors.slice(s![first.., ..]);
        let (mut certain, mut limits) = (true, Vec::new());
        for (value, vector) in spectrum.values[first..].iter().zip(vectors.rows()) {
            let (limit, error) = (
                along(&self.columns.null, vector),
                error + self.noise * along(&self.columns.squares, vector),
            );
            if value - error > limit {
                return Ok(false);
            }
            certain &= value + error <= limit;
            limits.push(limit);
        }
        // Among columns of unequal scale, null vectors can combine into one that is not.
        let used = coverage(vectors);
        let largest = limits.iter().fold(0.0, |largest: f64, &limit| largest.max(limit));
        if self
            .columns
            .squares
            .iter()
            .zip(&used)
            .any(|(squares, &part)| part > 0.01 && *squares < 1e4 * largest)
        {
            return Ok(false);
        }
        if certain {
            return Ok(true);
        }
        let double = self.problem.passes.in_double();
        let scores =
            double.viewed(self.problem.scores_on(self.widen(vectors.to_owned()), &self.scatter.mean));
        let measured = scores.moments_of(self.problem.weighting, false)?.squares;
        Ok(measured.iter().zip(&limits).all(|(squares, limit)| squares <= limit))
    }

    /// The eigenpairs from a factor of S, whose rank is judged on the correlation matrix.
    fn by_factor(&self) -> Result<Spectrum> {
        let (norms, null) = (self.columns.norms(), self.columns.scaled_null());
        let (values, basis) = scaled_eigen(self.matrix.to_owned(), &norms)?;
        let error = self.noise + DENSE_ERROR * values[0];
        let is_settled = |(&value, vector)| {
            value * self.problem.tolerance > error || value + error <= along(&null, vector)
        };
        let mut factor = if values.iter().zip(basis.rows()).all(is_settled) {
            self.columns.unscale(&values, root(&values, basis))
        } else {
            // On this basis the scatter is nearly diagonal, so each entry is accurate relative to its own size.
            let map = self.problem.scores_on(self.widen(&basis / &aview1(&norms)), &self.scatter.mean);
            let turned =
                self.problem.passes.in_double().viewed(map).scatter_of(self.problem.weighting)?.matrix;
            let sizes = turned.diag().sqrt().to_vec();
            let (values, vectors) = scaled_eigen(turned, &sizes)?;
            self.columns.factor(product((root(&values, vectors) * aview1(&sizes)).view(), basis.view()))?
        };
        // Copies of a column stay copies, or the rounding in a pair of timestamps would outweigh ordinary columns.
        let squares = self.matrix.diag();
        for (j, row) in self.matrix.rows().into_iter().enumerate() {
            let is_near = |entry: f64| (entry - squares[j]).abs() <= 1e-12 * squares[j];
            if let Some(i) =
                (0..j).find(|&i| is_near(row[i]) && is_near(squares[i]) && are_equal(&factor, i, j))
            {
                let original = factor.column(i).to_owned();
                factor.column_mut(j).assign(&original);
            }
        }
        Spectrum::of_factor(factor)
    }
}

/// Whether two columns differ by no more than the rounding of a decomposition.
fn are_equal(factor: &Array2<f64>, i: usize, j: usize) -> bool {
    let (column, difference) = (factor.column(i), &factor.column(i) - &factor.column(j));
    difference.dot(&difference) <= 1e-26 * column.dot(&column)
}
