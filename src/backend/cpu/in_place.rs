//! The two products of a few outputs with long rows, read where they lie.
//!
//! Memory limits these, and a panel of long rows would not stay in the nearest cache, so the rows are centred in
//! registers, once for each product.

#![allow(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]

use fearless_simd::Simd;
use fearless_simd::prelude::*;
use ndarray::ArrayView2;

use super::ahead::Ahead;
use super::kept::Rows;
use super::level::with_simd;
use super::panel::Source;
use super::products::{DOTS, many_registers, sum_lanes};
use super::vector::{Vector, load, splat, store};
use crate::backend::tree::steps;
use crate::real::Real;

/// Vectors in a sum before it is set aside, which keeps its rounding small.
const RUN: usize = 128;

/// X, if its rows are contiguous, of type `T` and at least a vector long.
pub(super) fn contiguous<'a, T: Real>(source: &Source<'a, T>) -> Option<ArrayView2<'a, T>> {
    T::typed(source.x).filter(|x| x.strides()[1] == 1 && x.ncols() >= source.simd.lanes::<T>())
}

/// Some outputs' lines, `stride` apart, of coefficients or their gradient and of Z.
pub(super) struct Lines<'a, T, Coef> {
    pub outputs: usize,
    pub coef: (Coef, usize),
    pub z: (&'a mut [T], usize),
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

/// Z = W·Uᵀ + b. The lines of Z are written up to a multiple of four.
#[inline(never)]
pub(super) fn forward<T: Real>(
    source: &Source<'_, T>,
    rows: Rows<'_>,
    Lines { outputs, coef, z }: Lines<'_, T, &[T]>,
    bias: &[T],
    ahead: &mut Ahead,
) {
    with_simd!(source.simd, simd => {
        for first in (0..rows.len()).step_by(DOTS) {
            let group = Group::new(simd, source, rows, first);
            for at in steps(0..outputs, group.most_outputs()) {
                let line = |k: usize| &coef.0[(at.start + k) * coef.1..][..group.len];
                let dots = for_outputs!(group, at.len(), dots(std::array::from_fn(line), ahead));
                for (output, dots) in at.zip(dots.chunks(DOTS)) {
                    for (z, &dot) in z.0[output * z.1 + first..][..DOTS].iter_mut().zip(dots) {
                        *z = dot + bias[output];
                    }
                }
            }
        }
    })
}

/// G += Z·U. The lines of Z must end in zeros.
#[inline(never)]
pub(super) fn backward<T: Real>(
    source: &Source<'_, T>,
    rows: Rows<'_>,
    Lines { outputs, coef, z }: Lines<'_, T, &mut [T]>,
    ahead: &mut Ahead,
) {
    with_simd!(source.simd, simd => {
        for first in (0..rows.len()).step_by(DOTS) {
            let group = Group::new(simd, source, rows, first);
            for at in steps(0..outputs, group.most_outputs()) {
                let line = |k: usize| &z.0[(at.start + k) * z.1 + first..][..DOTS];
                let sums = (&mut coef.0[at.start * coef.1..], coef.1);
                for_outputs!(group, at.len(), add(std::array::from_fn(line), sums, ahead));
            }
        }
    })
}

/// Four rows; the last is repeated if there are fewer.
struct Group<'a, T, S> {
    simd: S,
    rows: [&'a [T]; DOTS],
    shift: &'a [T],
    scale: &'a [T],
    len: usize,
}

impl<'a, T: Real, S: Simd> Group<'a, T, S> {
    #[inline(always)]
    fn new(simd: S, source: &'a Source<'_, T>, rows: Rows<'_>, first: usize) -> Self {
        let x = T::typed(source.x).expect("the plan saw the type");
        let (len, mut lines) = (x.ncols(), [&[][..]; DOTS]);
        assert!(x.strides()[1] == 1 && len >= Vector::<T, S>::LEN);
        for (i, line) in lines.iter_mut().enumerate() {
            // SAFETY: the index is checked, and the row that starts there is contiguous.
            *line = unsafe {
                let row = rows.get((first + i).min(rows.len() - 1));
                assert!(row < x.nrows());
                std::slice::from_raw_parts(x.as_ptr().offset(row as isize * x.strides()[0]), len)
            };
        }
        Self { simd, rows: lines, shift: &source.shift[..len], scale: &source.scale[..len], len }
    }

    /// The outputs whose sums fit in the registers.
    #[inline(always)]
    const fn most_outputs(&self) -> usize {
        if many_registers::<S>() { 4 } else { 2 }
    }

    /// The centred rows from column `at` on.
    ///
    /// # Safety
    /// A whole vector must lie between there and the end.
    #[inline(always)]
    unsafe fn centred(&self, at: usize) -> [Vector<T, S>; DOTS] {
        let mut out = [splat::<T, S>(self.simd, 0.0); DOTS];
        // SAFETY: all these slices are as long as a row.
        unsafe {
            let shift = load(self.simd, self.shift.as_ptr().add(at));
            let scale = load(self.simd, self.scale.as_ptr().add(at));
            for i in 0..DOTS {
                out[i] = (load(self.simd, self.rows[i].as_ptr().add(at)) - shift) * scale;
            }
        }
        out
    }

    /// The last vector of each row and where it starts, with zeros where it overlaps the whole vectors before it.
    #[inline(always)]
    fn tail(&self) -> (usize, [Vector<T, S>; DOTS]) {
        let (lanes, zero) = (Vector::<T, S>::LEN, splat::<T, S>(self.simd, 0.0));
        let numbers = Vector::<T, S>::from_fn(self.simd, |lane| T::from(lane as u8));
        let seen = numbers.simd_lt(T::from((lanes - self.len % lanes) as u8));
        // SAFETY: a row holds at least one vector.
        let mut out = unsafe { self.centred(self.len - lanes) };
        for i in 0..DOTS {
            out[i] = seen.select(zero, out[i]);
        }
        (self.len - lanes, out)
    }

    /// The products of the rows with each of `coef`, which are as long as a row.
    #[inline(always)]
    fn dots<const M: usize>(&self, coef: [&[T]; M], ahead: &mut Ahead) -> [T; 16] {
        let (lanes, zeros) = (Vector::<T, S>::LEN, [[splat::<T, S>(self.simd, 0.0); DOTS]; M]);
        let (mut totals, whole) = (zeros, self.len / lanes);
        macro_rules! add {
            ($sums:ident, $at:expr, $u:expr) => {
                for k in 0..M {
                    // SAFETY: the same columns of a row were just read.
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

    /// Adds the rows, times each line of `factors`, to a line of `sums`.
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
                    // SAFETY: the same columns of a row were just read, and the lines were checked above.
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
