//! The variances of unpenalised logistic estimates: the diagonal of the inverse of the observed information.

use ndarray::{Array2, s};

use crate::backend::{Batch, Passes};
use crate::error::{Error, Result};
use crate::solver::damped::Damped;
use crate::solver::linear::about_origin;
use crate::vector::{add_scaled, dot};

/// A column is collinear when this share of its variance is all that earlier columns leave unexplained.
const COLLINEAR: f64 = 1e-12;

/// For each class after the first, against the first: the variance of the intercept, if any, then of each coefficient.
pub(super) fn variances(passes: &Passes<'_>, model: Batch, has_intercept: bool) -> Result<Array2<f64>> {
    let (columns, outputs) = (passes.columns(), model.loss.width());
    let (first, skip) = (usize::from(outputs > 1), usize::from(!has_intercept));
    let origin = if has_intercept { model.map.origin.clone() } else { vec![0.0; columns] };
    let pairs: Vec<_> = (first..outputs).flat_map(|k| (first..=k).map(move |l| (k, l))).collect();
    let (side, contrasts) = (columns + 1 - skip, outputs - first);
    let mut information = crate::real::zeros::<f64>(contrasts * side, contrasts * side)?;
    for (&(k, l), scatter) in pairs.iter().zip(passes.in_double().curvature(model, pairs.clone())?) {
        let part = about_origin(&scatter, &origin, columns) * if k == l { 1.0 } else { -1.0 };
        for (row, column) in [(k, l), (l, k)].map(|(k, l)| ((k - first) * side, (l - first) * side)) {
            information
                .slice_mut(s![row..row + side, column..column + side])
                .assign(&part.slice(s![skip.., skip..]));
        }
    }
    let collinear = |i: usize| Error::Collinear { column: (i % side + skip).saturating_sub(1) };
    let diagonal = information.diag().to_vec();
    if let Some(constant) = diagonal.iter().position(|&d| d <= 0.0) {
        return Err(collinear(constant));
    }
    let factor = Damped::new(information, 1e-15).ok_or_else(|| collinear(0))?.cholesky;
    if let Some(i) = factor.pivots().iter().zip(&diagonal).position(|(pivot, d)| *pivot < COLLINEAR * d) {
        return Err(collinear(i));
    }
    let mut out = Array2::from_shape_vec((contrasts, side), factor.inverse().diag().to_vec())
        .expect("one per parameter");
    for k in (0..contrasts).filter(|_| has_intercept) {
        // The intercept is c − origin·w.
        let mut reach = vec![0.0; contrasts * side];
        reach[k * side] = 1.0;
        add_scaled(&mut reach[k * side + 1..], -1.0, &origin);
        let mut solved = reach.clone();
        factor.solve(&mut solved);
        out[[k, 0]] = dot(&reach, &solved);
    }
    Ok(out)
}
