//! The kernel that reads X: u = (x − shift)·scale·factor, along lines that are either rows or columns.

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::ahead::Ahead;
use super::kept::Rows;
use super::vector::{LINE, Vector, get, load, splat, store};
use crate::real::Real;
use crate::simd::{SimdLevel, prefetch, with_simd};

/// How far ahead to fetch lines that are scattered in memory, in bytes.
const REACH: usize = 2048;

/// The most vectors in a short row.
const SHORT: usize = 4;

/// Lines of contiguous values.
pub(super) struct Lines<'a, T> {
    /// Where line 0 starts.
    pub base: *const T,
    pub stride: isize,
    pub which: Rows<'a>,
    pub len: usize,
    /// Up to this address, it is safe to read past the end of a line.
    pub readable: *const T,
    /// No [`Ahead`] covers these lines.
    pub scattered: bool,
}

/// What turns values of X into a panel's.
#[derive(Clone, Copy)]
pub(super) struct Centring<'a, T> {
    /// One per column, then padding up to a vector.
    pub shift: &'a [T],
    pub scale: &'a [T],
    /// One per row, then padding up to a vector.
    pub factors: Option<&'a [T]>,
}

/// Writes each line, and zeros up to a whole vector.
///
/// # Safety
/// The lines must be readable, and as many padded lines writable at `to`, which may be where they are read from.
#[inline(never)]
pub(super) unsafe fn centre<T: Real>(
    level: SimdLevel,
    are_rows: bool,
    lines: &Lines<'_, T>,
    centring: Centring<'_, T>,
    to: (*mut T, usize),
    ahead: &mut Ahead,
) {
    // SAFETY: the same contract.
    with_simd!(level, simd => unsafe {
        match (are_rows, centring.factors.is_some()) {
            (true, false) => centre_lines::<T, _, true, false>(simd, lines, centring, to, ahead),
            (true, true) => centre_lines::<T, _, true, true>(simd, lines, centring, to, ahead),
            (false, false) => centre_lines::<T, _, false, false>(simd, lines, centring, to, ahead),
            (false, true) => centre_lines::<T, _, false, true>(simd, lines, centring, to, ahead),
        }
    })
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "there may be no factors to loop over")]
unsafe fn centre_lines<T: Real, S: Simd, const ROWS: bool, const WEIGHTED: bool>(
    simd: S,
    lines: &Lines<'_, T>,
    Centring { shift, scale, factors }: Centring<'_, T>,
    (mut to, to_stride): (*mut T, usize),
    ahead: &mut Ahead,
) {
    let (&Lines { base, stride, which, len, readable, scattered }, lanes) = (lines, Vector::<T, S>::LEN);
    let (count, whole, padded) = (which.len(), len - len % lanes, len.next_multiple_of(lanes));
    let factors = factors.unwrap_or_default();
    let (columns, rows) = if ROWS { (padded, count) } else { (count, padded) };
    assert!(shift.len().min(scale.len()) >= columns && (!WEIGHTED || factors.len() >= rows));
    let numbers = Vector::<T, S>::from_fn(simd, |lane| T::from(lane as u8));
    let (zero, mut cursor) = (splat::<T, S>(simd, 0.0), ahead.pace(count * padded / lanes, 3));
    let line_at = |i: usize| base.wrapping_offset((which.get(i) as isize).wrapping_mul(stride));
    if ROWS
        && !scattered
        && padded <= SHORT * lanes
        && stride > 0
        && (whole == len || line_at(count - 1).wrapping_add(padded) <= readable)
    {
        // Down the rows, a vector of columns at a time, so that nothing is set up for each short row.
        for at in (0..len).step_by(lanes) {
            let (shift, scale, inside) =
                (get(simd, shift, at), get(simd, scale, at), numbers.simd_lt(T::from((len - at) as u8)));
            let mut to = to.wrapping_add(at);
            for i in 0..count {
                cursor.fetch();
                // SAFETY: the caller vouches for the lines, and the last one's padding was found readable.
                let u = (unsafe { load(simd, line_at(i).wrapping_add(at)) } - shift) * scale;
                // SAFETY: the caller vouches for the padded lines.
                unsafe { store::<T, S>(to, inside.select(if WEIGHTED { u * factors[i] } else { u }, zero)) };
                to = to.wrapping_add(to_stride);
            }
        }
        return cursor.finish();
    }
    let (in_tail, lead) =
        (numbers.simd_lt(T::from((len - whole) as u8)), REACH.div_ceil(padded * size_of::<T>()));
    for i in 0..count {
        let from = line_at(i);
        if scattered && i + lead < count {
            let next = line_at(i + lead).addr();
            (next..next + len * size_of::<T>() + LINE - 1).step_by(LINE).for_each(prefetch);
        }
        let one = T::of(1.0);
        let (by, less, times) = if ROWS {
            (if WEIGHTED { factors[i] } else { one }, one, one)
        } else {
            (one, shift[i], scale[i])
        };
        // SAFETY: the caller vouches for the lines, and the lengths of the centring were checked above.
        unsafe {
            macro_rules! centred {
                ($x:expr, $at:expr) => {{
                    cursor.fetch();
                    if ROWS {
                        let u = ($x - load(simd, shift.as_ptr().wrapping_add($at)))
                            * load(simd, scale.as_ptr().wrapping_add($at));
                        if WEIGHTED { u * by } else { u }
                    } else {
                        let u = ($x - less) * times;
                        if WEIGHTED { u * load(simd, factors.as_ptr().wrapping_add($at)) } else { u }
                    }
                }};
            }
            let mut at = 0;
            while at < whole {
                store::<T, S>(to.wrapping_add(at), centred!(load(simd, from.wrapping_add(at)), at));
                at = at.wrapping_add(lanes);
            }
            if whole < len {
                let mut tail = from.wrapping_add(whole);
                if from.wrapping_add(padded) > readable {
                    tail.copy_to(to.wrapping_add(whole), len - whole);
                    tail = to.wrapping_add(whole);
                }
                let u = centred!(load(simd, tail), whole);
                store::<T, S>(to.wrapping_add(whole), in_tail.select(u, zero));
            }
        }
        to = to.wrapping_add(to_stride);
    }
    cursor.finish();
}
