//! Prefetching of the next panel's part of X, spread evenly over the arithmetic on this one.
//!
//! A core can wait for only a few cache lines at once, so a burst of prefetches stalls it. Each kernel loop instead
//! asks for one address per turn, and the addresses advance at the rate that would have covered the last panel.

use super::vector::LINE;
use crate::simd::prefetch;

/// Fractional bits of a rate.
const FRACTION: u32 = 10;

/// A position in evenly spaced runs of memory, which a loop keeps in registers.
pub(super) struct Cursor<'a> {
    at: usize,
    step: usize,
    ahead: &'a mut Ahead,
}

impl Cursor<'_> {
    #[inline(always)]
    pub fn fetch(&mut self) {
        prefetch(self.at);
        self.at = self.at.wrapping_add(self.step);
        if self.at >= self.ahead.run_end {
            std::hint::cold_path();
            self.at = self.at.wrapping_add(self.ahead.gap);
            self.ahead.run_end = self.ahead.run_end.wrapping_add(self.ahead.stride);
        }
    }

    /// Keeps the position for the next loop.
    #[inline(always)]
    pub fn finish(self) {
        self.ahead.at = self.at;
    }
}

/// The memory that will be needed next.
pub(super) struct Ahead {
    at: usize,
    run_end: usize,
    /// From the end of a run, and from its start, to the start of the next.
    gap: usize,
    stride: usize,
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
        Self { at, run_end: usize::MAX, gap: 0, stride: 0, end: at, rate: 0, cycles: 0 }
    }

    /// Aims at `runs` runs of `len` bytes, `stride` bytes apart.
    pub fn aim(&mut self, at: usize, runs: usize, len: usize, stride: usize) {
        // A run that starts inside a line ends inside one more.
        let (len, end) = (len + LINE, at + (runs - 1) * stride + len);
        let (run_end, bytes) = if len < stride { (at + len, runs * len) } else { (usize::MAX, end - at) };
        let rate = (bytes << FRACTION).checked_div(self.cycles).unwrap_or(0);
        *self = Self { at, run_end, gap: stride.saturating_sub(len), stride, end, rate, cycles: 0 };
    }

    /// The cursor for a loop of `turns` that each take about `cycles`.
    #[inline(always)]
    pub fn pace(&mut self, turns: usize, cycles: usize) -> Cursor<'_> {
        let step =
            if self.at < self.end { (self.rate * cycles).div_ceil(1 << FRACTION).min(LINE) } else { 0 };
        self.cycles += turns * cycles;
        Cursor { at: self.at, step, ahead: self }
    }
}
