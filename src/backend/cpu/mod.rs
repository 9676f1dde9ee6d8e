//! The CPU backend.
//!
//! Every pass loads blocks of rows into a centred [`panel`] that stays in cache, and runs the two [`products`] on it.
//! Non-finite input shows in the results, so X is searched for it only after a pass has failed.

mod ahead;
mod centre;
mod curvature;
mod evaluate;
mod gradient;
mod job;
mod kept;
mod level;
mod linear;
pub(crate) mod link;
mod losses;
mod moments;
mod monomials;
mod panel;
mod products;
mod project;
mod scatter;
mod transpose;
mod vector;

use std::sync::OnceLock;

pub use level::SimdLevel;

use self::job::Job;
use self::panel::Source;
use super::frame::{Frame, probe_rows};
use super::tree::steps;
use super::{Affine, Backend, Info, Loss, Pass, Reply, Request, RowData};
use crate::error::{Error, Result};
use crate::real::{Precision, Real, Values, View};

/// The least size of a slab of mapped rows, in bytes.
const MAPPED_SLAB: usize = 16 << 20;

enum Matrix<'a> {
    Borrowed(View<'a>),
    Owned(Values),
}

pub(crate) struct Cpu<'a> {
    matrix: Matrix<'a>,
    data: RowData<'a>,
    simd: SimdLevel,
    frame: OnceLock<Frame>,
    /// Set once the rows of weight 0 are known to be finite.
    skipped_are_finite: OnceLock<()>,
}

impl<'a> Cpu<'a> {
    pub fn new(x: View<'a>, data: RowData<'a>, simd: SimdLevel) -> Self {
        Self::over(Matrix::Borrowed(x), data, simd)
    }

    pub fn owning(x: Values, data: RowData<'a>, simd: SimdLevel) -> Self {
        Self::over(Matrix::Owned(x), data, simd)
    }

