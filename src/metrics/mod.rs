//! Scores of a classifier. Weights are frequencies: a row of weight 3 counts as three rows, one of weight 0 as none.
//!
//! Sums run in `f64` over blocks fixed by the number of rows, so the bits do not depend on the thread count.

mod confusion;
mod log_loss;
mod metric;
mod ranking;

pub use confusion::{Average, Confusion, accuracy, balanced_accuracy, f1, precision, recall};
pub use log_loss::log_loss;
pub use metric::Metric;
pub use ranking::{RocCurve, average_precision, roc_auc, roc_curve};

use std::ops::Range;

use rayon::prelude::*;

use crate::backend::rows::check_weights;
use crate::error::{Error, Result};

/// Rows summed by one thread at a time.
const BLOCK: usize = 1 << 15;

fn blocks(rows: usize, size: usize) -> impl IndexedParallelIterator<Item = Range<usize>> {
    (0..rows).into_par_iter().step_by(size).map(move |start| start..rows.min(start + size))
}

/// Checks the weights and returns the weight of a row.
fn weigher(weights: Option<&[f64]>, rows: usize) -> Result<impl Fn(usize) -> f64 + Sync> {
    if rows == 0 {
        return Err(Error::shape("number of labels", "at least 1", 0));
    }
    weights.map_or(Ok(()), |weights| check_weights(weights, rows))?;
    Ok(move |row| weights.map_or(1.0, |weights| weights[row]))
}

fn expect_weight(total: f64) -> Result<f64> {
    crate::error::expect_positive("the total weight of the scored rows", total).map(|()| total)
}

/// Why a score that needs a class has no value.
const ABSENT: &str = "is absent from the scored rows, so this score is undefined";
