//! Class labels of any ordered type, and their numbers.

use std::fmt::Debug;

use rayon::prelude::*;

/// A class label: an integer, a string, a `bool` or any other ordered type.
pub trait Label: Ord + Clone + Debug + Send + Sync {}

impl<L: Ord + Clone + Debug + Send + Sync> Label for L {}

const PART: usize = 1 << 15;

/// The index of `label` in `classes`, if it is there. Free of branches, which labels in random order would miss.
#[inline]
fn position<L: Ord>(classes: &[&L], label: &L) -> Option<usize> {
    let at = match classes {
        [_, second] => usize::from(*second <= label),
        _ => classes.partition_point(|class| *class < label),
    };
    classes.get(at).is_some_and(|class| *class == label).then_some(at)
}

/// The distinct labels in order, and each row's index among them.
pub(crate) fn encode<L: Label>(labels: &[L]) -> (Vec<L>, Vec<u32>) {
    let mut codes = vec![0; labels.len()];
    let mut classes: Vec<&L> = labels.iter().step_by(labels.len() / 1024 + 1).collect();
    // The first round almost always knows every class; the second knows those that the first met.
    loop {
        classes.sort_unstable();
        classes.dedup();
        let parts = labels.par_chunks(PART).zip(codes.par_chunks_mut(PART));
        let unknown = parts.flat_map_iter(|(labels, codes)| {
            let mut unknown = std::collections::BTreeSet::new();
            for (label, code) in labels.iter().zip(codes) {
                match position(&classes, label) {
                    Some(at) => *code = at as u32,
                    None => _ = unknown.insert(label),
                }
            }
            unknown
        });
        let unknown: Vec<&L> = unknown.collect();
        if unknown.is_empty() {
            return (classes.into_iter().cloned().collect(), codes);
        }
        classes.extend(unknown);
    }
}
