//! Minimises a quadratic plus an L1 term. Coordinate descent finds the signs, and Newton steps on the non-zero
//! variables do what it cannot do on correlated columns.

use ndarray::{Array1, Array2, aview1};
use rayon::prelude::*;

use super::face::Face;
use super::quadratic::{Part, Quadratic};
use crate::real::flat_mut;
use crate::solver::damped::{Damped, RESOLVED};
use crate::solver::dense::{add_product, square};
use crate::solver::linear::cost::ENTRY;
use crate::solver::linear::objective::Objective;
use crate::vector::{add_scaled, dot};
use crate::watch::Watch;

/// Up to this many non-zero variables, a Newton step costs less than sweeps.
const SMALL_FACE: usize = 128;

/// Newton steps are taken on at most this many non-zero variables.
const LARGEST_FACE: usize = 4100;

/// Rounds of letting variables enter and settling them, in one step.
const MOST_ROUNDS: usize = 50;

/// From this order on, moves are gathered, and threads add them to pieces of the slope.
const SHARED_ORDER: usize = 1024;
const MOST_PENDING: usize = 48;
const PIECE: usize = 512;

/// The state of one minimisation.
pub(super) struct Search<'a> {
    base: &'a Quadratic,
    scale: f64,
    pub lasso: Vec<f64>,
    start: &'a [f64],
    pub at: Vec<f64>,
    /// The gradient plus the dense parts' share of B·d.
    slope: Vec<f64>,
    /// Moves of variables of one dense part that `slope` does not have yet.
    pending: Vec<(usize, f64)>,
    /// tilt·d for each diagonal part.
    tilted: Vec<f64>,
    /// The rank-one terms: their weights, their entries variable by variable, and each one's weight × term·d.
    weights: Vec<f64>,
    terms: Vec<f64>,
    along: Vec<f64>,
    pub overstatement: f64,
    pub flattest: f64,
    /// The work so far.
    pub cost: f64,
    /// What the damping adds to the diagonal.
    stiffness: Vec<f64>,
}

impl<'a> Search<'a> {
    /// B is `scale` times `base`, plus the signed rank-one `terms`.
    pub fn new(
        base: &'a Quadratic,
        (scale, terms): (f64, &[(f64, Vec<f64>)]),
        lasso: Vec<f64>,
        start: &'a [f64],
        slope: Vec<f64>,
    ) -> Self {
        Self {
            base,
            scale,
            lasso,
            at: start.to_vec(),
            slope,
            start,
            pending: Vec::new(),
            tilted: vec![0.0; base.parts.len()],
            weights: terms.iter().map(|term| term.0).collect(),
            terms: (0..start.len()).flat_map(|i| terms.iter().map(move |term| term.1[i])).collect(),
            along: vec![0.0; terms.len()],
            overstatement: 1.0,
            flattest: 1.0,
            cost: 0.0,
            stiffness: (0..start.len()).map(|i| base.damping * scale * base.entry(i, i)).collect(),
        }
    }

    fn terms(&self, i: usize) -> &[f64] {
        &self.terms[i * self.weights.len()..][..self.weights.len()]
    }

    fn curvature(&self, i: usize) -> f64 {
        let terms = self.terms(i).iter().zip(&self.weights).map(|(term, weight)| term * term * weight);
        self.stiffness[i] + self.scale * self.base.entry(i, i) + terms.sum::<f64>()
    }

    fn slope(&self, i: usize) -> f64 {
        let order = self.base.order;
        let (part, j) = (i / order, i % order);
        let unsettled = match &self.base.parts[part] {
            Part::Dense(matrix) => {
                let here = self.pending.iter().filter(|(moved, _)| (i - j..i - j + order).contains(moved));
                here.map(|&(moved, by)| by * matrix[[moved + j - i, j]]).sum()
            }
            Part::Diagonal { diagonal, tilt } => {
                diagonal[j] * (self.at[i] - self.start[i]) + tilt[j] * self.tilted[part]
            }
        };
        self.slope[i]
            + self.stiffness[i] * (self.at[i] - self.start[i])
            + self.scale * unsettled
            + dot(self.terms(i), &self.along)
    }

