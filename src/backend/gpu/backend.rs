//! One call's use of a matrix on the GPU: its row data, its scratch space, and the passes that shaders run.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use wgpu::Buffer;

use super::Settings;
use super::context::{Context, failure};
use super::job::Job;
use super::layout::{ROW, VEC};
use super::matrix::{Basis, Matrix};
use super::project::Packed;
use super::scratch::{Role, Scratch};
use super::walk::{Origin, Source};
use crate::backend::frame::Frame;
use crate::backend::{Affine, Pass, Reply, RowData};
use crate::error::Result;
use crate::real::{Values, View};

pub(crate) struct Gpu<'a> {
    pub(super) context: Arc<Context>,
    pub(super) settings: Settings,
    pub(super) x: View<'a>,
    pub(super) data: RowData<'a>,
    pub(super) matrix: Arc<Matrix>,
    /// The matrix's coordinates, with this call's weights.
    pub(super) basis: Basis,
    pub(super) label_bits: u32,
    /// Device bytes of this call, beside the matrix's.
    pub(super) held: AtomicUsize,
    pub(super) scratch: Mutex<Option<Scratch>>,
    /// As [`Matrix::filled`], for `row_buffers`.
    pub(super) rows_filled: AtomicBool,
    row_buffers: OnceLock<Result<Vec<Buffer>>>,
}

/// The rows as mapped by a view, kept on the device.
pub(crate) struct Kept<'g> {
    chunks: Vec<Buffer>,
    basis: Basis,
    account: &'g AtomicUsize,
}

impl Drop for Kept<'_> {
    fn drop(&mut self) {
        self.account
            .fetch_sub(self.chunks.iter().map(|chunk| chunk.size() as usize).sum(), Ordering::Relaxed);
    }
}

impl<'a> Gpu<'a> {
    /// Touches no device yet: the first pass uploads X as it goes. `resident` is an earlier upload of `x`.
    pub fn new(
        context: &Arc<Context>,
        settings: &Settings,
        (x, data): (View<'a>, RowData<'a>),
        resident: Option<&Arc<Matrix>>,
    ) -> Result<Self> {
        let bits = |count: usize| count.max(1).next_power_of_two().ilog2();
        if bits(data.n_classes) + bits(data.n_groups) > 31 {
            return Err(failure(format!(
                "{} classes × {} groups are too many",
                data.n_classes, data.n_groups
            )));
        }
        let resident = resident.filter(|matrix| Arc::ptr_eq(&matrix.context, context));
        let own = match resident {
            Some(matrix) if data.weights.is_none() => matrix.basis.clone(),
            _ => Basis::of(x, &data)?,
        };
        // Weights can single out rows that lie far from the centre that the upload was given.
        let matrix = match resident.filter(|matrix| data.weights.is_none() || matrix.basis.serves(&own)) {
            Some(matrix) => matrix.clone(),
            None => Arc::new(Matrix::new(context, settings, own.clone(), x.dim().0)),
        };
        let mut basis = own;
        basis.frame = Frame { weight_unit: basis.frame.weight_unit, ..matrix.basis.frame.clone() };
        let (held, scratch, rows_filled, row_buffers) = Default::default();
        let (context, settings, label_bits) = (context.clone(), settings.clone(), bits(data.n_classes));
        Ok(Self {
            context,
            settings,
            x,
            data,
            matrix,
            basis,
            label_bits,
            held,
            scratch,
            rows_filled,
            row_buffers,
        })
    }

    pub(super) fn has_row_data(&self) -> bool {
        self.data.labels.is_some() || self.data.weights.is_some() || self.data.groups.is_some()
    }

    /// Weights, classes and groups of each resident chunk.
    pub(super) fn row_buffers(&self) -> Result<&[Buffer]> {
        let allocate = |rows: &Range<usize>| self.device_buffer(rows.len() * ROW, &self.held);
        let chunks = &self.matrix.layout.chunks[..self.chunks().len()];
        self.row_buffers
            .get_or_init(|| chunks.iter().map(allocate).collect())
            .as_deref()
            .map_err(Clone::clone)
    }

