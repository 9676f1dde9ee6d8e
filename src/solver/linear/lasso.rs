//! Minimises a quadratic plus an L1 term. Coordinate descent finds the signs, and Newton steps on the non-zero
//! variables do what it cannot do on correlated columns.

use ndarray::{Array2, aview1};
use rayon::prelude::*;

use super::factor::Damped;
use super::objective::Objective;
use super::proximal::{Part, Quadratic};
use super::*;
use crate::real::flat_mut;
use crate::solver::dense::{Cholesky, add_product, square};

/// Up to this many variables, an exact step costs next to nothing.
pub(super) const SMALL_MODEL: usize = 128;

/// Newton steps are taken on at most this many non-zero variables.
const LARGEST_FACE: usize = 4100;

/// What one entry of a vector operation costs, in the units of [`ladder`].
const ENTRY: f64 = 60.0;

/// The inverse of a matrix, as some variables are held still one after another.
struct Held<'a> {
    cholesky: &'a Cholesky,
    /// How many rows to solve for, before the whole inverse is cheaper.
    solves: usize,
    /// With none held.
    inverse: Option<Array2<f64>>,
    /// Each held variable, with its row just before it was.
    rows: Vec<(usize, Vec<f64>)>,
}

impl<'a> Held<'a> {
    /// Rows of a nearly singular matrix's inverse cancel only if they are rounded alike, so they are never solved for.
    fn new(cholesky: &'a Cholesky, nearly_singular: bool) -> Self {
        Self {
            cholesky,
            solves: if nearly_singular { 0 } else { cholesky.order() / 32 },
            inverse: None,
            rows: Vec::new(),
        }
    }

    /// Holds variable `a`, and returns its row.
    fn add(&mut self, a: usize) -> &[f64] {
        let mut row = vec![0.0; self.cholesky.order()];
        if self.rows.len() < self.solves {
            row[a] = 1.0;
            self.cholesky.solve(&mut row);
        } else {
            row = self.inverse.get_or_insert_with(|| self.cholesky.inverse()).row(a).to_vec();
        }
        self.rows.iter().for_each(|(b, earlier)| add_scaled(&mut row, -earlier[a] / earlier[*b], earlier));
        &self.rows.push_mut((a, row)).1
    }
}

