//! The evaluate pass: each model's confusion matrix and log loss, on the rows that its weighting keeps.

use std::ops::Range;

use ndarray::Array2;

use super::job::{Job, SLAB, by_weighting, groups_of, map_each};
use super::kept::Kept;
use super::linear::{Block, Linear, Plan};
use super::losses::{Scored, verdicts};
use super::vector::{Buffer, whole};
use crate::backend::{Batch, Evaluation, Weighting};
use crate::parts::{reduce_tree, steps};
use crate::real::{Real, flat_mut};

/// Models with one weighting.
struct Group<'a, T> {
    weighting: &'a Weighting,
    linear: Linear<T>,
    plan: Plan,
    width: usize,
    keep_scores: bool,
}

impl<T: Real> Job<'_, T> {
    /// `None` if a decision value is not finite.
    pub fn evaluate(&self, batch: &Batch, keep_scores: bool) -> Option<Vec<Evaluation>> {
        let (p, width) = (self.source.x.row_values(), batch.loss.width());
        let models = by_weighting(batch);
        let shared = models.chunk_by(|&a, &b| batch.targets[a].weighting == batch.targets[b].weighting);
        let results = map_each(shared.flat_map(|models| groups_of(models, width)).collect(), |models| {
            let linear = self.linear(batch, models, false);
            let parts = self.parts(linear.outputs() * (p + 40), batch.targets.len() * width * width * 8, 256);
            let weighting = &batch.weightings[batch.targets[models[0]].weighting];
            let plan = Plan::new(&self.source, linear.outputs(), false);
            let group = Group { weighting, linear, plan, width, keep_scores };
            reduce_tree(&parts, &|rows| self.evaluate_rows(&group, rows), &|a, b| match (a.as_mut(), b) {
                (Some(a), Some(b)) => a.iter_mut().zip(b).for_each(|(a, b)| a.merge(b)),
                _ => *a = None,
            })
        });
        let results = results.into_iter().collect::<Option<Vec<_>>>()?;
        let mut results: Vec<_> = models.iter().zip(results.into_iter().flatten()).collect();
        results.sort_by_key(|(model, _)| **model);
        Some(results.into_iter().map(|(_, evaluation)| evaluation).collect())
    }

    fn evaluate_rows(&self, group: &Group<'_, T>, rows: Range<usize>) -> Option<Vec<Evaluation>> {
        let &Group { weighting, ref linear, plan, width, keep_scores } = group;
        let classes = width.max(2);
        let empty =
            Evaluation { confusion: Array2::zeros((classes, classes)), log_loss: 0.0, scores: Vec::new() };
        let mut results = vec![empty; linear.outputs() / width];
        let (mut kept, mut block) = (Kept::default(), Block::new(&self.source, plan, linear.outputs()));
        let stride = block.stride;
        let [mut labels, mut predicted, mut losses] = [(); 3].map(|()| Buffer::<T>::new(stride));
        for slab in steps(rows, SLAB.next_multiple_of(plan.rows)).take_while(|_| self.watch.check().is_ok()) {
            kept.select(&self.data, slab, weighting, 1.0);
            for at in steps(0..kept.len(), plan.rows) {
                let (rows, weights) = (kept.rows().part(at.clone()), &kept.weights[at]);
                self.fill_labels(rows, &mut labels);
                block.forward_all(linear, rows);
                if !block.is_finite(linear.outputs(), rows.len()) {
                    return None;
                }
                let scored = Scored { rows: rows.len(), stride, labels: &labels };
                for (result, z) in results.iter_mut().zip(block.z.chunks_mut(width * stride)) {
                    verdicts(self.source.simd, width, scored, z, (&mut predicted, &mut losses));
                    let (confusion, mut log_loss) = (flat_mut(&mut result.confusion), 0.0);
                    for ((weight, loss), (label, class)) in
                        weights.iter().zip(&*losses).zip(labels.iter().zip(&*predicted))
                    {
                        confusion[whole(*label) * classes + whole(*class)] += weight;
                        log_loss += weight * loss.f64();
                    }
                    result.log_loss += log_loss;
                    if keep_scores {
                        let last = z[(width - 1) * stride..].iter().zip(&*labels).zip(weights);
                        result.scores.extend(
                            last.map(|((z, label), &weight)| (z.f64(), whole(*label) as u32, weight)),
                        );
                    }
                }
            }
        }
        Some(results)
    }
}
