//! The scatter pass: Σ s, Σ s·u and the lower triangle of Σ s·uuᵀ, from panels of the rows √s·u.
//!
//! Few columns: a whole panel is multiplied by itself in cache. Many columns: a slab of rows is packed in strips, and
//! threads share out the pairs of strips, so that one p × p matrix serves many threads.

use std::ops::Range;

use ndarray::{Array2, Axis};
use rayon::prelude::*;

use super::ahead::Ahead;
use super::job::{Job, SLAB, TASK_WORK, map_each};
use super::kept::Kept;
use super::level::{SimdLevel, with_simd};
use super::panel::{Layout, Panel, Source};
use super::products::{Product, TILE_VECTORS, outer};
use super::vector::{Buffer, MOST_LANES, flush};
use crate::backend::reply::add_to;
use crate::backend::tree::{reduce_tree, steps};
use crate::backend::{Scatter, Weighting};
use crate::error::Result;
use crate::real::{Real, flat_mut, zeros};

/// Columns in a strip: whole register tiles on every instruction set.
const STRIP: usize = TILE_VECTORS * MOST_LANES;

/// Strips that one task packs.
const STRIPS_AT_ONCE: usize = 8;

/// Rows packed in strips at a time.
const WIDE_SLAB: usize = 1024;

/// The sums of one scatter matrix, in frame coordinates.
pub(super) struct Sums {
    weight: f64,
    columns: Vec<f64>,
    /// Empty until a row is added.
    matrix: Array2<f64>,
}

impl Sums {
    pub fn new(p: usize) -> Self {
        Self { weight: 0.0, columns: vec![0.0; p], matrix: Array2::zeros((0, 0)) }
    }

    fn allocate(&mut self) -> Result<()> {
        if self.matrix.is_empty() {
            self.matrix = zeros(self.columns.len(), self.columns.len())?;
        }
        Ok(())
    }

    /// Takes in line i of the lower triangle of Σ s·vvᵀ, where v = (u, 1).
    pub fn flush_line<T: Real>(&mut self, i: usize, short: &mut [T]) -> Result<()> {
        let p = self.columns.len();
        self.allocate()?;
        if i < p {
            flush(short, &mut flat_mut(&mut self.matrix)[i * p..]);
        } else {
            self.weight += short[p].f64();
            flush(short, &mut self.columns);
        }
        Ok(())
    }

    fn merge(&mut self, mut other: Self) {
        let p = self.columns.len();
        self.weight += other.weight;
        add_to(&mut self.columns, &other.columns);
        if self.matrix.is_empty() {
            std::mem::swap(&mut self.matrix, &mut other.matrix);
        }
        let lines =
            flat_mut(&mut self.matrix).par_chunks_mut(p).zip(flat_mut(&mut other.matrix).par_chunks(p));
        lines.enumerate().with_min_len(256).for_each(|(i, (line, other))| add_to(line, &other[..=i]));
    }
}

/// Whether a matrix of short sums would no longer fit in a core's own cache.
fn is_wide<T>(p: usize) -> bool {
    p * size_of::<T>() > 2048
}

