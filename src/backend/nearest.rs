//! The nearest pass: the rows of least margin under a model, which are the only ones that a hinge sees.

use serde::{Deserialize, Serialize};

use super::{Batch, RowData};
use crate::real::View;

/// A row that lies near a model's boundary, or on its wrong side.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NearRow {
    /// Its number in the whole matrix.
    pub position: usize,
    /// +1 on the positive class, else −1.
    pub sign: f64,
    /// The sign times the decision value.
    pub margin: f64,
    /// Its weight under the model's target; never 0.
    pub weight: f64,
    /// Its values.
    pub x: Vec<f64>,
}

/// The result of [`Pass::Nearest`](super::Pass::Nearest).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nearest {
    /// How many were asked for.
    pub count: usize,
    /// By rising margin, and then by position.
    pub rows: Vec<NearRow>,
}

impl Nearest {
    /// Chooses among rows with these decision values.
    pub(crate) fn among(
        (x, data): (View<'_>, &RowData<'_>),
        decisions: impl IntoIterator<Item = f64>,
        batch: &Batch,
        count: usize,
    ) -> Self {
        let target = batch.targets[0];
        let side = |row: usize| {
            let weight = data.weighted(row, &batch.weightings[target.weighting]);
            if data.label(row) == target.positive {
                (1.0, weight * target.positive_weight)
            } else {
                (-1.0, weight)
            }
        };
        let kept = decisions.into_iter().enumerate().filter(|&(row, _)| side(row).1 > 0.0);
        let mut margins: Vec<(f64, usize)> = kept.map(|(row, z)| (side(row).0 * z, row)).collect();
        let order = |a: &(f64, usize), b: &(f64, usize)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1));
        if count < margins.len() {
            margins.select_nth_unstable_by(count, order);
            margins.truncate(count);
        }
        margins.sort_unstable_by(order);
        let fetch = |(margin, row): (f64, usize)| {
            let ((sign, weight), x) = (side(row), (0..x.dim().1).map(|j| x.get(row, j)).collect());
            NearRow { position: data.first_row + row, sign, margin, weight, x }
        };
        Self { count, rows: margins.into_iter().map(fetch).collect() }
    }

    /// Takes in the choice among later rows.
    pub(crate) fn merge(&mut self, other: Self) {
        self.rows.extend(other.rows);
        self.rows.sort_by(|a, b| a.margin.total_cmp(&b.margin));
        self.rows.truncate(self.count);
    }
}
