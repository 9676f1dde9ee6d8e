//! Scores the fitted members of a search on their folds.

use rayon::prelude::*;

use crate::backend::{Affine, Batch, Loss, Target, Weighting};
use crate::pipeline::{Member, Space};
use crate::{Error, Label, Metric, Result};

/// One pass returns at most about this many decision values or cells of confusion matrices.
const RETURNED: usize = 2 << 20;

/// The score of each member by each metric, on the rows that its fold has in `row_sets`.
pub(super) fn score<L: Label>(
    space: &Space<'_>,
    row_sets: &[Weighting],
    metrics: &[Metric],
    classes: &[L],
) -> Result<Vec<Vec<f64>>> {
    let ranks = metrics.iter().any(|metric| metric.needs_scores());
    let each = if ranks { space.passes.rows() / 2 } else { 0 }
        + classes.len() * (classes.len() + space.passes.columns());
    let mut scores = Vec::new();
    for members in space.members.chunks((RETURNED / each).max(1)) {
        let batch = batch(members, row_sets, classes.len());
        let evaluations = space.passes.unless_brief(batch.map.outputs()).evaluate(batch, ranks)?;
        let by_member = members.par_iter().zip(evaluations).with_min_len(if ranks { 1 } else { 64 }).map(
            |(member, evaluation)| {
                let fold = member.steps.rows;
                if evaluation.confusion.sum() == 0.0 {
                    return Err(Error::shape(
                        &format!("rows of positive weight to score in fold {fold}"),
                        "at least 1",
                        0,
                    ));
                }
                let named = |error| match error {
                    Error::Class { class, problem } => match class.parse::<usize>() {
                        Ok(number) => Error::class(&classes[number], format!("{problem} (fold {fold})")),
                        Err(_) => Error::Class { class, problem },
                    },
                    other => other,
                };
                metrics.iter().map(|metric| metric.score(&evaluation).map_err(named)).collect()
            },
        );
        for found in by_member.collect::<Vec<Result<Vec<f64>>>>() {
            scores.push(found?);
        }
    }
    Ok(scores)
}

fn batch(members: &[Member], row_sets: &[Weighting], classes: usize) -> Batch {
    let maps = || members.iter().map(|member| &member.model.map);
    let origin = members[0].model.map.origin.clone();
    let coef: Vec<_> = maps().map(|map| map.coef.view()).collect();
    let coef =
        ndarray::concatenate(ndarray::Axis(0), &coef).expect("members of a space have the same columns");
    let map = Affine { bias: maps().flat_map(|map| map.at(&origin)).collect(), origin, coef };
    // Members come in the order of their folds.
    let (first, last) = (members[0].steps.rows, members[members.len() - 1].steps.rows);
    let target = |member: &Member| Target { weighting: member.steps.rows - first, ..Target::default() };
    Batch {
        loss: if classes > 2 { Loss::Softmax(classes) } else { Loss::Logistic },
        map,
        targets: members.iter().map(target).collect(),
        weightings: row_sets[first..=last].to_vec(),
    }
}
