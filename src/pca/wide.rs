//! PCA of fewer rows than columns, without a p × p matrix.
//!
//! With F = √s·(x − mean), n × p, the matrix FFᵀ has the eigenvalues of S = FᵀF, and its eigenvector u gives the
//! component uᵀF. The rows are read where they lie, or fetched once, and widened to `f64` a band of columns at a time.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, Axis, aview1, s};
use rayon::prelude::*;

use super::PcaSolver;
use super::problem::{Columns, Decomposition, Problem};
use crate::backend::RowData;
use crate::backend::tree::{reduce_tree, split_evenly, steps};
use crate::error::Result;
use crate::real::{Real, View, either, zeros};
use crate::solver::dense::{add_gram, add_product, mirror, product};
use crate::solver::eigen::{DENSE_ERROR, Leading, Spectrum, leading};

/// Components are orthogonal to ε·λ₁/λ, so this route is left below this share of λ₁, whatever the tolerance.
const REACH: f64 = 1e-6;

/// Columns widened at a time.
const BAND: usize = 512;

pub(super) fn decompose(problem: &Problem<'_>) -> Result<Decomposition> {
    let moments = problem.passes.in_double().moments_of(problem.weighting, false)?;
    let fetched;
    let rows = match problem.passes.borrow_rows() {
        Some(rows) => rows,
        None => {
            fetched = problem.passes.sample(vec![f64::MAX; problem.census.rows.ncols()])?;
            (fetched.x.view(), fetched.row_data(&problem.census))
        }
    };
    let (rows, columns) = (Rows::new(problem, rows, &moments.mean), problem.columns(&moments));
    let spectrum = match directly(problem, &rows, rows.gram().view(), &columns)? {
        Some(spectrum) => spectrum,
        None => {
            let all = rows.centred(rows.band(0..moments.mean.len()));
            Spectrum::of_factor(columns.factor(all / aview1(&columns.norms()))?)?
        }
    };
    Ok(Decomposition { columns, spectrum, solver: PcaSolver::Covariance })
}

/// The eigenpairs through FFᵀ, if it resolves the wanted ones and none of them is null.
fn directly(
    problem: &Problem<'_>,
    rows: &Rows<'_>,
    gram: ArrayView2<'_, f64>,
    columns: &Columns,
) -> Result<Option<Spectrum>> {
    let floor = vec![f64::MIN_POSITIVE; gram.nrows()];
    let Leading { mut spectrum, .. } = leading(gram, problem.wanted, &floor, problem.tolerance)?;
    let count = problem.wanted.among(&spectrum.values, gram.diag().sum()).min(spectrum.values.len());
    spectrum.truncate(count);
    let reach = REACH.max(4.0 * f64::EPSILON / problem.tolerance) * spectrum.values.first().unwrap_or(&0.0);
    let exhaustive = count + 1 >= problem.rows;
    if spectrum.values.last().is_none_or(|&last| last <= reach)
        || (!exhaustive && columns.swamps(DENSE_ERROR * spectrum.values[0], spectrum.rest))
    {
        return Ok(None);
    }
    let left = spectrum.vectors / aview1(&spectrum.values).sqrt().insert_axis(Axis(1));
    let mut vectors = zeros(count, columns.mean.len())?;
    let bands: Vec<_> =
        vectors.axis_chunks_iter_mut(Axis(1), BAND).zip(steps(0..columns.mean.len(), BAND)).collect();
    bands.into_par_iter().for_each(|(out, band)| add_product(out, 1.0, left.view(), rows.band(band).view()));
    let spectrum =
        Spectrum { vectors, rest: if exhaustive { 0.0 } else { spectrum.rest }, values: spectrum.values };
    Ok((spectrum.above(&columns.null) == count).then_some(spectrum))
}

/// The source of F.
struct Rows<'a> {
    problem: &'a Problem<'a>,
    x: View<'a>,
    mean: &'a [f64],
    /// The rows that the weighting keeps, and the roots of their weights.
    kept: Vec<usize>,
    roots: Array1<f64>,
}

impl<'a> Rows<'a> {
    fn new(problem: &'a Problem<'a>, (x, data): (View<'a>, RowData<'_>), mean: &'a [f64]) -> Self {
        let weight = |row: usize| data.weighted(row, problem.weighting);
        let kept: Vec<usize> = (0..x.dim().0).filter(|&row| weight(row) > 0.0).collect();
        Self { problem, x, mean, roots: kept.iter().map(|&row| weight(row).sqrt()).collect(), kept }
    }

    /// Some columns of F, but for the rounding of the mean.
    fn band(&self, columns: Range<usize>) -> Array2<f64> {
        let (mean, factor) = (&self.mean[columns.clone()], &self.problem.factor[columns.clone()]);
        let mut band = Vec::with_capacity(self.kept.len() * columns.len());
        for (&row, root) in self.kept.iter().zip(&self.roots) {
            either!(self.x, x => {
                let line = x.slice(s![row, columns.clone()]);
                let line = line.as_standard_layout();
                let values = line.as_slice().unwrap_or_default().iter().zip(mean).zip(factor);
                band.extend(values.map(|((value, mean), factor)| (value.f64() - mean) * factor * root));
            });
        }
        Array2::from_shape_vec((self.kept.len(), columns.len()), band).expect("each row has these columns")
    }

    /// Takes out of each column what the rounding of the mean has left along the roots.
    fn centred(&self, mut matrix: Array2<f64>) -> Array2<f64> {
        let roots = self.roots.view().insert_axis(Axis(1));
        let along = product(roots.t(), matrix.view());
        add_product(matrix.view_mut(), -1.0 / self.problem.weight, roots, along.view());
        matrix
    }

    /// FFᵀ.
    fn gram(&self) -> Array2<f64> {
        let n = self.kept.len();
        let sum = |columns: Range<usize>| {
            let mut gram = Array2::zeros((n, n));
            steps(columns, BAND).for_each(|columns| add_gram(gram.view_mut(), self.band(columns).view()));
            gram
        };
        // Even with every part in progress at once, their sums are a quarter of X.
        let parts = split_evenly(self.mean.len(), (8 * n).max(4 * BAND), BAND);
        let mut gram = reduce_tree(&parts, &sum, &|all, next| *all += &next);
        mirror(gram.view_mut());
        self.centred(self.centred(gram).reversed_axes()).reversed_axes()
    }
}
