//! Many scatter matrices of the same rows as one product: weights (matrices × rows) times monomials (rows × terms).
//!
//! With v = (u, 1), the terms vᵢvⱼ for j ≤ i are the matrix's lower triangle, then the column sums, then the weight.
//! Forming them is shared by all the matrices, and no lane is spent on padding or on the upper triangle.

use std::ops::Range;

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::kept::Rows;
use super::panel::{Layout, Panel, Source};
use super::products::{Product, outer};
use super::scatter::Sums;
use super::vector::{Buffer, MOST_LANES, Vector, get, put, stride_for};
use crate::error::Result;
use crate::parts::steps;
use crate::real::Real;
use crate::simd::with_simd;

/// Beyond this many columns, the sums of all the matrices do not stay in cache.
const MOST_COLUMNS: usize = 128;

/// Rows in a panel.
const HEIGHT: usize = 64;

/// The most terms formed at a time.
const BAND_TERMS: usize = 384;

/// The terms before line i.
fn triangle(i: usize) -> usize {
    i * (i + 1) / 2
}

/// Whether this beats a separate scatter for each matrix, when `kept` of their weights per row are not 0.
pub(super) fn pays<T: Real>(source: &Source<'_, T>, matrices: usize, kept: f64) -> bool {
    let (p, lanes) = (source.columns(), source.simd.lanes::<T>());
    // Estimated cycles per row.
    let (vectors, matrices) = (p.div_ceil(lanes) as f64, matrices as f64);
    let line_vectors = p as f64 * (vectors + 1.0) / 2.0;
    let together = 5.0 * line_vectors + 1.2 * matrices * triangle(p + 1).div_ceil(lanes) as f64;
    let separate = 3.0 * matrices + kept * (1.1 * line_vectors + 5.0 * vectors + 12.0);
    source.x.sparse().is_none() && p <= MOST_COLUMNS && together < separate
}

/// One task's space.
pub(super) struct Monomials<'a, 'x, T> {
    panel: Panel<'a, 'x, T>,
    /// Runs of lines of the triangle.
    bands: Vec<Range<usize>>,
    terms: Buffer<T>,
    stride: usize,
    /// By band, then by matrix.
    short: Buffer<T>,
}

impl<'a, 'x, T: Real> Monomials<'a, 'x, T> {
    pub fn new(source: &'a Source<'x, T>, matrices: usize) -> Self {
        let (p, mut bands) = (source.columns(), Vec::<Range<usize>>::new());
        for i in 0..=p {
            match bands.last_mut() {
                Some(band) if triangle(i + 1) - triangle(band.start) <= BAND_TERMS => band.end = i + 1,
                _ => bands.push(i..i + 1),
            }
        }
        let stride = stride_for::<T>(triangle(p + 1).min(BAND_TERMS) + MOST_LANES);
        let (terms, short) = (Buffer::new(HEIGHT * stride), Buffer::new(bands.len() * matrices * stride));
        Self { panel: Panel::new(source, HEIGHT, p + 1), bands, terms, stride, short }
    }

    /// Adds some rows to each of `sums`, under its line of weights.
    pub fn add(
        &mut self,
        slab: Range<usize>,
        (weights, weights_stride): (&[T], usize),
        sums: &mut [Sums],
    ) -> Result<()> {
        let Self { panel, bands, terms, stride, short } = self;
        let (simd, p, stride) = (panel.source.simd, panel.source.columns(), *stride);
        for range in steps(slab.clone(), HEIGHT) {
            let rows = Rows::run(range.clone());
            panel.expect_after(rows, &(0..p));
            panel.load(rows, 0..p, None, Layout::Rows);
            panel.by_row.chunks_mut(panel.row_stride).for_each(|row| row[p] = T::of(1.0));
            for (band, short) in bands.iter().zip(short.chunks_mut(sums.len() * stride)) {
                expand(panel, rows.len(), band, (terms, stride));
                let product = Product {
                    m: sums.len(),
                    n: triangle(band.end) - triangle(band.start),
                    k: rows.len(),
                    a: &weights[range.start - slab.start..],
                    a_steps: (weights_stride, 1),
                    b: terms,
                    b_stride: stride,
                    c_stride: stride,
                    start: None,
                    lower: false,
                };
                outer(simd, &product, short, &mut panel.ahead);
            }
        }
        for (band, short) in bands.iter().zip(short.chunks_mut(sums.len() * stride)) {
            for (sums, short) in sums.iter_mut().zip(short.chunks_mut(stride)) {
                for i in band.clone() {
                    sums.flush_line(i, &mut short[triangle(i) - triangle(band.start)..][..=i])?;
                }
                short.fill(T::default());
            }
        }
        Ok(())
    }
}

#[inline(never)]
fn expand<T: Real>(panel: &Panel<'_, '_, T>, rows: usize, band: &Range<usize>, terms: (&mut [T], usize)) {
    let rows = (&panel.by_row[..rows * panel.row_stride], panel.row_stride);
    with_simd!(panel.source.simd, simd => expand_rows(simd, rows, band, terms))
}

#[inline(always)]
fn expand_rows<T: Real, S: Simd>(
    simd: S,
    rows: (&[T], usize),
    band: &Range<usize>,
    terms: (&mut [T], usize),
) {
    // In rising order, so that what one line's last vector spills is written over by the next line.
    for i in band.clone() {
        for j in (0..i + 1).step_by(Vector::<T, S>::LEN) {
            let at = triangle(i) - triangle(band.start) + j;
            for (row, terms) in rows.0.chunks_exact(rows.1).zip(terms.0.chunks_exact_mut(terms.1)) {
                put(simd, terms, at, get(simd, row, j) * row[i]);
            }
        }
    }
}
