//! The product of sparse lines with a dense matrix that has a short row for each of their places.

#![allow(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use crate::backend::cpu::kept::Rows;
use crate::backend::cpu::vector::{Vector, get, put, splat};
use crate::real::Real;
use crate::simd::{SimdLevel, with_simd};
use crate::sparse::{Lines, Position};

/// Terms in a sum before it is set aside, which keeps the rounding of long lines small.
const RUN: usize = 256;

/// The length of a row of this many outputs: one value, or whole vectors.
pub fn stride_of<T>(level: SimdLevel, outputs: usize) -> usize {
    if outputs == 1 { 1 } else { outputs.next_multiple_of(level.lanes::<T>()) }
}

/// Writes a row of `out` for each of some lines.
#[inline(never)]
pub fn product<T: Real, I: Position>(
    level: SimdLevel,
    (lines, which): (&Lines<'_, T, I>, Rows<'_>),
    (dense, stride): (&[T], usize),
    out: &mut [T],
) {
    if stride == 1 {
        let each = out[..which.len()].iter_mut().enumerate();
        return each.for_each(|(i, out)| *out = T::of(lines.dot(which.get(i), dense)));
    }
    with_simd!(level, simd => vector_products(simd, (lines, which), (dense, stride), out))
}

#[inline(always)]
fn vector_products<T: Real, I: Position, S: Simd>(
    simd: S,
    (lines, which): (&Lines<'_, T, I>, Rows<'_>),
    (dense, stride): (&[T], usize),
    out: &mut [T],
) {
    let lanes = Vector::<T, S>::LEN;
    for (i, out) in out.chunks_exact_mut(stride).take(which.len()).enumerate() {
        let (line, mut at) = (lines.parts(which.get(i)), 0);
        while at < stride {
            let (dense, out) = ((&dense[at..], stride), &mut out[at..]);
            at += lanes
                * match (stride - at) / lanes {
                    1 => tile::<T, I, S, 1, 4>(simd, line, dense, out),
                    2 => tile::<T, I, S, 2, 4>(simd, line, dense, out),
                    3 | 5 => tile::<T, I, S, 3, 2>(simd, line, dense, out),
                    4 | 7 | 8 => tile::<T, I, S, 4, 2>(simd, line, dense, out),
                    _ => tile::<T, I, S, 6, 1>(simd, line, dense, out),
                };
        }
    }
}

/// W vectors of one line's row, in several CHAINS of sums to hide the latency of each. Returns W.
#[inline(always)]
fn tile<T: Real, I: Position, S: Simd, const W: usize, const CHAINS: usize>(
    simd: S,
    (indices, values): (&[I], &[T]),
    (dense, stride): (&[T], usize),
    out: &mut [T],
) -> usize {
    let (lanes, zero) = (Vector::<T, S>::LEN, splat::<T, S>(simd, 0.0));
    let (mut totals, starts) = ([zero; W], dense.len() - W * lanes);
    for (indices, values) in indices.chunks(RUN).zip(values.chunks(RUN)) {
        let mut sums = [[zero; W]; CHAINS];
        macro_rules! add {
            ($chain:expr, $index:expr, $value:expr) => {
                // The clamp changes nothing, but spares the loop its checks of bounds.
                let row = &dense[($index.get() * stride).min(starts)..][..W * lanes];
                for w in 0..W {
                    let term = get(simd, row, w * lanes);
                    sums[$chain][w] = term.mul_add(Vector::<T, S>::splat(simd, $value), sums[$chain][w]);
                }
            };
        }
        let ((indices, last_indices), (values, last_values)) =
            (indices.as_chunks::<CHAINS>(), values.as_chunks::<CHAINS>());
        for (indices, values) in indices.iter().zip(values) {
            for chain in 0..CHAINS {
                add!(chain, indices[chain], values[chain]);
            }
        }
        for (index, &value) in last_indices.iter().zip(last_values) {
            add!(0, index, value);
        }
        for chain in 0..CHAINS {
            for w in 0..W {
                totals[w] += sums[chain][w];
            }
        }
    }
    for w in 0..W {
        put(simd, out, w * lanes, totals[w]);
    }
    W
}
