//! Products that sum over columns: `shaders/project.wgsl`.

use std::ops::Range;

use ndarray::Array2;
use rayon::prelude::*;

use super::job::{Call, GRID, Input, Job, Reading, Window};
use super::kernel::{Kernel, Params};
use super::layout::VEC;
use super::matrix::gains;
use super::scratch::Role;
use super::walk::Source;
use crate::backend::Affine;
use crate::backend::frame::Frame;
use crate::error::Result;
use crate::parts::steps;
use crate::real::{Real, flat_mut, zeros};

/// vec4s of a row that one dispatch sums over. This bounds both the loops and the rounding.
const SPAN: usize = 512;

/// A map from framed rows, in the order that the shader stages it.
pub struct Packed {
    /// vec4s of output per row.
    pub stride: usize,
    down: usize,
    across: usize,
    /// Coefficients, with the vec4s of a row and the tiles of outputs that they cover.
    blocks: Vec<(Input, Range<usize>, Range<usize>)>,
}

impl Packed {
    /// The map u ↦ (`coef`·u/scale + `biases`)·`gains`.
    pub fn new(
        job: &mut Job<'_, '_>,
        map: &Affine,
        frame: &Frame,
        biases: &[f64],
        gains: Option<&[f64]>,
    ) -> Self {
        let (outputs, columns) = map.coef.dim();
        let (stride, down) = (outputs.div_ceil(4), columns.div_ceil(4).next_power_of_two().min(8));
        let across = stride.div_ceil(2).next_power_of_two().min(down);
        let mut blocks = Vec::new();
        for span in steps(0..columns.div_ceil(4), SPAN) {
            let step_words = 32 * down * across;
            let tile_words = span.len().div_ceil(down) * step_words + 8 * across;
            let pack = |words: &mut [[u8; 4]], tile: usize| {
                for (k, output) in (tile * 8 * across..outputs).take(8 * across).enumerate() {
                    let (row, gain) = (map.coef.row(output), gains.map_or(1.0, |gains| gains[output]));
                    let place = k / (4 * across) * 4 * down * across + k % (4 * across);
                    for (i, j) in (4 * span.start..columns.min(4 * span.end)).enumerate() {
                        let (step, vec) = (i >> (down.ilog2() + 2), (i / 4) & (down - 1));
                        let at = step * step_words + (i % 4 * 2 * down + vec) * 4 * across + place;
                        words[at] = ((row[j] / frame.scale[j] * gain) as f32).to_ne_bytes();
                    }
                    words[tile_words - 8 * across + k] = ((biases[output] * gain) as f32).to_ne_bytes();
                }
            };
            for tiles in steps(0..stride.div_ceil(2 * across), (job.work() / (4 * tile_words)).clamp(1, GRID))
            {
                let (input, words) = job.input(tiles.len() * tile_words);
                let each = words.par_chunks_mut(tile_words).zip(tiles.clone());
                each.with_min_len(1 + (1 << 14) / tile_words).for_each(|(words, tile)| pack(words, tile));
                blocks.push((input, span.clone(), tiles));
            }
        }
        Self { stride, down, across, blocks }
    }

    /// The map from rows in the frame `from` to their images in the frame `to`.
    pub fn between(job: &mut Job<'_, '_>, map: &Affine, from: &Frame, to: &Frame) -> Self {
        let biases: Vec<f64> =
            map.at(&from.shift).iter().zip(&to.shift).map(|(at, shift)| at - shift).collect();
        Self::new(job, map, from, &biases, Some(&to.scale))
    }
}

impl Job<'_, '_> {
    /// Maps the rows of a piece into a scratch buffer.
    pub fn project_to(&mut self, role: Role, map: &Packed, piece: &Call) -> Result<Window> {
        let rows = piece.params.end_row as usize;
        let out = self.window(role, rows * map.stride * VEC)?;
        for (input, span, tiles) in &map.blocks {
            let [down, across, aux_stride, offset, count, first_item] =
                [map.down, map.across, map.stride, span.start, span.len(), tiles.start].map(|v| v as u32);
            let mode = u32::from(span.start > 0);
            let params = Params { down, across, aux_stride, offset, count, first_item, mode, ..piece.params };
            let (x, aux) = (piece.x.clone(), self.bind(*input)?);
            let call = Call { params, x, aux, out: Some(out.clone()), ..Call::default() };
            self.dispatch(
                Kernel::Project,
                &call,
                [tiles.len(), rows.div_ceil(4 * self.threads() / map.down)],
            )?;
        }
        Ok(out)
    }

    /// The host converts one piece while the device maps the next. The biases are added there, in `f64`.
    pub fn project<T: Real>(&mut self, source: &Source<'_>, map: &Affine) -> Result<Array2<T>> {
        let (outputs, biases) = (map.outputs(), map.at(&source.frame.shift));
        let gains = gains(map, source.frame, &vec![0.0; outputs]);
        let packed = Packed::new(self, map, source.frame, &vec![0.0; outputs], Some(&gains));
        let units: Vec<f64> = gains.iter().map(|gain| 1.0 / gain).collect();
        let mut result = zeros::<T>(self.gpu.x.dim().0, outputs)?;
        let widen = |(out, row): (&mut [T], &[f32])| {
            out.iter_mut().zip(row).zip(units.iter().zip(&biases)).fold(
                true,
                |finite, ((o, &v), (unit, bias))| {
                    *o = T::of(f64::from(v) * unit + bias);
                    finite & o.f64().is_finite()
                },
            )
        };
        let mut collect = |job: &Job<'_, '_>, (rows, reading): (Range<usize>, Reading)| {
            let out = &mut flat_mut(&mut result)[rows.start * outputs..rows.end * outputs];
            job.read(reading, |words| {
                let rows = out.par_chunks_mut(outputs).zip(words.par_chunks(4 * packed.stride));
                if rows.with_min_len(1 + (1 << 14) / outputs).all(widen) {
                    Ok(())
                } else {
                    Err(job.gpu.x.blame(false))
                }
            })
        };
        let (mut roles, mut pending) = ([Role::ReadA, Role::ReadB], None);
        self.walk(source, packed.stride * VEC, &mut |job, rows, call| {
            let values = job.project_to(Role::Values, &packed, &call)?;
            let reading = job.request(&values, roles[0])?;
            roles.reverse();
            pending.replace((rows, reading)).map_or(Ok(()), |earlier| collect(job, earlier))
        })?;
        pending.map_or(Ok(()), |last| collect(self, last))?;
        Ok(result)
    }
}
