//! Copies of rows within the device: `shaders/gather.wgsl`.

use super::job::{Call, Grid, Input, Job, READ};
use super::kernel::{Kernel, THREADS};
use super::params::{self, Piece};
use super::scratch::Window;
use crate::backend::frame::Frame;
use crate::error::Result;

/// Rows of values, `pitch` values apart.
pub struct Rows {
    pub window: Window,
    pub pitch: usize,
}

/// What a copy takes and does to it.
#[derive(Clone, Copy)]
pub struct Gather {
    tables: Input,
    pub params: params::Gather,
}

impl Gather {
    /// Writes `width` values for each row, of which the first `columns` come from the source.
    ///
    /// `row_list` numbers rows from the start of the source that they will be taken from. A `frame` must be of `f32`.
    pub fn new(
        job: &mut Job<'_>,
        (columns, width): (usize, usize),
        (row_list, column_list): (&[u32], &[usize]),
        frame: Option<&Frame>,
    ) -> Self {
        let pairs = frame.into_iter().flat_map(|frame| frame.shift.iter().zip(&frame.scale));
        let pairs = pairs.flat_map(|(&shift, &scale)| [shift, scale].map(|value| (value as f32).to_bits()));
        let starts = [1, 1 + row_list.len(), 1 + row_list.len() + column_list.len()];
        let (tables, words) = job.input(starts[2] + frame.map_or(0, |frame| 2 * frame.shift.len()));
        let all = row_list.iter().copied().chain(column_list.iter().map(|&j| j as u32)).chain(pairs);
        words[1..].iter_mut().zip(all).for_each(|(word, value)| *word = value.to_ne_bytes());
        let start = |part: usize, is_there: bool| if is_there { starts[part] as u32 } else { 0 };
        let params = params::Gather {
            width: width as u32,
            columns: columns as u32,
            row_list: start(0, !row_list.is_empty()),
            column_list: start(1, !column_list.is_empty()),
            frame: start(2, frame.is_some()),
            ..Default::default()
        };
        Self { tables, params }
    }

    /// Writes `count` rows: the first of the source, or those that the list names from place `listed` on.
    pub fn run(
        &self,
        job: &mut Job<'_>,
        source: &Rows,
        out: &Rows,
        listed: usize,
        count: usize,
    ) -> Result<()> {
        let ((input, source_start), (output, out_start)) = (source.window.aligned(), out.window.aligned());
        let params = params::Gather {
            source_start,
            source_pitch: source.pitch as u32,
            out_start,
            out_pitch: out.pitch as u32,
            row_list: if self.params.row_list == 0 { 0 } else { self.params.row_list + listed as u32 },
            ..self.params
        };
        let (piece, width) = (Piece { end_row: count as u32, ..Piece::default() }, params.width as usize);
        let (tables, input, output) = (job.bind(self.tables)?, Some(input), Some(output));
        let grid = Grid { items: 1, run: (16 * THREADS).div_ceil(width), cost: 2 * READ * width };
        job.run(Kernel::Gather, params, &Call { piece, tables, input, output, ..Call::default() }, grid, None)
    }
}
