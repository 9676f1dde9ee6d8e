//! Vectors of either element type: loads, stores, aligned scratch space, exp and log1p.

use std::f64::consts::{LN_2, LOG2_E};
use std::ops::{Deref, DerefMut};

use fearless_simd::prelude::*;
use fearless_simd::{Simd, SimdFloatElement};

use crate::real::{Real, prefer_huge_pages};

/// The widest vector of `T` that the instruction set `S` has.
pub(super) type Vector<T, S> = <T as SimdFloatElement>::Native<S>;

/// Bytes in a cache line, which is also the widest vector.
pub(super) const LINE: usize = 64;

/// The most lanes that any vector has.
pub(super) const MOST_LANES: usize = 16;

/// A distance between lines of `len` values: an odd number of cache lines, so that they use every cache set.
pub(super) fn stride_for<T>(len: usize) -> usize {
    let per_line = LINE / size_of::<T>();
    (len.div_ceil(per_line) | 1) * per_line
}

/// Zeroed values that start on a cache line.
pub(super) struct Buffer<T> {
    values: Vec<T>,
    start: usize,
}

impl<T: Real> Buffer<T> {
    pub fn new(len: usize) -> Self {
        let mut values = vec![T::default(); if len == 0 { 0 } else { len + LINE / size_of::<T>() }];
        prefer_huge_pages(&mut values);
        let start = values.as_ptr().align_offset(LINE).min(values.len() - len);
        values.truncate(start + len);
        Self { values, start }
    }

    /// The values, then zeros up to a whole vector.
    pub fn padded(values: impl ExactSizeIterator<Item = f64>) -> Self {
        let mut buffer = Self::new(values.len().next_multiple_of(MOST_LANES));
        buffer.iter_mut().zip(values).for_each(|(out, value)| *out = T::of(value));
        buffer
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.values[self.start..]
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.values[self.start..]
    }
}

/// Finishes short sums in `f64`, and clears them for the next rows.
pub(super) fn flush<T: Real>(short: &mut [T], totals: &mut [f64]) {
    totals.iter_mut().zip(short).for_each(|(total, short)| *total += std::mem::take(short).f64());
}

/// A class number that was held as `T`. Unlike a cast, which must saturate, this is one addition.
#[inline(always)]
pub(super) fn whole<T: Real>(value: T) -> usize {
    (value.f64() + (1u64 << 52) as f64).to_bits() as u32 as usize
}

#[repr(C, packed)]
struct Unaligned<V>(V);

/// # Safety
/// A whole vector must be readable at `from`.
#[inline(always)]
pub(super) unsafe fn load<T: Real, S: Simd>(_: S, from: *const T) -> Vector<T, S> {
    const { assert!(size_of::<Vector<T, S>>() == Vector::<T, S>::LEN * size_of::<T>()) };
    // SAFETY: a vector is its lanes and a token of no size, and the caller holds such a token.
    unsafe { (*from.cast::<Unaligned<Vector<T, S>>>()).0 }
}

/// # Safety
/// A whole vector must be writable at `to`.
#[inline(always)]
pub(super) unsafe fn store<T: Real, S: Simd>(to: *mut T, value: Vector<T, S>) {
    // SAFETY: as for `load`.
    unsafe { *to.cast::<Unaligned<Vector<T, S>>>() = Unaligned(value) }
}

#[inline(always)]
pub(super) fn get<T: Real, S: Simd>(simd: S, values: &[T], at: usize) -> Vector<T, S> {
    // SAFETY: the slice is one vector long.
    unsafe { load(simd, values[at..][..Vector::<T, S>::LEN].as_ptr()) }
}

#[inline(always)]
pub(super) fn put<T: Real, S: Simd>(_: S, values: &mut [T], at: usize, value: Vector<T, S>) {
    // SAFETY: the slice is one vector long.
    unsafe { store::<T, S>(values[at..][..Vector::<T, S>::LEN].as_mut_ptr(), value) }
}

#[inline(always)]
pub(super) fn add_at<T: Real, S: Simd>(simd: S, values: &mut [T], at: usize, value: Vector<T, S>) {
    put(simd, values, at, get(simd, values, at) + value);
}

#[inline(always)]
pub(super) fn splat<T: Real, S: Simd>(simd: S, value: f64) -> Vector<T, S> {
    Vector::<T, S>::splat(simd, T::of(value))
}

