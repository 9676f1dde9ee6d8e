//! Prefetching of the next block of rows, spread evenly over the arithmetic on this one.
//!
//! A core can wait for only a few cache lines at once, so a burst of prefetches stalls it. Each kernel loop instead
//! asks for one address per turn, and the addresses advance at the rate that would have covered the last block.

use super::vector::LINE;

/// Fractional bits of a rate.
const FRACTION: u32 = 10;

/// An address that moves on by a fixed step. It is never read, so it may point anywhere.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    at: *const u8,
    step: usize,
}

impl Cursor {
    #[inline(always)]
    pub fn new<T>(at: *const T, step: usize) -> Self {
        Self { at: at.cast(), step }
    }

    #[inline(always)]
    pub fn fetch(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch cannot fault.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(self.at.cast());
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a prefetch cannot fault.
        unsafe {
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) self.at, options(nostack, readonly, preserves_flags));
        }
        self.at = self.at.wrapping_add(self.step);
    }
}

/// The memory that will be needed next.
pub(super) struct Ahead {
    at: usize,
    end: usize,
    /// Bytes per cycle of arithmetic.
    rate: usize,
    /// Cycles since the last aim.
    cycles: usize,
}

impl Ahead {
    pub fn idle() -> Self {
        // Prefetching an unmapped address walks the page table every time.
        static MAPPED: u8 = 0;
        let at = (&raw const MAPPED).addr();
        Self { at, end: at, rate: 0, cycles: 0 }
    }

    pub fn aim<T>(&mut self, start: *const T, bytes: usize) {
        let rate = (bytes << FRACTION).checked_div(self.cycles).unwrap_or(0);
        *self = Self { at: start.addr(), end: start.addr().wrapping_add(bytes), rate, cycles: 0 };
    }

    /// The cursor for a loop of `turns` that each take about `cycles`.
    #[inline(always)]
    pub fn pace(&mut self, turns: usize, cycles: usize) -> Cursor {
        let step =
            if self.at < self.end { (self.rate * cycles).div_ceil(1 << FRACTION).min(LINE) } else { 0 };
        let cursor = Cursor::new(std::ptr::without_provenance::<u8>(self.at), step);
        self.at = self.at.wrapping_add(step * turns);
        self.cycles += turns * cycles;
        cursor
    }
}
