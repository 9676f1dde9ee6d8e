//! Whether a model with no penalty has no optimum.
//!
//! It has none if some direction raises the margins of some rows and lowers none. Along it the objective creeps down
//! for ever, and against it the objective soars, whereas near an optimum it rises on both sides. Once the other
//! parameters have settled, that direction is the Newton step, or that of a coefficient which has grown out of scale.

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
/// How far each ray moves a typical decision value.
const RAYS: [f64; 2] = [24.0, 96.0];
/// How many times more the objective must rise on one side than on the other.
const LOPSIDED: f64 = 1e4;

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

    /// The ending of a model that separates some rows, given its next `step`. `values` gives the objective at points.
    pub(in crate::solver::linear) fn if_partly_separated(
        objective: &Objective,
        survey: &Survey<'_>,
        (point, step): (&Point, &[f64]),
        values: impl Fn(&[Vec<f64>]) -> Result<Vec<f64>>,
    ) -> Result<Option<Self>> {
        let (index, size) = largest(objective, survey, &point.theta);
        let mut alone = vec![0.0; step.len()];
        alone[index] = point.theta[index];
        objective.constrain(&mut alone);
        for (mut direction, suspect) in [(step.to_vec(), None), (alone, Some(size >= LARGE_COEFFICIENT))] {
            // A class with no rows sinks for ever, but that is no fault of the columns.
            let outputs = direction.chunks_exact_mut(objective.stride()).zip(&objective.shares);
            outputs.filter(|(_, share)| **share == 0.0).for_each(|(output, _)| output.fill(0.0));
            let (index, size) = largest(objective, survey, &direction);
            if !suspect.unwrap_or(size >= LONG_STEP && size.is_finite()) {
                continue;
            }
            let along = |length: f64| {
                let mut theta = point.theta.clone();
                add_scaled(&mut theta, length / size, &direction);
                theta
            };
            let found = values(&Vec::from_iter([0.0, RAYS[0], -RAYS[0], RAYS[1], -RAYS[1]].map(along)))?;
            let is_lopsided = |sides: &[f64]| {
                let (low, high) = (sides[0].min(sides[1]) - found[0], sides[0].max(sides[1]) - found[0]);
                high >= LOPSIDED * low.abs().max(1e-13 * found[0]) && low <= 1e-4 * objective.row_weight
            };
            if found[1..].chunks(2).any(is_lopsided) {
                return Ok(Some(Self::separable(objective, index)));
            }
        }
        Ok(None)
    }
}
