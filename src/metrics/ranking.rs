//! Scores of a ranking. A threshold falls through the distinct scores, passing positive weight TP and negative FP.
//!
//! AUC = Σ ΔFP·(TP − ΔTP/2) / (P·N), the chance that a positive row outranks a negative one, ties counting half
//! (Hanley and McNeil, 1982). Average precision = Σ (ΔTP/P)·TP/(TP + FP). Only equal scores tie.

use std::fmt::Debug;

use ndarray::AsArray;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{ABSENT, BLOCK, expect_weight, weigher};
use crate::error::{Error, Result, expect_count};
use crate::labels::Label;
use crate::real::Real;
use crate::threads::on_threads;

/// The rates at each threshold, from (0, 0) to (1, 1). A row counts as positive at or above the threshold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RocCurve {
    /// The share of negative rows that reach each threshold.
    pub false_positive_rate: Vec<f64>,
    /// The share of positive rows that reach each threshold.
    pub true_positive_rate: Vec<f64>,
    /// Infinity, then the distinct scores in falling order.
    pub thresholds: Vec<f64>,
}

/// Weight of positive and of negative rows.
#[derive(Clone, Copy, Default)]
struct Passed {
    positive: f64,
    negative: f64,
}

impl Passed {
    fn of(rows: &[Row]) -> Self {
        let one = |row: &Row| Self { positive: row.1.max(0.0), negative: (-row.1).max(0.0) };
        rows.iter().map(one).fold(Self::default(), Self::and)
    }

    fn and(self, other: Self) -> Self {
        Self { positive: self.positive + other.positive, negative: self.negative + other.negative }
    }
}

/// A score and a weight, negated for a negative row.
type Row = (f64, f64);

fn ties(rows: &[Row]) -> impl Iterator<Item = &[Row]> {
    rows.chunk_by(|a, b| a.0 == b.0)
}

/// Rows of positive weight by falling score.
pub(super) struct Ranking {
    rows: Vec<Row>,
    /// Where each block starts, never inside a tie, and the weight above it. The last entry marks the end.
    starts: Vec<(usize, Passed)>,
    total: Passed,
}

impl Ranking {
    /// From each row's score, whether it is positive, and its weight. Call it on a thread pool.
    pub fn new(
        len: usize,
        row: impl Fn(usize) -> (f64, bool, f64) + Sync,
        positive: &impl Debug,
    ) -> Result<Self> {
        let signed = (0..len).into_par_iter().with_min_len(BLOCK).map(|at| {
            let (score, positive, weight) = row(at);
            // Rows of weight 0 sort last, whatever their score.
            (if weight > 0.0 { score } else { f64::NEG_INFINITY }, if positive { weight } else { -weight })
        });
        let mut rows: Vec<Row> = signed.collect();
        if let Some(at) = rows.par_iter().with_min_len(BLOCK).position_first(|row| row.0.is_nan()) {
            return Err(Error::parameter(&format!("the score of row {at}"), f64::NAN, "it must be a number"));
        }
        rows.par_sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let lowest = rows.partition_point(|row| row.0 > f64::NEG_INFINITY);
        rows.extract_if(lowest.., |row| row.1 == 0.0).for_each(drop);

        let mut cuts = vec![0];
        while let Some(&start) = cuts.last().filter(|&&start| start < rows.len()) {
            let last = rows[(start + BLOCK).min(rows.len()) - 1].0;
            cuts.push(rows.partition_point(|row| row.0 >= last));
        }
        let sum =
            |cut: &[usize]| ties(&rows[cut[0]..cut[1]]).map(Passed::of).fold(Passed::default(), Passed::and);
        let sums: Vec<Passed> = cuts.par_windows(2).map(sum).collect();
        let (mut starts, mut total) = (vec![(0, Passed::default())], Passed::default());
        for (&cut, sum) in cuts[1..].iter().zip(sums) {
            total = total.and(sum);
            starts.push((cut, total));
        }
        expect_weight(total.positive + total.negative)?;
        if total.positive == 0.0 {
            return Err(Error::class(positive, ABSENT));
        }
        Ok(Self { rows, starts, total })
    }

    pub fn has_negatives(&self) -> bool {
        self.total.negative > 0.0
    }

    /// For each block, each distinct score with the weight at it and the weight at or above it.
    fn steps(&self) -> impl IndexedParallelIterator<Item = impl Iterator<Item = (f64, Passed, Passed)>> {
        self.starts.par_windows(2).map(|pair| {
            let (above, mut within) = (pair[0].1, Passed::default());
            ties(&self.rows[pair[0].0..pair[1].0]).map(move |tied| {
                let step = Passed::of(tied);
                within = within.and(step);
                (tied[0].0, step, above.and(within))
            })
        })
    }

    fn sum(&self, term: impl Fn(Passed, Passed) -> f64 + Sync) -> f64 {
        let parts = self.steps().map(|steps| steps.map(|(_, step, passed)| term(step, passed)).sum());
        parts.collect::<Vec<f64>>().iter().sum()
    }

    pub fn auc(&self) -> f64 {
        // A power of two near P keeps the products in range without rounding them.
        let unit = self.total.positive.log2().floor().exp2();
        let pairs = self.sum(|step, passed| step.negative * ((passed.positive - step.positive / 2.0) / unit));
        (pairs / (self.total.negative * (self.total.positive / unit))).min(1.0)
    }

    pub fn average_precision(&self) -> f64 {
        let sum =
            self.sum(|step, passed| step.positive * (passed.positive / (passed.positive + passed.negative)));
        (sum / self.total.positive).min(1.0)
    }

    fn curve(&self) -> RocCurve {
        let origin = rayon::iter::once((f64::INFINITY, Passed::default(), Passed::default()));
        let points = origin.chain(self.steps().flatten_iter()).map(|(score, _, passed)| {
            (score, (passed.negative / self.total.negative, passed.positive / self.total.positive))
        });
        let (thresholds, (false_positive_rate, true_positive_rate)) = points.collect();
        RocCurve { false_positive_rate, true_positive_rate, thresholds }
    }
}

macro_rules! ranking_scores {
    ($($(#[$doc:meta])* $name:ident -> $result:ty = $method:ident, needs_negatives: $both:literal;)*) => {$(
        $(#[$doc])*
        ///
        /// Higher `scores` speak for the class `positive`; every other class is negative.
        pub fn $name<'a, 'b, L: Label + 'a, T: Real>(
            truth: impl AsArray<'a, L>,
            scores: impl AsArray<'b, T>,
            positive: &L,
            weights: Option<&[f64]>,
        ) -> Result<$result> {
            let (truth, scores) = (truth.into(), scores.into());
            expect_count("number of scores", truth.len(), scores.len())?;
            on_threads(|| {
                let weight = weigher(weights, truth.len())?;
                let row = |row: usize| (scores[row].f64(), truth[row] == *positive, weight(row));
                let ranking = Ranking::new(truth.len(), row, positive)?;
                if $both && !ranking.has_negatives() {
                    return Err(Error::class(positive, "is the only one; a ROC curve needs two"));
                }
                Ok(ranking.$method())
            })
        }
    )*};
}

ranking_scores! {
    /// The ROC curve, with a point for every distinct score.
    roc_curve -> RocCurve = curve, needs_negatives: true;
    /// The area under the ROC curve.
    roc_auc -> f64 = auc, needs_negatives: true;
    /// The mean, over the positive rows, of the precision at their score.
    average_precision -> f64 = average_precision, needs_negatives: false;
}