    fn over(matrix: Matrix<'a>, data: RowData<'a>, simd: SimdLevel) -> Self {
        Self { matrix, data, simd, frame: OnceLock::new(), skipped_are_finite: OnceLock::new() }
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
            let frame = Frame::of(self.x(), &self.data);
            self.frame.get_or_init(|| frame)
        })
    }

    /// Maps `x`, which is some of the rows.
    fn project(&self, x: View<'_>, map: &Affine, precision: Precision) -> Result<Values> {
        let result = match precision {
            Precision::Single => project::project(x, self.simd, map)?.map(Values::F32),
            Precision::Double => project::project(x, self.simd, map)?.map(Values::F64),
        };
        result.ok_or_else(|| self.x().blame(false))
    }

    fn run_plain(&self, pass: &Pass, precision: Precision) -> Result<Reply> {
        let x = self.x();
        let allow_nan = match pass {
            Pass::Census => return Ok(Reply::Census(self.data.census(x.dim().0))),
            Pass::Sample { rates } => return self.data.sample(x, rates).map(Reply::Sample),
            Pass::Project(map) => return self.project(x, map, precision).map(Reply::Project),
            Pass::Moments { skip_nan, .. } => *skip_nan,
            _ => false,
        };
        self.check_classes(pass)?;
        if self.skipped_are_finite.get().is_none() {
            self.data.check_skipped(x, allow_nan)?;
            if !allow_nan {
                self.skipped_are_finite.get_or_init(|| ());
            }
        }
        let first = precision.pick(Self::sum::<f32> as fn(_, _, _) -> _, Self::sum::<f64>);
        if let Some(reply) = first(self, pass, self.frame())? {
            return Ok(reply);
        }
        match x.blame(allow_nan) {
            // Finite `f32` values overflow only `f32` arithmetic.
            error @ Error::Overflow { .. } if precision == Precision::Single => {
                self.sum::<f64>(pass, self.frame())?.ok_or(error)
            }
            error => Err(error),
        }
    }

    /// Runs a pass that sums over the rows. `None` if the result is not finite.
    fn sum<T: Real>(&self, pass: &Pass, frame: &Frame) -> Result<Option<Reply>> {
        let source = Source::<T>::new(self.x(), self.simd, &frame.shift, &frame.scale);
        let job = Job { source, data: self.data, frame };
        let reply = match pass {
            Pass::Moments { weightings, skip_nan } => {
                Some(Reply::Moments(job.moments(weightings, *skip_nan)))
            }
            Pass::Scatter(weightings) => Some(Reply::Scatter(job.scatter(weightings)?)),
            Pass::Curvature { batch, pairs } => match job.curvature(batch, pairs) {
                Err(Error::Overflow { .. }) => None,
                other => Some(Reply::Scatter(other?)),
            },
            Pass::Gradient(batch) => Some(Reply::Gradient(job.gradient(batch))),
            Pass::Evaluate { batch, keep_scores } => job.evaluate(batch, *keep_scores).map(Reply::Evaluate),
            Pass::Census | Pass::Sample { .. } | Pass::Project(_) => unreachable!("these need no frame"),
        };
        Ok(reply.filter(Reply::is_finite))
    }

    fn check_classes(&self, pass: &Pass) -> Result<()> {
        let classes = match pass {
            Pass::Evaluate { batch, .. } => batch.loss.width().max(2),
            Pass::Gradient(batch) | Pass::Curvature { batch, .. }
                if matches!(batch.loss, Loss::Softmax(_)) =>
            {
                batch.loss.width()
            }
            _ => return Ok(()),
        };
        if self.data.labels.is_some() && self.data.n_classes > classes {
            return Err(Error::shape(
                "classes of the labels",
                format!("at most {classes}"),
                self.data.n_classes,
            ));
        }
        Ok(())
    }

    /// Maps a slab of rows at a time, and runs the pass on each.
    fn run_mapped(&self, pass: &Pass, view: &Affine, precision: Precision) -> Result<Reply> {
        let (x, (n, p)) = (self.x(), self.x().dim());
        match pass {
            Pass::Census => return self.run_plain(pass, precision),
            Pass::Sample { rates } => {
                let mut sample = self.data.sample(x, rates)?;
                sample.x = self.project(sample.x.view(), view, precision)?;
                return Ok(Reply::Sample(sample));
            }
            _ => {}
        }
        // One frame for all slabs, since a slab may consist of rows that the pass drops.
        let probes = probe_rows(n, self.data.weights);
        let probed = x.gather_as(x.precision(), probes.len(), |i| probes[i])?;
        let probed = self.project(probed.view(), view, precision)?;
        let frame = Frame::of(probed.view(), &RowData::default()).weighted_as(&self.data, &probes);
        let bytes = MAPPED_SLAB.max(n.saturating_mul(p) / 16 * x.precision().pick(4, 8));
        let slabs = steps(0..n.max(1), bytes.div_ceil(view.outputs() * precision.pick(4, 8)));
        Reply::merge_all(slabs.map(|rows| {
            let rows = rows.start..rows.end.min(n);
            let mapped = Matrix::Owned(self.project(x.rows(rows.clone()), view, precision)?);
            let slab = Cpu {
                frame: frame.clone().into(),
                skipped_are_finite: ().into(),
                ..Cpu::over(mapped, self.data.slice(rows), self.simd)
            };
            slab.run_plain(pass, precision).map_err(|error| match error {
                Error::Overflow { .. } => x.blame(false),
                other => other,
            })
        }))
    }
}

impl Backend for Cpu<'_> {
    fn info(&self) -> Info {
        let (rows, columns) = self.x().dim();
        Info { rows, columns, precision: self.x().precision(), device: "cpu".into(), moved_to_cpu: None }
    }

    fn run(&self, request: &Request) -> Result<Reply> {
        let precision = if request.precise { Precision::Double } else { self.x().precision() };
        let reply = match &request.view {
            Some(view) => self.run_mapped(&request.pass, view, precision),
            None => self.run_plain(&request.pass, precision),
        };
        reply.map_err(|error| error.offset_rows(self.data.first_row))
    }

    fn is_brief(&self, request: &Request) -> bool {
        let Request { pass: Pass::Project(map), view: None, .. } = request else { return false };
        self.x().dim().0 <= project::least_rows(map)
    }

    fn materialise(&self, view: &Affine) -> Result<Option<Box<dyn Backend + '_>>> {
        let mapped = self.project(self.x(), view, self.x().precision());
        let mapped = mapped.map_err(|error| error.offset_rows(self.data.first_row))?;
        Ok(Some(Box::new(Cpu {
            skipped_are_finite: ().into(),
            ..Cpu::over(Matrix::Owned(mapped), self.data, self.simd)
        })))
    }
}
