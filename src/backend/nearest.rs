//! The nearest pass: the rows of least margin under a model, which are the only ones that a hinge sees.

use ndarray::{Array2, azip, s};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Batch, RowData};
use crate::view::View;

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
    /// Whether they are those whose margin is nearest to 1.
    pub at_kink: bool,
    /// The nearest first, and then by position.
    pub rows: Vec<NearRow>,
    /// At the kink: Σ s·max(0, 1 − margin) over all rows.
    pub hinge: f64,
    /// At the kink, unless no rows were asked for: Σ [1, s, s·(x − origin)] over all rows of each sign and side of it.
    pub sums: Array2<f64>,
}

/// A row of [`Nearest::sums`].
fn quarter(sign: f64, margin: f64) -> usize {
    usize::from(sign > 0.0) + 2 * usize::from(margin < 1.0)
}

fn distance(margin: f64, at_kink: bool) -> f64 {
    if at_kink { (margin - 1.0).abs() } else { margin }
}

impl Nearest {
    /// Chooses among rows with these decision values.
    pub(crate) fn among(
        (x, data): (View<'_>, &RowData<'_>),
        decisions: impl IntoIterator<Item = f64>,
        batch: &Batch,
        count: usize,
        at_kink: bool,
    ) -> Self {
        let target = batch.targets[0];
        let side = |row: usize| {
            let weight = data.weighted(row, &batch.weightings[target.weighting]);
            if target.is_positive(data.label(row)) {
                (1.0, weight * target.positive_weight)
            } else {
                (-1.0, weight)
            }
        };
        let kept = decisions.into_iter().enumerate().filter(|&(row, _)| side(row).1 > 0.0);
        let mut margins: Vec<(f64, usize)> = kept.map(|(row, z)| (side(row).0 * z, row)).collect();
        let summed = if at_kink { &margins[..] } else { &[] };
        let hinge = summed
            .iter()
            .filter(|row| row.0 < 1.0 || row.0.is_nan())
            .map(|&(margin, row)| side(row).1 * (1.0 - margin))
            .sum();
        let empty = || Array2::zeros((4, if at_kink && count > 0 { x.dim().1 + 2 } else { 0 }));
        let add_up = |rows: &[(f64, usize)]| {
            let (mut sums, mut values) = (empty(), vec![0.0; x.dim().1]);
            for &(margin, row) in rows {
                let (sign, weight) = side(row);
                let mut sum = sums.row_mut(quarter(sign, margin));
                (sum[0], sum[1]) = (sum[0] + 1.0, sum[1] + weight);
                values.fill(0.0);
                x.copy_row(row, &mut values);
                azip!((sum in sum.slice_mut(s![2..]), x in &values, origin in &batch.map.origin)
                    *sum += weight * (x - origin));
            }
            sums
        };
        let parts: Vec<_> =
            if count > 0 { summed.par_chunks(1 << 13).map(add_up).collect() } else { Vec::new() };
        let sums = parts.iter().fold(empty(), |total, part| total + part);
        let order = |a: &(f64, usize), b: &(f64, usize)| {
            distance(a.0, at_kink).total_cmp(&distance(b.0, at_kink)).then(a.1.cmp(&b.1))
        };
        if (1..margins.len()).contains(&count) {
            margins.select_nth_unstable_by(count, order);
        }
        margins.truncate(count);
        margins.sort_unstable_by(order);
        let fetch = |(margin, row): (f64, usize)| {
            let ((sign, weight), mut values) = (side(row), vec![0.0; x.dim().1]);
            x.copy_row(row, &mut values);
            NearRow { position: data.first_row + row, sign, margin, weight, x: values }
        };
        Self { count, at_kink, rows: margins.into_iter().map(fetch).collect(), hinge, sums }
    }

    /// Takes in the choice among later rows.
    pub(crate) fn merge(&mut self, other: Self) {
        self.rows.extend(other.rows);
        self.rows
            .sort_by(|a, b| distance(a.margin, self.at_kink).total_cmp(&distance(b.margin, self.at_kink)));
        self.rows.truncate(self.count);
        self.hinge += other.hinge;
        self.sums += &other.sums;
    }

    /// The rows at the kink, and for each sign and side of it the mean of all others, with their weight.
    pub(crate) fn with_means(self, origin: &[f64]) -> Vec<NearRow> {
        let Self { mut rows, mut sums, .. } = self;
        for NearRow { sign, margin, weight, x, .. } in &rows {
            let terms = [1.0, *weight]
                .into_iter()
                .chain(x.iter().zip(origin).map(|(x, origin)| weight * (x - origin)));
            sums.row_mut(quarter(*sign, *margin)).iter_mut().zip(terms).for_each(|(sum, term)| *sum -= term);
        }
        let quarters = sums.rows().into_iter().zip([-1.0, 1.0, -1.0, 1.0]);
        rows.extend(quarters.filter(|(sum, _)| sum[0] > 0.0 && sum[1] > 0.0).map(|(sum, sign)| {
            let x = sum.iter().skip(2).zip(origin).map(|(total, origin)| origin + total / sum[1]).collect();
            NearRow { position: usize::MAX, sign, margin: f64::NAN, weight: sum[1], x }
        }));
        rows
    }
}
