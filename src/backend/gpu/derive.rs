//! Copies that a call makes on the device: the rows as mapped by a view, some of the columns, or a sample.
//!
//! Each gives `None` if there is no room for it. Samples and columns of sparse rows are left to the host.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::backend::{Gpu, Reading};
use super::basis::Basis;
use super::gather::{Gather, Rows};
use super::job::Job;
use super::layout::{Layout, QUAD, ROW};
use super::matrix::Matrix;
use super::scratch::Window;
use super::walk::Source;
use crate::backend::Affine;
use crate::backend::frame::probe_rows;
use crate::backend::rows::{Draw, HeldRows};
use crate::error::Result;

/// The copies in flight take at most twice X, or this many bytes where X is small.
const SMALL_COPIES: usize = 64 << 20;

impl Gpu<'_> {
    /// An empty copy with the chunks of `layout`.
    ///
    /// Under a budget, whether it fits beside other copies would depend on the threads' timing, and so would the bits.
    /// So none is made unless all fit.
    fn blank(&self, basis: Basis, layout: Layout, rows: usize) -> Result<Option<Gpu<'_>>> {
        let (space, row_bytes) = (&self.space, layout.quads * QUAD);
        let has_room = space.has_room(|x| 2 * x + SMALL_COPIES.max(rows * (row_bytes + ROW)));
        if !has_room
            || layout.chunks.first().is_none_or(|rows| rows.len() * row_bytes > space.context.binding_limit())
        {
            return Ok(None);
        }
        let matrix = Arc::new(Matrix::new(&space.context, basis.clone(), layout, rows, space.own.clone()));
        let fits = space.with_scratch(|_| Ok(self.matrix.is_whole(space) && matrix.is_whole(space)))?;
        let (space, data, row_buffers) = (space.clone(), self.data.clone(), self.row_buffers.clone());
        Ok(fits.then_some(Gpu { space, feed: None, data, matrix, basis, row_buffers }))
    }

    /// One with the same rows and chunks.
    fn blank_columns(&self, basis: Basis) -> Result<Option<Gpu<'_>>> {
        let layout = Layout { quads: basis.columns().div_ceil(4), ..self.matrix.layout.clone() };
        self.blank(basis, layout, self.matrix.rows)
    }

    /// The rows of its chunks from `first` to the end of the chunk that holds that row.
    fn rows_from(&self, first: usize) -> Rows {
        let (layout, index) = (&self.matrix.layout, first / self.matrix.layout.chunks[0].len());
        let whole = Window::whole(&self.matrix.chunks(&self.space)[index].buffer);
        let skip = (first - layout.chunks[index].start) * layout.quads * QUAD;
        Rows { window: whole.part(skip, whole.size - skip), pitch: 4 * layout.quads }
    }

    /// Runs the job that fills `copy`.
    fn fill<'c>(
        &self,
        copy: Gpu<'c>,
        view: Option<&Affine>,
        walk: impl Fn(&mut Job<'_>, &Source<'_>, &Gpu<'c>) -> Result<()> + Sync,
    ) -> Result<Option<Gpu<'c>>> {
        self.job(Reading { view, ..Reading::default() }, |job, source| {
            walk(job, source, &copy)?;
            job.finish(|_| Ok(()))
        })?;
        copy.matrix.filled.store(true, Ordering::Release);
        Ok(Some(copy))
    }

    pub fn mapped(&self, view: &Affine) -> Result<Option<Gpu<'_>>> {
        if !self.takes(view) {
            return Ok(None);
        }
        let Some(copy) = self.blank_columns(self.basis.mapped(view))? else { return Ok(None) };
        self.fill(copy, Some(view), |job, source, copy| {
            source.walk(job, 0, &mut |job, rows, call| {
                let (from, to) = (call.x.expect("a piece has rows"), copy.rows_from(rows.start).window);
                job.encoder().copy_buffer_to_buffer(
                    &from.buffer,
                    0,
                    &to.buffer,
                    to.offset as u64,
                    from.size as u64,
                );
                Ok(())
            })
        })
    }

    pub fn selected(&self, columns: &[usize]) -> Result<Option<Gpu<'_>>> {
        if self.sparse().is_some() {
            return Ok(None);
        }
        let Some(copy) = self.blank_columns(self.basis.select(columns))? else { return Ok(None) };
        self.fill(copy, None, |job, source, copy| {
            let gather =
                Gather::new(job, (columns.len(), columns.len().next_multiple_of(4)), (&[], columns), None);
            source.walk(job, 0, &mut |job, rows, _| {
                gather.run(job, &self.rows_from(rows.start), &copy.rows_from(rows.start), 0, rows.len())
            })
        })
    }

    pub fn sampled(&self, draw: &Arc<Draw>) -> Result<Option<Gpu<'_>>> {
        if self.sparse().is_some() {
            return Ok(None);
        }
        let (count, columns, chunk) =
            (draw.rows.len(), self.basis.columns(), self.matrix.layout.chunks.first());
        let (mut basis, data) = (self.basis.clone(), HeldRows::Drawn(draw.clone()));
        basis.frame = basis.frame.weighted_as(&data.get(), &probe_rows(count, data.get().weights));
        let layout = Layout::new(count, columns, self.space.context.buffer_limit(&self.space.settings), None);
        let (Some(copy), Some(chunk)) = (self.blank(basis, layout, count)?, chunk) else { return Ok(None) };
        let list: Vec<u32> = draw.rows.iter().map(|row| (row % chunk.len()) as u32).collect();
        let copy =
            self.fill(Gpu { data, row_buffers: Arc::default(), ..copy }, None, |job, source, copy| {
                let gather = Gather::new(job, (4 * source.quads(), 4 * source.quads()), (&list, &[]), None);
                source.walk(job, 0, &mut |job, rows, _| {
                    let [start, end] =
                        [rows.start, rows.end].map(|edge| draw.rows.partition_point(|&row| row < edge));
                    let parts =
                        copy.matrix.layout.chunks.iter().map(|to| to.start.max(start)..to.end.min(end));
                    parts.filter(|part| !part.is_empty()).try_for_each(|part| {
                        gather.run(
                            job,
                            &self.rows_from(rows.start),
                            &copy.rows_from(part.start),
                            part.start,
                            part.len(),
                        )
                    })
                })
            })?;
        Ok(copy)
    }
}
