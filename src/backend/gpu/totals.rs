//! Sums over all rows, as `shaders/reduce.wgsl` keeps them.

use super::layout::QUAD;

/// Where `items` results of `quads` quads lie, each quad in `slots` pairs of a sum and its rounding errors.
#[derive(Clone, Copy)]
pub struct Total {
    pub offset: usize,
    pub items: usize,
    pub quads: usize,
    pub slots: usize,
}

impl Total {
    pub fn bytes(&self) -> usize {
        self.items * self.quads * self.slots * 2 * QUAD
    }

    /// That of some items.
    pub fn of(self, items: std::ops::Range<usize>) -> Self {
        Self { offset: self.offset + Self { items: items.start, ..self }.bytes(), items: items.len(), ..self }
    }
}

/// All totals of a pass, on the host.
#[derive(Clone, Copy)]
pub struct Totals<'r>(pub &'r [f32]);

impl Totals<'_> {
    /// Value `index` of an item.
    #[inline]
    pub fn get(&self, total: Total, item: usize, index: usize) -> f64 {
        self.terms(total, item, index / 4).iter().map(|quad| f64::from(quad[index % 4])).sum()
    }

    /// Writes an item's values from `start`, a multiple of 4.
    pub fn read(&self, total: Total, item: usize, start: usize, out: &mut [f64]) {
        for (out, quad) in out.chunks_mut(4).zip(start / 4..) {
            let add = |sum: [f64; 4], term: &[f32; 4]| std::array::from_fn(|i| sum[i] + f64::from(term[i]));
            let sum = self.terms(total, item, quad).iter().fold([0.0; 4], add);
            out.iter_mut().zip(sum).for_each(|(out, sum)| *out = sum);
        }
    }

    #[inline]
    fn terms(&self, total: Total, item: usize, quad: usize) -> &[[f32; 4]] {
        let start = total.offset / QUAD + (item * total.quads + quad) * total.slots * 2;
        &self.0.as_chunks().0[start..start + total.slots * 2]
    }
}
