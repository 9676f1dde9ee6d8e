//! Choosing among pipelines by cross-validation, with all candidates and folds fitted together.

mod comparison;
mod logistic_cv;
mod rule;
mod scoring;
mod search;

pub use comparison::{Candidate, Comparison, Scores};
pub use logistic_cv::LogisticRegressionCv;
pub use rule::Rule;
pub use search::{FittedSearch, GridSearch};
