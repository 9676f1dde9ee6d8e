//! Training and test rows. Seeded splits equal scikit-learn's for the same `random_state`.

mod folds;
mod kfold;
mod random;
mod train_test;

use ndarray::ArrayView1;
use serde::{Deserialize, Serialize};

pub use folds::{Fold, FoldPlan, Folds};
pub use kfold::{GroupKFold, KFold, StratifiedKFold};
pub use train_test::TrainTest;

use crate::error::Result;
use crate::labels::{Label, encode};
use crate::threads::on_threads;

/// Row numbers to fit on and to score on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Split {
    /// The rows to fit on.
    pub train: Vec<usize>,
    /// The rows to score on.
    pub test: Vec<usize>,
}

/// The distinct labels of a view in order, and each row's index among them.
pub fn encode_view<L: Label>(labels: ArrayView1<'_, L>) -> Result<(Vec<L>, Vec<u32>)> {
    on_threads(|| Ok(labels.as_slice().map_or_else(|| encode(&labels.to_vec()), encode)))
}

/// How often each code below `distinct` occurs.
pub(crate) fn counts(codes: &[u32], distinct: usize) -> Vec<usize> {
    let mut counts = vec![0; distinct];
    codes.iter().for_each(|&code| counts[code as usize] += 1);
    counts
}
