//! The CPU backend.
//!
//! Every pass loads blocks of rows into a centred [`panel`] that stays in cache, and runs the two [`products`] on it.
//! Non-finite input shows in the results, so X is searched for it only after a pass has failed.

mod ahead;
mod centre;
mod curvature;
mod evaluate;
mod gradient;
mod in_place;
mod job;
mod kept;
mod linear;
mod link;
mod losses;
mod moments;
mod monomials;
mod pairs;
mod panel;
mod products;
mod project;
mod scatter;
mod sparse;
mod strips;
mod transpose;
mod vector;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use ndarray::ArrayView2;
use rayon::prelude::*;
pub(super) use scatter::ROUGH_COLUMNS;

use self::job::Job;
use self::panel::Source;
use self::sparse::Transposes;
use super::frame::{Frame, probe_rows};
use super::rows::HeldRows;
use super::{
    Affine, Backend, Batch, Host, Info, Nearest, Pass, Prediction, Rates, Reply, Request, RowData, Weighting,
};
use crate::error::{Error, Result};
use crate::parts::steps;
use crate::real::{Number, Precision, Real, flat_mut, zeros};
use crate::view::{Values, View, either};

/// The least size of a slab of mapped rows, in bytes.
const MAPPED_SLAB: usize = 16 << 20;

enum Matrix<'a> {
    Borrowed(View<'a>),
    Owned(Values),
}

/// A fold's factors by group, and its own frame if it needs one.
type FoldFrame = (Vec<f64>, Option<Arc<Frame>>);

pub(crate) struct Cpu<'a> {
    matrix: Matrix<'a>,
    data: HeldRows<'a>,
    host: Host,
    frame: OnceLock<Frame>,
    /// Set once the rows of weight 0 are known to be finite.
    skipped_are_finite: OnceLock<()>,
    last_fold: Mutex<Option<FoldFrame>>,
    transposes: Transposes,
    /// Whether sparse rows can do without a scale in `f32`, once that is known.
    is_moderate: OnceLock<bool>,
    moved_to_cpu: Option<String>,
}

impl<'a> Cpu<'a> {
    pub fn new(x: View<'a>, data: RowData<'a>, host: &Host) -> Self {
        Self::lent(x, HeldRows::Lent(data), host)
    }

    pub fn lent(x: View<'a>, data: HeldRows<'a>, host: &Host) -> Self {
        Self::over(Matrix::Borrowed(x), data, host)
    }

    pub fn owning(x: Values, data: HeldRows<'a>, host: &Host) -> Self {
        Self::over(Matrix::Owned(x), data, host)
    }

    fn over(matrix: Matrix<'a>, data: HeldRows<'a>, host: &Host) -> Self {
        Self {
            matrix,
            data,
            host: host.clone(),
            frame: OnceLock::new(),
            skipped_are_finite: OnceLock::new(),
            last_fold: Mutex::default(),
            transposes: Transposes::default(),
            is_moderate: OnceLock::new(),
            moved_to_cpu: None,
        }
    }

    /// Reports why the work is not on the GPU that it was meant for.
    pub fn instead_of_gpu(self, why: String) -> Self {
        Self { moved_to_cpu: Some(why), ..self }
    }

