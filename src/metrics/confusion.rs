//! The confusion matrix C (true class × predicted class) and the scores that follow from it.
//!
//! For class k: precision = Cₖₖ / Σᵢ Cᵢₖ, recall = Cₖₖ / Σⱼ Cₖⱼ, F1 = 2Cₖₖ / (Σᵢ Cᵢₖ + Σⱼ Cₖⱼ).

use std::fmt;

use ndarray::{Array2, AsArray, Axis};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{ABSENT, BLOCK, blocks, expect_weight, weigher};
use crate::error::{Error, Result, expect_count};
use crate::labels::Label;
use crate::split::encode_view;
use crate::threads::on_threads;

/// The matrix of this many classes takes 512 MiB.
const MOST_CLASSES: usize = 8192;

/// How the classes' precision, recall or F1 become one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Average {
    /// The score of the last of two classes.
    Binary,
    /// The plain mean over the classes that occur.
    Macro,
    /// The mean weighted by each class's true rows.
    Weighted,
}

/// The weight of rows by true class (rows) and predicted class (columns).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Confusion<L> {
    classes: Vec<L>,
    matrix: Array2<f64>,
}

/// One class's diagonal entry, row sum and column sum.
#[derive(Clone, Copy)]
struct Tally {
    right: f64,
    actual: f64,
    predicted: f64,
}

impl<L: Label> Confusion<L> {
    /// Tallies predictions. The classes are those of either list, sorted.
    pub fn new<'a, 'b>(
        truth: impl AsArray<'a, L>,
        predicted: impl AsArray<'b, L>,
        weights: Option<&[f64]>,
    ) -> Result<Self>
    where
        L: 'a + 'b,
    {
        let (truth, predicted) = (truth.into(), predicted.into());
        expect_count("number of predictions", truth.len(), predicted.len())?;
        on_threads(|| {
            let weight = weigher(weights, truth.len())?;
            let (truth, predicted) = (encode_view(truth)?, encode_view(predicted)?);
            let mut classes = [&truth.0[..], &predicted.0[..]].concat();
            classes.sort();
            classes.dedup();
            let k = classes.len();
            if k > MOST_CLASSES {
                return Err(Error::shape("number of classes", format!("at most {MOST_CLASSES}"), k));
            }
            let places = |own: &[L]| -> Vec<usize> {
                own.iter().map(|class| classes.partition_point(|other| other < class)).collect()
            };
            let (row_of, column_of) = (places(&truth.0), places(&predicted.0));
            let parts = blocks(truth.1.len(), BLOCK.max(8 * k * k)).map(|rows| {
                let mut part = Array2::zeros((k, k));
                for row in rows {
                    part[[row_of[truth.1[row] as usize], column_of[predicted.1[row] as usize]]] +=
                        weight(row);
                }
                part
            });
            let parts: Vec<Array2<f64>> = parts.collect();
            Self::from_matrix(classes, parts.into_iter().reduce(|sum, part| sum + part).unwrap_or_default())
        })
    }

    /// From a matrix that is already tallied, with a row and a column for each of `classes`.
    pub fn from_matrix(classes: Vec<L>, matrix: Array2<f64>) -> Result<Self> {
        expect_count("rows of the confusion matrix", classes.len(), matrix.nrows())?;
        expect_count("columns of the confusion matrix", classes.len(), matrix.ncols())?;
        if let Some(value) = matrix.iter().find(|value| **value < 0.0) {
            return Err(Error::parameter(
                "an entry of the confusion matrix",
                value,
                "it may not be negative",
            ));
        }
        expect_weight(matrix.sum())?;
        Ok(Self { classes, matrix })
    }

    /// The classes, in the order of the rows and columns.
    pub fn classes(&self) -> &[L] {
        &self.classes
    }

    /// True class × predicted class.
    pub fn matrix(&self) -> &Array2<f64> {
        &self.matrix
    }

    /// The share of rows predicted rightly.
    pub fn accuracy(&self) -> f64 {
        mean(self.tallies().iter().map(|class| (class.right, class.actual)))
    }

    /// The mean recall of the classes that have true rows.
    pub fn balanced_accuracy(&self) -> f64 {
        mean(self.tallies().iter().filter_map(Tally::recall).map(|recall| (recall, 1.0)))
    }

    /// The share of predictions of a class that are right; 0 for a class that occurs and is never predicted.
    pub fn precision(&self, average: Average) -> Result<f64> {
        self.averaged(average, Tally::precision)
    }