    fn set(&mut self, i: usize, value: f64) {
        let (order, by) = (self.base.order, value - self.at[i]);
        self.at[i] = value;
        match &self.base.parts[i / order] {
            Part::Dense(_) => {
                if self.pending.first().is_some_and(|first| first.0 / order != i / order) {
                    self.catch_up();
                }
                self.pending.push((i, by));
                if order < SHARED_ORDER || self.pending.len() == MOST_PENDING {
                    self.catch_up();
                }
            }
            Part::Diagonal { tilt, .. } => self.tilted[i / order] += tilt[i % order] * by,
        }
        let terms = self.terms[i * self.weights.len()..].iter().zip(&self.weights);
        self.along.iter_mut().zip(terms).for_each(|(along, (term, weight))| *along += by * term * weight);
    }

    /// Adds the pending moves to `slope`. That is nearly all the work of a sweep, and unlike the sweep it can be shared.
    fn catch_up(&mut self) {
        let (base, order) = (self.base, self.base.order);
        let Self { slope, pending, scale, .. } = self;
        let Some(&(first, _)) = pending.first() else { return };
        let Part::Dense(matrix) = &base.parts[first / order] else { return };
        let matrix = matrix.as_slice().unwrap_or_default();
        let add = |(piece, slope): (usize, &mut [f64])| {
            for &(i, by) in &*pending {
                add_scaled(slope, *scale * by, &matrix[i % order * order + piece * PIECE..][..slope.len()]);
            }
        };
        let slope = &mut slope[first - first % order..][..order];
        if order < SHARED_ORDER {
            add((0, slope));
        } else {
            slope.par_chunks_mut(PIECE).enumerate().for_each(add);
        }
        self.cost += ENTRY * (order * self.pending.len()) as f64;
        self.pending.clear();
    }

    /// Minimises over each variable in turn. Returns the gain, and whether a variable left zero.
    fn sweep(&mut self, variables: impl Iterator<Item = usize>) -> (f64, bool) {
        let (mut gain, mut grew) = (0.0, false);
        for i in variables {
            let (old, slope) = (self.at[i], self.slope(i));
            self.cost += ENTRY * (40 + self.weights.len()) as f64;
            if old == 0.0 && slope.abs() <= self.lasso[i] {
                continue;
            }
            let curvature = self.curvature(i);
            if curvature > 0.0 {
                let free = old - slope / curvature;
                let new = (free.abs() - self.lasso[i] / curvature).max(0.0).copysign(free) + 0.0;
                gain += 0.5 * curvature * (new - old) * (new - old);
                grew |= old == 0.0;
                self.set(i, new);
            }
        }
        self.catch_up();
        (gain, grew)
    }

    fn active(&self) -> Vec<usize> {
        (0..self.at.len()).filter(|&i| self.at[i] != 0.0 || self.lasso[i] == 0.0).collect()
    }

    /// B on some variables, without its rank-one terms.
    fn restricted(&self, face: &[usize]) -> Array2<f64> {
        let (order, mut matrix) = (self.base.order, square(face.len()));
        let rows = flat_mut(&mut matrix).par_chunks_mut(face.len()).zip(face).enumerate();
        rows.with_min_len(1 + (1 << 15) / face.len()).for_each(|(a, (row, &i))| {
            let first = i - i % order;
            let same = face.partition_point(|&j| j < first)..face.partition_point(|&j| j < first + order);
            let entries = row[same.clone()].iter_mut().zip(&face[same]);
            match &self.base.parts[i / order] {
                Part::Dense(dense) => {
                    let line = dense.row(i - first);
                    entries.for_each(|(out, &j)| *out = self.scale * line[j - first]);
                }
                Part::Diagonal { .. } => {
                    entries.for_each(|(out, &j)| *out = self.scale * self.base.entry(i, j))
                }
            }
            row[a] += self.stiffness[i];
        });
        matrix
    }

    /// B on some variables, with its factor and the diagonal that rounding applies to.
    fn factored(&self, face: &[usize]) -> Option<(Array2<f64>, Damped, Array1<f64>)> {
        let mut matrix = self.restricted(face);
        let terms = Array2::from_shape_fn((self.weights.len(), face.len()), |(k, a)| self.terms(face[a])[k]);
        let add_terms = |matrix: &mut Array2<f64>| {
            add_product(matrix.view_mut(), 1.0, (&terms.t() * &aview1(&self.weights)).view(), terms.view());
        };
        if self.base.offsets.is_empty() {
            add_terms(&mut matrix);
        }
        let (diagonal, mut damped) = (matrix.diag().to_owned(), Damped::in_place(&mut matrix, 1e-15)?);
        if !self.base.offsets.is_empty() {
            add_terms(&mut matrix);
            damped.cholesky.add_rows(terms);
        }
        Some((matrix, damped, diagonal))
    }

