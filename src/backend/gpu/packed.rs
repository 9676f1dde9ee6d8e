//! Products that sum over columns: a map's coefficients in the order of `shaders/project.wgsl`, and its dispatches.

use std::ops::Range;

use rayon::prelude::*;

use super::basis::gains;
use super::job::{Call, Grid, Input, Job, READ};
use super::kernel::{Kernel, Link, Output, Tile};
use super::layout::QUAD;
use super::params;
use super::scratch::{Role, Window};
use super::shapes::Shapes;
use super::sparse::multiply;
use super::totals::Total;
use crate::backend::Affine;
use crate::backend::frame::Frame;
use crate::error::Result;
use crate::parts::steps;

/// Columns that one dispatch sums over. This bounds both the loops and the rounding.
const SPAN: usize = 2048;

/// Matrix units see the rows times this, so that a typical value has all its bits above the least `f16`.
pub const X_GAIN: f64 = 4.0;
/// They see each output's largest coefficient at about this.
const COEFFICIENT_GAIN: f64 = 4096.0;

/// The map u ↦ (`coef`·u/scale + `biases`)·`gains` on framed rows.
pub struct Framed<'m> {
    map: &'m Affine,
    scale: &'m [f64],
    pub biases: Vec<f64>,
    pub gains: Vec<f64>,
    /// What the stored coefficients of each output are multiplied by.
    stored: Vec<f64>,
    x_gain: f64,
}

impl<'m> Framed<'m> {
    /// With the outputs of `map`, unless `biases` or `gains` are then changed.
    pub fn new(map: &'m Affine, frame: &'m Frame) -> Self {
        let (biases, gains) = (map.at(&frame.shift), vec![1.0; map.outputs()]);
        Self { map, scale: &frame.scale, biases, gains, stored: Vec::new(), x_gain: 1.0 }
    }

    /// The map from rows in the frame `from` to their images in the frame `to`.
    pub fn between(map: &'m Affine, from: &'m Frame, to: &Frame) -> Self {
        let mut framed = Self { gains: to.scale.clone(), ..Self::new(map, from) };
        framed.biases.iter_mut().zip(&to.shift).for_each(|(bias, shift)| *bias -= shift);
        framed
    }

    /// Readies it for a kernel, with or without matrix units.
    pub fn stored_for(mut self, on_units: bool) -> Self {
        self.stored = self.gains.clone();
        if on_units {
            self.stored = gains(self.map, self.scale, &vec![0.0; self.outputs()]);
            // An output with no coefficients has no scale to go by.
            let limit = |(stored, gain): (&mut f64, &f64)| {
                *stored = (*stored * COEFFICIENT_GAIN).min(gain * 2f64.powi(100))
            };
            self.stored.iter_mut().zip(&self.gains).for_each(limit);
            self.x_gain = X_GAIN;
        }
        self
    }

    pub fn outputs(&self) -> usize {
        self.map.outputs()
    }

    // These three are 0 beyond the map.

    #[inline]
    pub fn coefficient(&self, output: usize, column: usize) -> [u8; 4] {
        let stored = |c: &f64| (c / self.scale[column] * self.stored[output]) as f32;
        self.map.coef.get((output, column)).map_or(0.0, stored).to_ne_bytes()
    }

    pub fn bias(&self, output: usize) -> [u8; 4] {
        self.biases.get(output).map_or(0.0, |bias| (bias * self.gains[output]) as f32).to_ne_bytes()
    }

    /// What a kernel multiplies its product by.
    pub fn factor(&self, output: usize) -> [u8; 4] {
        let factor = |stored: &f64| (self.gains[output] / stored / self.x_gain) as f32;
        self.stored.get(output).map_or(0.0, factor).to_ne_bytes()
    }
}

pub struct Packed {
    /// Of output, per row.
    pub quads: usize,
    pub tile: Tile,
    /// Coefficients, with the columns that they cover.
    spans: Vec<(Input, Range<usize>)>,
    /// For sparse rows: each column's coefficients, and then the biases. The only span is then an empty one after
    /// the first, with which the kernel applies a loss to the values that it finds.
    by_column: Option<Input>,
}

