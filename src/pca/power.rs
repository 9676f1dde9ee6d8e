//! Power iteration on X: the gradient of Σ s·(v·(x − mean))²/2 by v is S·v, so a step is one gradient pass.

use ndarray::{Array2, ArrayView2, aview1};

use super::PcaSolver;
use super::cost::{Place, power_product};
use super::problem::{Decomposition, Problem};
use crate::backend::{Batch, Loss, Passes};
use crate::error::Result;
use crate::real::Precision;
use crate::solver::eigen::{Ending, Krylov, Operator, coverage};

/// `None` if it would cost more than `budget`, or if rounding errors in large columns outweigh small columns.
pub(super) fn decompose(problem: &Problem<'_>, budget: f64) -> Result<Option<Decomposition>> {
    let passes = problem.passes;
    let mut start = Array2::zeros((0, passes.columns()));
    if passes.draft().precision() == Precision::Single {
        match iterate(problem, passes.draft(), start, budget)? {
            (_, Ending::TooSlow) => return Ok(None),
            (found, Ending::Found) if !problem.small && passes.precision() == Precision::Single => {
                return Ok(Some(found));
            }
            (found, _) => start = found.spectrum.vectors,
        }
    }
    let (found, ending) = iterate(problem, &passes.in_double(), start, budget)?;
    Ok((ending == Ending::Found).then_some(found))
}

fn iterate(
    problem: &Problem<'_>,
    passes: &Passes<'_>,
    start: Array2<f64>,
    budget: f64,
) -> Result<(Decomposition, Ending)> {
    let moments = passes.moments_of(problem.weighting, false)?;
    let (columns, precision) = (problem.columns(&moments), passes.precision());
    let trace: f64 = columns.squares.iter().sum();
    // Scores of about 1, so that the units of X cannot take `f32` products out of range.
    let unit = (trace / problem.weight).sqrt();
    let back: Vec<f64> = problem
        .factor
        .iter()
        .zip(&columns.squares)
        .map(|(factor, &squares)| if squares > 0.0 { factor * unit } else { 0.0 })
        .collect();
    let apply = |rows: ArrayView2<'_, f64>| {
        let batch = Batch::new(Loss::Squares, problem.scores_on(&rows * unit.recip(), &moments.mean));
        let gradient = passes.gradient(Batch { weightings: vec![problem.weighting.clone()], ..batch })?;
        Ok(gradient.coef * aview1(&back))
    };
    let single = precision == Precision::Single;
    let tolerance = if single { 1e-4 } else { problem.tolerance };
    // A score is a sum of terms that may cancel, so its error is ε times the root of their variance.
    let floor = columns.floor(if single { (10.0 * precision.epsilon() / tolerance).powi(2) } else { 0.0 });
    let cost = power_product(problem.rows, passes.columns(), precision, Place::of(passes));
    let operator = Operator { apply: &apply, cost, epsilon: precision.epsilon(), trace, floor: &floor };
    let aim = if problem.small && !single { tolerance * tolerance } else { tolerance / 100.0 };
    let krylov = Krylov { operator, tolerance, aim, budget };
    let (mut spectrum, mut ending) = krylov.run(problem.wanted, start)?;
    let complete = spectrum.values.len() >= columns.varying().count().min(problem.rows - 1);
    if ending == Ending::Found && complete {
        spectrum.rest = 0.0;
    } else if ending == Ending::Found && columns.swamps(precision.epsilon() * trace, spectrum.rest) {
        match columns.rest_by_column(&spectrum, precision.epsilon()) {
            Some(rest) => spectrum.rest = rest,
            None => ending = Ending::Floor,
        }
    }
    if ending == Ending::Floor && !single && krylov.is_exhausted(spectrum.vectors.view())? {
        (spectrum.rest, ending) = (0.0, Ending::Found);
    }
    // Where huge columns cancel, as copies do, what rounding leaves of them mixes with the small columns.
    let allowed =
        spectrum.values.last().map_or(f64::MAX, |last| tolerance * last / precision.epsilon().powi(2));
    let covered = coverage(spectrum.vectors.view());
    if ending == Ending::Found
        && columns.squares.iter().zip(covered).any(|(&squares, part)| part < 0.99 && squares > allowed)
    {
        ending = Ending::Floor;
    }
    Ok((Decomposition { columns, spectrum, solver: PcaSolver::Power }, ending))
}
