//! Transposition by square tiles of one vector a side.

#![allow(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::ahead::Ahead;
use super::vector::{MOST_LANES, Vector, load, splat, store};
use crate::real::Real;
use crate::simd::{SimdLevel, with_simd};

/// Up to this many lines, or values in a line, single moves beat a tile.
pub(super) const THIN: usize = 3;

/// Writes `lines` lines of `len` values as `len` lines of `lines` values. Each matrix comes with its stride.
///
/// Up to a vector beyond the end of a written line may receive copies of its last value.
#[inline(never)]
pub(super) fn transpose<T: Real>(
    level: SimdLevel,
    (lines, len): (usize, usize),
    from: (&[T], usize),
    to: (&mut [T], usize),
    ahead: &mut Ahead,
) {
    if lines == 1 && to.1 == 1 || len == 1 && from.1 == 1 {
        to.0[..lines * len].copy_from_slice(&from.0[..lines * len]);
    } else if lines.min(len) <= THIN {
        move_singly((lines, len), from, to);
    } else {
        with_simd!(level, simd => move_tiles(simd, (lines, len), from, to, ahead))
    }
}

#[inline(never)]
fn move_singly<T: Real>((lines, len): (usize, usize), from: (&[T], usize), to: (&mut [T], usize)) {
    if lines < len {
        for (i, line) in from.0.chunks(from.1).take(lines).enumerate() {
            line[..len].iter().enumerate().for_each(|(j, value)| to.0[j * to.1 + i] = *value);
        }
    } else {
        for (j, line) in to.0.chunks_mut(to.1).take(len).enumerate() {
            line[..lines].iter_mut().enumerate().for_each(|(i, value)| *value = from.0[i * from.1 + j]);
        }
    }
}

#[inline(always)]
fn move_tiles<T: Real, S: Simd>(
    simd: S,
    (lines, len): (usize, usize),
    (from, from_stride): (&[T], usize),
    (to, to_stride): (&mut [T], usize),
    ahead: &mut Ahead,
) {
    let lanes = Vector::<T, S>::LEN;
    let mut cursor = ahead.pace(len.div_ceil(lanes) * lines.div_ceil(lanes) * lanes, 6);
    for j in (0..len).step_by(lanes) {
        // Backwards, so that what a partial tile spills into the next line is written over.
        for i in (0..lines.div_ceil(lanes)).rev().map(|tile| tile * lanes) {
            let (height, width) = (lanes.min(lines - i), lanes.min(len - j));
            let (from, to) = (&from[i * from_stride + j..], &mut to[j * to_stride + i..]);
            if (height - 1) * from_stride + lanes > from.len() || (width - 1) * to_stride + lanes > to.len() {
                move_singly((height, width), (from, from_stride), (to, to_stride));
                continue;
            }
            let (mut tile, mut line) = ([splat::<T, S>(simd, 0.0); MOST_LANES], from.as_ptr());
            for v in 0..lanes {
                cursor.fetch();
                // SAFETY: the last of the `height` lines was checked above.
                tile[v] = unsafe { load(simd, line) };
                line = line.wrapping_add(if v + 1 < height { from_stride } else { 0 });
            }
            macro_rules! rounds {
                ($($round:literal)*) => {$(
                    if lanes >> $round > 1 {
                        let before = tile;
                        for v in 0..lanes / 2 {
                            (tile[2 * v], tile[2 * v + 1]) = before[v].interleave(before[v + lanes / 2]);
                        }
                    }
                )*};
            }
            rounds!(0 1 2 3);
            let mut line = to.as_mut_ptr();
            for v in 0..lanes {
                if v < width {
                    // SAFETY: the last of the `width` lines was checked above.
                    unsafe { store::<T, S>(line, tile[v]) };
                }
                line = line.wrapping_add(to_stride);
            }
        }
    }
    cursor.finish();
}
