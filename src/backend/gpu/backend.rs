//! One call's use of a matrix on the GPU: which kernels run its passes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ndarray::{Array2, Axis, aview1};
use rayon::prelude::*;

use super::band::{bands, most_lines};
use super::basis::Basis;
use super::buffer::Region;
use super::context::Context;
use super::failure::{NOT_FINITE, failure, misshapen};
use super::feed::{Feed, fetch};
use super::job::Job;
use super::kernel::Units;
use super::layout::{Layout, QUAD};
use super::matrix::{Matrix, RowBuffers};
use super::packed::{Framed, Packed};
use super::settings::{MatrixUnits, Settings};
use super::shapes::{REGISTER_MODELS, Shapes};
use super::trial::Trial;
use super::upload::label_bits;
use super::walk::Source;
use super::workspace::{Account, Workspace};
use super::{evaluate, gradient, moments, project, scatter};
use crate::backend::frame::{Frame, probe_rows};
use crate::backend::rows::HeldRows;
use crate::backend::{Affine, Batch, Evaluation, Pass, Prediction, Reply, Request, RowData};
use crate::error::Result;
use crate::real::Real;
use crate::sparse::SparseView;
use crate::view::Values;

/// Matrix units are not worth their trial and the pass that measures the columns' range for fewer values than this.
const FEWEST_FOR_UNITS: usize = 1 << 21;

/// An error that is [`NOT_FINITE`] does not say where: the caller holds the rows that can.
pub(crate) struct Gpu<'a> {
    pub(super) space: Arc<Workspace>,
    /// `None` for a copy that the device made.
    pub(super) feed: Option<Feed<'a>>,
    pub(super) data: HeldRows<'a>,
    pub(super) matrix: Arc<Matrix>,
    /// The matrix's coordinates, with this call's weights.
    pub(super) basis: Basis,
    pub(super) row_buffers: Arc<RowBuffers>,
}

/// How a pass reads the rows.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading<'r> {
    pub view: Option<&'r Affine>,
    pub weighted: bool,
    /// Streams all rows from the feed in this frame, and lets NaN pass if the flag is set.
    pub bypass: Option<(&'r Frame, bool)>,
    /// Plain arithmetic by default.
    pub shapes: Option<Shapes>,
}

impl<'a> Gpu<'a> {
    /// The first pass uploads X as it goes. `resident` is an earlier upload of the same rows.
    pub fn new(
        context: &Arc<Context>,
        settings: &Settings,
        (feed, data): (Feed<'a>, RowData<'a>),
        resident: Option<&Arc<Matrix>>,
    ) -> Result<Self> {
        if label_bits(&data) + data.n_groups.max(1).next_power_of_two().ilog2() > 31 {
            return Err(failure(format!(
                "{} classes × {} groups are too many",
                data.n_classes, data.n_groups
            )));
        }
        let ((rows, columns), account) = (feed.dim(), Account::default());
        let (limit, budget) = (context.buffer_limit(settings), settings.budget.or(context.budget));
        let layout = match feed.sparse() {
            Some(x) => {
                Layout { quads: 0, chunks: bands(x, limit), ..Layout::new(x.stored(), 4, limit, budget) }
            }
            None => Layout::new(rows, columns, limit, budget),
        };
        let mut space = Workspace::new(context, settings, (&layout, rows), &account);
        let resident = resident.filter(|matrix| Arc::ptr_eq(&matrix.context, context));
        let own = match (&feed, resident) {
            (_, Some(matrix)) if data.weights.is_none() => matrix.basis.clone(),
            (Feed::Host(x), _) => Basis::of(*x, &data)?,
            (Feed::Buffer(region), _) => {
                let probes =
                    Some(probe_rows(rows, data.weights)).filter(|rows| !rows.is_empty()).unwrap_or(vec![0]);
                let parts = std::slice::from_ref(region);
                let x =
                    space.with_scratch(|scratch| fetch(&mut Job::new(&space, scratch), parts, &probes))?;
                Basis::of_probes(x.view(), &data, &probes)
            }
        };
        // Weights can single out rows that lie far from the centre that the upload was given.
        let matrix = match resident.filter(|matrix| data.weights.is_none() || matrix.basis.serves(&own)) {
            Some(matrix) => {
                space = Workspace::new(context, settings, (&matrix.layout, rows), &matrix.account);
                matrix.clone()
            }
            None => Arc::new(Matrix::new(context, own.clone(), layout, rows, account)),
        };
        let mut basis = own;
        basis.frame = Frame { weight_unit: basis.frame.weight_unit, ..matrix.basis.frame.clone() };
        Ok(Self {
            space,
            feed: Some(feed),
            data: HeldRows::Lent(data),
            matrix,
            basis,
            row_buffers: Arc::default(),
        })
    }

