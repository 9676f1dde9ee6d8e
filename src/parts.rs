//! Parallel sums whose order depends on the shape of the data, never on the number of threads.

use std::ops::Range;

/// Enough parts to keep 64 cores busy to the end.
const MOST_PARTS: usize = 512;

/// Consecutive ranges of `step` that cover `range`.
pub(crate) fn steps(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(step).map(move |start| start..(start + step).min(range.end))
}

/// At least one range; together they cover `0..len`, in near-equal parts of about `least` or more that start
/// on multiples of `align`.
pub(crate) fn split_evenly(len: usize, least: usize, align: usize) -> Vec<Range<usize>> {
    // A power of two, so that common thread counts finish together.
    let parts = 1 << (len / least.max(1)).clamp(1, MOST_PARTS).ilog2();
    let step = len.div_ceil(parts).max(1).next_multiple_of(align);
    (0..len.max(1)).step_by(step).map(|start| start..(start + step).min(len)).collect()
}

/// Maps the parts in parallel and merges the results along a balanced tree.
pub(crate) fn reduce_tree<R: Send>(
    parts: &[Range<usize>],
    map: &(impl Fn(Range<usize>) -> R + Sync),
    merge: &(impl Fn(&mut R, R) + Sync),
) -> R {
    if let [only] = parts {
        return map(only.clone());
    }
    let (left, right) = parts.split_at(parts.len() / 2);
    let (mut left, right) = rayon::join(|| reduce_tree(left, map, merge), || reduce_tree(right, map, merge));
    merge(&mut left, right);
    left
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_pointer_width = "64")]
    fn parts_cover_more_than_2_to_the_32_rows() {
        let len = (1 << 34) + 5;
        let parts = split_evenly(len, 1000, 64);
        assert_eq!(reduce_tree(&parts, &|part| part.len(), &|a, b| *a += b), len);
        assert!(parts.windows(2).all(|pair| pair[0].end == pair[1].start && pair[1].start % 64 == 0));
    }
}
