//! The types of values, and dense matrices of them.

use half::{bf16, f16};
use ndarray::{Array2, ArrayView2};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::view::{Values, View};

/// The arithmetic that a pass runs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Precision {
    /// `f32` products, with sums finished in `f64`.
    Single,
    /// `f64` throughout.
    Double,
}

impl Precision {
    /// The spacing of numbers just above 1.
    pub fn epsilon(self) -> f64 {
        self.pick(f32::EPSILON.into(), f64::EPSILON)
    }

    pub(crate) fn pick<T>(self, single: T, double: T) -> T {
        if self == Self::Single { single } else { double }
    }
}

/// A type that a dense X can be read from in place: `f64`, `f32`, `f16`, `bf16`, `u8` or `i8`.
pub trait Number: Copy + Send + Sync + 'static {
    /// The type of its transforms and probabilities: `f32`, unless it is `f64`.
    type Real: Real;
    /// The same value as `f64`.
    fn f64(self) -> f64;
    /// Erases the element type of a view.
    fn view(x: ArrayView2<'_, Self>) -> View<'_>;
}

macro_rules! number {
    ($($t:ty: $real:ty, $variant:ident, $widen:expr;)*) => {$(
        impl Number for $t {
            type Real = $real;
            #[inline(always)]
            fn f64(self) -> f64 {
                <$real>::into($widen(self))
            }
            fn view(x: ArrayView2<'_, Self>) -> View<'_> {
                View::$variant(x)
            }
        }
    )*};
}
number! {
    f64: f64, F64, f64::from;
    f32: f32, F32, f32::from;
    f16: f32, F16, widen_half;
    bf16: f32, Bf16, |value: bf16| f32::from_bits(u32::from(value.to_bits()) << 16);
    u8: f32, U8, f32::from;
    i8: f32, I8, f32::from;
}

/// Unlike `f16::to_f32`, which asks the processor for its features at each value, this vectorises.
#[inline(always)]
fn widen_half(value: f16) -> f32 {
    let (sign, size) = (u32::from(value.to_bits() & 0x8000) << 16, i32::from(value.to_bits() & 0x7fff));
    let subnormal = (size as f32 * 2f32.powi(-24)).to_bits();
    let bias = if size >= 0x7c00 { 255 - 31 } else { 127 - 15 };
    f32::from_bits(sign | if size < 0x400 { subnormal } else { ((size << 13) + (bias << 23)) as u32 })
}

/// `f32` or `f64`: the types that passes compute in.
pub trait Real: Number<Real = Self> + fearless_simd::SimdFloatElement + bytemuck::Pod {
    /// Which of the two this is.
    const PRECISION: Precision;
    /// The nearest value of this type.
    fn of(value: f64) -> Self;
    /// Recovers a view, if it is dense and holds this type.
    fn typed(x: View<'_>) -> Option<ArrayView2<'_, Self>>;
    /// Erases the element type of a matrix.
    fn wrap(x: Array2<Self>) -> Values;
    /// Recovers a dense matrix, converting it if it is of another type or sparse.
    fn unwrap(x: Values) -> Array2<Self>;
}

macro_rules! real {
    ($t:ty, $precision:ident, $variant:ident) => {
        impl Real for $t {
            const PRECISION: Precision = Precision::$precision;
            #[inline(always)]
            fn of(value: f64) -> Self {
                value as $t
            }
            fn typed(x: View<'_>) -> Option<ArrayView2<'_, Self>> {
                if let View::$variant(x) = x { Some(x) } else { None }
            }
            fn wrap(x: Array2<Self>) -> Values {
                Values::$variant(x)
            }
            fn unwrap(x: Values) -> Array2<Self> {
                if let Values::$variant(x) = x {
                    return x;
                }
                let ((rows, columns), mut out) = (x.view().dim(), Array2::zeros(x.view().dim()));
                (0..rows).for_each(|row| {
                    x.view().copy_row(row, &mut flat_mut(&mut out)[row * columns..][..columns])
                });
                out
            }
        }
    };
}
real!(f32, Single, F32);
real!(f64, Double, F64);

/// Without a branch, so that it vectorises.
pub(crate) fn all_finite<T: Number, D: ndarray::Dimension>(values: ndarray::ArrayView<'_, T, D>) -> bool {
    values.fold(true, |all, value| all & value.f64().is_finite())
}

/// A row-major matrix of zeros, or an error where `Array2::zeros` would abort.
pub(crate) fn zeros<T: Real>(rows: usize, columns: usize) -> Result<Array2<T>> {
    let len = rows.saturating_mul(columns);
    let bytes = len.saturating_mul(size_of::<T>());
    expect_room(bytes as f64)?;
    let mut data =
        bytemuck::allocation::try_zeroed_vec::<T>(len).map_err(|()| Error::OutOfMemory { bytes })?;
    prefer_huge_pages(&mut data);
    Array2::from_shape_vec((rows, columns), data).map_err(|_| Error::OutOfMemory { bytes })
}

/// Whether any value is NaN or as large as `limit`. It reads in the order of memory.
#[cfg(feature = "gpu")]
pub(crate) fn any_beyond<T: Real>(x: ArrayView2<'_, T>, limit: f64) -> bool {
    // Magnitudes order as their bits do, so one that reaches the limit carries into the sign. That vectorises.
    macro_rules! carries {
        ($run:expr, $bits:ty, $limit:expr) => {{
            let (magnitude, run) = (<$bits>::MAX >> 1, bytemuck::cast_slice::<T, $bits>($run));
            let room = magnitude - $limit.to_bits() + 1;
            run.iter().fold(0, |any, bits| any | (bits & magnitude).wrapping_add(room)) > magnitude
        }};
    }
    let reaches = |run: &[T]| match T::PRECISION {
        Precision::Single => carries!(run, u32, limit as f32),
        Precision::Double => carries!(run, u64, limit),
    };
    let x = if x.strides()[0] == 1 { x.reversed_axes() } else { x };
    x.rows().into_iter().any(|run| run.as_slice().map_or_else(|| reaches(&run.to_vec()), reaches))
}

/// Fails unless this many more bytes can be allocated.
///
/// A failed allocation aborts the process, and most are made in libraries. So each step whose memory grows with the
/// input first asks here for what it will take at its peak.
pub(crate) fn expect_room(bytes: f64) -> Result<()> {
    /// Steps below this size are not worth the system call. The slack left by larger ones covers them.
    const SMALL: f64 = (1 << 20) as f64;
    const SLACK: f64 = (16 << 20) as f64;
    if bytes < SMALL {
        return Ok(());
    }
    let mut room = Vec::<u8>::new();
    let reserved = room.try_reserve_exact((bytes + SLACK) as usize);
    std::hint::black_box(&mut room);
    reserved.map_err(|_| Error::OutOfMemory { bytes: bytes as usize })
}

/// Faulting a large result in 4 KiB pages costs more than computing it.
pub(crate) fn prefer_huge_pages<T>(_data: &mut [T]) {
    #[cfg(target_os = "linux")]
    if size_of_val(_data) >= 4 << 20 {
        let start = _data.as_mut_ptr().cast::<u8>();
        let skip = start.align_offset(1 << 16);
        // SAFETY: the range lies inside the slice, and this advice changes no contents.
        unsafe { libc::madvise(start.add(skip).cast(), size_of_val(_data) - skip, libc::MADV_HUGEPAGE) };
    }
}

pub(crate) fn flat_mut<T>(x: &mut Array2<T>) -> &mut [T] {
    x.as_slice_mut().expect("matrices made here are row-major")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_widens_exactly() {
        for bits in 0..=u16::MAX {
            let (half, brain) = (f16::from_bits(bits), bf16::from_bits(bits));
            for (found, expected) in [(half.f64(), half.to_f64()), (brain.f64(), brain.to_f64())] {
                assert!(
                    found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan()),
                    "{bits:x}"
                );
            }
        }
    }
}
