//! Rows in a buffer of the host program's.

use std::ops::Range;

use super::scratch::{ALIGN, Window};

/// Rows of 4-byte values. `offset` and `pitch` are bytes.
#[derive(Clone, Debug)]
pub(crate) struct Region {
    pub buffer: wgpu::Buffer,
    pub offset: usize,
    pub pitch: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Region {
    pub(super) fn window(&self, rows: Range<usize>) -> Window {
        let size = (rows.len() - 1) * self.pitch + 4 * self.columns;
        Window { buffer: self.buffer.clone(), offset: self.offset + rows.start * self.pitch, size }
    }

    /// The rows that one binding of `limit` bytes holds, wherever they start.
    pub(super) fn rows_within(&self, limit: usize) -> usize {
        (limit.saturating_sub(ALIGN) / self.pitch).max(1)
    }
}
