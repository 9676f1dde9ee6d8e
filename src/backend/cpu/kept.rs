//! The rows that a weighting keeps. Dropped rows are never read, so their values cannot matter.

use std::ops::Range;

use crate::backend::{RowData, Weighting};
use crate::real::Real;

/// Rows in rising order.
#[derive(Clone, Copy)]
pub(super) enum Rows<'a> {
    Run { start: usize, len: usize },
    List(&'a [usize]),
}

impl Rows<'_> {
    pub fn run(range: Range<usize>) -> Self {
        Self::Run { start: range.start, len: range.len() }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        match self {
            Self::Run { len, .. } => len,
            Self::List(list) => list.len(),
        }
    }

    #[inline(always)]
    pub fn get(self, i: usize) -> usize {
        match self {
            Self::Run { start, .. } => start + i,
            Self::List(list) => list[i],
        }
    }

    /// From the first row to the last.
    pub fn span(self) -> Range<usize> {
        self.get(0)..self.get(self.len() - 1) + 1
    }

    /// Those at some positions, as a run if they are one.
    pub fn part(self, at: Range<usize>) -> Self {
        match self {
            Self::List(list) if list[at.end - 1] - list[at.start] >= at.len() => Self::List(&list[at]),
            _ => Self::Run { start: self.get(at.start), len: at.len() },
        }
    }
}

/// The rows of positive weight among some consecutive ones.
#[derive(Default)]
pub(super) struct Kept {
    start: usize,
    /// Empty if every row is kept.
    list: Vec<usize>,
    /// One per kept row.
    pub weights: Vec<f64>,
}

impl Kept {
    /// Selects among `rows`, with their weights times `scale`.
    pub fn select(&mut self, data: &RowData<'_>, rows: Range<usize>, weighting: &Weighting, scale: f64) {
        self.start = rows.start;
        self.weights.resize(rows.len(), 0.0);
        data.fill_weights(rows.start, weighting, scale, &mut self.weights);
        self.list.clear();
        if data.weights.is_some() || *weighting != Weighting::default() {
            self.compact();
        }
    }

    /// Selects among the rows from `start` on that have these weights.
    pub fn select_by<T: Real>(&mut self, start: usize, weights: &[T]) {
        self.start = start;
        self.weights.clear();
        self.weights.extend(weights.iter().map(|weight| weight.f64()));
        self.list.clear();
        self.compact();
    }

    fn compact(&mut self) {
        let count = self.weights.iter().filter(|&&weight| weight > 0.0).count();
        if 0 < count && count < self.weights.len() {
            self.list.resize(count + 1, 0);
            let (list, weights, mut next) = (&mut self.list[..], &mut self.weights[..], 0);
            // Without a branch, which shuffled folds would make unpredictable.
            for i in 0..weights.len() {
                let weight = weights[i];
                (list[next], weights[next]) = (self.start + i, weight);
                next += usize::from(weight > 0.0);
            }
            self.list.pop();
        }
        self.weights.truncate(count);
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn rows(&self) -> Rows<'_> {
        if self.list.is_empty() {
            Rows::Run { start: self.start, len: self.len() }
        } else {
            Rows::List(&self.list)
        }
    }

    pub fn total(&self) -> f64 {
        ndarray::ArrayView1::from(&self.weights).sum()
    }
}
