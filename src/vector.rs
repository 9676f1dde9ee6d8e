//! Sums of slices on the host, with the same bits on every instruction set and at any thread count.

use rayon::prelude::*;

use crate::real::Real;
use crate::simd::{SimdLevel, with_simd};

/// Partial sums of a product: enough to fill two of the widest vectors.
const LANES: usize = 32;

/// Shorter slices do not repay the choice of an instruction set.
const LONG: usize = 128;

/// Values in one thread's share of a long slice.
const SHARE: usize = 1 << 15;

/// Whether this many values repay waking the threads of the pool that the caller is on.
fn is_shared(values: usize) -> bool {
    values > 2 * SHARE && rayon::current_thread_index().is_some()
}

/// Gives `work` each run of `len` values, with its number.
#[inline]
pub(crate) fn for_each_run<T: Send>(values: &mut [T], len: usize, work: impl Fn(usize, &mut [T]) + Sync) {
    if is_shared(values.len()) {
        values
            .par_chunks_mut(len)
            .enumerate()
            .with_min_len(SHARE.div_ceil(len))
            .for_each(|(i, run)| work(i, run))
    } else {
        values.chunks_mut(len).enumerate().for_each(|(i, run)| work(i, run))
    }
}

/// The results for `count` runs of `len` values.
#[inline]
pub(crate) fn map_runs<R: Send>(count: usize, len: usize, of: impl Fn(usize) -> R + Sync) -> Vec<R> {
    if is_shared(count * len) {
        (0..count).into_par_iter().with_min_len(SHARE.div_ceil(len)).map(&of).collect()
    } else {
        (0..count).map(of).collect()
    }
}

/// The same, merged in order.
#[inline]
pub(crate) fn fold_runs<R: Send>(
    count: usize,
    len: usize,
    of: impl Fn(usize) -> R + Sync,
    merge: impl Fn(R, R) -> R,
) -> R {
    let merged = match is_shared(count * len) {
        true => map_runs(count, len, of).into_iter().reduce(merge),
        false => (0..count).map(of).reduce(merge),
    };
    merged.expect("there is a run")
}

/// `map` of each pair of values, as far as the shorter slice goes.
#[inline]
pub(crate) fn zip_map(a: &[f64], b: &[f64], map: impl Fn(f64, f64) -> f64 + Sync) -> Vec<f64> {
    if is_shared(a.len()) {
        a.par_iter().zip(b).with_min_len(SHARE).map(|(&a, &b)| map(a, b)).collect()
    } else {
        a.iter().zip(b).map(|(&a, &b)| map(a, b)).collect()
    }
}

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
        let len = total.len().min(part.len());
        for_each_run(
            &mut total[..len],
            SHARE,
            |i, total| with_simd!(SimdLevel::best(), _simd => add(total, factor, &part[i * SHARE..])),
        )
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
        let of = |i: usize| {
            let run = i * SHARE..a.len().min((i + 1) * SHARE);
            with_simd!(SimdLevel::best(), _simd => sum::<T, LANES>(&a[run.clone()], &b[run]))
        };
        fold_runs(a.len().div_ceil(SHARE), SHARE, of, |a, b| a + b)
    }
}

/// a − b, as far as the shorter goes.
pub(crate) fn difference(a: &[f64], b: &[f64]) -> Vec<f64> {
    zip_map(a, b, |a, b| a - b)
}
