//! How a matrix is cut into buffers, and how a memory budget is shared out. Only arithmetic.

use std::ops::Range;

use crate::parts::steps;

/// Bytes in a vec4, the unit of every width.
pub const VEC: usize = 16;
/// Bytes of weight, class and group per row.
pub const ROW: usize = 8;

/// Large enough that the gap between two dispatches is a few percent of one.
const CHUNK: usize = 512 << 20;
/// Small enough to be filled while the one before it is copied, from the first millisecond.
const STAGING: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    /// vec4s per row.
    pub stride: usize,
    /// The rows of each buffer that stays on the device. Later rows are streamed.
    pub chunks: Vec<Range<usize>>,
    /// Bytes in each scratch buffer.
    pub work: usize,
}

impl Layout {
    /// No buffer is planned above `limit` bytes, unless one row is.
    pub fn new(rows: usize, columns: usize, limit: usize, budget: Option<usize>) -> Self {
        let stride = columns.div_ceil(4);
        let row_bytes = stride * VEC;
        // Two sizes only, so that the next call can use the same scratch.
        let ample = if rows.saturating_mul(row_bytes) <= 4 << 20 { 4 << 20 } else { 64 << 20 };
        let work = limit.min(ample).min(budget.map_or(usize::MAX, |budget| budget / 32)).max(256) / 256 * 256;
        // Scratch takes 8 × work, and an eighth is left for coefficients and results.
        let room = budget.map_or(usize::MAX, |budget| budget - budget / 8 - 8 * work);
        let resident = rows.min(room / (row_bytes + ROW));
        Self { stride, chunks: steps(0..resident, (limit.min(CHUNK) / row_bytes).max(1)).collect(), work }
    }

    /// Bytes in each staging buffer.
    pub fn staging(&self) -> usize {
        self.work.min(STAGING)
    }

    /// Rows in each streamed piece.
    pub fn streamed_rows(&self) -> usize {
        (self.staging() / (self.stride * VEC + ROW)).max(1)
    }
}

#[cfg(all(test, target_pointer_width = "64"))]
mod tests {
    use super::*;

    #[test]
    fn shaders_index_more_than_2_to_the_32_elements_with_32_bits() {
        for (rows, columns) in [(5_000_000_000, 3), (40_000_001, 129), (50_000, 100_000)] {
            let layout = Layout::new(rows, columns, 1 << 31, None);
            assert!(rows * columns > 1 << 32);
            assert_eq!(layout.chunks.iter().map(Range::len).sum::<usize>(), rows);
            assert!(layout.chunks.windows(2).all(|pair| pair[0].end == pair[1].start));
            assert!(layout.chunks.iter().all(|chunk| chunk.len() * layout.stride * VEC < 1 << 31));
        }
    }

    #[test]
    fn a_budget_keeps_most_of_itself_for_rows() {
        for budget in [1 << 20, 100_000_000, 8 << 30] {
            let layout = Layout::new(1 << 33, 100, 1 << 31, Some(budget));
            let kept = layout.chunks.last().unwrap().end * (layout.stride * VEC + ROW);
            assert!(kept > budget / 10 * 6 && kept + 8 * layout.work < budget);
        }
    }
}
