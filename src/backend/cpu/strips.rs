//! The scatter of many columns: a slab of rows is packed in strips, and threads share out the pairs of strips, so that
//! one p × p matrix serves many threads.

use std::ops::Range;

use ndarray::{ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::ahead::Ahead;
use super::kept::{Kept, Rows};
use super::pairs;
use super::panel::{Layout, Panel, Source};
use super::products::{Product, TILE_VECTORS, outer, outer_of_pairs};
use super::vector::{Buffer, MOST_LANES, flush};
use crate::backend::reply::add_to;
use crate::parts::steps;
use crate::real::Real;
use crate::simd::{prefetch, with_simd};

/// Columns in a strip: whole register tiles on every instruction set.
pub(super) const STRIP: usize = TILE_VECTORS * MOST_LANES;

/// Strips that one task packs.
const STRIPS_AT_ONCE: usize = 8;

/// Rows packed at a time.
pub(super) const WIDE_SLAB: usize = 1024;

/// Lines of a strip that are multiplied at a time.
const HEIGHT: usize = 64;

/// One task's space for adding rows to a wide matrix.
pub(super) struct Strips<'a, 'x, T> {
    source: &'a Source<'x, T>,
    /// Blocks of [`HEIGHT`] rows, each a sequence of strips.
    space: Buffer<T>,
    /// One strip after another, as [`pairs`]; empty unless rough sums will do.
    paired: Buffer<f32>,
}

impl<'a, 'x, T: Real> Strips<'a, 'x, T> {
    pub fn new(source: &'a Source<'x, T>, rows: usize, rough: bool) -> Self {
        let len =
            rows.clamp(1, WIDE_SLAB).next_multiple_of(HEIGHT) * source.columns().next_multiple_of(STRIP);
        Self { source, space: Buffer::new(len), paired: Buffer::new(if rough { len / 2 } else { 0 }) }
    }

    /// Adds the rows, each times its root, to the lower triangle of `matrix` and to `columns`.
    pub fn add(
        &mut self,
        (kept, roots, weighted): (&Kept, &[T], bool),
        mut matrix: ArrayViewMut2<'_, f64>,
        columns: &mut [f64],
    ) {
        for at in steps(0..kept.len(), kept.len().div_ceil(kept.len().div_ceil(WIDE_SLAB))) {
            self.pack(kept.rows(), at.clone(), weighted.then_some(roots));
            if self.paired.is_empty() {
                self.multiply(&roots[at], matrix.view_mut(), columns);
            } else {
                self.multiply_roughly(&roots[at], matrix.view_mut(), columns);
            }
        }
    }

    fn pack(&mut self, rows: Rows<'_>, at: Range<usize>, roots: Option<&[T]>) {
        let (source, p, span) = (self.source, self.source.columns(), STRIPS_AT_ONCE * STRIP);
        let blocks = steps(at, HEIGHT).zip(self.space.chunks_mut(HEIGHT * p.next_multiple_of(STRIP)));
        let tasks: Vec<_> = blocks
            .flat_map(|(at, block)| {
                steps(0..p, span).zip(block.chunks_mut(HEIGHT * span)).map(move |task| (at.clone(), task))
            })
            .collect();
        tasks.into_par_iter().for_each_init(
            || Panel::new(source, HEIGHT, span),
            |panel, (at, (columns, strips))| {
                panel.load(rows.part(at.clone()), columns, roots.map(|all| &all[at.start..]), Layout::Rows);
                for (strip, lines) in strips.chunks_mut(HEIGHT * STRIP).enumerate() {
                    let lines = lines.as_chunks_mut::<STRIP>().0.iter_mut().take(at.len());
                    for (to, from) in lines.zip(panel.by_row.chunks(panel.row_stride)) {
                        to.copy_from_slice(&from[strip * STRIP..][..STRIP]);
                    }
                }
            },
        );
    }

    fn multiply(&self, roots: &[T], matrix: ArrayViewMut2<'_, f64>, columns: &mut [f64]) {
        let (simd, count) = (self.source.simd, columns.len().div_ceil(STRIP));
        let block = |strip: usize, block: usize| {
            &self.space[(block * count + strip) * HEIGHT * STRIP..][..HEIGHT * STRIP]
        };
        each_tile(matrix, |(i, j), mut tile, short: &mut [T], ahead| {
            each_block((i, j), &tile, roots.len(), &block, ahead, |product, ahead| {
                outer(simd, product, short, ahead)
            });
            with_simd!(simd, _simd => {
                for (mut line, short) in tile.rows_mut().into_iter().zip(short.chunks(STRIP)) {
                    for (sum, short) in line.as_slice_mut().unwrap_or_default().iter_mut().zip(short) {
                        *sum += short.f64();
                    }
                }
            })
        });
        columns.par_chunks_mut(STRIP).enumerate().with_min_len(4).for_each(|(strip, columns)| {
            let mut short = [T::default(); STRIP];
            for (index, roots) in roots.chunks(HEIGHT).enumerate() {
                let shape = (1, columns.len(), roots.len());
                let product = Product::gram(shape, roots, block(strip, index), STRIP, false);
                outer(simd, &Product { a_steps: (0, 1), ..product }, &mut short, &mut Ahead::idle());
            }
            flush(&mut short, columns);
        });
    }

    fn multiply_roughly(&mut self, roots: &[T], matrix: ArrayViewMut2<'_, f64>, columns: &mut [f64]) {
        let (simd, count, lines) = (self.source.simd, columns.len().div_ceil(STRIP), roots.len().div_ceil(2));
        let space = self.space.as_chunks::<STRIP>().0;
        let round = |(strip, (out, columns)): (usize, (&mut [f32], &mut [f64]))| {
            let line = |row: usize| &space[(row / HEIGHT * count + strip) * HEIGHT + row % HEIGHT];
            let rounded = pairs::round(simd, line, roots, out);
            add_to(columns, &rounded.sums);
            rounded.units
        };
        let strips = self.paired.par_chunks_mut(lines * STRIP).zip(columns.par_chunks_mut(STRIP));
        let units: Vec<[f64; STRIP]> = strips.enumerate().map(round).collect();
        let block = |strip: usize, block: usize| {
            &self.paired[(strip * lines + block * HEIGHT) * STRIP..]
                [..HEIGHT.min(lines - block * HEIGHT) * STRIP]
        };
        each_tile(matrix, |(i, j), mut tile, short: &mut [f32], ahead| {
            each_block((i, j), &tile, lines, &block, ahead, |product, ahead| {
                outer_of_pairs(simd, product, short, ahead)
            });
            with_simd!(simd, _simd => {
                for (row, (mut line, short)) in tile.rows_mut().into_iter().zip(short.chunks(STRIP)).enumerate() {
                    let (line, unit) = (line.as_slice_mut().unwrap_or_default(), units[i][row]);
                    for ((sum, short), other) in line.iter_mut().zip(short).zip(&units[j]) {
                        *sum += f64::from(short.to_bits() as i32) * unit * other;
                    }
                }
            })
        });
    }
}

/// Runs `add` on each tile of the lower triangle, with its strips and a tile of zeros for short sums.
fn each_tile<T: Real>(
    mut matrix: ArrayViewMut2<'_, f64>,
    add: impl Fn((usize, usize), ArrayViewMut2<'_, f64>, &mut [T], &mut Ahead) + Sync,
) {
    let mut tiles = Vec::new();
    for (i, mut band) in matrix.axis_chunks_iter_mut(Axis(0), STRIP).enumerate() {
        for j in 0..=i {
            let cut = STRIP.min(band.ncols());
            let (tile, rest) = band.split_at(Axis(1), cut);
            tiles.push(((i, j), tile));
            band = rest;
        }
    }
    tiles.into_par_iter().for_each_init(
        || (Buffer::<T>::new(STRIP * STRIP), Ahead::idle()),
        |(short, ahead), (strips, tile)| {
            short.fill(T::default());
            // The tile is needed last, and has long left the cache.
            for line in tile.rows() {
                (0..line.len()).step_by(8).for_each(|j| prefetch(line.as_ptr().addr() + 8 * j));
            }
            add(strips, tile, short, ahead)
        },
    );
}

/// Runs `multiply` on each block of strips `i` and `j`, which have this many lines, and fetches the next meanwhile.
fn each_block<'s, T: Real>(
    (i, j): (usize, usize),
    tile: &ArrayViewMut2<'_, f64>,
    lines: usize,
    block: &impl Fn(usize, usize) -> &'s [T],
    ahead: &mut Ahead,
    mut multiply: impl FnMut(&Product<'_, T>, &mut Ahead),
) {
    for (index, at) in steps(0..lines, HEIGHT).enumerate() {
        let next = if at.end < lines { block(j, index + 1) } else { block(if j < i { j + 1 } else { 0 }, 0) };
        ahead.aim(next.as_ptr().addr(), 1, size_of_val(next), 0);
        let shape = (tile.nrows(), tile.ncols(), at.len());
        multiply(&Product::gram(shape, block(i, index), block(j, index), STRIP, i == j), ahead);
    }
}
