//! The shuffle of NumPy's `RandomState`: Fisher–Yates from the end, on MT19937 with masked rejection.

use rand_mt::Mt;

/// Swaps drawn ahead, so that their cache misses overlap instead of waiting on the rejection branch.
const AHEAD: usize = 256;

pub(super) struct Random(Mt);

impl Random {
    pub fn new(seed: u32) -> Self {
        Self(Mt::new(seed))
    }

    /// Uniform on 0..=`top`, which is positive.
    fn up_to(&mut self, top: u64) -> usize {
        let mask = u64::MAX >> top.leading_zeros();
        loop {
            let bits = if top > u32::MAX.into() { self.0.next_u64() } else { self.0.next_u32().into() };
            if bits & mask <= top {
                return (bits & mask) as usize;
            }
        }
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        let (mut end, mut partners) = (items.len(), [0; AHEAD]);
        while end > 1 {
            let places = (end.saturating_sub(AHEAD).max(1)..end).rev();
            partners.iter_mut().zip(places.clone()).for_each(|(partner, i)| *partner = self.up_to(i as u64));
            end -= places.len();
            places.zip(&partners).for_each(|(i, &partner)| items.swap(i, partner));
        }
    }

    pub fn permutation(&mut self, len: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..len).collect();
        self.shuffle(&mut order);
        order
    }
}