    fn x(&self) -> View<'_> {
        match &self.matrix {
            Matrix::Borrowed(x) => x.reborrow(),
            Matrix::Owned(x) => x.view(),
        }
    }

    fn frame(&self) -> &Frame {
        // Computed outside the lock: a thread that waits for parallel work may start another pass on these rows.
        self.frame.get().unwrap_or_else(|| {
            let frame = Frame::of(self.x(), &self.data.get());
            self.frame.get_or_init(|| frame)
        })
    }

    /// A frame among the rows that a pass keeps, if those are too few to hold the median of all.
    fn own_frame(&self, pass: &Pass) -> Option<Arc<Frame>> {
        let weighting = match pass {
            Pass::Moments { weightings, .. } | Pass::Scatter(weightings) => &weightings[..],
            Pass::Gradient(batch) | Pass::Curvature { batch, .. } => &batch.weightings[..],
            _ => &[],
        };
        let by_group = &weighting.first()?.by_group;
        if !by_group.contains(&0.0) || weighting.iter().any(|other| other.by_group != *by_group) {
            return None;
        }
        let last = || self.last_fold.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, frame)) = last().as_ref().filter(|(known, _)| known == by_group) {
            return frame.clone();
        }
        let (rows, fold) = (self.x().dim().0, Weighting { by_group: by_group.clone(), by_class: Vec::new() });
        let probes = probe_rows(rows, self.data.get().weights);
        let kept = probes.iter().filter(|&&row| self.data.get().weighted(row, &fold) > 0.0).count();
        let frame = (2 * kept <= probes.len() + 2).then(|| {
            let mut weights = vec![0.0; rows];
            self.data.get().fill_weights(0, &fold, 1.0, &mut weights);
            Arc::new(Frame::of(self.x(), &RowData { weights: Some(&weights), ..self.data.get() }))
        });
        *last() = Some((fold.by_group, frame.clone()));
        frame
    }

    /// Maps `x`, which is some of the rows.
    fn project(&self, x: View<'_>, map: &Affine, precision: Precision) -> Result<Values> {
        self.project_to(x, (map, None), precision)
    }

    /// The same, or what a classifier makes of the result.
    pub(super) fn project_to(
        &self,
        x: View<'_>,
        (map, prediction): (&Affine, Option<Prediction>),
        precision: Precision,
    ) -> Result<Values> {
        let result = match precision {
            Precision::Single => project::project(x, &self.host, map, prediction)?.map(Values::F32),
            Precision::Double => project::project(x, &self.host, map, prediction)?.map(Values::F64),
        };
        result.ok_or_else(|| self.x().blame(false))
    }

    /// Whether mapping all rows takes less time than waking a thread.
    pub(super) fn projects_briefly(&self, map: &Affine) -> bool {
        let x = self.x();
        x.dim().0 <= project::least_rows(x, map.outputs())
    }

    fn nearest(&self, batch: &Batch, count: usize, at_kink: bool, precision: Precision) -> Result<Reply> {
        Reply::merge_all(steps(0..self.x().dim().0, MAPPED_SLAB / 32).map(|rows| {
            let (x, data) = (self.x().rows(rows.clone()), self.data.get().slice(rows));
            let decisions = f64::unwrap(self.project(x, &batch.map, precision)?);
            Ok(Reply::Nearest(Nearest::among((x, &data), decisions, batch, count, at_kink)))
        }))
    }

    fn run_plain(&self, request: &Request, precision: Precision) -> Result<Reply> {
        let (x, pass) = (self.x(), &request.pass);
        let allow_nan = match pass {
            Pass::Census => return Ok(Reply::Census(self.data.get().census(x.dim().0))),
            Pass::Sample { rates } => return self.data.get().sample(x, rates).map(Reply::Sample),
            Pass::Project(map) => return self.project(x, map, precision).map(Reply::Project),
            Pass::Nearest { batch, count, at_kink } => {
                return self.nearest(batch, *count, *at_kink, precision);
            }
            Pass::Moments { skip_nan, .. } => *skip_nan,
            _ => false,
        };
        self.data.get().check_classes(pass)?;
        if self.skipped_are_finite.get().is_none() {
            self.data.get().check_skipped(x, allow_nan)?;
            if !allow_nan {
                self.skipped_are_finite.get_or_init(|| ());
            }
        }
        let needs_range = x.sparse().is_some_and(|x| !self.is_moderate.get_or_init(|| x.is_moderate()));
        let (own, precision) =
            (self.own_frame(pass), if needs_range { Precision::Double } else { precision });
        let frame = own.as_deref().unwrap_or_else(|| self.frame());
        let first = precision.pick(Self::sum::<f32> as fn(_, _, _) -> _, Self::sum::<f64>);
        if let Some(reply) = first(self, request, frame)? {
            return Ok(reply);
        }
        match x.blame(allow_nan) {
            // Finite `f32` values overflow only `f32` arithmetic.
            error @ Error::Overflow { .. } if precision == Precision::Single => {
                self.sum::<f64>(request, frame)?.ok_or(error)
            }
            error => Err(error),
        }
    }

    /// Runs a pass that sums over the rows. `None` if the result is not finite.
    fn sum<T: Real>(&self, Request { pass, rough, .. }: &Request, frame: &Frame) -> Result<Option<Reply>> {
        let source = Source::<T>::new(self.x(), self.host.simd, &frame.shift, &frame.scale);
        let job = Job {
            source,
            data: self.data.get(),
            frame,
            watch: &self.host.watch,
            transposes: &self.transposes,
        };
        let reply = match pass {
            Pass::Moments { weightings, skip_nan } => Some(Reply::Moments(match self.x().sparse() {
                Some(x) => sparse::moments(x, &job.data, weightings, *skip_nan),
                None => job.moments(weightings, *skip_nan),
            })),
            Pass::Scatter(weightings) => Some(Reply::Scatter(job.scatter(weightings)?)),
            Pass::Curvature { batch, pairs } => match job.curvature(batch, pairs, *rough) {
                Err(Error::Overflow { .. }) => None,
                other => Some(Reply::Scatter(other?)),
            },
            Pass::Gradient(batch) => Some(Reply::Gradient(job.gradient(batch)?)),
            Pass::Evaluate { batch, keep_scores } => job.evaluate(batch, *keep_scores).map(Reply::Evaluate),
            Pass::Census | Pass::Sample { .. } | Pass::Project(_) | Pass::Nearest { .. } => {
                unreachable!("these need no frame")
            }
        };
        // Tasks that saw the call cancelled have left their rows out.
        self.host.watch.outcome()?;
        Ok(reply.filter(Reply::is_finite))
    }

    /// Maps a slab of rows at a time, and runs the pass on each.
    fn run_mapped(&self, request: &Request, view: &Affine, precision: Precision) -> Result<Reply> {
        let (x, n) = (self.x(), self.x().dim().0);
        match &request.pass {
            Pass::Census => return self.run_plain(request, precision),
            Pass::Sample { rates } => {
                let mut sample = self.data.get().sample(x, rates)?;
                sample.x = self.project(sample.x.view(), view, precision)?;
                return Ok(Reply::Sample(sample));
            }
            _ => {}
        }
        // One frame for all slabs, since a slab may consist of rows that the pass drops.
        let probes = probe_rows(n, self.data.get().weights);
        let probed = x.select(&probes)?;
        let probed = self.project(probed.view(), view, precision)?;
        let frame = Frame::of(probed.view(), &RowData::default()).weighted_as(&self.data.get(), &probes);
        let bytes = MAPPED_SLAB.max(x.stored() / 16 * x.value_bytes());
        let slabs = steps(0..n.max(1), bytes.div_ceil(view.outputs() * precision.pick(4, 8)));
        Reply::merge_all(slabs.map(|rows| {
            let rows = rows.start..rows.end.min(n);
            let mapped = Matrix::Owned(self.project(x.rows(rows.clone()), view, precision)?);
            let slab = Cpu {
                frame: frame.clone().into(),
                skipped_are_finite: ().into(),
                ..Cpu::over(mapped, HeldRows::Lent(self.data.get().slice(rows)), &self.host)
            };
            slab.run_plain(request, precision).map_err(|error| match error {
                Error::Overflow { .. } => x.blame(false),
                other => other,
            })
        }))
    }
}

