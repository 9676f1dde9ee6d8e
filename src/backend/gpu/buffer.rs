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
    /// Whether writing `out` row by row could change a row of these before it is read.
    pub(crate) fn is_overtaken_by(&self, out: &Self) -> bool {
        let end = |region: &Self| region.offset + (region.rows - 1) * region.pitch + 4 * region.columns;
        if self.buffer != out.buffer || end(self) <= out.offset || end(out) <= self.offset {
            return false;
        }
        // Each result must lie after the row before its own, and before the next.
        let (after, before) = (self.offset + 4 * self.columns, self.offset + self.pitch);
        out.pitch != self.pitch || out.offset + self.pitch < after || out.offset + 4 * out.columns > before
    }

    pub(super) fn window(&self, rows: Range<usize>) -> Window {
        let size = (rows.len() - 1) * self.pitch + 4 * self.columns;
        Window { buffer: self.buffer.clone(), offset: self.offset + rows.start * self.pitch, size }
    }

    /// The rows that one binding of `limit` bytes holds, wherever they start.
    pub(super) fn rows_within(&self, limit: usize) -> usize {
        (limit.saturating_sub(ALIGN) / self.pitch).max(1)
    }
}