impl<T: Real> Job<'_, T> {
    pub fn scatter(&self, weightings: &[Weighting]) -> Result<Vec<Scatter>> {
        self.scatters((weightings.len(), 1), 1, &|outputs, rows, sums| {
            let (mut kept, mut squarer) = (Kept::default(), Squarer::new(&self.source, rows.len()));
            for slab in steps(rows, SLAB) {
                for (weighting, sums) in weightings[outputs.clone()].iter().zip(&mut *sums) {
                    kept.select(&self.data, slab.clone(), weighting, 1.0 / self.frame.weight_unit);
                    squarer.add(&kept, sums)?;
                }
            }
            Ok(())
        })
    }

    /// Divides `items` that each give `each` matrices, and the rows, into tasks for `add(items, rows, sums)`.
    /// A task gets about `together` matrices or more.
    pub fn scatters(
        &self,
        (items, each): (usize, usize),
        together: usize,
        add: &AddRows<'_>,
    ) -> Result<Vec<Scatter>> {
        let p = self.source.columns();
        let strips = if is_wide::<T>(p) { WIDE_SLAB * p * size_of::<T>() } else { 0 };
        // Each range of rows pays for clearing and merging its own matrices.
        let least_rows = (self.source.x.dim().0 / 4).clamp(512, SLAB);
        let bytes = (items * each * 8).saturating_mul(p * p).saturating_add(strips);
        let parts = self.parts((items * each).min(together.max(each)) * p * p / 2, bytes, least_rows);
        let groups = if is_wide::<T>(p) { 1 } else { (64 / parts.len()).max(1) };
        let least = TASK_WORK / (parts[0].len() * each * (p + 16) * (p + 16) / 2).max(1);
        let groups = groups.min(items.div_ceil(least.max(together / each).max(1))).max(1);
        let results = map_each(steps(0..items, items.div_ceil(groups).max(1)).collect(), |items| {
            let of_rows = |rows| {
                let mut sums: Vec<Sums> = (0..items.len() * each).map(|_| Sums::new(p)).collect();
                add(items.clone(), rows, &mut sums).map(|()| sums)
            };
            let sums = reduce_tree(&parts, &of_rows, &|a: &mut Result<Vec<Sums>>, b| match (a.as_mut(), b) {
                (Ok(a), Ok(b)) => a.iter_mut().zip(b).for_each(|(a, b)| a.merge(b)),
                (Ok(_), error) => *a = error,
                (Err(_), _) => {}
            });
            let finish = |mut sums: Sums| {
                sums.allocate()?;
                Ok(self.frame.scatter(sums.weight, &sums.columns, sums.matrix))
            };
            sums?.into_iter().map(finish).collect::<Result<Vec<_>>>()
        });
        Ok(results.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

type AddRows<'a> = dyn Fn(Range<usize>, Range<usize>, &mut [Sums]) -> Result<()> + Sync + 'a;

/// One task's space for adding rows to [`Sums`].
pub(super) struct Squarer<'a, 'x, T> {
    panel: Panel<'a, 'x, T>,
    /// Rows in a panel or a strip.
    height: usize,
    roots: Vec<T>,
    /// Few columns: the short sums of the matrix and then of the columns. Many: the strips.
    space: Buffer<T>,
}

impl<'a, 'x, T: Real> Squarer<'a, 'x, T> {
    pub fn new(source: &'a Source<'x, T>, rows: usize) -> Self {
        let p = source.columns();
        let height = if is_wide::<T>(p) {
            64
        } else if source.column_major {
            256
        } else {
            if p <= 32 { 256 } else { 64 }
        };
        let height = height.min(rows.max(1));
        let panel = Panel::new(source, height, p);
        let len = if is_wide::<T>(p) {
            rows.min(WIDE_SLAB).next_multiple_of(height) * p.next_multiple_of(STRIP)
        } else {
            (p + 1) * panel.row_stride
        };
        Self { panel, height, roots: Vec::new(), space: Buffer::new(len) }
    }

    pub fn add(&mut self, kept: &Kept, sums: &mut Sums) -> Result<()> {
        if kept.len() == 0 {
            return Ok(());
        }
        sums.allocate()?;
        sums.weight += kept.total();
        self.roots.resize(kept.len() + MOST_LANES, T::default());
        let weighted = square_roots(self.panel.source.simd, &kept.weights, &mut self.roots);
        if is_wide::<T>(sums.columns.len()) {
            let step = kept.len().div_ceil(kept.len().div_ceil(WIDE_SLAB));
            for at in steps(0..kept.len(), step) {
                self.pack_strips(kept, at.clone(), weighted);
                self.multiply_strips(at, sums);
            }
        } else {
            self.add_panels(kept, weighted, sums);
        }
        Ok(())
    }

    fn add_panels(&mut self, kept: &Kept, weighted: bool, sums: &mut Sums) {
        let Self { panel, height, roots, space } = self;
        let (simd, p, stride) = (panel.source.simd, sums.columns.len(), panel.row_stride);
        let (matrix, columns) = space.split_at_mut(p * stride);
        for at in steps(0..kept.len(), *height) {
            let (rows, roots) = (kept.rows().part(at.clone()), &roots[at.start..]);
            panel.expect_after(rows, &(0..p));
            panel.load(rows, 0..p, weighted.then_some(roots), Layout::Rows);
            let square = gram((p, p, rows.len()), &panel.by_row, &panel.by_row, stride, true);
            outer(simd, &square, matrix, &mut panel.ahead);
            outer(
                simd,
                &Product { m: 1, a: roots, a_steps: (0, 1), lower: false, ..square },
                columns,
                &mut panel.ahead,
            );
        }
        flush(columns, &mut sums.columns);
        for (i, (short, line)) in
            matrix.chunks_mut(stride).zip(flat_mut(&mut sums.matrix).chunks_mut(p)).enumerate()
        {
            flush(short, &mut line[..=i]);
        }
    }

    /// Lays the rows out as blocks of `height` rows, each a sequence of strips.
    fn pack_strips(&mut self, kept: &Kept, at: Range<usize>, weighted: bool) {
        let (source, height, roots, width) = (self.panel.source, self.height, &self.roots, STRIP);
        let (p, span) = (source.columns(), STRIPS_AT_ONCE * width);
        let blocks = steps(at, height).zip(self.space.chunks_mut(height * p.next_multiple_of(width)));
        let tasks: Vec<_> = blocks
            .flat_map(|(at, block)| {
                steps(0..p, span).zip(block.chunks_mut(height * span)).map(move |task| (at.clone(), task))
            })
            .collect();
        tasks.into_par_iter().for_each_init(
            || Panel::new(source, height, span),
            |panel, (at, (columns, strips))| {
                let factors = weighted.then_some(&roots[at.start..]);
                panel.load(kept.rows().part(at.clone()), columns, factors, Layout::Rows);
                for (strip, lines) in strips.chunks_mut(height * width).enumerate() {
                    for (to, from) in lines
                        .chunks_exact_mut(width)
                        .zip(panel.by_row.chunks(panel.row_stride))
                        .take(at.len())
                    {
                        to.copy_from_slice(&from[strip * width..][..width]);
                    }
                }
            },
        );
    }

    fn multiply_strips(&self, at: Range<usize>, sums: &mut Sums) {
        let (simd, height, width) = (self.panel.source.simd, self.height, STRIP);
        let (space, roots, strips) =
            (&*self.space, &self.roots[at.clone()], sums.columns.len().div_ceil(width));
        let strip = |block: usize, strip: usize| {
            &space[(block * strips + strip) * height * width..][..height * width]
        };
        let mut tiles = Vec::new();
        let bands = sums.matrix.axis_chunks_iter_mut(Axis(0), width).zip(sums.columns.chunks_mut(width));
        for (i, (band, columns)) in bands.enumerate() {
            let (mut band, mut columns) = (band, Some(columns));
            for j in 0..=i {
                let cut = width.min(band.ncols());
                let (tile, rest) = band.split_at(Axis(1), cut);
                tiles.push((i, j, tile, columns.take_if(|_| i == j)));
                band = rest;
            }
        }
        tiles.into_par_iter().for_each_init(
            || (Buffer::<T>::new((width + 1) * width), Ahead::idle()),
            |(short, ahead), (i, j, mut tile, columns)| {
                let (matrix, column_sums) = short.split_at_mut(width * width);
                matrix.fill(T::default());
                let blocks = roots.len().div_ceil(height);
                for (block, roots) in roots.chunks(height).enumerate() {
                    let next = if block + 1 < blocks {
                        strip(block + 1, j)
                    } else {
                        strip(0, if j < i { j + 1 } else { 0 })
                    };
                    ahead.aim(next.as_ptr().addr(), 1, size_of_val(next), 0);
                    let product = gram(
                        (tile.nrows(), tile.ncols(), roots.len()),
                        strip(block, i),
                        strip(block, j),
                        width,
                        i == j,
                    );
                    outer(simd, &product, matrix, ahead);
                    if i == j {
                        outer(
                            simd,
                            &Product { m: 1, a: roots, a_steps: (0, 1), lower: false, ..product },
                            column_sums,
                            ahead,
                        );
                    }
                }
                for (mut line, short) in tile.rows_mut().into_iter().zip(matrix.chunks_mut(width)) {
                    flush(short, line.as_slice_mut().unwrap_or_default());
                }
                flush(column_sums, columns.unwrap_or_default());
            },
        );
    }
}

/// AᵀB, for m × n results from k rows, with one stride for all three matrices.
fn gram<'a, T>(
    (m, n, k): (usize, usize, usize),
    a: &'a [T],
    b: &'a [T],
    stride: usize,
    lower: bool,
) -> Product<'a, T> {
    Product { m, n, k, a, a_steps: (1, stride), b, b_stride: stride, c_stride: stride, start: None, lower }
}

/// Returns whether any weight differs from 1.
#[inline(never)]
fn square_roots<T: Real>(level: SimdLevel, weights: &[f64], roots: &mut [T]) -> bool {
    with_simd!(level, _simd => {
        let weighted = weights.iter().fold(false, |any, &weight| any | (weight != 1.0));
        if weighted {
            for (root, weight) in roots.iter_mut().zip(weights) {
                *root = T::of(weight.sqrt());
            }
        } else {
            roots.fill(T::of(1.0));
        }
        weighted
    })
}
