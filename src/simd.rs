//! The instruction sets that the kernels are compiled for.

use fearless_simd::{Level, Simd, SimdFloatElement};

/// Evaluates `$body` compiled for a [`SimdLevel`]. All that it calls must be `#[inline(always)]`.
///
/// Unlike `fearless_simd::dispatch`, this builds no SSE4.2 copy, which would gain these kernels nothing.
#[cfg(target_arch = "x86_64")]
macro_rules! with_simd {
    ($level:expr, $simd:ident => $body:expr) => {
        with_simd!(@first $level.0, $simd => $body; as_avx512 as_avx2 as_sse2)
    };
    (@first $level:expr, $simd:ident => $body:expr; $($token:ident)*) => {
        $(if let Some($simd) = $level.$token() {
            fearless_simd::Simd::vectorize($simd, #[inline(always)] || $body)
        } else)* {
            unreachable!("every x86-64 processor has SSE2")
        }
    };
}

#[cfg(not(target_arch = "x86_64"))]
macro_rules! with_simd {
    ($level:expr, $simd:ident => $body:expr) => {
        fearless_simd::dispatch!($level.0, $simd => $body)
    };
}
pub(crate) use with_simd;

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct SimdLevel(pub(crate) Level);

impl SimdLevel {
    /// The widest one, or the one that `EIGENFIT_SIMD` names if the processor has it.
    pub fn best() -> Self {
        static BEST: std::sync::LazyLock<SimdLevel> = std::sync::LazyLock::new(|| {
            let (all, wanted) = (SimdLevel::available(), std::env::var("EIGENFIT_SIMD").unwrap_or_default());
            *all.iter().find(|level| level.name() == wanted).unwrap_or(&all[0])
        });
        *BEST
    }

    /// All of them, widest first.
    pub fn available() -> Vec<Self> {
        let best = Level::new();
        let mut all = vec![Self(best)];
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        all.extend(
            [best.as_avx2().map(Level::Avx2), Some(Level::baseline())].into_iter().flatten().map(Self),
        );
        all.dedup_by_key(|level| level.name());
        all
    }

    /// `avx512`, `avx2`, or `baseline` for the 128-bit vectors that every processor has.
    pub fn name(self) -> &'static str {
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        if self.0.as_avx2().is_some() {
            return if self.0.as_avx512().is_some() { "avx512" } else { "avx2" };
        }
        "baseline"
    }

    /// Values of `T` in one vector.
    pub(crate) fn lanes<T>(self) -> usize {
        with_simd!(self, simd => vector_bytes(simd)) / size_of::<T>()
    }
}

#[inline(always)]
fn vector_bytes<S: Simd>(_: S) -> usize {
    size_of::<<f32 as SimdFloatElement>::Native<S>>()
}

/// Asks for the cache line at an address, which is never read and so may be anything.
#[inline(always)]
pub(crate) fn prefetch(_address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(_address));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch cannot fault.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) _address, options(nostack, readonly, preserves_flags));
    }
}
