//! The flags of `fit`, and the search that they describe.

use std::path::PathBuf;

use clap::ValueEnum;
use eigenfit::prelude::*;

use super::target::Lookalikes;
use super::threshold::{self, Threshold};
use crate::Outcome;
use crate::options::{Columns, Computing, Reading, components, usage};

const DEFAULT_CS: [f64; 7] = [0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    Logistic,
    Svc,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Penalty {
    L2,
    L1,
    #[value(alias = "elastic-net")]
    Elasticnet,
    None,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Balance {
    Equal,
    Balanced,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Choice {
    Best,
    OneSd,
    OneSe,
}

#[derive(clap::Args)]
pub struct Options {
    /// CSV, TSV, Parquet, .npy, safetensors, svmlight or sparse .npz, a folder of Parquet files, or - for standard input
    pub data: PathBuf,
    /// The column of classes to predict
    #[arg(short, long, value_name = "COLUMN")]
    pub target: Option<String>,
    /// A second file with the same rows, which holds the classes; --target says which column if it has several
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// Predict the positive class above this probability (svc: decision value), or above the best one for a metric such as f1
    #[arg(long, value_name = "VALUE", value_parser = threshold::parse, allow_negative_numbers = true)]
    pub threshold: Option<Threshold>,
    /// Which of two classes is the positive one [default: the last in order]
    #[arg(long, value_name = "CLASS", allow_negative_numbers = true)]
    pub positive: Option<String>,
    /// Merge labels such as "yes" and "Yes" under the commonest, or keep them apart [default: stop]
    #[arg(long, value_name = "ACTION")]
    pub lookalikes: Option<Lookalikes>,
    /// Save the model, for `predict`
    #[arg(short, long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Write a report as one HTML file
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    pub json: bool,

    /// Logistic regression, or a linear support vector classifier
    #[arg(long, default_value = "logistic", help_heading = "Candidates")]
    classifier: Kind,
    /// The penalty on the coefficients; l1 and elasticnet make some exactly 0
    #[arg(long, default_value = "l2", help_heading = "Candidates")]
    penalty: Penalty,
    /// Inverse strengths of the penalty to try [default: 0.001,0.01,0.1,1,10,100,1000]
    #[arg(long = "C", short = 'C', alias = "c", value_name = "LIST", value_delimiter = ',', value_parser = strength, help_heading = "Candidates")]
    cs: Vec<f64>,
    /// L1 shares of the elastic net to try [default: 0.5]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = share, help_heading = "Candidates")]
    l1_ratio: Vec<f64>,
    /// Principal components to try: counts, shares of the variance such as 0.95, or "none" [default: none]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = reduction, help_heading = "Candidates")]
    components: Vec<Reduction>,
    /// With balanced, every class counts alike in the fit, however rare
    #[arg(long, value_name = "HOW", default_value = "equal", help_heading = "Candidates")]
    class_weight: Balance,
    /// How far above its optimum a fit may end, relatively; 0.01 is quick and rough [default: 1e-8, or 1e-6 in f32]
    #[arg(long, value_name = "SHARE", alias = "tol", value_parser = share, help_heading = "Candidates")]
    tolerance: Option<f64>,

    /// The score that chooses, such as accuracy, roc_auc or f1_macro [default: log_loss; balanced_accuracy for svc]
    #[arg(long, help_heading = "Validation")]
    metric: Option<Metric>,
    /// Choose the best mean score, or the simplest within one standard deviation or error of it
    #[arg(long, default_value = "best", help_heading = "Validation")]
    pub rule: Choice,
    /// Folds of the cross-validation
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(2..=1000), help_heading = "Validation")]
    pub folds: u32,
    /// The share of rows held out for testing; with 0 the model learns from all rows
    #[arg(long, value_name = "SHARE", default_value_t = 0.25, value_parser = share, help_heading = "Validation")]
    pub test_size: f64,
    /// A column, such as a patient, whose rows stay together in the test set and in the folds
    #[arg(long, value_name = "COLUMN", help_heading = "Validation")]
    pub groups: Option<String>,
    /// A column that says how many times each row counts
    #[arg(long, value_name = "COLUMN", help_heading = "Validation")]
    pub weights: Option<String>,
    /// Seeds the test set and the folds
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Validation")]
    pub seed: u32,

    #[command(flatten)]
    pub columns: Columns,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub computing: Computing,
}

#[derive(Clone, Copy)]
struct Reduction(Option<Pca>);

fn reduction(text: &str) -> Result<Reduction, &'static str> {
    Ok(Reduction(if text.trim() == "none" { None } else { Some(components(text)?) }))
}

