//! The mean of −log p(true class).

use std::collections::BTreeMap;

use ndarray::{AsArray, Ix2};
use rayon::prelude::*;

use super::{BLOCK, blocks, expect_weight, weigher};
use crate::error::{Error, Result, expect_count};
use crate::labels::Label;
use crate::real::Real;
use crate::threads::on_threads;

/// The mean of −log p(true class), given a column of `probabilities` for each of `classes`.
///
/// Probabilities are not clipped: a true class of probability 0 gives infinity.
pub fn log_loss<'a, 'b, L: Label + 'a, T: Real>(
    truth: impl AsArray<'a, L>,
    probabilities: impl AsArray<'b, T, Ix2>,
    classes: &[L],
    weights: Option<&[f64]>,
) -> Result<f64> {
    let (truth, probabilities) = (truth.into(), probabilities.into());
    expect_count("rows of probabilities", truth.len(), probabilities.nrows())?;
    let column_of: BTreeMap<&L, usize> = classes.iter().zip(0..).collect();
    expect_count("distinct classes", classes.len(), column_of.len())?;
    expect_count("columns of probabilities", classes.len(), probabilities.ncols())?;
    let loss = |row: usize| {
        let all = probabilities.row(row);
        if let Some(value) = all.iter().map(|p| p.f64()).find(|p| !(0.0..=1.0).contains(p)) {
            return Err(Error::parameter(
                &format!("a probability of row {row}"),
                value,
                "it must lie in 0 to 1",
            ));
        }
        match column_of.get(&truth[row]) {
            Some(&column) => Ok(-all[column].f64().ln()),
            None => Err(Error::class(&truth[row], format!("of row {row} has no column of probabilities"))),
        }
    };
    on_threads(|| {
        let weight = weigher(weights, truth.len())?;
        let parts = blocks(truth.len(), BLOCK).map(|rows| {
            let mut counted = rows.map(|row| (row, weight(row))).filter(|(_, weight)| *weight > 0.0);
            counted.try_fold((0.0, 0.0), |(sum, total), (row, s)| Ok((sum + s * loss(row)?, total + s)))
        });
        let parts: Vec<Result<(f64, f64)>> = parts.collect();
        let (sums, totals): (Vec<f64>, Vec<f64>) = parts.into_iter().collect::<Result<_>>()?;
        Ok(sums.iter().sum::<f64>() / expect_weight(totals.iter().sum())?)
    })
}