    /// Minimises over the non-zero variables as they stand, and returns the gain.
    fn descend_face(&mut self, objective: &Objective, face: &[usize]) -> Option<f64> {
        let (size, side, (matrix, mut damped, diagonal)) =
            (face.len(), objective.columns + 1, self.factored(face)?);
        // A column that every class of a softmax uses is flat along their common shift, which is settled apart.
        let outputs = objective.outputs();
        let is_shift = |i: usize| {
            outputs > 1 && (1..outputs).all(|k| i >= k * side && face.binary_search(&(i - k * side)).is_ok())
        };
        let pivots = damped.cholesky.pivots().into_iter().enumerate().filter(|&(a, _)| !is_shift(face[a]));
        damped.unresolved = pivots.collect();
        self.flattest =
            damped.unresolved.iter().fold(1.0, |least, &(a, pivot)| (pivot / diagonal[a]).min(least));
        damped.unresolved.retain(|&(a, pivot)| pivot < RESOLVED * self.base.noise * diagonal[a]);
        self.overstatement = damped.overstatement(|a| objective.ridge[face[a] % side]);
        let (at, signs): (Vec<f64>, Vec<f64>) =
            face.iter().map(|&i| (self.at[i], self.lasso[i].copysign(self.at[i]))).unzip();
        let pull = face.iter().zip(&signs).map(|(&i, lasso)| -self.slope(i) - lasso).collect();
        let mut smaller = Face { matrix, cholesky: damped.cholesky, at, signs, pull };
        let (gain, steps) = smaller.minimise();
        self.cost += (size * size) as f64 * (2.0 * size as f64 + ENTRY * (10 + steps) as f64);
        face.iter().zip(smaller.at).for_each(|(&i, value)| self.set(i, value));
        self.catch_up();
        Some(gain)
    }

    /// Returns whether the step can be trusted, which matters if it gains less than `exact_below` and so may be the last.
    ///
    /// A sweep gains next to nothing along nearly equal columns however far the minimum is, so such a step only ends
    /// after a Newton step that leaves no variable wanting to enter.
    pub fn run(&mut self, objective: &Objective) -> bool {
        let (exact_below, watch) = (self.base.exact_below, Watch::current());
        let dense = matches!(self.base.parts[0], Part::Dense(_));
        let largest = if dense { LARGEST_FACE } else { 256 };
        let (mut total, mut settled, mut exact) = (0.0, false, false);
        for _ in 0..if dense { MOST_ROUNDS } else { 3 } {
            if watch.check().is_err() {
                return false;
            }
            let (before, (gain, grew)) = (total, self.sweep(0..self.at.len()));
            total += gain;
            let face = self.active();
            let may_be_last = dense && total <= exact_below && face.len() <= largest;
            if if may_be_last { exact && !grew } else { settled && (!grew || gain <= 1e-3 * total) } {
                return true;
            }
            // As many sweeps as cost what factoring the face would.
            let small = dense && face.len() <= SMALL_FACE;
            let sweeps = if dense { face.len().pow(2) / (40 * self.base.order) + 6 } else { 20 };
            settled = (0..if small { 3 } else { sweeps }).any(|_| {
                let gain = self.sweep(face.iter().copied()).0;
                total += gain;
                !small && gain <= 1e-4 * total
            });
            let (face, was_exact) = (self.active(), std::mem::take(&mut exact));
            if (!settled || (may_be_last && total <= exact_below)) && face.len() <= largest {
                let gain = if face.is_empty() { Some(0.0) } else { self.descend_face(objective, &face) };
                total += gain.unwrap_or(0.0);
                (settled, exact) = (gain.is_some(), gain.is_some());
            }
            // Rounding can make a variable enter and leave for ever.
            if was_exact && exact && total - before <= 1e-9 * total.max(exact_below) {
                return true;
            }
        }
        !dense || total > exact_below
    }
}
