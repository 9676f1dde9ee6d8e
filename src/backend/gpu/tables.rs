//! The weightings, targets and pairs of a request, as the words that shaders look up.

use super::context::failure;
use super::job::{Call, Input, Job};
use super::kernel::Params;
use super::matrix::gain_for;
use crate::backend::frame::Frame;
use crate::backend::{Batch, Loss, Weighting};
use crate::error::{Error, Result};

/// One invocation loops over the classes of a row three times, and some drivers end loops at 65,535 turns in all.
pub const MOST_CLASSES: usize = 16_384;

pub struct Tables {
    input: Input,
    params: Params,
    /// What the factors of each weighting were divided by.
    units: Vec<f64>,
}

impl Tables {
    pub fn of_weightings(job: &mut Job<'_, '_>, weightings: &[Weighting]) -> Self {
        Self::new(job, weightings, Params::default(), &[])
    }

    pub fn of_batch(job: &mut Job<'_, '_>, batch: &Batch, pairs: &[(usize, usize)]) -> Result<Self> {
        let (loss, classes) = match batch.loss {
            Loss::Logistic => (0, 0),
            Loss::SquaredHinge => (1, 0),
            Loss::Squares => (2, 0),
            Loss::Softmax(classes) => (3, classes),
        };
        if classes > MOST_CLASSES {
            return Err(failure(format!("softmax takes at most {MOST_CLASSES} classes, not {classes}")));
        }
        if loss == 3 && classes < job.gpu.data.n_classes {
            return Err(Error::shape("outputs of a softmax model", job.gpu.data.n_classes, classes));
        }
        let targets = batch.targets.iter();
        let targets =
            targets.flat_map(|t| [t.weighting as u32, t.positive, (t.positive_weight as f32).to_bits()]);
        let tail: Vec<u32> = targets.chain(pairs.iter().flat_map(|&(k, l)| [k as u32, l as u32])).collect();
        let [pairs, pair_count, width] =
            [3 * batch.targets.len(), pairs.len(), batch.loss.width()].map(|v| v as u32);
        Ok(Self::new(
            job,
            &batch.weightings,
            Params { pairs, pair_count, width, loss, ..Params::default() },
            &tail,
        ))
    }

    fn new(job: &mut Job<'_, '_>, weightings: &[Weighting], params: Params, tail: &[u32]) -> Self {
        let (data, plain) = (job.gpu.data, weightings.iter().all(|w| *w == Weighting::default()));
        let sizes = if plain { [0, 0] } else { [data.n_groups.max(1), data.n_classes.max(1)] };
        let start = weightings.len() * (sizes[0] + sizes[1]);
        let (input, words) = job.input(start + tail.len());
        let mut words = words.iter_mut();
        let mut write = |table: &[f64], size: usize| {
            let factors = (0..size).map(|i| table.get(i).copied().unwrap_or(1.0));
            let gain = if plain { 1.0 } else { gain_for(factors.clone().fold(0.0, f64::max)) };
            factors.zip(&mut words).for_each(|(factor, word)| *word = ((factor * gain) as f32).to_ne_bytes());
            1.0 / gain
        };
        let units =
            weightings.iter().map(|w| write(&w.by_group, sizes[0]) * write(&w.by_class, sizes[1])).collect();
        words.zip(tail).for_each(|(word, value)| *word = value.to_ne_bytes());
        let [groups, classes, targets] = [sizes[0], sizes[1], start].map(|v| v as u32);
        Self {
            input,
            params: Params { groups, classes, targets, pairs: targets + params.pairs, ..params },
            units,
        }
    }

    /// `call`, with these tables bound.
    pub fn bind(&self, job: &mut Job<'_, '_>, call: Call) -> Result<Call> {
        let Params { groups, classes, targets, pairs, pair_count, width, loss, .. } = self.params;
        let params = Params { groups, classes, targets, pairs, pair_count, width, loss, ..call.params };
        Ok(Call { params, tables: job.bind(self.input)?, ..call })
    }

    pub fn unit(&self, weighting: usize) -> f64 {
        self.units[weighting]
    }

    /// `frame`, for sums under one weighting.
    pub fn frame(&self, frame: &Frame, weighting: usize) -> Frame {
        Frame { weight_unit: frame.weight_unit * self.unit(weighting), ..frame.clone() }
    }
}
