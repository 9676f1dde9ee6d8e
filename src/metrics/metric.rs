//! The score by which a search compares its candidates.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::ranking::Ranking;
use super::{ABSENT, Average, Confusion};
use crate::backend::Evaluation;
use crate::error::{Error, Result};
use crate::threads::on_threads;

/// A score of held-out rows. It prints and parses as scikit-learn's name for it, such as `f1_macro`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Metric {
    /// The share of rows predicted rightly.
    #[default]
    Accuracy,
    /// The mean recall of the classes.
    BalancedAccuracy,
    /// See [`Confusion::precision`].
    Precision(Average),
    /// See [`Confusion::recall`].
    Recall(Average),
    /// See [`Confusion::f1`].
    F1(Average),
    /// The area under the ROC curve of two classes.
    RocAuc,
    /// The average precision for the last of two classes.
    AveragePrecision,
    /// The mean of −log p(true class). Lower is better.
    LogLoss,
}

impl Metric {
    /// Every metric.
    pub const ALL: [Self; 14] = [
        Self::Accuracy,
        Self::BalancedAccuracy,
        Self::Precision(Average::Binary),
        Self::Precision(Average::Macro),
        Self::Precision(Average::Weighted),
        Self::Recall(Average::Binary),
        Self::Recall(Average::Macro),
        Self::Recall(Average::Weighted),
        Self::F1(Average::Binary),
        Self::F1(Average::Macro),
        Self::F1(Average::Weighted),
        Self::RocAuc,
        Self::AveragePrecision,
        Self::LogLoss,
    ];

    /// Whether it ranks the rows, and so needs [`Evaluation::scores`].
    pub fn needs_scores(self) -> bool {
        matches!(self, Self::RocAuc | Self::AveragePrecision)
    }

    /// False for the log loss.
    pub fn higher_is_better(self) -> bool {
        self != Self::LogLoss
    }

    /// Checks that it suits a problem with this many classes.
    pub fn check(self, classes: usize) -> Result<()> {
        let binary = self.needs_scores() || self.parts().1 == Some(Average::Binary);
        if binary && classes != 2 {
            let allowed = format!("it needs 2 classes and there are {classes}; f1_macro takes any number");
            return Err(Error::parameter("metric", self, allowed));
        }
        Ok(())
    }

    /// The score of one model on one set of rows. An [`Error::Class`] gives the class by its number.
    pub fn score(self, evaluation: &Evaluation) -> Result<f64> {
        let classes = evaluation.confusion.nrows();
        self.check(classes)?;
        let confusion = Confusion::from_matrix((0..classes).collect(), evaluation.confusion.clone())?;
        match self {
            Self::Accuracy => Ok(confusion.accuracy()),
            Self::BalancedAccuracy => Ok(confusion.balanced_accuracy()),
            Self::Precision(average) => confusion.precision(average),
            Self::Recall(average) => confusion.recall(average),
            Self::F1(average) => confusion.f1(average),
            Self::LogLoss if evaluation.log_loss.is_nan() => {
                Err(Error::Backend("the log loss is NaN".into()))
            }
            Self::LogLoss => Ok(evaluation.log_loss / evaluation.confusion.sum()),
            Self::RocAuc | Self::AveragePrecision => on_threads(|| self.rank(&evaluation.scores)),
        }
    }

    fn rank(self, scores: &[(f64, u32, f64)]) -> Result<f64> {
        if scores.is_empty() {
            return Err(Error::shape("decision values of the evaluation", "one for each row", 0));
        }
        let ranking =
            Ranking::new(scores.len(), |row| (scores[row].0, scores[row].1 == 1, scores[row].2), &1)?;
        match self {
            Self::RocAuc if ranking.has_negatives() => Ok(ranking.auc()),
            Self::RocAuc => Err(Error::class(&0, ABSENT)),
            _ => Ok(ranking.average_precision()),
        }
    }

    fn parts(self) -> (&'static str, Option<Average>) {
        match self {
            Self::Accuracy => ("accuracy", None),
            Self::BalancedAccuracy => ("balanced_accuracy", None),
            Self::Precision(average) => ("precision", Some(average)),
            Self::Recall(average) => ("recall", Some(average)),
            Self::F1(average) => ("f1", Some(average)),
            Self::RocAuc => ("roc_auc", None),
            Self::AveragePrecision => ("average_precision", None),
            Self::LogLoss => ("log_loss", None),
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            (name, Some(Average::Macro)) => f.pad(&format!("{name}_macro")),
            (name, Some(Average::Weighted)) => f.pad(&format!("{name}_weighted")),
            (name, _) => f.pad(name),
        }
    }
}

impl FromStr for Metric {
    type Err = Error;

    /// Case does not matter, `-` may stand for `_`, and `neg_log_loss` is [`Metric::LogLoss`].
    fn from_str(text: &str) -> Result<Self> {
        let name = text.to_ascii_lowercase().replace('-', "_").replace("neg_log_loss", "log_loss");
        let names = Self::ALL.map(|metric| metric.to_string());
        match names.iter().position(|known| *known == name) {
            Some(at) => Ok(Self::ALL[at]),
            None => Err(Error::parameter("metric", text, format!("choose from {}", names.join(", ")))),
        }
    }
}
