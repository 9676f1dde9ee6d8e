//! The two products of a few outputs with long rows or columns, read where they lie.
//!
//! Memory limits these, and a panel of long lines would not stay in the nearest cache, so the lines are centred in
//! registers, once for each product. The product along the lines is made of dot products, and the other of sums of lines.

#![allow(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]

use std::ops::Range;

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::ahead::Ahead;
use super::kept::Rows;
use super::panel::Source;
use super::products::{DOTS, many_registers, sum_lanes};
use super::vector::{Vector, load, splat, store};
use crate::parts::steps;
use crate::real::Real;
use crate::simd::with_simd;

/// Vectors in a sum before it is set aside, which keeps its rounding small.
const RUN: usize = 128;

/// Whether X is of type `T`, with its rows, or else its columns, contiguous.
pub(super) fn is_contiguous<T: Real>(source: &Source<'_, T>) -> bool {
    T::typed(source.x).is_some_and(|x| x.strides()[usize::from(!source.column_major)] == 1)
}

/// Some outputs' lines, `stride` apart, of coefficients or their gradient and of Z.
pub(super) struct Lines<'a, T, Coef> {
    pub outputs: usize,
    pub coef: (Coef, usize),
    pub z: (&'a mut [T], usize),
}

/// Some rows and columns of X, whose lines in memory are at least a vector long.
pub(super) struct Piece<'a, 'x, T> {
    pub source: &'a Source<'x, T>,
    /// A run, if X is column-major.
    pub rows: Rows<'a>,
    /// All of them, unless it is.
    pub columns: Range<usize>,
}

/// Calls the method of a [`Group`] that is compiled for this many outputs.
macro_rules! for_outputs {
    ($group:ident, $outputs:expr, $method:ident($($argument:expr),*)) => {
        match $outputs {
            4 if $group.most_outputs() > 2 => $group.$method::<4>($($argument),*),
            3 if $group.most_outputs() > 2 => $group.$method::<3>($($argument),*),
            2 => $group.$method::<2>($($argument),*),
            _ => $group.$method::<1>($($argument),*),
        }
    };
}

impl<T: Real> Piece<'_, '_, T> {
    /// Z += W·Uᵀ, starting from the bias at the first column. The lines of W must end in zeros.
    pub fn forward(&self, Lines { outputs, coef, z }: Lines<'_, T, &[T]>, bias: &[T], ahead: &mut Ahead) {
        if self.columns.start == 0 {
            let len = self.rows.len().next_multiple_of(DOTS);
            z.0.chunks_mut(z.1).zip(bias).for_each(|(line, &bias)| line[..len].fill(bias));
        }
        match self.source.column_major {
            true => self.multiply::<true, false>(outputs, (&coef.0[self.columns.start..], coef.1), z, ahead),
            false => self.multiply::<false, true>(outputs, coef, z, ahead),
        }
    }

    /// G += Z·U. The lines of Z must end in zeros.
    pub fn backward(&self, Lines { outputs, coef, z }: Lines<'_, T, &mut [T]>, ahead: &mut Ahead) {
        match self.source.column_major {
            true => self.multiply::<true, true>(
                outputs,
                (z.0, z.1),
                (&mut coef.0[self.columns.start..], coef.1),
                ahead,
            ),
            false => self.multiply::<false, false>(outputs, (z.0, z.1), coef, ahead),
        }
    }

    /// ALONG the lines of X, adds their products with each line of `with` to `out`, up to a multiple of four. Across
    /// them, adds the lines, times the values in each line of `with`, to a line of `out`.
    #[inline(never)]
    fn multiply<const COLUMNS: bool, const ALONG: bool>(
        &self,
        outputs: usize,
        with: (&[T], usize),
        out: (&mut [T], usize),
        ahead: &mut Ahead,
    ) {
        let lines = if COLUMNS { self.columns.len() } else { self.rows.len() };
        with_simd!(self.source.simd, simd => {
            for first in (0..lines).step_by(DOTS) {
                let group = Group::<T, _, COLUMNS>::new(simd, self, first);
                let (start, len) = if ALONG { (0, group.len) } else { (first, DOTS) };
                for at in steps(0..outputs, group.most_outputs()) {
                    let line = |k: usize| &with.0[(at.start + k) * with.1 + start..][..len];
                    if ALONG {
                        let dots = for_outputs!(group, at.len(), dots(std::array::from_fn(line), ahead));
                        for (output, dots) in at.zip(dots.chunks(DOTS)) {
                            let out = &mut out.0[output * out.1 + first..][..DOTS];
                            out.iter_mut().zip(dots).for_each(|(out, &dot)| *out += dot);
                        }
                    } else {
                        let sums = (&mut out.0[at.start * out.1..], out.1);
                        for_outputs!(group, at.len(), add(std::array::from_fn(line), sums, ahead));
                    }
                }
            }
        })
    }
}

/// Four rows or COLUMNS; the last is repeated if there are fewer.
struct Group<'a, T, S, const COLUMNS: bool> {
    simd: S,
    lines: [&'a [T]; DOTS],
    /// For rows, of each place in a line.
    shift: &'a [T],
    scale: &'a [T],
    /// For columns, the shift and scale of each line.
    own: [(T, T); DOTS],
    len: usize,
}