fn strength(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|c| (1e-300..=1e300).contains(c)).ok_or("give a positive number")
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("give a number from 0 to 1")
}

fn or_else<'a, T>(given: &'a [T], default: &'a [T]) -> &'a [T] {
    if given.is_empty() { default } else { given }
}

impl Options {
    pub fn metric(&self) -> Metric {
        self.metric.unwrap_or(if self.classifier == Kind::Svc {
            Metric::BalancedAccuracy
        } else {
            Metric::LogLoss
        })
    }

    /// Whether the fit is one whose coefficients have standard errors, or else why not. `None` with a penalty.
    pub fn infers(&self) -> Option<Result<(), String>> {
        let is_plain =
            self.class_weight == Balance::Equal && self.components.iter().all(|one| one.0.is_none());
        (self.penalty == Penalty::None)
            .then(|| is_plain.then_some(()).ok_or("--components or --class-weight is set".into()))
    }

    pub fn search(&self, candidates: Vec<Pipeline>) -> GridSearch {
        let rule = match self.rule {
            Choice::Best => Rule::Best,
            Choice::OneSd => Rule::WithinOneDeviation,
            Choice::OneSe => Rule::WithinOneError,
        };
        GridSearch::new(candidates).metric(self.metric()).choose(rule)
    }

    /// The candidates, or why the flags do not go together.
    pub fn candidates(&self, is_sparse_file: bool) -> Outcome<Vec<Pipeline>> {
        let svc = self.classifier == Kind::Svc;
        if svc && self.metric() == Metric::LogLoss {
            return usage("--metric log_loss needs probabilities, and --classifier svc gives none");
        } else if svc && !matches!(self.penalty, Penalty::L1 | Penalty::L2) {
            return usage("--classifier svc takes --penalty l2 or l1");
        } else if self.penalty == Penalty::None && !self.cs.is_empty() {
            return usage("--C sets the strength of a penalty, and --penalty is none");
        } else if self.penalty != Penalty::Elasticnet && !self.l1_ratio.is_empty() {
            return usage("--l1-ratio needs --penalty elasticnet");
        } else if !svc && matches!(self.threshold, Some(Threshold::Given(p)) if !(0.0..=1.0).contains(&p)) {
            return usage("--threshold is a probability, from 0 to 1");
        } else if self.test_size == 1.0 {
            return usage("--test-size 1 leaves no rows to learn from");
        }
        let cs =
            if self.penalty == Penalty::None { &[f64::INFINITY] } else { or_else(&self.cs, &DEFAULT_CS) };
        let ratios = match self.penalty {
            Penalty::L2 | Penalty::None => &[0.0],
            Penalty::L1 => &[1.0],
            Penalty::Elasticnet => or_else(&self.l1_ratio, &[0.5]),
        };
        let weight = || {
            if self.class_weight == Balance::Balanced { ClassWeight::Balanced } else { ClassWeight::Equal }
        };
        let start = if !self.columns.scales(is_sparse_file) {
            Pipeline::new()
        } else {
            Pipeline::new().scale(StandardScaler::new())
        };
        let (mut candidates, tolerance) = (Vec::new(), self.tolerance.unwrap_or(0.0));
        for Reduction(pca) in or_else(&self.components, &[Reduction(None)]) {
            let steps = pca.iter().fold(start.clone(), |steps, &pca| steps.pca(pca));
            for (&ratio, &c) in ratios.iter().flat_map(|ratio| cs.iter().map(move |c| (ratio, c))) {
                let classifier: Classifier = match svc {
                    true => LinearSvc::new()
                        .c(c)
                        .l1(ratio == 1.0)
                        .class_weight(weight())
                        .tolerance(tolerance)
                        .into(),
                    false => LogisticRegression::new()
                        .c(c)
                        .l1_ratio(ratio)
                        .class_weight(weight())
                        .tolerance(tolerance)
                        .into(),
                };
                candidates.push(steps.clone().classify(classifier));
            }
        }
        Ok(candidates)
    }
}
