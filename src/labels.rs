//! Class labels of any ordered type, and their numbers.

use std::cmp::Ordering;
use std::fmt::{self, Debug};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// A class label: an integer, a string, a `bool` or any other ordered type.
pub trait Label: Ord + Clone + Debug + Send + Sync {}

impl<L: Ord + Clone + Debug + Send + Sync> Label for L {}

/// A label whose type only a file knows. Labels of one kind have their natural order.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum AnyLabel {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

impl Ord for AnyLabel {
    fn cmp(&self, other: &Self) -> Ordering {
        let kind = |label: &Self| match label {
            Self::Bool(_) => 0,
            Self::Integer(_) => 1,
            Self::Float(_) => 2,
            Self::Text(_) => 3,
        };
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Integer(a), Self::Integer(b)) => a.cmp(b),
            // Adding 0 makes −0 and 0 one class.
            (Self::Float(a), Self::Float(b)) => (a + 0.0).total_cmp(&(b + 0.0)),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            _ => kind(self).cmp(&kind(other)),
        }
    }
}

impl PartialOrd for AnyLabel {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for AnyLabel {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for AnyLabel {}

impl fmt::Display for AnyLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => f.pad(if *value { "True" } else { "False" }),
            Self::Integer(value) => f.pad(&value.to_string()),
            Self::Float(value) => f.pad(&value.to_string()),
            Self::Text(value) => f.pad(value),
        }
    }
}

impl Debug for AnyLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Text(text) = self { text.fmt(f) } else { write!(f, "{self}") }
    }
}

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
