//! The proximal Newton step (Lee, Sun and Saunders, 2014): minimise g·d + ½ dᵀBd + Σ lassoⱼ |uⱼ + dⱼ|.
//!
//! The variables of an output are u = [intercept, w], with the intercept that the penalty sees, so there is no
//! constraint. Coordinate descent finds the signs, and Newton steps on the non-zero variables do what it cannot do on
//! correlated columns.

use ndarray::Array2;

use super::curvature::Block;
use super::factor::Damped;
use super::history::History;
use super::metric::{Rescale, Step};
use super::objective::{Objective, Point};
use super::*;
use crate::real::flat_mut;

/// Newton steps are taken on at most this many non-zero variables.
const LARGEST_FACE: usize = 2048;

/// What one entry of a vector operation costs, in the units of [`ladder`].
const ENTRY: f64 = 60.0;

enum Part {
    Dense(Array2<f64>),
    /// diag(`diagonal`) + `tilt`·`tilt`ᵀ.
    Diagonal {
        diagonal: Vec<f64>,
        tilt: Vec<f64>,
    },
}

/// A block-diagonal Hessian over u.
pub(super) struct Quadratic {
    parts: Vec<Part>,
    /// Variables per part.
    order: usize,
    noise: f64,
    /// A share of the diagonal that is added to it, as by Levenberg and Marquardt.
    pub damping: f64,
}

/// A step or a position over u.
fn position(objective: &Objective, theta: &[f64]) -> Vec<f64> {
    let first = if objective.is_constrained() { objective.columns + 1 } else { 0 };
    let outputs = theta.chunks_exact(objective.stride());
    outputs
        .flat_map(|output| std::iter::once(&output[first]).chain(&output[1..=objective.columns]))
        .copied()
        .collect()
}

/// A gradient over u.
pub(super) fn slope(objective: &Objective, gradient: &[f64]) -> Vec<f64> {
    let mut out = position(objective, gradient);
    if objective.is_constrained() {
        for (out, output) in
            out.chunks_exact_mut(objective.columns + 1).zip(gradient.chunks_exact(objective.stride()))
        {
            out[0] += output[0];
            add_scaled(&mut out[1..], -output[0], &objective.reach);
        }
    }
    out
}

impl Quadratic {
    pub fn new(blocks: Vec<Block>, objective: &Objective, noise: f64) -> Self {
        let side = objective.columns + 1;
        let reach =
            if objective.is_constrained() { objective.reach.clone() } else { vec![0.0; objective.columns] };
        let part = |block: Block| match block {
            Block::Diagonal { weight, mean, mut diagonal, .. } => {
                diagonal.insert(0, objective.ridge[side]);
                let tilt =
                    [1.0].into_iter().chain(difference(&mean, &reach)).map(|v| v * weight.sqrt()).collect();
                Part::Diagonal { diagonal, tilt }
            }
            Block::Dense(mut matrix) => {
                matrix.diag_mut().mapv_inplace(|v| v * (1.0 + noise));
                for _side in 0..2 * usize::from(objective.is_constrained()) {
                    for output in flat_mut(&mut matrix).chunks_exact_mut(side) {
                        let c = output[0];
                        add_scaled(&mut output[1..], -c, &reach);
                    }
                    matrix = matrix.t().as_standard_layout().into_owned();
                }
                matrix.diag_mut().iter_mut().step_by(side).for_each(|v| *v += objective.ridge[side]);
                Part::Dense(matrix)
            }
        };
        let order = side * objective.outputs() / blocks.len();
        Self { parts: blocks.into_iter().map(part).collect(), order, noise, damping: 0.0 }
    }

    fn entry(&self, i: usize, j: usize) -> f64 {
        let (row, column) = (i % self.order, j % self.order);
        match &self.parts[i / self.order] {
            _ if i / self.order != j / self.order => 0.0,
            Part::Dense(matrix) => matrix[[row, column]],
            Part::Diagonal { diagonal, tilt } => {
                tilt[row] * tilt[column] + if i == j { diagonal[row] } else { 0.0 }
            }
        }
    }

