//! Hands a pass its rows piece by piece, wherever they are: resident, streamed, or mapped by a view.

use std::ops::Range;
use std::sync::atomic::Ordering;

use wgpu::Buffer;

use super::job::{Call, GRID, Job, Window};
use super::kernel::Params;
use super::layout::{ROW, VEC};
use super::matrix::Basis;
use super::project::Packed;
use super::scratch::{ALIGN, Role};
use crate::backend::frame::Frame;
use crate::error::Result;
use crate::parts::steps;

/// Where the rows of a pass come from.
#[derive(Clone, Copy)]
pub enum Origin<'s> {
    /// The matrix: its resident chunks, then the rest from the host.
    Matrix,
    /// All from the host, in this frame.
    Host(&'s Frame),
    /// A mapped copy of each of the matrix's chunks.
    Kept(&'s [Buffer], &'s Basis),
}

pub struct Source<'s> {
    pub origin: Origin<'s>,
    pub view: Option<Packed>,
    /// The coordinates that the pass sees.
    pub frame: &'s Frame,
    /// Whether it needs weights, classes and groups.
    pub weighted: bool,
}

impl Source<'_> {
    pub fn columns(&self) -> usize {
        self.frame.shift.len()
    }

    pub fn stride(&self) -> usize {
        self.columns().div_ceil(4)
    }
}

/// Takes the rows of X in a piece, and a call with `x`, `rows` and their parameters set.
pub type Visit<'v, 'j, 'a> = dyn FnMut(&mut Job<'j, 'a>, Range<usize>, Call) -> Result<()> + 'v;

impl<'j, 'a> Job<'j, 'a> {
    /// Starts the job and visits all rows in order, in pieces short enough that `row_bytes` for each fit a scratch
    /// buffer. 0 bytes means whole chunks.
    pub fn walk(
        &mut self,
        source: &Source<'_>,
        row_bytes: usize,
        visit: &mut Visit<'_, 'j, 'a>,
    ) -> Result<()> {
        self.start()?;
        // Whether a view is kept can depend on other threads' timing, so the pieces and the bits must not.
        let mapped = source.view.is_some() || matches!(source.origin, Origin::Kept(..));
        let row_bytes = row_bytes.max(if mapped { source.stride() * VEC } else { 0 });
        let longest = self.work().checked_div(row_bytes).map_or(1 << 31, |rows| rows.clamp(1, GRID * 32));
        self.blocks(source, self.gpu.x.dim().0, &mut |job, block, whole| {
            for rows in steps(block.clone(), longest) {
                let (mut call, skip) = (whole.clone(), (rows.start - block.start) as u32);
                call.params =
                    Params { x_row: skip, info_row: skip, end_row: rows.len() as u32, ..call.params };
                if let Some(view) = &source.view {
                    call.x = Some(job.project_to(Role::View, view, &call)?);
                    call.params = Params { x_row: 0, stride: source.stride() as u32, ..call.params };
                }
                visit(job, rows, call)?;
            }
            Ok(())
        })
    }

    /// Starts the job and sends only the rows that stay on the device.
    pub fn walk_resident(&mut self, source: &Source<'_>) -> Result<()> {
        self.start()?;
        self.blocks(source, 0, &mut |_, _, _| Ok(()))
    }

    /// Visits the resident chunks, then streams the rows from there up to `end`.
    fn blocks(&mut self, source: &Source<'_>, end: usize, visit: &mut Visit<'_, 'j, 'a>) -> Result<()> {
        let (gpu, layout) = (self.gpu, &self.gpu.matrix.layout);
        let (chunks, frame, filled) = match source.origin {
            Origin::Matrix => (gpu.chunks(), &gpu.basis.frame, gpu.matrix.filled.load(Ordering::Acquire)),
            Origin::Host(frame) => (&[][..], frame, true),
            Origin::Kept(chunks, basis) => (chunks, &basis.frame, true),
        };
        let has_rows = source.weighted && gpu.has_row_data();
        let row_data = if has_rows { gpu.row_buffers()? } else { &[] };
        let rows_filled = gpu.rows_filled.load(Ordering::Acquire);
        let call = |x: Window, rows: Option<Window>| {
            let (stride, label_bits) = (frame.shift.len().div_ceil(4) as u32, gpu.label_bits);
            let params = Params { stride, label_bits, has_rows: has_rows.into(), ..Params::default() };
            Call { params, x: Some(x), rows, ..Call::default() }
        };
        let streamed = layout.chunks[..chunks.len()].last().map_or(0, |rows| rows.end)..end;
        gpu.settings.count(|counters| counters.uploads += u64::from(!filled || !streamed.is_empty()));

        for (i, (chunk, rows)) in chunks.iter().zip(&layout.chunks).enumerate() {
            let (x, data) = (Window::whole(chunk), row_data.get(i).map(Window::whole));
            if !filled {
                self.send_x(rows.clone(), frame, &x)?;
            }
            if let Some(data) = data.as_ref().filter(|_| !rows_filled) {
                self.send_row_data(rows.clone(), data)?;
            }
            visit(self, rows.clone(), call(x, data))?;
        }
        let most = layout.streamed_rows().min(streamed.len());
        let split = (most * layout.stride * VEC).next_multiple_of(ALIGN);
        for (rows, role) in steps(streamed, most.max(1)).zip([Role::SlotA, Role::SlotB].into_iter().cycle()) {
            let slot = self.window(role, split + most * ROW)?;
            let (x, data) = (slot.part(0, split), has_rows.then(|| slot.part(split, most * ROW)));
            self.send_x(rows.clone(), frame, &x)?;
            if let Some(data) = &data {
                self.send_row_data(rows.clone(), data)?;
            }
            visit(self, rows, call(x, data))?;
            // The device works on this piece while the host converts the next.
            self.submit()?;
        }
        Ok(())
    }
}
