//! Rows on the device: X, or a copy that a call made of some of it.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::band::Band;
use super::basis::Basis;
use super::context::Context;
use super::failure::{NOT_FINITE, lock};
use super::job::Job;
use super::layout::{Layout, QUAD, ROW};
use super::scratch::Window;
use super::upload::send_words;
use super::workspace::{Account, Held, Workspace};
use crate::error::Result;
use crate::sparse::SparseView;

pub(crate) struct Matrix {
    pub(super) context: Arc<Context>,
    pub(super) basis: Basis,
    pub(super) layout: Layout,
    pub(super) rows: usize,
    pub(super) account: Account,
    /// Set by the first pass to finish, before any other call can see the matrix.
    pub(super) filled: AtomicBool,
    /// Whether `f16` carries every column well, once that is known.
    pub(super) fits_halves: OnceLock<bool>,
    chunks: OnceLock<Vec<Held>>,
    /// Sparse rows lie in these, one for each chunk, and the chunks themselves are empty.
    bands: Mutex<Vec<(Arc<Band>, Held)>>,
}

impl Matrix {
    pub(super) fn new(
        context: &Arc<Context>,
        basis: Basis,
        layout: Layout,
        rows: usize,
        account: Account,
    ) -> Self {
        let (filled, fits_halves, chunks, bands) = Default::default();
        Self { context: context.clone(), basis, layout, rows, account, filled, fits_halves, chunks, bands }
    }

    pub(super) fn is_filled(&self) -> bool {
        self.filled.load(Ordering::Acquire)
    }

    /// A buffer for each of the first chunks of the layout: all of them, unless memory ran out.
    pub(super) fn chunks(&self, space: &Workspace) -> &[Held] {
        self.chunks.get_or_init(|| {
            let row_bytes = self.layout.quads * QUAD;
            let allocate =
                |rows: &Range<usize>| space.hold(QUAD.max(rows.len() * row_bytes), &self.account).ok();
            let mut chunks: Vec<Held> = self.layout.chunks.iter().map_while(allocate).collect();
            if chunks.len() < self.layout.chunks.len() {
                // Streaming the rest needs some room, and so do the weights and classes of what stays.
                chunks.truncate(chunks.len() * 3 * row_bytes / (4 * (row_bytes + ROW)));
            }
            chunks
        })
    }

    /// Chunk `index` of the sparse `x`, which is sent now unless the matrix is filled.
    pub(super) fn band(
        &self,
        job: &mut Job<'_>,
        x: SparseView<'_>,
        index: usize,
    ) -> Result<(Arc<Band>, Window)> {
        if !self.is_filled() {
            lock(&self.bands).truncate(index);
            let (band, words) =
                Band::new(x.rows(self.layout.chunks[index].clone()), &self.basis.frame).ok_or(NOT_FINITE)?;
            let held = job.space.hold(4 * words.len(), &self.account)?;
            send_words(job, &words, &Window::whole(&held.buffer))?;
            lock(&self.bands).push((Arc::new(band), held));
        }
        let (band, held) = &lock(&self.bands)[index];
        Ok((band.clone(), Window::whole(&held.buffer)))
    }

    /// The rows of those chunks.
    pub(super) fn resident(&self, space: &Workspace) -> &[Range<usize>] {
        &self.layout.chunks[..self.chunks(space).len()]
    }

    pub(super) fn is_whole(&self, space: &Workspace) -> bool {
        self.resident(space).last().is_some_and(|rows| rows.end == self.rows)
    }
}

/// The weights, classes and groups of a matrix's resident chunks.
#[derive(Default)]
pub struct RowBuffers {
    /// As [`Matrix::filled`].
    pub filled: AtomicBool,
    buffers: OnceLock<Result<Vec<Held>>>,
}

impl RowBuffers {
    pub fn get(&self, matrix: &Matrix, space: &Workspace) -> Result<&[Held]> {
        let allocate = |rows: &Range<usize>| space.hold(rows.len() * ROW, &space.own);
        let buffers = self.buffers.get_or_init(|| matrix.resident(space).iter().map(allocate).collect());
        buffers.as_deref().map_err(Clone::clone)
    }
}
