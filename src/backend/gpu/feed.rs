//! Where the rows of a matrix come from.

use std::ops::Range;

use ndarray::Array2;

use super::buffer::Region;
use super::gather::{Gather, Rows};
use super::job::Job;
use super::scratch::{Role, Window};
use super::upload::{send_raw, send_x};
use crate::backend::frame::Frame;
use crate::error::Result;
use crate::parts::steps;
use crate::real::{flat_mut, zeros};
use crate::sparse::SparseView;
use crate::view::View;

#[derive(Clone)]
pub(crate) enum Feed<'a> {
    Host(View<'a>),
    Buffer(Region),
}

/// A feed, ready to write rows in one frame.
pub enum Sender<'s> {
    Host {
        x: View<'s>,
        frame: &'s Frame,
        keeps_nan: bool,
    },
    /// Values of one or two bytes, which the device widens.
    Narrow(View<'s>, Gather),
    Buffer(&'s Region, Gather),
}

impl Feed<'_> {
    pub fn dim(&self) -> (usize, usize) {
        match self {
            Self::Host(x) => x.dim(),
            Self::Buffer(region) => (region.rows, region.columns),
        }
    }

    pub fn sparse(&self) -> Option<SparseView<'_>> {
        if let Self::Host(x) = self { x.reborrow().sparse() } else { None }
    }

    /// Whether the device applies a frame, whose values must then be `f32`.
    pub(super) fn is_framed_on_device(&self) -> bool {
        !matches!(self, Self::Host(View::F32(_) | View::F64(_)))
    }

    pub(super) fn sender<'s>(
        &'s self,
        job: &mut Job<'_>,
        frame: &'s Frame,
        keeps_nan: bool,
    ) -> Option<Sender<'s>> {
        // The formats are the constants of `shaders/gather.wgsl`.
        let mut gather = |format: u32| {
            let columns = self.dim().1;
            let mut gather =
                Gather::new(job, (columns, columns.next_multiple_of(4)), (&[], &[]), Some(frame));
            (gather.params.keeps_nan, gather.params.format) = (keeps_nan.into(), format);
            gather
        };
        Some(match self {
            Self::Buffer(region) => Sender::Buffer(region, gather(0)),
            Self::Host(x @ View::F16(_)) => Sender::Narrow(x.reborrow(), gather(1)),
            Self::Host(x @ View::Bf16(_)) => Sender::Narrow(x.reborrow(), gather(2)),
            Self::Host(x @ View::U8(_)) => Sender::Narrow(x.reborrow(), gather(3)),
            Self::Host(x @ View::I8(_)) => Sender::Narrow(x.reborrow(), gather(4)),
            Self::Host(View::Sparse(_)) => return None,
            Self::Host(x) => Sender::Host { x: x.reborrow(), frame, keeps_nan },
        })
    }
}

impl Sender<'_> {
    pub fn send(&self, job: &mut Job<'_>, rows: Range<usize>, to: &Window) -> Result<()> {
        let widen = |job: &mut Job<'_>, gather: &Gather, source: Rows, part: Range<usize>| {
            let pitch = gather.params.width as usize;
            let window = to.part(4 * pitch * (part.start - rows.start), 4 * pitch * part.len());
            gather.run(job, &source, &Rows { window, pitch }, 0, part.len())
        };
        match self {
            Self::Host { x, frame, keeps_nan } => send_x(job, x.rows(rows.clone()), frame, *keeps_nan, to),
            Self::Narrow(x, gather) => {
                let pitch = (x.dim().1 * x.value_bytes()).div_ceil(4);
                steps(rows.clone(), (job.space.work / 4 / pitch).max(1)).try_for_each(|part| {
                    let window = job.window(Role::Parts, 4 * pitch * part.len())?;
                    send_raw(job, x.rows(part.clone()), pitch, &window)?;
                    widen(job, gather, Rows { window, pitch }, part)
                })
            }
            Self::Buffer(region, gather) => {
                steps(rows.clone(), region.rows_within(job.space.context.binding_limit())).try_for_each(
                    |part| {
                        widen(
                            job,
                            gather,
                            Rows { window: region.window(part.clone()), pitch: region.pitch / 4 },
                            part,
                        )
                    },
                )
            }
        }
    }
}

/// Brings some rows, in rising order, to the host as they are stored in `parts`: regions that follow one another.
pub fn fetch(job: &mut Job<'_>, parts: &[Region], rows: &[usize]) -> Result<Array2<f32>> {
    let (columns, limit) = (parts[0].columns, job.space.context.binding_limit());
    let (mut first, mut list, mut spans) = (0, Vec::with_capacity(rows.len()), Vec::new());
    for part in parts {
        for span in steps(0..part.rows, part.rows_within(limit)) {
            let places = list.len()..rows.partition_point(|&row| row < first + span.end);
            list.extend(rows[places.clone()].iter().map(|row| (row - first - span.start) as u32));
            spans.push((Rows { window: part.window(span), pitch: part.pitch / 4 }, places));
        }
        first += part.rows;
    }
    let (gather, mut out) =
        (Gather::new(job, (columns, columns), (&list, &[]), None), zeros(rows.len(), columns)?);
    job.start()?;
    for batch in steps(0..rows.len(), (job.space.work / 16 / columns).max(1)) {
        let window = job.window(Role::View, 4 * columns * batch.len())?;
        for (source, places) in &spans {
            let (start, end) = (places.start.max(batch.start), places.end.min(batch.end));
            if start < end {
                let window = window.part(4 * columns * (start - batch.start), 4 * columns * (end - start));
                gather.run(job, source, &Rows { window, pitch: columns }, start, end - start)?;
            }
        }
        let (reading, out) = (job.request(&window, Role::ReadA)?, flat_mut(&mut out));
        job.read(reading, |values| {
            out[batch.start * columns..batch.end * columns].copy_from_slice(values);
            Ok(())
        })?;
    }
    job.finish(|_| Ok(out))
}
