//! Parallel sums whose order depends on the shape of the data, never on the number of threads.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use crate::error::Result;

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

/// Maps `0..count` in parallel and adds the results to `total` in order, up to the first error.
///
/// At most `window` of them are in progress or waiting. Each one that is added lets another start, and no thread blocks.
pub(crate) fn fold_in_order<R: Send, T: Send>(
    (count, window): (usize, usize),
    total: T,
    map: &(dyn Fn(usize) -> Result<R> + Sync),
    add: &(dyn Fn(T, R) -> Result<T> + Sync),
) -> Result<T> {
    let queue = Mutex::new(Queue { waiting: BTreeMap::new(), next: 0, total: Some(Ok(total)) });
    let fold = Fold { count, window, map, add, queue };
    rayon::scope_fifo(|scope| (0..window).for_each(|part| fold.start(scope, part)));
    let queue = fold.queue.into_inner().unwrap_or_else(PoisonError::into_inner);
    queue.total.expect("every task has put it back")
}

struct Fold<'a, R, T> {
    count: usize,
    window: usize,
    map: &'a (dyn Fn(usize) -> Result<R> + Sync),
    add: &'a (dyn Fn(T, R) -> Result<T> + Sync),
    queue: Mutex<Queue<R, T>>,
}

struct Queue<R, T> {
    waiting: BTreeMap<usize, Result<R>>,
    next: usize,
    /// `None` while a task adds to it. That may use rayon, so it happens outside the lock.
    total: Option<Result<T>>,
}

impl<R: Send, T: Send> Fold<'_, R, T> {
    fn start<'s>(&'s self, scope: &rayon::ScopeFifo<'s>, part: usize) {
        if part >= self.count {
            return;
        }
        scope.spawn_fifo(move |scope| {
            let (result, lock) =
                ((self.map)(part), || self.queue.lock().unwrap_or_else(PoisonError::into_inner));
            let mut queue = lock();
            queue.waiting.insert(part, result);
            while let (Some(Ok(_)), next) = (&queue.total, queue.next)
                && let Some(result) = queue.waiting.remove(&next)
                && let Some(Ok(total)) = queue.total.take()
            {
                drop(queue);
                let total = result.and_then(|result| (self.add)(total, result));
                if total.is_ok() {
                    self.start(scope, next + self.window);
                }
                queue = lock();
                (queue.total, queue.next) = (Some(total), next + 1);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::Error;

    #[test]
    fn a_fold_keeps_its_order_and_its_window_and_ends_at_the_first_error() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(7).build().unwrap();
        for (window, failing) in [(1, 999), (5, 999), (300, 999), (5, 40)] {
            let added = AtomicUsize::new(0);
            let map = |part: usize| {
                assert!(part < added.load(SeqCst) + window);
                std::thread::sleep(std::time::Duration::from_micros(part as u64 % 3 * 100));
                if part < failing { Ok(part) } else { Err(Error::Overflow { column: part }) }
            };
            let add = |all: Vec<usize>, part| {
                added.fetch_add(1, SeqCst);
                Ok([all, vec![part]].concat())
            };
            match pool.install(|| fold_in_order((200, window), Vec::new(), &map, &add)) {
                Ok(all) => assert_eq!((all, failing), (Vec::from_iter(0..200), 999)),
                Err(error) => std::assert_matches!(error, Error::Overflow { column: 40 }),
            }
        }
    }

    #[test]
    #[cfg(target_pointer_width = "64")]
    fn parts_cover_more_than_2_to_the_32_rows() {
        let len = (1 << 34) + 5;
        let parts = split_evenly(len, 1000, 64);
        assert_eq!(reduce_tree(&parts, &|part| part.len(), &|a, b| *a += b), len);
        assert!(parts.windows(2).all(|pair| pair[0].end == pair[1].start && pair[1].start % 64 == 0));
    }
}
