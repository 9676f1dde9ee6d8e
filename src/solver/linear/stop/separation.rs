//! Whether a model with no penalty has no optimum.
//!
//! It has none if some direction raises the margins of some rows and lowers none. Along it the objective creeps down
//! for ever, and against it the objective soars, whereas near an optimum it rises on both sides. Once the other
//! parameters have settled, that direction is the Newton step, the way that it has come, or one large coefficient.
//!
//! Where many directions separate, the way between two descents may lead out of them on both sides. But it is level
//! and then soars, as no valley around an optimum does.

use serde::{Deserialize, Serialize};

use super::{Ending, Excess, Stop};
use crate::error::Result;
use crate::solver::linear::objective::{Objective, Point};
use crate::solver::linear::survey::Survey;
use crate::vector::add_scaled;

/// An objective below this share of one row's weight puts every row on its own side.
const ALL_SEPARATED: f64 = 1e-7;
/// A step is suspect if it moves a typical decision value this far, and a coefficient if it alone gives this much.
const LONG_STEP: f64 = 0.01;
const LARGE_COEFFICIENT: f64 = 8.0;
/// The multiples of a direction that are tried on either side.
const RAYS: [f64; 3] = [3.0, 14.0, 50.0];
/// The objective may rise by this share on one side, and must rise this many times as much on the other.
const FLAT: f64 = 1e-10;
const LOPSIDED: f64 = 1e4;
/// A parabola rises 1e4 times as much along the longest ray as it bends within one length. A plateau rises far more.
const CLIFF: f64 = 1e6;

/// Where unpenalised coefficients grow fastest. Other columns and classes may take part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Separation {
    /// The column of X; `None` if the classifier saw principal components.
    pub column: Option<usize>,
    /// The class's position among the sorted labels.
    pub class: usize,
}

/// The index of the coefficient that moves typical decision values most, and by how much.
fn largest(objective: &Objective, survey: &Survey<'_>, theta: &[f64]) -> (usize, f64) {
    let columns = (0..objective.columns).filter(|&j| survey.spread[j].is_finite());
    let outputs = (0..objective.outputs()).filter(|&k| objective.shares[k] > 0.0);
    let all = outputs.flat_map(|k| columns.clone().map(move |j| (k * objective.stride() + 1 + j, j)));
    all.map(|(i, j)| (i, theta[i].abs() * survey.spread[j]))
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .unwrap_or((1, 0.0))
}

/// Whether a step is too long for a model that has settled at an optimum.
pub(in crate::solver::linear) fn is_long(objective: &Objective, survey: &Survey<'_>, step: &[f64]) -> bool {
    (LONG_STEP..f64::MAX).contains(&largest(objective, survey, step).1)
}

/// Whether these coefficients could put rows where their loss is lost in rounding.
pub(in crate::solver::linear) fn reaches_tail(
    objective: &Objective,
    survey: &Survey<'_>,
    theta: &[f64],
) -> bool {
    theta.chunks_exact(objective.stride()).any(|output| {
        let sizes =
            output[1..=objective.columns].iter().zip(&survey.spread).map(|(w, spread)| w.abs() * spread);
        sizes.filter(|size| size.is_finite()).sum::<f64>() >= LARGE_COEFFICIENT
    })
}

impl Ending {
    fn separable(objective: &Objective, index: usize) -> Self {
        let class = if objective.outputs() > 1 { index / objective.stride() } else { 1 };
        let separation = Some(Separation { column: Some(index % objective.stride() - 1), class });
        Self { stop: Stop::Separable, excess: Excess::UNKNOWN, separation }
    }

    /// The ending of a model that separates all rows.
    pub(in crate::solver::linear) fn if_separated(
        objective: &Objective,
        survey: &Survey<'_>,
        point: &Point,
    ) -> Option<Self> {
        (objective.unpenalised && point.value <= ALL_SEPARATED * objective.row_weight)
            .then(|| Self::separable(objective, largest(objective, survey, &point.theta).0))
    }

    /// The ending of a model that separates some rows, given some `moves` from its point. `values` gives the objective
    /// at other points.
    pub(in crate::solver::linear) fn if_partly_separated(
        objective: &Objective,
        survey: &Survey<'_>,
        point: &Point,
        moves: [Vec<f64>; 2],
        values: impl Fn(&[Vec<f64>]) -> Result<Vec<f64>>,
    ) -> Result<Option<Self>> {
        let (index, size) = largest(objective, survey, &point.theta);
        let mut alone = vec![0.0; point.theta.len()];
        alone[index] = point.theta[index];
        objective.constrain(&mut alone);
        for mut direction in moves.into_iter().chain((size >= LARGE_COEFFICIENT).then_some(alone)) {
            // A class with no rows sinks for ever, but that is no fault of the columns.
            let outputs = direction.chunks_exact_mut(objective.stride()).zip(&objective.shares);
            outputs.filter(|(_, share)| **share == 0.0).for_each(|(output, _)| output.fill(0.0));
            if !is_long(objective, survey, &direction) {
                continue;
            }
            let along = |length: f64| {
                let mut theta = point.theta.clone();
                add_scaled(&mut theta, length, &direction);
                theta
            };
            let lengths = RAYS.iter().flat_map(|&length| [length, -length]).chain([-1.0, -0.5]);
            let mut found = values(&Vec::from_iter(lengths.map(along)))?;
            let bend = found
                .drain(2 * RAYS.len()..)
                .fold(1e-13 * point.value, |bend, value| bend.max((value - point.value).abs()));
            let is_plateau =
                found.iter().any(|value| value - point.value >= (CLIFF * bend).max(objective.row_weight));
            let is_lopsided = |sides: &[f64]| {
                let (low, high) =
                    (sides[0].min(sides[1]) - point.value, sides[0].max(sides[1]) - point.value);
                high >= LOPSIDED * low.abs().max(1e-13 * point.value) && low <= FLAT * point.value
            };
            if is_plateau || found.chunks(2).any(is_lopsided) {
                return Ok(Some(Self::separable(objective, largest(objective, survey, &direction).0)));
            }
        }
        Ok(None)
    }
}
