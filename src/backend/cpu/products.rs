//! The two matrix products that every pass is built from: C += A·B by register tiles.
//!
//! [`outer`] broadcasts values of A against vectors along the lines of B and C. [`inner`] takes dot products of lines
//! of A with lines of B. Between them they serve either layout of X without a horizontal sum in a short loop.

#![allow(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::ahead::Ahead;
use super::pairs;
use super::vector::{MOST_LANES, Vector, load, splat, store};
use crate::real::Real;
use crate::simd::{SimdLevel, with_simd};

/// Vectors across the widest tile of [`outer`].
pub(super) const TILE_VECTORS: usize = 3;

/// Lines of B in a tile of [`inner`].
pub(super) const DOTS: usize = 4;

/// The operands of an m × k by k × n product.
#[derive(Clone, Copy)]
pub(super) struct Product<'a, T> {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub a: &'a [T],
    /// The distances in A along m and along k.
    pub a_steps: (usize, usize),
    pub b: &'a [T],
    pub b_stride: usize,
    pub c_stride: usize,
    /// Starts each line of C from this value instead of adding to it.
    pub start: Option<&'a [T]>,
    /// Only the lower triangle of C is wanted.
    pub lower: bool,
}

impl<'a, T> Product<'a, T> {
    /// AᵀB, for m × n results from k rows, with one stride for all three matrices.
    pub fn gram(
        (m, n, k): (usize, usize, usize),
        a: &'a [T],
        b: &'a [T],
        stride: usize,
        lower: bool,
    ) -> Self {
        Self { m, n, k, a, a_steps: (1, stride), b, b_stride: stride, c_stride: stride, start: None, lower }
    }
}

/// Whether there are 32 vector registers, not 16.
#[inline(always)]
pub(super) const fn many_registers<S: Simd>() -> bool {
    cfg!(target_arch = "aarch64") || size_of::<Vector<f32, S>>() == 64
}

/// B is k lines of n values. The lines of B and C are used up to a whole vector.
#[inline(never)]
pub(super) fn outer<T: Real>(level: SimdLevel, product: &Product<'_, T>, c: &mut [T], ahead: &mut Ahead) {
    with_simd!(level, simd => outer_tiles::<T, _, false>(simd, product, c, ahead))
}

/// [`outer`] where A and B hold the bits of [`pairs`], and C those of `i32` sums.
#[inline(never)]
pub(super) fn outer_of_pairs(level: SimdLevel, product: &Product<'_, f32>, c: &mut [f32], ahead: &mut Ahead) {
    with_simd!(level, simd => outer_tiles::<f32, _, true>(simd, product, c, ahead))
}

#[inline(always)]
fn outer_tiles<T: Real, S: Simd, const PAIRS: bool>(
    simd: S,
    product: &Product<'_, T>,
    c: &mut [T],
    ahead: &mut Ahead,
) {
    let (&Product { m, k, a_steps, .. }, lanes) = (product, Vector::<T, S>::LEN);
    let n = product.n.next_multiple_of(lanes);
    assert!((m - 1) * a_steps.0 + (k - 1) * a_steps.1 < product.a.len());
    assert!((k - 1) * product.b_stride + n <= product.b.len() && (m - 1) * product.c_stride + n <= c.len());
    let mut j = 0;
    while j < n {
        let left = (n - j) / lanes;
        // 8 × 3 sums on 32 registers. On 16 it is 6 × 2, since 4 × 3 leaves none spare and spills.
        let vectors = if left == 4 || !many_registers::<S>() { left.min(2) } else { left.min(TILE_VECTORS) };
        let mut i = if product.lower { j } else { 0 };
        while i < m {
            let height = match m - i {
                left if many_registers::<S>() => 1 << left.min(8).ilog2(),
                6 | 7 | 9.. => 6,
                left => 1 << left.min(4).ilog2(),
            };
            let width = if product.lower { vectors.min((i + height - j).div_ceil(lanes)) } else { vectors };
            macro_rules! tile {
                ($height:literal, $chains:literal) => {
                    // SAFETY: the tile lies inside the m × n that was checked above.
                    unsafe {
                        match width {
                            1 => outer_tile::<T, S, $height, 1, $chains, PAIRS>(
                                simd,
                                product,
                                (i, j),
                                c,
                                ahead,
                            ),
                            3 if const { many_registers::<S>() } => {
                                outer_tile::<T, S, $height, 3, 1, PAIRS>(simd, product, (i, j), c, ahead)
                            }
                            _ => outer_tile::<T, S, $height, 2, 1, PAIRS>(simd, product, (i, j), c, ahead),
                        }
                    }
                };
            }
            match height {
                8 if const { many_registers::<S>() } => tile!(8, 1),
                6 if const { !many_registers::<S>() } => tile!(6, 1),
                4 => tile!(4, 1),
                2 => tile!(2, 2),
                _ => tile!(1, 4),
            }
            i += height;
        }
        j += vectors * lanes;
    }
}