    fn times(&self, vector: &[f64]) -> Vec<f64> {
        let mut out = vec![0.0; vector.len()];
        for ((part, out), v) in
            self.parts.iter().zip(out.chunks_exact_mut(self.order)).zip(vector.chunks_exact(self.order))
        {
            match part {
                Part::Dense(matrix) => {
                    let rows = matrix.as_slice().unwrap_or_default().chunks_exact(self.order).zip(v);
                    rows.filter(|(_, v)| **v != 0.0).for_each(|(row, v)| add_scaled(out, *v, row));
                }
                Part::Diagonal { diagonal, tilt } => {
                    out.iter_mut().zip(diagonal.iter().zip(v)).for_each(|(out, (d, v))| *out = d * v);
                    add_scaled(out, dot(tilt, v), tilt);
                }
            }
        }
        out
    }

    /// The scale and the signed rank-one terms that make B agree with the recent steps, as BFGS does.
    fn corrections(
        &self,
        objective: &Objective,
        history: &History,
        rescale: Rescale,
    ) -> (f64, Vec<(f64, Vec<f64>)>) {
        let scale = history.pairs.back().map_or(1.0, |pair| {
            let step = position(objective, &pair.step);
            1.0 / rescale.limit(dot(&step, &self.times(&step)) / pair.curvature)
        });
        let mut terms: Vec<(f64, Vec<f64>)> = Vec::new();
        for pair in history.pairs.iter().skip(history.pairs.len().saturating_sub(10)) {
            let step = position(objective, &pair.step);
            let mut image: Vec<f64> = self.times(&step).iter().map(|v| v * scale).collect();
            terms.iter().for_each(|(weight, term)| add_scaled(&mut image, weight * dot(term, &step), term));
            let curvature = dot(&image, &step);
            // A far softer step would leave B indefinite by rounding.
            if curvature > 0.0 && pair.curvature > 1e-8 * curvature {
                terms.extend([
                    (-1.0 / curvature, image),
                    (1.0 / pair.curvature, slope(objective, &pair.change)),
                ]);
            }
        }
        (scale, terms)
    }

    pub fn step(&self, objective: &Objective, point: &Point, history: &History, rescale: Rescale) -> Step {
        let (start, gradient) = (position(objective, &point.theta), slope(objective, &point.gradient));
        let mut lasso = position(objective, &objective.lasso);
        if objective.intercept == Intercept::Absent {
            lasso[0] = f64::INFINITY;
        }
        let (scale, terms) = self.corrections(objective, history, rescale);
        let mut search = Search {
            base: self,
            scale,
            lasso: lasso.repeat(objective.outputs()),
            at: start.clone(),
            slope: gradient.clone(),
            start: &start,
            tilted: vec![0.0; self.parts.len()],
            weights: terms.iter().map(|term| term.0).collect(),
            terms: (0..start.len()).flat_map(|i| terms.iter().map(move |term| term.1[i])).collect(),
            along: vec![0.0; terms.len()],
            blur: 1.0,
            cost: 0.0,
            stiffness: (0..start.len()).map(|i| self.damping * scale * self.entry(i, i)).collect(),
        };
        search.run(objective);
        let moves = difference(&search.at, &start);
        let mut direction = vec![0.0; point.theta.len()];
        for (out, moves) in
            direction.chunks_exact_mut(objective.stride()).zip(moves.chunks_exact(objective.columns + 1))
        {
            out[..moves.len()].copy_from_slice(moves);
            out[moves.len()] = if objective.is_constrained() { moves[0] } else { 0.0 };
        }
        objective.constrain(&mut direction);
        let fall =
            |i: usize| gradient[i] * moves[i] + search.lasso[i] * (search.at[i].abs() - start[i].abs());
        let decrement = -(0..moves.len()).filter(|&i| moves[i] != 0.0).map(fall).sum::<f64>();
        Step { direction, decrement, blur: search.blur, cost: search.cost }
    }
}

/// The state of one minimisation.
struct Search<'a> {
    base: &'a Quadratic,
    scale: f64,
    lasso: Vec<f64>,
    start: &'a [f64],
    at: Vec<f64>,
    /// The gradient plus the dense parts' share of B·d.
    slope: Vec<f64>,
    /// tilt·d for each diagonal part.
    tilted: Vec<f64>,
    /// The rank-one terms: their weights, their entries variable by variable, and each one's weight × term·d.
    weights: Vec<f64>,
    terms: Vec<f64>,
    along: Vec<f64>,
    blur: f64,
    /// The work so far.
    cost: f64,
    /// What the damping adds to the diagonal.
    stiffness: Vec<f64>,
}