/// The stored bits of the significand, and the bias of the exponent.
#[inline(always)]
fn float_format<T: Real>() -> (u32, f64) {
    T::PRECISION.pick((23, 127.0), (52, 1023.0))
}

/// Horner's rule; the constant term comes first.
#[inline(always)]
fn polynomial<T: Real, S: Simd>(simd: S, x: Vector<T, S>, terms: &[f64]) -> Vector<T, S> {
    let mut at = terms.len() - 1;
    let mut sum = splat::<T, S>(simd, terms[at]);
    while at > 0 {
        at -= 1;
        sum = sum.mul_add(x, splat::<T, S>(simd, terms[at]));
    }
    sum
}

/// 1/k! and 2/(2k + 1): the series of exp and of 2·atanh.
const SERIES: ([f64; 16], [f64; 16]) = {
    let (mut exp, mut atanh, mut k) = ([1.0; 16], [2.0; 16], 1);
    while k < 16 {
        (exp[k], atanh[k]) = (exp[k - 1] / k as f64, 2.0 / (2 * k + 1) as f64);
        k += 1;
    }
    (exp, atanh)
};

/// eˣ for x ≤ 0, and 0 below `floor`, which must leave eˣ a normal number.
#[inline(always)]
pub(super) fn exp<T: Real, S: Simd>(simd: S, x: Vector<T, S>, floor: f64) -> Vector<T, S> {
    // ln 2 in two parts; the first is short enough that its multiples are exact.
    let (high, low) =
        T::PRECISION.pick((0.693359375, LN_2 - 0.693359375), (0.6931471803691238, 1.9082149292705877e-10));
    let (bits, bias) = float_format::<T>();
    // Adding this rounds to an integer and leaves the biased exponent in the lowest bits.
    let rounder = splat::<T, S>(simd, 1.5 * (1u64 << bits) as f64 + bias);
    let clamped = x.max(splat::<T, S>(simd, floor));
    let biased = clamped.mul_add(splat::<T, S>(simd, LOG2_E), rounder);
    let power = biased - rounder;
    let rest = power.mul_add(splat::<T, S>(simd, -low), power.mul_add(splat::<T, S>(simd, -high), clamped));
    let series = polynomial::<T, S>(simd, rest, &SERIES.0[..T::PRECISION.pick(8, 14)]);
    let value = series * Vector::<T, S>::from_bits(biased.to_bits() << bits);
    x.simd_lt(splat::<T, S>(simd, floor)).select(splat::<T, S>(simd, 0.0), value)
}

/// log((1 + s)/(1 − s)) for 0 ≤ s ≤ 1/3.
#[inline(always)]
fn twice_atanh<T: Real, S: Simd>(simd: S, s: Vector<T, S>) -> Vector<T, S> {
    // The square of a tiny s would be subnormal, which is slow and changes nothing.
    let bounded = s.max(splat::<T, S>(simd, 1e-12));
    s * polynomial::<T, S>(simd, bounded * bounded, &SERIES.1[..T::PRECISION.pick(7, 16)])
}

/// log(1 + x) for 0 ≤ x ≤ 1, with relative accuracy.
#[inline(always)]
pub(super) fn log1p_unit<T: Real, S: Simd>(simd: S, x: Vector<T, S>) -> Vector<T, S> {
    twice_atanh::<T, S>(simd, x / (x + T::of(2.0)))
}

/// log(1 + x) for x ≥ 0, with relative accuracy.
#[inline(always)]
pub(super) fn log1p<T: Real, S: Simd>(simd: S, x: Vector<T, S>) -> Vector<T, S> {
    let ((bits, bias), one) = (float_format::<T>(), splat::<T, S>(simd, 1.0));
    let exponent = (x + one).to_bits() >> bits;
    let power = Vector::<T, S>::from_bits(exponent << bits);
    let integers = splat::<T, S>(simd, (1u64 << bits) as f64);
    let halvings = Vector::<T, S>::from_bits(exponent | integers.to_bits()) - (integers + T::of(bias));
    let rest = twice_atanh::<T, S>(simd, (x + (one - power)) / (x + (one + power)));
    halvings.mul_add(splat::<T, S>(simd, LN_2), rest)
}