/// H lines by W vectors of C. A small tile keeps several CHAINS of sums, to hide the latency of each.
#[inline(always)]
unsafe fn outer_tile<
    T: Real,
    S: Simd,
    const H: usize,
    const W: usize,
    const CHAINS: usize,
    const PAIRS: bool,
>(
    simd: S,
    product: &Product<'_, T>,
    (i, j): (usize, usize),
    c: &mut [T],
    ahead: &mut Ahead,
) {
    let (&Product { k, a_steps, b_stride, c_stride, .. }, lanes) = (product, Vector::<T, S>::LEN);
    let (mut a, mut b) = (product.a.as_ptr().wrapping_add(i * a_steps.0), product.b.as_ptr().wrapping_add(j));
    let zero = splat::<T, S>(simd, 0.0);
    let mut sums = [[[zero; W]; H]; CHAINS];
    let mut cursor = ahead.pace(k / CHAINS, (H * W).max(H + W) * CHAINS);
    macro_rules! step {
        ($chain:expr) => {
            let mut across = [zero; W];
            for w in 0..W {
                // SAFETY: the caller checked the bounds.
                across[w] = unsafe { load(simd, b.wrapping_add(w * lanes)) };
            }
            for h in 0..H {
                // SAFETY: the caller checked the bounds.
                let down = Vector::<T, S>::splat(simd, unsafe { *a.wrapping_add(h.wrapping_mul(a_steps.0)) });
                for w in 0..W {
                    let sum = &mut sums[$chain][h][w];
                    *sum = match PAIRS {
                        true => pairs::multiply_add::<T, S>(down, across[w], *sum),
                        false => down.mul_add(across[w], *sum),
                    };
                }
            }
            (a, b) = (a.wrapping_add(a_steps.1), b.wrapping_add(b_stride));
        };
    }
    for _ in 0..k / CHAINS {
        cursor.fetch();
        for chain in 0..CHAINS {
            step!(chain);
        }
    }
    cursor.finish();
    for _ in 0..k % CHAINS {
        step!(0);
    }
    macro_rules! plus {
        ($a:expr, $b:expr) => {
            if PAIRS { Vector::<T, S>::from_bits($a.to_bits() + $b.to_bits()) } else { $a + $b }
        };
    }
    for chain in 1..CHAINS {
        for h in 0..H {
            sums[0][h][0] = plus!(sums[0][h][0], sums[chain][h][0]);
        }
    }
    let mut line = c.as_mut_ptr().wrapping_add(i * c_stride + j);
    macro_rules! finish {
        (|$h:ident, $to:ident| $before:expr) => {
            for $h in 0..H {
                for w in 0..W {
                    let $to = line.wrapping_add(w * lanes);
                    // SAFETY: the caller checked the bounds.
                    unsafe { store::<T, S>($to, plus!(sums[0][$h][w], $before)) };
                }
                line = line.wrapping_add(c_stride);
            }
        };
    }
    if let Some(start) = product.start {
        let start = &start[i..][..H];
        finish!(|h, to| Vector::<T, S>::splat(simd, start[h]));
    } else {
        finish!(|h, to| load(simd, to));
    }
}

/// B is n lines of k values, and A's step along k is 1. Their lines are used up to a whole vector, so one of them
/// must end in zeros. The lines of C are used up to a multiple of four.
#[inline(never)]
pub(super) fn inner<T: Real>(level: SimdLevel, product: &Product<'_, T>, c: &mut [T], ahead: &mut Ahead) {
    with_simd!(level, simd => inner_tiles(simd, product, c, ahead))
}

