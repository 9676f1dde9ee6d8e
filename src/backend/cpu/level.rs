//! The instruction sets that the kernels are compiled for.

use fearless_simd::Level;

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct SimdLevel(pub(super) Level);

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
}