    /// Runs `pass` on the rows of `origin`, as mapped by `view`.
    fn job<T: Send>(
        &self,
        origin: Origin<'_>,
        view: Option<(&Affine, &Frame)>,
        weighted: bool,
        pass: impl FnOnce(&mut Job<'_, 'a>, &Source<'_>) -> Result<T> + Send,
    ) -> Result<T> {
        let stored = match origin {
            Origin::Matrix => &self.basis.frame,
            Origin::Host(frame) => frame,
            Origin::Kept(_, basis) => &basis.frame,
        };
        self.with_scratch(|scratch| {
            let mut job = Job::new(self, scratch);
            let packed = view.map(|(map, frame)| Packed::between(&mut job, map, stored, frame));
            let frame = view.map_or(stored, |(_, frame)| frame);
            let source = Source { origin, view: packed, frame, weighted };
            // The next pass must not be told of an upload that wgpu has refused.
            let result = self.context.guard(|| pass(&mut job, &source))?;
            self.matrix.filled.fetch_or(matches!(origin, Origin::Matrix), Ordering::Release);
            self.rows_filled.fetch_or(weighted, Ordering::Release);
            Ok(result)
        })
    }

    /// Sends the rows that fit now, for later calls.
    pub fn upload(&self) -> Result<Arc<Matrix>> {
        self.job(Origin::Matrix, None, false, |job, source| {
            job.walk_resident(source)?;
            job.finish(|_| Ok(self.matrix.clone()))
        })
    }

    /// Runs a pass that sums over rows, on `kept` or else on X. `None` for the passes that no shader runs.
    pub fn sum(&self, pass: &Pass, view: Option<&Affine>, kept: Option<&Kept<'_>>) -> Result<Option<Reply>> {
        let origin = kept.map_or(Origin::Matrix, |kept| Origin::Kept(&kept.chunks, &kept.basis));
        let run = |pass: &(dyn Fn(&mut Job<'_, 'a>, &Source<'_>) -> Result<Reply> + Sync)| {
            let mapped = view.map(|view| kept.map_or(&self.basis, |kept| &kept.basis).mapped(view));
            self.job(origin, view.zip(mapped.as_ref().map(|basis| &basis.frame)), true, pass)
        };
        let reply = match pass {
            Pass::Moments { weightings, skip_nan: false } => {
                run(&|job, x| job.moments(x, weightings).map(Reply::Moments))
            }
            Pass::Scatter(weightings) => run(&|job, x| job.scatter(x, weightings).map(Reply::Scatter)),
            Pass::Curvature { batch, pairs, .. } => {
                run(&|job, x| job.curvature(x, batch, pairs).map(Reply::Scatter))
            }
            Pass::Gradient(batch) => run(&|job, x| job.gradient(x, batch).map(Reply::Gradient)),
            _ => return Ok(None),
        }?;
        if reply.is_finite() { Ok(Some(reply)) } else { Err(self.x.blame(false)) }
    }

    /// Rows that are not on the device yet pass through it less the map's origin, and do not stay.
    pub fn project(&self, map: &Affine) -> Result<Values> {
        let resident = self.matrix.filled.load(Ordering::Acquire) && self.basis.suits(map);
        let frame = self.basis.about(&map.origin);
        self.job(if resident { Origin::Matrix } else { Origin::Host(&frame) }, None, false, |job, source| {
            match self.x {
                View::F32(_) => job.project(source, map).map(Values::F32),
                View::F64(_) => job.project(source, map).map(Values::F64),
            }
        })
    }

    /// `None` if X is streamed, or if the mapped rows do not fit beside it.
    pub fn keep(&self, view: &Affine) -> Result<Option<Kept<'_>>> {
        let (spans, row_bytes) = (&self.matrix.layout.chunks, view.outputs().div_ceil(4) * VEC);
        let resident =
            self.with_scratch(|_| Ok(spans[..self.chunks().len()].last().map_or(0, |rows| rows.end)))?;
        let room = self
            .settings
            .budget
            .map_or(usize::MAX, |budget| (budget - budget / 8).saturating_sub(self.bytes_held()));
        if resident < self.x.dim().0
            || resident.saturating_mul(row_bytes + ROW) > room
            || spans[0].len() * row_bytes > self.context.binding_limit()
        {
            return Ok(None);
        }
        let allocate = |rows: &Range<usize>| self.device_buffer(rows.len() * row_bytes, &self.held).ok();
        let chunks = spans.iter().map_while(allocate).collect();
        let kept = Kept { chunks, basis: self.basis.mapped(view), account: &self.held };
        if kept.chunks.len() < spans.len() {
            return Ok(None);
        }
        self.job(Origin::Matrix, None, false, |job, source| {
            let map = Packed::between(job, view, source.frame, &kept.basis.frame);
            job.walk(source, row_bytes, &mut |job, rows, call| {
                let (piece, i) = (job.project_to(Role::View, &map, &call)?, rows.start / spans[0].len());
                let offset = ((rows.start - spans[i].start) * row_bytes) as u64;
                job.encoder().copy_buffer_to_buffer(
                    &piece.buffer,
                    0,
                    &kept.chunks[i],
                    offset,
                    piece.size as u64,
                );
                Ok(())
            })?;
            job.finish(|_| Ok(()))
        })?;
        Ok(Some(kept))
    }
}