#[inline(always)]
fn inner_tiles<T: Real, S: Simd>(simd: S, product: &Product<'_, T>, c: &mut [T], ahead: &mut Ahead) {
    let (m, n, k) =
        (product.m, product.n.next_multiple_of(DOTS), product.k.next_multiple_of(Vector::<T, S>::LEN));
    assert!((m - 1) * product.a_steps.0 + k <= product.a.len());
    assert!((n - 1) * product.b_stride + k <= product.b.len() && (m - 1) * product.c_stride + n <= c.len());
    let mut i = 0;
    while i < m {
        // SAFETY: the lines lie inside the m × n that was checked above.
        i += unsafe {
            match m - i {
                4.. if const { many_registers::<S>() } => inner_band::<T, S, 4>(simd, product, i, c, ahead),
                2.. => inner_band::<T, S, 2>(simd, product, i, c, ahead),
                _ => inner_band::<T, S, 1>(simd, product, i, c, ahead),
            }
        };
    }
}

/// Lines i to i + H of C. Returns H.
#[inline(always)]
unsafe fn inner_band<T: Real, S: Simd, const H: usize>(
    simd: S,
    product: &Product<'_, T>,
    i: usize,
    c: &mut [T],
    ahead: &mut Ahead,
) -> usize {
    let (&Product { n, a_steps: (a_stride, _), b_stride, c_stride, .. }, lanes) =
        (product, Vector::<T, S>::LEN);
    let (turns, zero) = (product.k.div_ceil(lanes), splat::<T, S>(simd, 0.0));
    let start = product.start.map(|start| &start[i..][..H]);
    let mut cursor = ahead.pace(n.div_ceil(DOTS) * (turns + 2), (H * DOTS).max(H + DOTS));
    for tile in 0..n.div_ceil(DOTS) {
        let mut a = product.a.as_ptr().wrapping_add(i * a_stride);
        let mut b = product.b.as_ptr().wrapping_add(tile * DOTS * b_stride);
        let mut sums = [[zero; DOTS]; H];
        for _ in 0..turns {
            cursor.fetch();
            let mut across = [zero; DOTS];
            for w in 0..DOTS {
                // SAFETY: the caller checked the bounds.
                across[w] = unsafe { load(simd, b.wrapping_add(w.wrapping_mul(b_stride))) };
            }
            for h in 0..H {
                // SAFETY: the caller checked the bounds.
                let down = unsafe { load(simd, a.wrapping_add(h.wrapping_mul(a_stride))) };
                for w in 0..DOTS {
                    sums[h][w] = down.mul_add(across[w], sums[h][w]);
                }
            }
            (a, b) = (a.wrapping_add(lanes), b.wrapping_add(lanes));
        }
        cursor.fetch();
        let dots = sum_lanes::<T, S, H>(sums);
        cursor.fetch();
        for h in 0..H {
            // SAFETY: the caller checked the bounds.
            let line = unsafe {
                &mut *c.as_mut_ptr().wrapping_add((i + h) * c_stride + tile * DOTS).cast::<[T; DOTS]>()
            };
            let before = if let Some(start) = start { [start[h]; DOTS] } else { *line };
            for w in 0..DOTS {
                line[w] = before[w] + dots[h * DOTS + w];
            }
        }
    }
    cursor.finish();
    H
}

/// The sum of each vector, in order. Each round adds neighbouring lanes and packs two vectors into one.
#[inline(always)]
pub(super) fn sum_lanes<T: Real, S: Simd, const H: usize>(
    mut sums: [[Vector<T, S>; DOTS]; H],
) -> [T; MOST_LANES] {
    let (sums, lanes) = (sums.as_flattened_mut(), Vector::<T, S>::LEN);
    macro_rules! rounds {
        ($($round:literal)*) => {$(
            if lanes >> $round > 1 {
                let count = (H * DOTS).div_ceil(1 << $round);
                for pair in 0..count.div_ceil(2) {
                    let (even, odd) = sums[2 * pair].deinterleave(sums[(2 * pair + 1).min(count - 1)]);
                    sums[pair] = even + odd;
                }
            }
        )*};
    }
    rounds!(0 1 2 3);
    let mut dots = [T::default(); MOST_LANES];
    for v in 0..(H * DOTS).div_ceil(lanes) {
        sums[v].store_slice(&mut dots[v * lanes..][..lanes]);
    }
    dots
}