impl Backend for Cpu<'_> {
    fn info(&self) -> Info {
        let (rows, columns) = self.x().dim();
        Info {
            rows,
            columns,
            precision: self.x().precision(),
            device: "cpu".into(),
            moved_to_cpu: self.moved_to_cpu.clone(),
        }
    }

    fn run(&self, request: &Request) -> Result<Reply> {
        let precision = if request.precise { Precision::Double } else { self.x().precision() };
        let reply = match &request.view {
            Some(view) => self.run_mapped(request, view, precision),
            None => self.run_plain(request, precision),
        };
        reply.map_err(|error| error.offset_rows(self.data.get().first_row))
    }

    fn rates(&self) -> Rates {
        Rates::HOST.of(self.x())
    }

    fn is_brief(&self, request: &Request) -> bool {
        let Request { pass: Pass::Project(map), view: None, .. } = request else { return false };
        self.projects_briefly(map)
    }

    fn materialise(&self, view: &Affine) -> Result<Option<Box<dyn Backend + '_>>> {
        let mapped = self.project(self.x(), view, self.x().precision());
        let mapped = mapped.map_err(|error| error.offset_rows(self.data.get().first_row))?;
        Ok(Some(Box::new(Cpu {
            skipped_are_finite: ().into(),
            ..Cpu::over(Matrix::Owned(mapped), self.data.clone(), &self.host)
        })))
    }

    fn borrow_rows(&self) -> Option<(View<'_>, RowData<'_>)> {
        Some((self.x(), self.data.get()))
    }

    fn select(&self, columns: &[usize]) -> Result<Option<Box<dyn Backend + '_>>> {
        fn copy<T: Number>(x: ArrayView2<'_, T>, columns: &[usize]) -> Result<Values> {
            let mut narrow = zeros::<T::Real>(x.nrows(), columns.len())?;
            let rows = flat_mut(&mut narrow).par_chunks_mut(columns.len().max(1)).enumerate();
            rows.with_min_len(64).for_each(|(row, out)| {
                out.iter_mut().zip(columns).for_each(|(out, &j)| *out = Real::of(x[[row, j]].f64()));
            });
            Ok(Real::wrap(narrow))
        }
        let narrow =
            either!(self.x(), x => copy(x, columns)?, x => Values::Sparse(x.select_columns(columns)?));
        Ok(Some(Box::new(Cpu::owning(narrow, self.data.clone(), &self.host))))
    }
}