impl Search<'_> {
    fn terms(&self, i: usize) -> &[f64] {
        &self.terms[i * self.weights.len()..][..self.weights.len()]
    }

    fn entry(&self, i: usize, j: usize) -> f64 {
        let terms = self.terms(i).iter().zip(self.terms(j)).zip(&self.weights);
        let damped = if i == j { self.stiffness[i] } else { 0.0 };
        damped
            + self.scale * self.base.entry(i, j)
            + terms.map(|((a, b), weight)| a * b * weight).sum::<f64>()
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
            let curvature = self.entry(i, i);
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

    /// Newton steps on the non-zero variables, dropping each one that reaches zero on the way.
    fn descend_face(&mut self, objective: &Objective, face: &[usize]) -> bool {
        let size = face.len();
        let square = (size * size) as f64;
        self.cost += square * (2.0 * size as f64 + ENTRY * (20 + self.weights.len()) as f64);
        let matrix =
            Array2::from_shape_fn(
                (size, size),
                |(a, b)| if b <= a { self.entry(face[a], face[b]) } else { 0.0 },
            );
        let matrix = &matrix + &matrix.t() - Array2::from_diag(&matrix.diag());
        let faint = (0..size).map(|a| 30.0 * self.base.noise * matrix[[a, a]]).collect::<Vec<_>>();
        let Some(mut damped) = Damped::new(matrix, 1e-15) else { return false };
        damped.unresolved =
            damped.cholesky.pivots().into_iter().enumerate().filter(|&(a, pivot)| pivot < faint[a]).collect();
        let mut step: Vec<f64> =
            face.iter().map(|&i| -self.slope(i) - self.lasso[i].copysign(self.at[i])).collect();
        damped.cholesky.solve(&mut step);
        self.blur = damped.blur(|a| objective.ridge[face[a] % (objective.columns + 1)]);
        let mut inverse = None;
        for _ in 0..size {
            let reach =
                |a: usize| if self.lasso[face[a]] > 0.0 { -self.at[face[a]] / step[a] } else { f64::NAN };
            let first = (0..size)
                .filter(|&a| reach(a) > 0.0 && reach(a) < 1.0)
                .min_by(|&a, &b| reach(a).total_cmp(&reach(b)));
            let length = first.map_or(1.0, reach);
            for (a, &i) in face.iter().enumerate().filter(|(a, _)| step[*a] != 0.0) {
                self.set(i, if first == Some(a) { 0.0 } else { self.at[i] + length * step[a] });
            }
            let Some(a) = first else { return true };
            // Holding variable a still takes its row out of the inverse, and its share out of the remaining step.
            let inverse =
                inverse.get_or_insert_with(|| damped.cholesky.inverse().as_standard_layout().into_owned());
            let row = inverse.row(a).to_vec();
            self.cost += ENTRY * square;
            let share = step[a] / row[a];
            step.iter_mut().zip(&row).for_each(|(step, row)| *step = (*step - share * row) * (1.0 - length));
            flat_mut(inverse)
                .chunks_exact_mut(size)
                .zip(&row)
                .for_each(|(out, v)| add_scaled(out, -v / row[a], &row));
            (0..size)
                .filter(|&b| self.at[face[b]] == 0.0 && self.lasso[face[b]] > 0.0)
                .for_each(|b| step[b] = 0.0);
            if row[a] <= 0.0 || damped.cholesky.pivots()[a] < faint[a] {
                // What is left of the inverse has cancelled; the caller factors the smaller face anew.
                return false;
            }
        }
        false
    }

    fn run(&mut self, objective: &Objective) {
        let dense = matches!(self.base.parts[0], Part::Dense(_));
        let (mut total, mut settled) = (0.0, false);
        for _ in 0..if dense { 50 } else { 3 } {
            let (gain, grew) = self.sweep(0..self.at.len());
            total += gain;
            if settled && (!grew || gain <= 1e-6 * total) {
                return;
            }
            let face = self.active();
            let small = dense && face.len() <= 128;
            settled = false;
            for _ in 0..if small { 3 } else { (face.len() / 8).clamp(10, if dense { 200 } else { 20 }) } {
                let gain = self.sweep(face.iter().copied()).0;
                total += gain;
                settled = !small && gain <= if dense { 1e-7 } else { 1e-4 } * total;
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