    /// The share of a class's rows that are found. A class without true rows is left out of a mean.
    pub fn recall(&self, average: Average) -> Result<f64> {
        self.averaged(average, Tally::recall)
    }

    /// The harmonic mean of a class's precision and recall.
    pub fn f1(&self, average: Average) -> Result<f64> {
        self.averaged(average, Tally::f1)
    }

    /// The two-class matrix of `positive` (`true`) against all the others, for [`Average::Binary`].
    pub fn against_rest(&self, positive: &L) -> Result<Confusion<bool>> {
        let at = self.classes.iter().position(|class| class == positive);
        let (at, mut matrix) = (at.ok_or_else(|| Error::class(positive, ABSENT))?, Array2::zeros((2, 2)));
        for ((row, column), weight) in self.matrix.indexed_iter() {
            matrix[[usize::from(row == at), usize::from(column == at)]] += weight;
        }
        Confusion::from_matrix(vec![false, true], matrix)
    }

    fn tallies(&self) -> Vec<Tally> {
        let (actual, predicted) = (self.matrix.sum_axis(Axis(1)), self.matrix.sum_axis(Axis(0)));
        let tally = |(k, &right): (usize, &f64)| Tally { right, actual: actual[k], predicted: predicted[k] };
        self.matrix.diag().iter().enumerate().map(tally).collect()
    }

    fn averaged(&self, average: Average, score: fn(&Tally) -> Option<f64>) -> Result<f64> {
        let tallies = self.tallies();
        let scored = tallies.iter().filter_map(|class| Some((score(class)?, class.actual)));
        match (average, &tallies[..], &self.classes[..]) {
            (Average::Macro, ..) => Ok(mean(scored.map(|(score, _)| (score, 1.0)))),
            (Average::Weighted, ..) => Ok(mean(scored.map(|(score, weight)| (score * weight, weight)))),
            (Average::Binary, [_, last], [_, class]) => {
                score(last).ok_or_else(|| Error::class(class, ABSENT))
            }
            (Average::Binary, _, [only]) => {
                Err(Error::class(only, "is the only one; a binary score needs two"))
            }
            (Average::Binary, ..) => {
                let allowed = format!("there are {} classes; take the macro or weighted mean", tallies.len());
                Err(Error::parameter("average", "binary", allowed))
            }
        }
    }
}

/// The sum of the first parts over the sum of the second.
fn mean(terms: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (sum, weight) = terms.fold((0.0, 0.0), |total, term| (total.0 + term.0, total.1 + term.1));
    sum / weight
}

impl Tally {
    fn precision(&self) -> Option<f64> {
        if self.predicted > 0.0 { Some(self.right / self.predicted) } else { self.recall() }
    }

    fn recall(&self) -> Option<f64> {
        (self.actual > 0.0).then(|| self.right / self.actual)
    }

    fn f1(&self) -> Option<f64> {
        let both = self.actual + self.predicted;
        (both > 0.0).then(|| 2.0 * (self.right / both))
    }
}

/// Nested lists, such as `[[89, 1], [3, 50]]`.
impl<L> fmt::Display for Confusion<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |items: Vec<String>| format!("[{}]", items.join(", "));
        let rows = self.matrix.rows().into_iter().map(|row| list(row.iter().map(f64::to_string).collect()));
        f.pad(&list(rows.collect()))
    }
}

/// The share of rows predicted rightly.
pub fn accuracy<'a, 'b, L: Label + 'a + 'b>(
    truth: impl AsArray<'a, L>,
    predicted: impl AsArray<'b, L>,
    weights: Option<&[f64]>,
) -> Result<f64> {
    Ok(Confusion::new(truth, predicted, weights)?.accuracy())
}

/// See [`Confusion::balanced_accuracy`].
pub fn balanced_accuracy<'a, 'b, L: Label + 'a + 'b>(
    truth: impl AsArray<'a, L>,
    predicted: impl AsArray<'b, L>,
    weights: Option<&[f64]>,
) -> Result<f64> {
    Ok(Confusion::new(truth, predicted, weights)?.balanced_accuracy())
}

macro_rules! averaged_scores {
    ($($name:ident),*) => {$(
        #[doc = concat!("See [`Confusion::", stringify!($name), "`].")]
        pub fn $name<'a, 'b, L: Label + 'a + 'b>(
            truth: impl AsArray<'a, L>,
            predicted: impl AsArray<'b, L>,
            average: Average,
            weights: Option<&[f64]>,
        ) -> Result<f64> {
            Confusion::new(truth, predicted, weights)?.$name(average)
        }
    )*};
}

averaged_scores!(precision, recall, f1);