impl<'a, T: Real, S: Simd, const COLUMNS: bool> Group<'a, T, S, COLUMNS> {
    #[inline(always)]
    fn new(simd: S, &Piece { source, rows, ref columns }: &Piece<'a, '_, T>, first: usize) -> Self {
        let x = T::typed(source.x).expect("the plan saw the type");
        let (x, which, along) = match COLUMNS {
            true => (x.reversed_axes(), Rows::run(columns.clone()), rows.span()),
            false => (x, rows, 0..x.ncols()),
        };
        let (len, mut lines, mut own) = (along.len(), [&[][..]; DOTS], [Default::default(); DOTS]);
        assert!(x.strides()[1] == 1 && len >= Vector::<T, S>::LEN && along.end <= x.ncols());
        for i in 0..DOTS {
            let line = which.get((first + i).min(which.len() - 1));
            assert!(line < x.nrows());
            // SAFETY: the line and the range along it are checked, and it is contiguous.
            lines[i] = unsafe {
                std::slice::from_raw_parts(
                    x.as_ptr().offset(line as isize * x.strides()[0]).add(along.start),
                    len,
                )
            };
            if COLUMNS {
                own[i] = (source.shift[line], source.scale[line]);
            }
        }
        let shared = ..if COLUMNS { 0 } else { len };
        Self { simd, lines, shift: &source.shift[shared], scale: &source.scale[shared], own, len }
    }

    /// The outputs whose sums fit in the registers.
    #[inline(always)]
    const fn most_outputs(&self) -> usize {
        if many_registers::<S>() { 4 } else { 2 }
    }

    /// The centred lines from `at` on.
    ///
    /// # Safety
    /// A whole vector must lie between there and the end.
    #[inline(always)]
    unsafe fn centred(&self, at: usize) -> [Vector<T, S>; DOTS] {
        let mut out = [splat::<T, S>(self.simd, 0.0); DOTS];
        for i in 0..DOTS {
            // SAFETY: the slices that are read are as long as a line.
            out[i] = unsafe {
                let x = load(self.simd, self.lines[i].as_ptr().add(at));
                match COLUMNS {
                    true => (x - self.own[i].0) * self.own[i].1,
                    false => {
                        (x - load(self.simd, self.shift.as_ptr().add(at)))
                            * load(self.simd, self.scale.as_ptr().add(at))
                    }
                }
            };
        }
        out
    }

    /// The last vector of each line and where it starts, with zeros where it overlaps the whole vectors before it.
    #[inline(always)]
    fn tail(&self) -> (usize, [Vector<T, S>; DOTS]) {
        let (lanes, zero) = (Vector::<T, S>::LEN, splat::<T, S>(self.simd, 0.0));
        let numbers = Vector::<T, S>::from_fn(self.simd, |lane| T::from(lane as u8));
        let seen = numbers.simd_lt(T::from((lanes - self.len % lanes) as u8));
        // SAFETY: a line holds at least one vector.
        let mut out = unsafe { self.centred(self.len - lanes) };
        for i in 0..DOTS {
            out[i] = seen.select(zero, out[i]);
        }
        (self.len - lanes, out)
    }

    /// The products of the lines with each of `coef`, which are as long.
    #[inline(always)]
    fn dots<const M: usize>(&self, coef: [&[T]; M], ahead: &mut Ahead) -> [T; 16] {
        let (lanes, zeros) = (Vector::<T, S>::LEN, [[splat::<T, S>(self.simd, 0.0); DOTS]; M]);
        let (mut totals, whole) = (zeros, self.len / lanes);
        macro_rules! add {
            ($sums:ident, $at:expr, $u:expr) => {
                for k in 0..M {
                    // SAFETY: the same part of a line was just read.
                    let w = unsafe { load(self.simd, coef[k].as_ptr().add($at)) };
                    for i in 0..DOTS {
                        $sums[k][i] = w.mul_add($u[i], $sums[k][i]);
                    }
                }
            };
        }
        let mut cursor = ahead.pace(whole * DOTS, 1);
        for run in steps(0..whole, RUN) {
            let mut sums = zeros;
            for vector in run {
                (0..DOTS).for_each(|_| cursor.fetch());
                // SAFETY: the vector is a whole one.
                let u = unsafe { self.centred(vector * lanes) };
                add!(sums, vector * lanes, u);
            }
            for k in 0..M {
                for i in 0..DOTS {
                    totals[k][i] += sums[k][i];
                }
            }
        }
        cursor.finish();
        if whole * lanes < self.len {
            let (at, u) = self.tail();
            add!(totals, at, u);
        }
        sum_lanes::<T, S, M>(totals)
    }

    /// Adds the lines, times each line of `factors`, to a line of `sums`.
    #[inline(always)]
    fn add<const M: usize>(&self, factors: [&[T]; M], (sums, stride): (&mut [T], usize), ahead: &mut Ahead) {
        let (lanes, mut by) = (Vector::<T, S>::LEN, [[splat::<T, S>(self.simd, 0.0); DOTS]; M]);
        assert!((M - 1) * stride + self.len <= sums.len());
        for k in 0..M {
            for i in 0..DOTS {
                by[k][i] = Vector::<T, S>::splat(self.simd, factors[k][i]);
            }
        }
        macro_rules! add {
            ($at:expr, $u:expr) => {
                for k in 0..M {
                    let mut sum = by[k][0] * $u[0];
                    for i in 1..DOTS {
                        sum = by[k][i].mul_add($u[i], sum);
                    }
                    // SAFETY: the same part of a line was just read, and the sums were checked above.
                    unsafe {
                        let to = sums.as_mut_ptr().add(k * stride + $at);
                        store::<T, S>(to, load(self.simd, to) + sum);
                    }
                }
            };
        }
        let whole = self.len / lanes;
        let mut cursor = ahead.pace(whole * DOTS, 1);
        for vector in 0..whole {
            (0..DOTS).for_each(|_| cursor.fetch());
            // SAFETY: the vector is a whole one.
            let u = unsafe { self.centred(vector * lanes) };
            add!(vector * lanes, u);
        }
        cursor.finish();
        if whole * lanes < self.len {
            let (at, u) = self.tail();
            add!(at, u);
        }
    }
}
