//! A band of sparse rows as `shaders/sparse.wgsl` reads it: once by row and once by column. Only arithmetic.
//!
//! The rows get one more column, of ones. It meets the biases on the way forward, and sums the residuals on the way back.

use std::ops::Range;

use crate::backend::frame::Frame;
use crate::sparse::{Lines, Shifts, SparseView};

/// The most terms that one invocation adds.
const PIECE: usize = 64;
/// The most rows in a band, and values, unless it is one row.
const ROWS: usize = 1 << 16;
const VALUES: usize = 1 << 22;

/// One dispatch of a product. Positions count words.
#[derive(Clone, Copy)]
pub struct Level {
    pub lines: usize,
    pub starts: u32,
    /// 0 where it adds up the results of the level before.
    pub pairs: u32,
}

pub struct Band {
    pub by_row: Vec<Level>,
    pub by_column: Vec<Level>,
}

/// The rows of each band, whose words take about a quarter of `limit` bytes at most.
pub fn bands(x: SparseView<'_>, limit: usize) -> Vec<Range<usize>> {
    x.split(ROWS.min(limit / 512).max(1), VALUES.min(limit / 64))
}

/// The most lines that any level of these bands has.
pub fn most_lines(x: SparseView<'_>, bands: &[Range<usize>]) -> usize {
    // A shifted column is nearly full, so it adds fewer values than there are.
    let lines = |rows: &Range<usize>| {
        rows.len().max(x.dim().1 + 1) + (2 * x.rows(rows.clone()).stored() + rows.len()) / PIECE
    };
    bands.iter().map(lines).max().unwrap_or(0)
}

impl Band {
    /// The band and its words. `None` if a value is not finite.
    pub fn new(x: SparseView<'_>, frame: &Frame) -> Option<(Self, Vec<u32>)> {
        let (shifted, columns) = (x.lines::<f64>(&Shifts::of(&frame.shift)), x.dim().1);
        let (mut starts, mut indices, mut values) = (vec![0], Vec::new(), Vec::new());
        for row in 0..shifted.len() {
            for (j, value) in
                shifted.line(row).map(|(j, value)| (j, value * frame.scale[j])).chain([(columns, 1.0)])
            {
                indices.push(j as u32);
                values.push(value as f32);
            }
            starts.push(values.len());
        }
        if !values.iter().all(|value| value.is_finite()) {
            return None;
        }
        let rows = Lines { starts, indices: indices.into(), values: values.into() };
        let (used, mut by_column) = rows.transposed(columns + 1);
        let mut line = 0;
        let start = |column: usize| {
            line += usize::from(column > 0 && used.get(line) == Some(&(column as u32 - 1)));
            by_column.starts[line]
        };
        by_column.starts = (0..=columns + 1).map(start).collect();
        let mut words = vec![0];
        let [by_row, by_column] = [rows, by_column].map(|lines| levels(lines, &mut words));
        Some((Self { by_row, by_column }, words))
    }
}

/// Appends the words of a product with these lines.
fn levels(Lines { mut starts, indices, values }: Lines<'_, f32>, words: &mut Vec<u32>) -> Vec<Level> {
    let (mut levels, mut pairs) = (Vec::new(), words.len() as u32);
    words.extend(indices.iter().zip(&*values).flat_map(|(&index, value)| [index, value.to_bits()]));
    loop {
        let is_last = starts.array_windows().all(|[start, end]| end - start <= PIECE);
        let (mut pieces, mut next) = (Vec::new(), vec![0]);
        for &[start, end] in starts.array_windows().filter(|_| !is_last) {
            pieces.extend((start..end).step_by(PIECE));
            next.push(pieces.len());
        }
        pieces.extend(if is_last { &starts[..] } else { &starts[starts.len() - 1..] });
        levels.push(Level {
            lines: pieces.len() - 1,
            starts: words.len() as u32,
            pairs: std::mem::take(&mut pairs),
        });
        words.extend(pieces.into_iter().map(|start| start as u32));
        if is_last {
            return levels;
        }
        starts = next;
    }
}
