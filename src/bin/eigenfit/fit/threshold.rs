//! The cut between two classes: given, or chosen on the held-out rows of the folds.

use eigenfit::backend::Evaluation;
use eigenfit::{Average, Metric};
use ndarray::Array2;

#[derive(Clone, Copy)]
pub enum Threshold {
    Given(f64),
    BestFor(Metric),
}

pub fn parse(text: &str) -> Result<Threshold, &'static str> {
    match (text.trim().parse::<f64>(), text.parse()) {
        (Ok(value), _) if value.is_finite() => Ok(Threshold::Given(value)),
        (_, Ok(metric @ (Metric::Accuracy | Metric::BalancedAccuracy | Metric::F1(_)))) => {
            Ok(Threshold::BestFor(metric))
        }
        (_, Ok(Metric::Precision(Average::Binary) | Metric::Recall(Average::Binary))) => {
            Err("precision or recall alone is best at an extreme; f1 weighs both")
        }
        _ => Err("give a number, or one of f1, f1_macro, f1_weighted, accuracy and balanced_accuracy"),
    }
}

/// The weight by true and predicted class, when rows above the decision value `cut` are positive.
pub fn confusion(scores: &[(f64, u32, f64)], cut: f64) -> Array2<f64> {
    let mut confusion = Array2::zeros((2, 2));
    scores
        .iter()
        .for_each(|&(value, class, weight)| confusion[[class as usize, usize::from(value > cut)]] += weight);
    confusion
}

/// The decision value, halfway between two rows', at which `metric` is highest. Among equals, the nearest to 0.
pub fn best_cut(scores: &[(f64, u32, f64)], metric: Metric) -> eigenfit::Result<f64> {
    let mut rows = scores.to_vec();
    rows.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    let at = |cut| Evaluation { confusion: confusion(scores, cut), log_loss: 0.0, scores: Vec::new() };
    let (mut best, mut passed) = ((metric.score(&at(0.0))?, 0.0_f64), at(f64::INFINITY));
    for [(value, class, weight), next] in rows.array_windows().copied() {
        let mut row = passed.confusion.row_mut(class as usize);
        (row[0], row[1]) = ((row[0] - weight).max(0.0), row[1] + weight);
        if value > next.0 {
            let (score, cut) = (metric.score(&passed)?, value.midpoint(next.0));
            if score > best.0 || score == best.0 && cut.abs() < best.1.abs() {
                best = (score, cut);
            }
        }
    }
    Ok(best.1)
}
