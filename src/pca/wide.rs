//! PCA of fewer rows than columns, without a p × p matrix.
//!
//! With F = √s·(x − mean), n × p, the matrix FFᵀ has the eigenvalues of S = FᵀF, and its eigenvector u gives the
//! component uᵀF.

use ndarray::{Array2, ArrayView2, Axis, aview1};

use super::PcaSolver;
use super::problem::{Columns, Decomposition, Problem};
use crate::backend::rows::HeldRows;
use crate::error::Result;
use crate::real::expect_room;
use crate::solver::dense::{add_product, product};
use crate::solver::eigen::{DENSE_ERROR, Leading, Spectrum, leading};
use crate::solver::wide::WideRows;

/// Components are orthogonal to ε·λ₁/λ, so this route is left below this share of λ₁, whatever the tolerance.
const REACH: f64 = 1e-6;

/// Copies of F that its singular value decomposition holds at once.
const FACTOR_COPIES: f64 = 4.0;

pub(super) fn decompose(problem: &Problem<'_>) -> Result<Decomposition> {
    let moments = problem.passes.in_double().moments_of(problem.weighting, false)?;
    let fetched;
    let rows = match problem.passes.borrow_rows() {
        Some(rows) => rows,
        None => {
            let all = problem.passes.sample(vec![f64::MAX; problem.census.rows.ncols()])?;
            fetched = HeldRows::of(all, &problem.census);
            (fetched.0.view(), fetched.1.get())
        }
    };
    let rows = WideRows::new(rows, problem.weighting, &moments.mean, &problem.factor);
    let gram =
        centred(&rows, centred(&rows, rows.gram(problem.passes.watch())?).reversed_axes()).reversed_axes();
    let columns = problem.columns(&moments);
    let spectrum = match directly(problem, &rows, gram.view(), &columns)? {
        Some(spectrum) => spectrum,
        None => {
            expect_room(FACTOR_COPIES * 8.0 * problem.rows as f64 * moments.mean.len() as f64)?;
            let all = centred(&rows, rows.band(0..moments.mean.len()));
            Spectrum::of_factor(columns.factor(all / aview1(&columns.norms()))?)?
        }
    };
    Ok(Decomposition { columns, spectrum, solver: PcaSolver::Covariance })
}

/// The eigenpairs through FFᵀ, if it resolves the wanted ones and none of them is null.
fn directly(
    problem: &Problem<'_>,
    rows: &WideRows<'_>,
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
    let vectors = rows.combined(left.view(), problem.passes.watch())?;
    let spectrum =
        Spectrum { vectors, rest: if exhaustive { 0.0 } else { spectrum.rest }, values: spectrum.values };
    Ok((spectrum.above(&columns.null) == count).then_some(spectrum))
}

/// Takes out of each column what the rounding of the mean has left along the roots of the weights.
fn centred(rows: &WideRows<'_>, mut matrix: Array2<f64>) -> Array2<f64> {
    let roots = rows.roots.view().insert_axis(Axis(1));
    let along = product(roots.t(), matrix.view());
    add_product(matrix.view_mut(), -1.0 / rows.roots.dot(&rows.roots), roots, along.view());
    matrix
}
