//! Rows rounded to 16-bit integers, whose products cost half as much as `f32` ones.
//!
//! Each column of a slab is scaled to a norm that an `i16` holds, so no sum of products can leave an `i32`, and the
//! sums are exact. The result is the true scatter of rows that have each moved by about 3e-4 of their columns' root
//! mean squares. Two rows share a lane, which is passed around as the bits of an `f32`.

use fearless_simd::Simd;

use super::strips::STRIP;
use super::vector::Vector;
use crate::real::Real;
use crate::simd::{SimdLevel, with_simd};

/// Whether the processor multiplies pairs.
pub(super) const AVAILABLE: bool = cfg!(target_arch = "x86_64");

/// Rounding adds at most half the root of the number of rows to this.
const NORM: f64 = 32_000.0;

/// Adding this leaves the nearest integer in the low bits of an `f32`.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// What the integers of a strip stand for.
#[derive(Clone, Copy)]
pub(super) struct Rounded {
    /// The value of 1 in each column.
    pub units: [f64; STRIP],
    /// The sum of each rounded column, times the roots.
    pub sums: [f64; STRIP],
}

/// Rounds the strip whose lines are `line(i)`, one for each of `roots`, into half as many lines.
#[inline(never)]
pub(super) fn round<'a, T: Real>(
    level: SimdLevel,
    line: impl Fn(usize) -> &'a [T; STRIP],
    roots: &[T],
    out: &mut [f32],
) -> Rounded {
    with_simd!(level, _simd => {
        // Starting above zero makes up for squares that underflow.
        let mut squares = [T::of(T::PRECISION.pick(1e-34, 1e-300)); STRIP];
        for i in 0..roots.len() {
            for (square, &u) in squares.iter_mut().zip(line(i)) {
                *square += u * u;
            }
        }
        let units = squares.map(|square| square.f64().sqrt() / NORM);
        let (factors, mut sums) = (units.map(|unit| T::of(1.0 / unit)), [T::default(); STRIP]);
        for (pair, (roots, out)) in roots.chunks(2).zip(out.as_chunks_mut::<STRIP>().0).enumerate() {
            let (low, high) = (line(2 * pair), line(2 * pair + roots.len() - 1));
            let (first, second) = (roots[0], roots.get(1).copied().unwrap_or_default());
            let kept = if roots.len() == 2 { u32::MAX } else { 0 };
            for j in 0..STRIP {
                let a = (low[j] * factors[j]).f64() as f32 + ROUNDER;
                let b = (high[j] * factors[j]).f64() as f32 + ROUNDER;
                out[j] = f32::from_bits((a.to_bits() & 0xffff) | ((b.to_bits() << 16) & kept));
                sums[j] += first * T::of((a - ROUNDER).into()) + second * T::of((b - ROUNDER).into());
            }
        }
        Rounded { units, sums: std::array::from_fn(|j| sums[j].f64() * units[j]) }
    })
}

/// `sums` plus the two products in each lane of `a` and `b`, as `i32`.
#[inline(always)]
pub(super) fn multiply_add<T: Real, S: Simd>(
    _a: Vector<T, S>,
    _b: Vector<T, S>,
    _sums: Vector<T, S>,
) -> Vector<T, S> {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the vectors prove the instruction set, and each arm copies between types of one size.
    unsafe {
        use std::arch::x86_64::*;
        use std::mem::transmute_copy as cast;
        match size_of::<Vector<T, S>>() {
            64 => cast(&_mm512_dpwssd_epi32(cast(&_sums), cast(&_a), cast(&_b))),
            32 => cast(&_mm256_add_epi32(cast(&_sums), _mm256_madd_epi16(cast(&_a), cast(&_b)))),
            _ => cast(&_mm_add_epi32(cast(&_sums), _mm_madd_epi16(cast(&_a), cast(&_b)))),
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    unreachable!("pairs are not available")
}