impl Packed {
    pub fn new(job: &mut Job<'_>, map: Framed<'_>, shapes: &Shapes) -> Self {
        let tile = shapes.project(map.outputs());
        let (map, width) = (map.stored_for(tile.units.is_some()), tile.width);
        let (quads, columns) = (map.outputs().div_ceil(4), map.scale.len());
        if shapes.is_sparse {
            let (input, words) = job.input((columns + 1) * 4 * quads);
            words.par_chunks_mut(4 * quads).enumerate().with_min_len(1 + 4096 / quads).for_each(
                |(j, words)| {
                    let value =
                        |output| if j < columns { map.coefficient(output, j) } else { map.bias(output) };
                    words.iter_mut().enumerate().for_each(|(output, word)| *word = value(output));
                },
            );
            let zeros = job.input(2 * map.outputs().next_multiple_of(width)).0;
            return Self { quads, tile, spans: vec![(zeros, 4..4)], by_column: Some(input) };
        }
        let pack = |span: Range<usize>| {
            let lines = 2 + span.len().next_multiple_of(tile.step);
            let (input, words) = job.input(map.outputs().div_ceil(width) * lines * width);
            let each = words.par_chunks_mut(width).enumerate().with_min_len((1 << 14) / width);
            each.for_each(|(index, words)| {
                let (words, line) = (words.iter_mut().zip(index / lines * width..), index % lines);
                match line {
                    0 => words.for_each(|(word, output)| *word = map.bias(output)),
                    1 => words.for_each(|(word, output)| *word = map.factor(output)),
                    _ => words
                        .for_each(|(word, output)| *word = map.coefficient(output, span.start + line - 2)),
                }
            });
            (input, span)
        };
        Self { quads, tile, spans: steps(0..columns, SPAN).map(pack).collect(), by_column: None }
    }

    pub fn row_bytes(&self) -> usize {
        self.quads * QUAD
    }

    fn tiles(&self) -> usize {
        (4 * self.quads).div_ceil(self.tile.width)
    }

    /// Room for each output's summed loss: output k is value k % width of item k / width.
    pub fn losses(&self, job: &mut Job<'_>) -> Total {
        job.total(self.tiles(), self.tile.width / 4)
    }

    /// Maps the rows of a piece into a scratch buffer.
    pub fn decisions(&self, job: &mut Job<'_>, role: Role, call: &Call) -> Result<Window> {
        self.run(job, role, call, (Output::Decisions, Link::Squares), None)
    }

    /// The same with a loss applied, which needs the call's tables.
    pub fn run(
        &self,
        job: &mut Job<'_>,
        role: Role,
        call: &Call,
        (output, link): (Output, Link),
        losses: Option<Total>,
    ) -> Result<Window> {
        let values = job.window(role, call.piece.end_row as usize * self.row_bytes())?;
        let mut call = call.clone();
        if let Some((input, band)) = self.by_column.zip(call.band.clone()) {
            let coefficients = job.bind(input)?.expect("inputs have a buffer");
            multiply(job, (&call, &band.by_row), (coefficients, self.quads), role)?;
            if output == Output::Decisions {
                return Ok(values);
            }
            call.piece.quads = 1;
        }
        for (input, span) in &self.spans {
            let params = params::Project {
                first_quad: span.start as u32 / 4,
                end_quad: span.end.div_ceil(4) as u32,
                value_quads: self.quads as u32,
                x_gain: X_GAIN as f32,
            };
            let call = Call { input: job.bind(*input)?, values: Some(values.clone()), ..call.clone() };
            let grid = Grid {
                items: self.tiles(),
                run: self.tile.height,
                cost: span.len() * self.tile.width.max(READ),
            };
            job.run(Kernel::Project { tile: self.tile, output, link }, params, &call, grid, losses)?;
        }
        Ok(values)
    }
}
