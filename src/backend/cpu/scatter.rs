//! The scatter pass: Σ s, Σ s·u and the lower triangle of Σ s·uuᵀ, from panels of the rows √s·u.
//!
//! With few columns a whole panel is multiplied by itself in cache; many go by [`Strips`].

use std::ops::Range;

use ndarray::Array2;
use rayon::prelude::*;

use super::job::{Job, SLAB, TASK_WORK, map_each};
use super::kept::Kept;
use super::pairs;
use super::panel::{Layout, Panel, Source};
use super::products::{Product, outer};
use super::sparse::add_squares;
use super::strips::{Strips, WIDE_SLAB};
use super::vector::{Buffer, MOST_LANES, flush};
use crate::backend::reply::add_to;
use crate::backend::{Scatter, Weighting};
use crate::error::Result;
use crate::parts::{reduce_tree, steps};
use crate::real::{Real, flat_mut, zeros};
use crate::simd::{SimdLevel, with_simd};
use crate::sparse::{Shifts, SparseView};

/// From this many columns on, rounding the rows to [`pairs`] costs less than it saves.
pub(crate) const ROUGH_COLUMNS: usize = 256;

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

/// Whether a matrix of short sums would no longer fit in a core's own cache, or rounded strips pay.
fn is_wide<T>(p: usize, rough: bool) -> bool {
    p * size_of::<T>() > 2048 || (rough && pairs::AVAILABLE && p >= ROUGH_COLUMNS)
}

impl<T: Real> Job<'_, T> {
    pub fn scatter(&self, weightings: &[Weighting]) -> Result<Vec<Scatter>> {
        self.scatters((weightings.len(), 1), (1, false), &|outputs, rows, sums| {
            let (mut kept, mut squarer) = (Kept::default(), Squarer::new(&self.source, rows.len(), false));
            for slab in steps(rows, SLAB) {
                for (weighting, sums) in weightings[outputs.clone()].iter().zip(&mut *sums) {
                    self.watch.check()?;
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
        (together, rough): (usize, bool),
        add: &AddRows<'_>,
    ) -> Result<Vec<Scatter>> {
        let p = self.source.columns();
        let strips = if is_wide::<T>(p, rough) { WIDE_SLAB * p * size_of::<T>() } else { 0 };
        // Each range of rows pays for clearing and merging its own matrices.
        let least_rows = (self.source.x.dim().0 / 4).clamp(512, SLAB);
        let bytes = (items * each * 8).saturating_mul(p * p).saturating_add(strips);
        let parts = self.parts((items * each).min(together.max(each)) * p * p / 2, bytes, least_rows);
        let groups = if is_wide::<T>(p, rough) { 1 } else { (64 / parts.len()).max(1) };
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
    simd: SimdLevel,
    roots: Vec<T>,
    space: Space<'a, 'x, T>,
}

enum Space<'a, 'x, T> {
    Narrow(Narrow<'a, 'x, T>),
    Wide(Strips<'a, 'x, T>),
    Sparse(SparseView<'x>, &'a Shifts),
}

struct Narrow<'a, 'x, T> {
    panel: Panel<'a, 'x, T>,
    height: usize,
    /// The short sums of the matrix, and then of the columns.
    short: Buffer<T>,
}

impl<'a, 'x, T: Real> Squarer<'a, 'x, T> {
    pub fn new(source: &'a Source<'x, T>, rows: usize, rough: bool) -> Self {
        let p = source.columns();
        let space = if let Some(x) = source.x.sparse() {
            Space::Sparse(x, &source.shifts)
        } else if is_wide::<T>(p, rough) {
            Space::Wide(Strips::new(source, rows, rough && pairs::AVAILABLE))
        } else {
            let height = rows.clamp(1, if source.column_major || p <= 32 { 256 } else { 64 });
            let panel = Panel::new(source, height, p);
            Space::Narrow(Narrow { short: Buffer::new((p + 1) * panel.row_stride), panel, height })
        };
        Self { simd: source.simd, roots: Vec::new(), space }
    }

    pub fn add(&mut self, kept: &Kept, sums: &mut Sums) -> Result<()> {
        if kept.len() == 0 {
            return Ok(());
        }
        sums.allocate()?;
        sums.weight += kept.total();
        self.roots.resize(kept.len() + MOST_LANES, T::default());
        let weighted = square_roots(self.simd, &kept.weights, &mut self.roots);
        match &mut self.space {
            Space::Wide(strips) => {
                strips.add((kept, &self.roots, weighted), sums.matrix.view_mut(), &mut sums.columns)
            }
            Space::Sparse(x, shifts) => {
                add_squares::<T>((*x, shifts), kept, &mut sums.matrix, &mut sums.columns)
            }
            Space::Narrow(narrow) => narrow.add((kept, &self.roots, weighted), sums),
        }
        Ok(())
    }
}

impl<T: Real> Narrow<'_, '_, T> {
    fn add(&mut self, (kept, roots, weighted): (&Kept, &[T], bool), sums: &mut Sums) {
        let Self { panel, height, short } = self;
        let (simd, p, stride) = (panel.source.simd, sums.columns.len(), panel.row_stride);
        let (matrix, columns) = short.split_at_mut(p * stride);
        for at in steps(0..kept.len(), *height) {
            let (rows, roots) = (kept.rows().part(at.clone()), &roots[at.start..]);
            panel.expect_after(rows, &(0..p));
            panel.load(rows, 0..p, weighted.then_some(roots), Layout::Rows);
            let square = Product::gram((p, p, rows.len()), &panel.by_row, &panel.by_row, stride, true);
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
