//! PCA of fewer rows than columns, without a p × p matrix.
//!
//! With F = √s·(x − mean), n × p, the matrix FFᵀ has the eigenvalues of S = FᵀF, and its eigenvector u gives the
//! component uᵀF. The rows are fetched once, in their own type, and widened to `f64` a band of columns at a time.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, Axis, Zip, aview1, s};
use rayon::prelude::*;

use super::PcaSolver;
use super::problem::{Columns, Decomposition, Problem};
use crate::backend::tree::{reduce_tree, split_evenly, steps};
use crate::backend::{Moments, Sample};
use crate::error::Result;
use crate::real::{Real, either, zeros};
use crate::solver::dense::{add_gram, add_product, mirror};
use crate::solver::eigen::{DENSE_ERROR, Leading, Spectrum, leading};

/// Components are orthogonal to ε·λ₁/λ, so this route is left below this share of λ₁, whatever the tolerance.
const REACH: f64 = 1e-6;

/// Columns widened at a time.
const BAND: usize = 512;

pub(super) fn decompose(problem: &Problem<'_>) -> Result<Decomposition> {
    // The pass finds bad input, and gives a centre to subtract before anything is summed.
    let rough = problem.passes.moments_of(problem.weighting, false)?;
    let sample = problem.passes.sample(vec![f64::MAX; problem.census.rows.ncols()])?;
    let rows = Rows::new(problem, &sample, &rough.mean);
    let (gram, moments) = rows.gram();
    let columns = problem.columns(&moments);
    let spectrum = match directly(problem, &rows, gram.view(), &columns)? {
        Some(spectrum) => spectrum,
        None => {
            Spectrum::of_factor(columns.factor(rows.band(0..rough.mean.len()).0 / aview1(&columns.norms()))?)?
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
    bands
        .into_par_iter()
        .for_each(|(out, band)| add_product(out, 1.0, left.view(), rows.band(band).0.view()));
    let spectrum =
        Spectrum { vectors, rest: if exhaustive { 0.0 } else { spectrum.rest }, values: spectrum.values };
    Ok((spectrum.above(&columns.null) == count).then_some(spectrum))
}

/// The source of F.
struct Rows<'a> {
    problem: &'a Problem<'a>,
    sample: &'a Sample,
    centre: &'a [f64],
    /// The rows of the sample that the weighting keeps, and their weights.
    kept: Vec<usize>,
    weights: Array1<f64>,
}

impl<'a> Rows<'a> {
    fn new(problem: &'a Problem<'a>, sample: &'a Sample, centre: &'a [f64]) -> Self {
        let weight =
            |i: usize| sample.weights[i] * problem.weighting.factor(sample.groups[i], sample.labels[i]);
        let kept: Vec<usize> = (0..sample.weights.len()).filter(|&i| weight(i) > 0.0).collect();
        Self { problem, sample, centre, weights: kept.iter().map(|&i| weight(i)).collect(), kept }
    }

    /// Some columns of F, with their moments in the stored units.
    fn band(&self, columns: Range<usize>) -> (Array2<f64>, Moments) {
        let (centre, total) = (aview1(&self.centre[columns.clone()]), self.problem.weight);
        let (mut band, mut offset) =
            (Array2::zeros((self.kept.len(), columns.len())), Array1::zeros(columns.len()));
        for ((mut out, &row), weight) in band.rows_mut().into_iter().zip(&self.kept).zip(&self.weights) {
            either!(self.sample.x.view(), x => {
                let x = x.slice(s![row, columns.clone()]);
                Zip::from(&mut out).and(x).and(centre).for_each(|out, v, centre| *out = v.f64() - centre)
            });
            offset.scaled_add(weight / total, &out);
        }
        let (mut squares, factor) =
            (Array1::zeros(columns.len()), aview1(&self.problem.factor[columns.clone()]));
        for (row, root) in band.rows_mut().into_iter().zip(self.weights.sqrt()) {
            Zip::from(row).and(&offset).and(factor).and(&mut squares).for_each(
                |v, offset, factor, squares| {
                    let centred = (*v - offset) * root;
                    *squares += centred * centred;
                    *v = centred * factor;
                },
            );
        }
        (
            band,
            Moments {
                weight: vec![total; columns.len()],
                mean: (offset + centre).to_vec(),
                squares: squares.to_vec(),
            },
        )
    }

    /// FFᵀ, and the moments of all columns.
    fn gram(&self) -> (Array2<f64>, Moments) {
        let n = self.kept.len();
        let append = |all: &mut Moments, next: Moments| {
            all.weight.extend(next.weight);
            all.mean.extend(next.mean);
            all.squares.extend(next.squares);
        };
        let sum = |columns: Range<usize>| {
            let (mut gram, mut all) = (Array2::zeros((n, n)), Moments::empty(0));
            for columns in steps(columns, BAND) {
                let (band, moments) = self.band(columns);
                add_gram(gram.view_mut(), band.view());
                append(&mut all, moments);
            }
            (gram, all)
        };
        // Parts this wide keep the partial sums a small share of X.
        let parts = split_evenly(self.centre.len(), (8 * n).max(4 * BAND), BAND);
        let (mut gram, moments) = reduce_tree(&parts, &sum, &|all, next| {
            all.0 += &next.0;
            append(&mut all.1, next.1);
        });
        mirror(gram.view_mut());
        (gram, moments)
    }
}