/// The state of one minimisation.
pub(super) struct Search<'a> {
    base: &'a Quadratic,
    scale: f64,
    pub lasso: Vec<f64>,
    start: &'a [f64],
    pub at: Vec<f64>,
    /// The gradient plus the dense parts' share of B·d.
    slope: Vec<f64>,
    /// tilt·d for each diagonal part.
    tilted: Vec<f64>,
    /// The rank-one terms: their weights, their entries variable by variable, and each one's weight × term·d.
    weights: Vec<f64>,
    terms: Vec<f64>,
    along: Vec<f64>,
    pub blur: f64,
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
            tilted: vec![0.0; base.parts.len()],
            weights: terms.iter().map(|term| term.0).collect(),
            terms: (0..start.len()).flat_map(|i| terms.iter().map(move |term| term.1[i])).collect(),
            along: vec![0.0; terms.len()],
            blur: 1.0,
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
        let (part, j) = (i / self.base.order, i % self.base.order);
        let diagonal = match &self.base.parts[part] {
            Part::Dense(_) => 0.0,
            Part::Diagonal { diagonal, tilt } => {
                diagonal[j] * (self.at[i] - self.start[i]) + tilt[j] * self.tilted[part]
            }
        };
        self.slope[i]
            + self.stiffness[i] * (self.at[i] - self.start[i])
            + self.scale * diagonal
            + dot(self.terms(i), &self.along)
    }

    fn set(&mut self, i: usize, value: f64) {
        let (order, by) = (self.base.order, value - self.at[i]);
        self.at[i] = value;
        match &self.base.parts[i / order] {
            Part::Dense(matrix) => {
                let row = &matrix.as_slice().unwrap_or_default()[i % order * order..][..order];
                add_scaled(&mut self.slope[i - i % order..], self.scale * by, row);
                self.cost += ENTRY * order as f64;
            }
            Part::Diagonal { tilt, .. } => self.tilted[i / order] += tilt[i % order] * by,
        }
        let terms = self.terms[i * self.weights.len()..].iter().zip(&self.weights);
        self.along.iter_mut().zip(terms).for_each(|(along, (term, weight))| *along += by * term * weight);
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
        (gain, grew)
    }

    fn active(&self) -> Vec<usize> {
        (0..self.at.len()).filter(|&i| self.at[i] != 0.0 || self.lasso[i] == 0.0).collect()
    }

    /// B on some variables.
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
        let terms = Array2::from_shape_fn((face.len(), self.weights.len()), |(a, k)| self.terms(face[a])[k]);
        add_product(matrix.view_mut(), 1.0, (&terms * &aview1(&self.weights)).view(), terms.t());
        matrix
    }

    /// Newton steps on the non-zero variables, dropping each one that reaches zero on the way.
    fn descend_face(&mut self, objective: &Objective, face: &[usize]) -> bool {
        let (size, matrix) = (face.len(), self.restricted(face));
        self.cost += (size * size) as f64 * (2.0 * size as f64 + 10.0 * ENTRY);
        let diagonal = matrix.diag().to_owned();
        let faint = &diagonal * (30.0 * self.base.noise);
        let Some(mut damped) = Damped::new(matrix, 1e-15) else { return false };
        let pivots = damped.cholesky.pivots();
        damped.unresolved =
            pivots.iter().copied().enumerate().filter(|&(a, pivot)| pivot < faint[a]).collect();
        let mut step: Vec<f64> =
            face.iter().map(|&i| -self.slope(i) - self.lasso[i].copysign(self.at[i])).collect();
        damped.cholesky.solve(&mut step);
        self.blur = damped.blur(|a| objective.ridge[face[a] % (objective.columns + 1)]);
        let (mut at, lasso): (Vec<f64>, Vec<f64>) = face.iter().map(|&i| (self.at[i], self.lasso[i])).unzip();
        let mut held = Held::new(&damped.cholesky, (0..size).any(|a| pivots[a] < 1e-5 * diagonal[a]));
        let settled = loop {
            let reach = (0..size).filter(|&a| lasso[a] > 0.0).map(|a| (-at[a] / step[a], a));
            let first =
                reach.filter(|&(reach, _)| reach > 0.0 && reach < 1.0).min_by(|a, b| a.0.total_cmp(&b.0));
            add_scaled(&mut at, first.map_or(1.0, |first| first.0), &step);
            let Some((length, a)) = first else { break true };
            at[a] = 0.0;
            // Holding it still takes its share out of the remaining step.
            let row = held.add(a);
            let share = step[a] / row[a];
            for b in 0..size {
                let is_held = at[b] == 0.0 && lasso[b] > 0.0;
                step[b] = if is_held { 0.0 } else { (step[b] - share * row[b]) * (1.0 - length) };
            }
            if row[a].is_nan() || row[a] <= 0.0 || pivots[a] < faint[a] {
                // What is left of the inverse has cancelled; the caller factors the smaller face anew.
                break false;
            }
        };
        self.cost += ENTRY * (size * held.rows.len() * (held.rows.len() / 2 + 10)) as f64;
        face.iter().zip(at).for_each(|(&i, value)| self.set(i, value));
        settled
    }

    /// A step that gains more than `slight` is not the last, so it need not be exact.
    pub fn run(&mut self, objective: &Objective, slight: f64) {
        let dense = matches!(self.base.parts[0], Part::Dense(_));
        let (mut total, mut settled) = (0.0, false);
        let is_small = self.at.len() <= SMALL_MODEL;
        let enough = |total: f64| total * if dense && (total <= slight || is_small) { 1e-7 } else { 1e-4 };
        for _ in 0..if dense { 50 } else { 3 } {
            let (gain, grew) = self.sweep(0..self.at.len());
            total += gain;
            if settled && (!grew || gain <= 10.0 * enough(total)) {
                return;
            }
            let face = self.active();
            let small = dense && face.len() <= SMALL_MODEL;
            // As many sweeps as cost what factoring the face would.
            let sweeps = if dense { face.len().pow(2) / (40 * self.base.order) + 6 } else { 20 };
            settled = false;
            for _ in 0..if small { 3 } else { sweeps } {
                let gain = self.sweep(face.iter().copied()).0;
                total += gain;
                settled = !small && gain <= enough(total);
                if settled {
                    break;
                }
            }
            let face = self.active();
            if !settled && face.len() <= if dense { LARGEST_FACE } else { 256 } {
                settled = face.is_empty() || self.descend_face(objective, &face);
            }
        }
    }
}
