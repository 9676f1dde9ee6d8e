//! Sums of slices on the host, with the same bits on every instruction set.

use crate::real::Real;
use crate::simd::{SimdLevel, with_simd};

/// Partial sums of a product: enough to fill two of the widest vectors.
const LANES: usize = 32;

/// Shorter slices do not repay the choice of an instruction set.
const LONG: usize = 128;

/// Adds `factor` times `part` to `total`.
#[inline]
pub(crate) fn add_scaled<T: Real>(total: &mut [T], factor: T, part: &[T]) {
    #[inline(always)]
    fn add<T: Real>(total: &mut [T], factor: T, part: &[T]) {
        for (total, &part) in total.iter_mut().zip(part) {
            *total += factor * part;
        }
    }
    if part.len() < LONG {
        add(total, factor, part)
    } else {
        with_simd!(SimdLevel::best(), _simd => add(total, factor, part))
    }
}

/// The product of two slices of one length.
#[inline]
pub(crate) fn dot<T: Real>(a: &[T], b: &[T]) -> T {
    #[inline(always)]
    fn sum<T: Real, const N: usize>(a: &[T], b: &[T]) -> T {
        let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<N>(), b.as_chunks::<N>());
        let mut lanes = [T::default(); N];
        for (a, b) in a.iter().zip(b) {
            for i in 0..N {
                lanes[i] += a[i] * b[i];
            }
        }
        for half in (0..N.ilog2()).rev().map(|power| 1 << power) {
            for i in 0..half {
                let upper = lanes[i + half];
                lanes[i] += upper;
            }
        }
        a_rest.iter().zip(b_rest).fold(lanes[0], |sum, (&a, &b)| sum + a * b)
    }
    debug_assert_eq!(a.len(), b.len());
    if a.len() < LONG {
        sum::<T, 4>(a, b)
    } else {
        with_simd!(SimdLevel::best(), _simd => sum::<T, LANES>(a, b))
    }
}

/// a − b, as far as the shorter goes.
pub(crate) fn difference(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a - b).collect()
}
