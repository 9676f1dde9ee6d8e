//! Hands a pass its rows piece by piece, wherever they are: resident, streamed, or mapped by a view.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::band::Band;
use super::failure::failure;
use super::feed::Sender;
use super::job::{Call, Job};
use super::layout::{QUAD, ROW};
use super::matrix::{Matrix, RowBuffers};
use super::packed::Packed;
use super::params::Piece;
use super::scratch::{ALIGN, Role, Window};
use super::shapes::Shapes;
use super::upload::{label_bits, send_row_data};
use crate::backend::RowData;
use crate::backend::frame::Frame;
use crate::error::Result;
use crate::parts::steps;
use crate::sparse::SparseView;

/// The rows of a pass.
pub struct Source<'s> {
    pub matrix: &'s Matrix,
    /// Sends the rows that are not on the device. A copy that the device made has none.
    pub sender: Option<Sender<'s>>,
    /// The rows, if they are sparse. Those have no sender, and are never streamed.
    pub sparse: Option<SparseView<'s>>,
    /// Whether to stream all rows, as the sender has a frame of its own.
    pub bypasses: bool,
    pub data: RowData<'s>,
    /// `None` if the pass needs no weights, classes or groups.
    pub row_buffers: Option<&'s RowBuffers>,
    pub view: Option<Packed>,
    /// The coordinates that the pass sees.
    pub frame: &'s Frame,
    pub shapes: Shapes,
}

/// Takes the rows in a piece, and a call with `x`, `rows` and the piece set.
pub type Visit<'v, 'j> = dyn FnMut(&mut Job<'j>, Range<usize>, Call) -> Result<()> + 'v;

impl Source<'_> {
    pub fn columns(&self) -> usize {
        self.frame.shift.len()
    }

    pub fn quads(&self) -> usize {
        self.columns().div_ceil(4)
    }

    /// Starts the job and visits all rows in order, in pieces short enough that `row_bytes` for each fit a scratch
    /// buffer. 0 bytes means whole chunks.
    pub fn walk<'j>(&self, job: &mut Job<'j>, row_bytes: usize, visit: &mut Visit<'_, 'j>) -> Result<()> {
        job.start()?;
        let row_bytes = row_bytes.max(if self.view.is_some() { 4 * self.quads() * QUAD } else { 0 });
        let longest = job
            .space
            .work
            .checked_div(row_bytes)
            .filter(|_| self.sparse.is_none())
            .map_or(usize::MAX / 2, |rows| rows.max(1));
        self.blocks(job, self.matrix.rows, &mut |job, block, whole| {
            for rows in steps(block.clone(), longest) {
                let (mut call, skip) = (whole.clone(), (rows.start - block.start) as u32);
                call.piece = Piece { x_row: skip, info_row: skip, end_row: rows.len() as u32, ..call.piece };
                if let Some(view) = &self.view {
                    (call.x, call.band) = (Some(view.decisions(job, Role::View, &call)?), None);
                    call.piece = Piece { x_row: 0, quads: self.quads() as u32, ..call.piece };
                }
                visit(job, rows, call)?;
            }
            Ok(())
        })
    }

    /// Starts the job and sends only the rows that stay on the device.
    pub fn fill(&self, job: &mut Job<'_>) -> Result<()> {
        job.start()?;
        self.blocks(job, 0, &mut |_, _, _| Ok(()))
    }

    /// Visits the resident chunks, then streams the rows from there up to `end`.
    fn blocks<'j>(&self, job: &mut Job<'j>, end: usize, visit: &mut Visit<'_, 'j>) -> Result<()> {
        let (Self { matrix, data, .. }, space, layout) = (self, job.space, &self.matrix.layout);
        let (chunks, filled) =
            if self.bypasses { (&[][..], true) } else { (matrix.chunks(space), matrix.is_filled()) };
        let row_buffers = self.row_buffers.filter(|_| !data.is_plain());
        let resident_data =
            row_buffers.filter(|_| !self.bypasses).map_or(Ok(&[][..]), |all| all.get(matrix, space))?;
        let data_filled = row_buffers.is_some_and(|buffers| buffers.filled.load(Ordering::Acquire));
        let mut piece = |job: &mut Job<'j>,
                         rows: Range<usize>,
                         (band, x): (Option<Arc<Band>>, Window),
                         info: Option<Window>,
                         filled: [bool; 2]| {
            if let Some(sender) = self.sender.as_ref().filter(|_| !filled[0]) {
                sender.send(job, rows.clone(), &x)?;
            }
            if let Some(info) = info.as_ref().filter(|_| !filled[1]) {
                send_row_data(job, &data.slice(rows.clone()), rows.len(), self.frame.weight_unit, info)?;
            }
            let (quads, has_rows) = (layout.quads as u32, info.is_some().into());
            let piece = Piece { quads, has_rows, label_bits: label_bits(data), ..Piece::default() };
            visit(job, rows, Call { piece, x: Some(x), band, rows: info, ..Call::default() })
        };
        let streamed = layout.chunks[..chunks.len()].last().map_or(0, |rows| rows.end)..end;
        if self.sparse.is_some() && !streamed.is_empty() {
            return Err(failure("sparse rows must all fit on the device"));
        }
        let is_from_host =
            self.sparse.is_some() || matches!(self.sender, Some(Sender::Host { .. } | Sender::Narrow(..)));
        let uploads = is_from_host && !(filled && streamed.is_empty());
        space.settings.count(|counters| counters.uploads += u64::from(uploads));

        for (i, (chunk, rows)) in chunks.iter().zip(&layout.chunks).enumerate() {
            let info = resident_data.get(i).map(|held| Window::whole(&held.buffer));
            let x = match self.sparse {
                Some(x) => matrix.band(job, x, i).map(|(band, words)| (Some(band), words))?,
                None => (None, Window::whole(&chunk.buffer)),
            };
            piece(job, rows.clone(), x, info, [filled, data_filled])?;
        }
        let most = layout.streamed_rows().min(streamed.len());
        let split = (most * layout.quads * QUAD).next_multiple_of(ALIGN);
        for (rows, role) in steps(streamed, most.max(1)).zip([Role::SlotA, Role::SlotB].into_iter().cycle()) {
            let slot = job.window(role, split + most * ROW)?;
            piece(
                job,
                rows,
                (None, slot.part(0, split)),
                row_buffers.map(|_| slot.part(split, most * ROW)),
                [false; 2],
            )?;
            // The device works on this piece while the host converts the next.
            job.submit()?;
        }
        Ok(())
    }
}
