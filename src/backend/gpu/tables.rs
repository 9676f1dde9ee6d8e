//! The weightings, targets and pairs of a request, as the words that shaders look up.

use super::basis::gain_for;
use super::job::{Call, Input, Job};
use super::kernel::Link;
use super::params::Piece;
use crate::backend::frame::Frame;
use crate::backend::{Batch, Loss, RowData, Target, Weighting};
use crate::error::Result;

/// Targets are padded to a multiple of the models that any workgroup takes.
const MODELS: usize = 128;

pub struct Tables {
    input: Input,
    groups: usize,
    classes: usize,
    /// Where the targets and the pairs start.
    targets: usize,
    pub pairs: usize,
    /// What the factors of each weighting were divided by.
    units: Vec<f64>,
}

/// `None` for softmax, which has a kernel of its own.
pub fn link_of(loss: Loss) -> Option<Link> {
    match loss {
        Loss::Logistic => Some(Link::Logistic),
        Loss::SquaredHinge => Some(Link::SquaredHinge),
        Loss::Squares => Some(Link::Squares),
        Loss::Softmax(_) => None,
    }
}

impl Tables {
    pub fn of_weightings(job: &mut Job<'_>, data: &RowData<'_>, weightings: &[Weighting]) -> Self {
        Self::new(job, data, weightings, &[], &[])
    }

    pub fn of_batch(job: &mut Job<'_>, data: &RowData<'_>, batch: &Batch, pairs: &[(usize, usize)]) -> Self {
        Self::new(job, data, &batch.weightings, &batch.targets, pairs)
    }

    pub fn new(
        job: &mut Job<'_>,
        data: &RowData<'_>,
        weightings: &[Weighting],
        targets: &[Target],
        pairs: &[(usize, usize)],
    ) -> Self {
        let size = |count: usize, table: fn(&Weighting) -> &[f64]| {
            if weightings.iter().all(|weighting| table(weighting).is_empty()) { 0 } else { count.max(1) }
        };
        let (groups, classes) = (size(data.n_groups, |w| &w.by_group), size(data.n_classes, |w| &w.by_class));
        let (mut words, mut units) = (Vec::new(), Vec::new());
        for weighting in weightings {
            let tables = [(&weighting.by_group, groups), (&weighting.by_class, classes)];
            let unit = tables.map(|(table, size)| {
                let factors = (0..size).map(|i| table.get(i).copied().unwrap_or(1.0));
                let gain = if size == 0 { 1.0 } else { gain_for(factors.clone().fold(0.0, f64::max)) };
                words.extend(factors.map(|factor| ((factor * gain) as f32).to_bits()));
                1.0 / gain
            });
            units.push(unit[0] * unit[1]);
        }
        let first_target = words.len();
        for quad in (0..targets.len().next_multiple_of(MODELS)).step_by(4) {
            let fields: [fn(Target) -> u32; 3] = [
                |t| t.weighting as u32,
                |t| t.positive | u32::from(t.is_bit) << 31,
                |t| (t.positive_weight as f32).to_bits(),
            ];
            let target = |model: usize| targets.get(model).copied().unwrap_or_default();
            fields.iter().for_each(|field| words.extend((quad..quad + 4).map(target).map(field)));
        }
        let first_pair = words.len();
        words.extend(pairs.iter().flat_map(|&(k, l)| [k as u32, l as u32]));
        let (input, out) = job.input(words.len());
        out.copy_from_slice(bytemuck::cast_slice(&words));
        Self { input, groups, classes, targets: first_target, pairs: first_pair, units }
    }

    /// `call`, with these tables bound.
    pub fn bind(&self, job: &mut Job<'_>, call: Call) -> Result<Call> {
        let [groups, classes, targets] = [self.groups, self.classes, self.targets].map(|v| v as u32);
        Ok(Call {
            piece: Piece { groups, classes, targets, ..call.piece },
            tables: job.bind(self.input)?,
            ..call
        })
    }

    pub fn unit(&self, weighting: usize) -> f64 {
        self.units[weighting]
    }

    /// `frame`, for sums under one weighting.
    pub fn frame(&self, frame: &Frame, weighting: usize) -> Frame {
        Frame { weight_unit: frame.weight_unit * self.unit(weighting), ..frame.clone() }
    }
}
