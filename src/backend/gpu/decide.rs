//! From a batch of models to what their loss makes of each row: `shaders/project.wgsl`, then `shaders/softmax.wgsl`.

use super::failure::failure;
use super::job::{Call, Grid, Job, READ};
use super::kernel::{Kernel, Link, Output, THREADS};
use super::packed::{Framed, Packed};
use super::params;
use super::scratch::{Role, Window};
use super::shapes::Shapes;
use super::tables::link_of;
use super::totals::{Total, Totals};
use crate::backend::Loss;
use crate::error::Result;

/// Some drivers end an invocation's loops after 65,535 turns in all.
const MOST_CLASSES: usize = 1 << 19;

pub struct Decide {
    pub map: Packed,
    loss: Loss,
    models: usize,
    output: Output,
    losses: Option<Total>,
}

impl Decide {
    pub fn new(
        job: &mut Job<'_>,
        map: Framed<'_>,
        shapes: &Shapes,
        loss: Loss,
        output: Output,
    ) -> Result<Self> {
        if loss.width() > MOST_CLASSES {
            return Err(failure(format!(
                "softmax takes at most {MOST_CLASSES} classes, not {}",
                loss.width()
            )));
        }
        let models = map.outputs() / loss.width();
        let map = Packed::new(job, map, shapes);
        let losses = matches!(output, Output::Residuals | Output::Verdicts)
            .then(|| if link_of(loss).is_some() { map.losses(job) } else { job.total(models, 1) });
        Ok(Self { map, loss, models, output, losses })
    }

    /// The kernels of such a step.
    pub fn kernels(shapes: &Shapes, loss: Loss, models: usize, output: Output) -> Vec<Kernel> {
        let tile = shapes.project(models * loss.width());
        match link_of(loss) {
            Some(link) => vec![Kernel::Project { tile, output, link }],
            None => vec![
                Kernel::Project { tile, output: Output::Decisions, link: Link::Squares },
                Kernel::Softmax(output),
            ],
        }
    }

    /// Writes the output for a piece, whose call has the batch's tables.
    pub fn run(&self, job: &mut Job<'_>, call: &Call) -> Result<Window> {
        if let Some(link) = link_of(self.loss) {
            return self.map.run(job, Role::Values, call, (self.output, link), self.losses);
        }
        let (values, width) = (self.map.decisions(job, Role::Values, call)?, self.loss.width());
        let team = (width / 16).next_power_of_two().min(THREADS);
        let params =
            params::Softmax { pitch: 4 * self.map.quads as u32, width: width as u32, team: team as u32 };
        let (rows, longest) =
            (call.piece.end_row as usize, THREADS / team * (4096 * team / width).clamp(1, 16));
        let grid = Grid::new(rows, self.models, THREADS / team, (0, longest), 4 * READ * width);
        let call = Call { values: Some(values.clone()), ..call.clone() };
        job.run(Kernel::Softmax(self.output), params, &call, grid, self.losses)?;
        Ok(values)
    }

    /// Each model's summed loss, if the output has one.
    pub fn losses(&self, totals: Totals<'_>) -> Vec<f64> {
        let each = if link_of(self.loss).is_some() { self.map.tile.width } else { 1 };
        let of = |total| (0..self.models).map(move |model| totals.get(total, model / each, model % each));
        self.losses.into_iter().flat_map(of).collect()
    }
}
