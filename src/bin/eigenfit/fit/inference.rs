//! Standard errors and p-values of a fit with no penalty.

use eigenfit::backend::{Affine, Passes};
use eigenfit::table::{Encoding, FittedEncoder};
use eigenfit::{AnyLabel, Classifier, Error, Estimate, LogisticRegression};
use ndarray::Array2;
use serde::Serialize;

use crate::document::{Document, Grid, figure};

use crate::input::Features;

/// The Hessian and the table grow past use beyond here.
const MOST_PARAMETERS: usize = 2000;

#[derive(Serialize)]
pub struct Term {
    class: AnyLabel,
    term: String,
    estimate: f64,
    standard_error: f64,
    p_value: f64,
    /// The ends of the 95% interval.
    low: f64,
    high: f64,
}

/// The features but the first category of each column whose categories cover all rows, by their `means`.
fn independent(encoder: &FittedEncoder, means: &[f64]) -> Vec<usize> {
    let (mut kept, mut start) = (Vec::new(), 0);
    for encoding in encoder.sources().iter().map(|source| &source.encoding) {
        let end = start + encoding.width();
        let covers =
            matches!(encoding, Encoding::OneHot { .. }) && means[start..end].iter().sum::<f64>() > 1.0 - 1e-9;
        kept.extend(start + usize::from(covers)..end);
        start = end;
    }
    kept
}

/// The terms, or why there are none.
pub fn infer(
    passes: &Passes<'_>,
    classes: &[AnyLabel],
    Features { encoder, summary }: &Features,
    means: &[f64],
) -> eigenfit::Result<Result<Vec<Term>, String>> {
    let (kept, names) = (
        encoder
            .as_ref()
            .map_or_else(|| Vec::from_iter(0..means.len()), |encoder| independent(encoder, means)),
        &summary.features,
    );
    if kept.len() * (classes.len() - 1) > MOST_PARAMETERS {
        return Ok(Err(format!("the model has over {MOST_PARAMETERS} coefficients")));
    }
    let picks = Array2::from_shape_fn((kept.len(), means.len()), |(k, j)| f64::from(kept[k] == j));
    let picked = (kept.len() < means.len())
        .then(|| passes.materialised(Affine::linear(vec![0.0; means.len()], picks)));
    let (picked, classifier) = (picked.transpose()?, Classifier::from(LogisticRegression::unpenalised()));
    let found = match classifier.infer_passes(picked.as_ref().unwrap_or(passes), classes.to_vec()) {
        Err(Error::Collinear { column }) => {
            return Ok(Err(format!("others add up to {:?}", names[kept[column]])));
        }
        found => found?,
    };
    let mut terms = Vec::new();
    for ((class, intercept), slopes) in classes[1..].iter().zip(&found.intercepts).zip(&found.coefficients) {
        let slopes = kept.iter().map(|&j| &names[j][..]).zip(slopes);
        for (term, own @ &Estimate { value, standard_error }) in
            [("(intercept)", intercept)].into_iter().chain(slopes)
        {
            let ((low, high), p_value) = (own.interval(0.95)?, own.p_value());
            terms.push(Term {
                class: class.clone(),
                term: term.into(),
                estimate: value,
                standard_error,
                p_value,
                low,
                high,
            });
        }
    }
    Ok(Ok(terms))
}

pub fn show(document: &mut Document, terms: &[Term], first_class: &AnyLabel) {
    document.heading("Standard errors");
    document.text(format!(
        "Log-odds per unit against class {first_class}, on the training rows. A category is compared with those of its column that are not listed."
    ));
    let mut grid =
        Grid::new(["class", "term", "estimate", "std. error", "p-value", "2.5%", "97.5%"]).text_columns(2);
    for Term { class, term, estimate, standard_error, p_value, low, high } in terms {
        let figures = [estimate, standard_error, p_value, low, high].map(|&value| figure(value));
        grid.row([class.to_string(), term.clone()].into_iter().chain(figures));
    }
    document.table(grid);
}
