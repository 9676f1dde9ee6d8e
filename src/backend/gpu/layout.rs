//! How a matrix is cut into buffers, and how a memory budget is shared out. Only arithmetic.

use std::ops::Range;

use crate::parts::steps;

/// Bytes in a quad of four values, the unit of every width.
pub const QUAD: usize = 16;
/// Bytes of weight, class and group per row.
pub const ROW: usize = 8;

/// Large enough that the gap between two dispatches is a few percent of one.
const CHUNK: usize = 512 << 20;
/// Small enough to be filled while the one before it is copied, from the first millisecond.
pub const STAGING: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    /// Per row.
    pub quads: usize,
    /// The rows of each buffer that stays on the device. Later rows are streamed.
    pub chunks: Vec<Range<usize>>,
    /// Bytes in each scratch buffer.
    pub work: usize,
}

impl Layout {
    /// No buffer is planned above `limit` bytes, unless one row is.
    pub fn new(rows: usize, columns: usize, limit: usize, budget: Option<usize>) -> Self {
        let quads = columns.div_ceil(4);
        let row_bytes = quads * QUAD;
        // Few sizes, so that the next call can use the same scratch.
        let ample = match rows.saturating_mul(row_bytes) {
            ..=0x40_0000 => 4 << 20,
            0x40_0001..=0x4000_0000 => 64 << 20,
            _ => 256 << 20,
        };
        let work = limit.min(ample).min(budget.map_or(usize::MAX, |budget| budget / 32)).max(256) / 256 * 256;
        // Scratch takes 8 × work, and an eighth is left for coefficients and results.
        let room = budget.map_or(usize::MAX, |budget| budget - budget / 8 - 8 * work);
        let resident = rows.min(room / (row_bytes + ROW));
        let chunk_rows = (limit.min(CHUNK) / row_bytes).max(1);
        Self { quads, chunks: steps(0..resident, chunk_rows).collect(), work }
    }

    /// Rows in each streamed piece.
    pub fn streamed_rows(&self) -> usize {
        (self.work.min(STAGING) / (self.quads * QUAD + ROW)).max(1)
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
            assert!(layout.chunks.iter().all(|chunk| chunk.len() * layout.quads * QUAD < 1 << 31));
        }
    }

    #[test]
    fn a_budget_keeps_most_of_itself_for_rows() {
        for budget in [1 << 20, 100_000_000, 8 << 30] {
            let layout = Layout::new(1 << 33, 100, 1 << 31, Some(budget));
            let kept = layout.chunks.last().unwrap().end * (layout.quads * QUAD + ROW);
            assert!(kept > budget / 10 * 6 && kept + 8 * layout.work < budget);
        }
    }
}