    pub fn dim(&self) -> (usize, usize) {
        (self.matrix.rows, self.basis.columns())
    }

    pub fn data(&self) -> &HeldRows<'a> {
        &self.data
    }

    pub fn sparse(&self) -> Option<SparseView<'_>> {
        self.feed.as_ref()?.sparse()
    }

    /// Whether it can multiply the rows by `map`. The products of a band of sparse rows must fit a buffer.
    pub fn takes(&self, map: &Affine) -> bool {
        self.sparse().is_none_or(|x| {
            let bytes = most_lines(x, &self.matrix.layout.chunks) * map.outputs().div_ceil(4) * QUAD;
            bytes <= self.space.context.binding_limit()
        })
    }

    /// The same for a result of every row. Sparse rows cannot be sent again less the map's origin.
    pub fn maps(&self, map: &Affine) -> bool {
        self.takes(map) && (self.sparse().is_none() || self.basis.suits(map))
    }

    fn plain(&self) -> Shapes {
        Shapes::new(
            self.space.settings.tiles,
            self.space.context.limits.max_compute_workgroup_storage_size as usize,
        )
    }

    /// X may fit where its weights and classes then do not. All are streamed together in that case.
    fn lacks_room_for_row_data(&self) -> bool {
        self.feed.is_some()
            && self.sparse().is_none()
            && !self.data.get().is_plain()
            && self.row_buffers.get(&self.matrix, &self.space).is_err()
    }

    /// Runs `pass` as one job. If the driver's subgroups fail it, it runs again without them, as will all later ones.
    pub(super) fn job<T: Send>(
        &self,
        reading: Reading<'_>,
        pass: impl Fn(&mut Job<'_>, &Source<'_>) -> Result<T> + Sync,
    ) -> Result<T> {
        let (stored, keeps_nan) = reading.bypass.unwrap_or((&self.basis.frame, false));
        let mapped = reading.view.map(|view| self.basis.mapped(view).frame);
        let attempt = |shapes: Shapes| {
            self.space.with_scratch(|scratch| {
                let mut job = Job::new(&self.space, scratch);
                let view = reading.view.zip(mapped.as_ref()).map(|(view, frame)| {
                    Packed::new(
                        &mut job,
                        Framed::between(view, stored, frame),
                        &self.plain().for_sparse(self.sparse().is_some()),
                    )
                });
                let source = Source {
                    matrix: &self.matrix,
                    sender: self.feed.as_ref().and_then(|feed| feed.sender(&mut job, stored, keeps_nan)),
                    sparse: self.sparse(),
                    bypasses: reading.bypass.is_some()
                        || (reading.weighted && self.lacks_room_for_row_data()),
                    data: self.data.get(),
                    row_buffers: reading.weighted.then_some(&*self.row_buffers),
                    view,
                    frame: mapped.as_ref().unwrap_or(stored),
                    shapes: shapes.for_sparse(self.sparse().is_some() && mapped.is_none()),
                };
                // The next pass must not be told of an upload that wgpu has refused.
                let result = self.space.context.guard(|| pass(&mut job, &source))?;
                self.matrix.filled.fetch_or(!source.bypasses, Ordering::Release);
                self.row_buffers.filled.fetch_or(reading.weighted && !source.bypasses, Ordering::Release);
                Ok(result)
            })
        };
        match attempt(reading.shapes.unwrap_or_else(|| self.plain())) {
            Err(error) if error == misshapen() && !self.space.settings.is_trial => {
                self.space.context.distrusts_subgroups.store(true, Ordering::Relaxed);
                attempt(self.plain())
            }
            result => result,
        }
    }

    /// Sends the rows that fit now, for later calls.
    pub fn upload(&self) -> Result<Arc<Matrix>> {
        self.job(Reading::default(), |job, source| {
            source.fill(job)?;
            job.finish(|_| Ok(self.matrix.clone()))
        })
    }

    fn wants_units(&self) -> Result<bool> {
        let (Workspace { context, settings, .. }, (rows, columns)) = (&*self.space, self.dim());
        let is_wished = match settings.matrix_units()? {
            MatrixUnits::Auto => rows * columns >= FEWEST_FOR_UNITS,
            wish => wish == MatrixUnits::On,
        };
        Ok(is_wished
            && self.sparse().is_none()
            && !context.claimed_units.is_empty()
            && !context.distrusts_subgroups.load(Ordering::Relaxed))
    }

    /// The outputs from which a rough gradient is faster than an exact one.
    pub fn rough_outputs(&self) -> usize {
        if self.wants_units() == Ok(true) { REGISTER_MODELS + 1 } else { usize::MAX }
    }

    /// The shapes with the matrix units that the settings, the device and the data allow, if a pass `gains` from them.
    /// `rough` says whether its products over columns, and those over rows, may be.
    fn on_units(&self, rough: [bool; 2], gains: impl Fn(&Shapes) -> bool) -> Result<Option<Shapes>> {
        let Workspace { context, settings, .. } = &*self.space;
        let is_forced = settings.matrix_units()? == MatrixUnits::On;
        let with = |units: &dyn Fn(bool) -> Option<Units>| {
            let [over_columns, over_rows] =
                rough.map(|rough| (rough || is_forced).then(|| units(!rough)).flatten());
            Some(self.plain().with_units(over_columns, over_rows)).filter(&gains)
        };
        if !self.wants_units()? || with(&|exact| Some(Units { exact, ..context.claimed_units[0] })).is_none()
        {
            return Ok(None);
        }
        let Some(shapes) = with(&|exact| self.tried_units(exact)) else { return Ok(None) };
        // Found outside the lock: a thread that waits for parallel work may start another pass.
        if self.matrix.fits_halves.get().is_none() {
            let fits = self.space.with_scratch(|_| Ok(self.matrix.is_whole(&self.space)))?
                && self.job(Reading::default(), moments::fits_halves)?;
            self.matrix.fits_halves.get_or_init(|| fits);
        }
        Ok((self.matrix.fits_halves.get() == Some(&true)).then_some(shapes))
    }

    fn tried_units(&self, exact: bool) -> Option<Units> {
        let (context, known) = (&self.space.context, &self.space.context.tried_units[usize::from(exact)]);
        known.get().copied().unwrap_or_else(|| {
            let mut claimed = context.claimed_units.iter().map(|&units| Units { exact, ..units });
            let passed = claimed.find(|&units| self.passes_trial(units));
            *known.get_or_init(|| passed)
        })
    }

    /// Matrix units are experimental in wgpu, so each kernel must first get a small problem right.
    fn passes_trial(&self, units: Units) -> bool {
        let settings = Settings { fault: self.space.settings.fault, is_trial: true, ..Settings::default() };
        let (shapes, trial) =
            (self.plain().with_units(Some(units), Some(units)), Trial::new(self.plain().units_edge(units)));
        trial.passes().into_par_iter().all(|pass| {
            let gpu = Gpu::new(&self.space.context, &settings, (Feed::Host(trial.x()), trial.data()), None);
            let reading = Reading { shapes: Some(shapes), weighted: true, ..Reading::default() };
            gpu.and_then(|gpu| gpu.sum_by(&pass, reading))
                .is_ok_and(|reply| trial.accepts(pass, reply, units.exact))
        })
    }

    /// `None` if matrix units did not carry the values.
    fn sum_by(&self, pass: &Pass, reading: Reading<'_>) -> Result<Option<Reply>> {
        let reply = self.job(reading, |job, source| {
            Ok(match pass {
                Pass::Moments { weightings, .. } => {
                    Some(Reply::Moments(moments::moments(job, source, weightings)?))
                }
                Pass::Scatter(weightings) => scatter::scatter(job, source, weightings)?.map(Reply::Scatter),
                Pass::Curvature { batch, pairs } => {
                    scatter::curvature(job, source, batch, pairs)?.map(Reply::Scatter)
                }
                Pass::Gradient(batch) => gradient::gradient(job, source, batch)?.map(Reply::Gradient),
                Pass::Evaluate { batch, .. } => {
                    Some(Reply::Evaluate(evaluate::evaluate(job, source, batch)?))
                }
                _ => unreachable!("the other passes sum nothing"),
            })
        })?;
        Ok(reply.filter(Reply::is_finite))
    }

    /// Runs a pass that sums over the rows, as mapped by its view.
    pub fn sum(&self, Request { pass, view, rough, .. }: &Request) -> Result<Reply> {
        // Coefficients that cancel would spoil a Hessian's weights, so its decision values are exact.
        let (view, is_gradient) = (view.as_deref(), matches!(pass, Pass::Gradient(_)));
        let rough =
            [*rough && is_gradient, *rough && (is_gradient || matches!(pass, Pass::Curvature { .. }))];
        let mut reading = Reading { view, weighted: true, ..Reading::default() };
        if matches!(pass, Pass::Moments { skip_nan: true, .. }) && !self.matrix.is_filled() && view.is_none()
        {
            reading.bypass = Some((&self.basis.frame, true));
        }
        let shapes =
            self.on_units(rough, |shapes| view.is_none() && shapes.takes_units(pass, self.basis.columns()))?;
        let on_units =
            shapes.map(|_| self.sum_by(pass, Reading { shapes, ..reading })).transpose()?.flatten();
        let mut reply = match on_units {
            Some(reply) => reply,
            None => self.sum_by(pass, reading)?.ok_or(NOT_FINITE)?,
        };
        if let (Pass::Evaluate { batch, keep_scores: true }, Reply::Evaluate(all)) = (pass, &mut reply) {
            self.add_scores(batch, view, all)?;
        }
        Ok(reply)
    }

    fn add_scores(&self, batch: &Batch, view: Option<&Affine>, all: &mut [Evaluation]) -> Result<()> {
        let (map, data) = (&batch.map, self.data.get());
        let last: Vec<usize> = (0..all.len()).map(|model| (model + 1) * batch.loss.width() - 1).collect();
        let (coef, bias) = (map.coef.select(Axis(0), &last), last.iter().map(|&k| map.bias[k]).collect());
        let map = Affine { origin: map.origin.clone(), coef, bias };
        let z: Array2<f64> = self.project(&view.map(|view| map.after(view)).unwrap_or(map), None)?;
        all.par_iter_mut().zip(&batch.targets).enumerate().for_each(|(model, (evaluation, target))| {
            let score = |row| {
                (z[[row, model]], data.label(row), data.weighted(row, &batch.weightings[target.weighting]))
            };
            evaluation.scores = (0..z.nrows()).map(score).filter(|score| score.2 > 0.0).collect();
        });
        Ok(())
    }

    /// Rows that are not on the device yet pass through it less the map's origin, and do not stay.
    fn mapping<T: Send>(
        &self,
        map: &Affine,
        pass: impl Fn(&mut Job<'_>, &Source<'_>) -> Result<T> + Sync,
    ) -> Result<T> {
        if self.feed.is_none()
            || self.sparse().is_some()
            || (self.matrix.is_filled() && self.basis.suits(map))
        {
            let shapes = self.on_units([false; 2], |shapes| shapes.project(map.outputs()).units.is_some())?;
            return self.job(Reading { shapes, ..Reading::default() }, pass);
        }
        let mut frame = self.basis.about(&map.origin);
        if self.feed.as_ref().is_some_and(Feed::is_framed_on_device) {
            frame.shift.iter_mut().for_each(|shift| *shift = f64::from(*shift as f32));
        }
        self.job(Reading { bypass: Some((&frame, false)), ..Reading::default() }, pass)
    }

    /// The map of every row, or the prediction from it.
    pub fn project<T: Real>(&self, map: &Affine, prediction: Option<Prediction>) -> Result<Array2<T>> {
        let map = &*project::by_class(map, prediction);
        self.mapping(map, |job, source| project::project(job, source, map, prediction))
    }

    pub fn project_into(&self, map: &Affine, prediction: Option<Prediction>, out: &Region) -> Result<()> {
        let map = &*project::by_class(map, prediction);
        self.mapping(map, |job, source| project::project_into(job, source, map, prediction, out))
    }

    /// Some rows, in rising order.
    pub fn fetch(&self, rows: &[usize]) -> Result<Values> {
        let fetch = |parts: &[Region]| {
            self.space.with_scratch(|scratch| fetch(&mut Job::new(&self.space, scratch), parts, rows))
        };
        match &self.feed {
            Some(Feed::Host(x)) => x.select(rows),
            Some(Feed::Buffer(region)) => fetch(std::slice::from_ref(region)).map(Values::F32),
            None => {
                let (Matrix { layout, .. }, Frame { shift, scale, .. }) = (&*self.matrix, &self.basis.frame);
                let parts = self.matrix.chunks(&self.space).iter().zip(&layout.chunks).map(|(held, rows)| {
                    let (buffer, pitch) = (held.buffer.clone(), layout.quads * QUAD);
                    Region { buffer, offset: 0, pitch, rows: rows.len(), columns: shift.len() }
                });
                Ok(Values::F64(
                    fetch(&parts.collect::<Vec<_>>())?.mapv(f64::from) / aview1(scale) + aview1(shift),
                ))
            }
        }
    }
}
