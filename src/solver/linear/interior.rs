//! The squared hinge on rows held on the host, by a primal-dual interior-point method (Mehrotra, 1992).
//!
//! With aᵢ = tᵢ·[1, xᵢ − origin] and θ = [c, w], each row has a multiplier αᵢ ≥ 0 and a slack
//! zᵢ = aᵢ·θ + αᵢ/2sᵢ − 1 ≥ 0. The penalty on u = [b, w] has multipliers y: ridge·u, or for an L1 term
//! −lasso ≤ y ≤ lasso with u = u⁺ − u⁻. Newton steps take the products α·z, (lasso − y)·u⁺ and (lasso + y)·u⁻ to zero
//! together. About twenty suffice however hard the margin is, and the dual objective proves the result.

use ndarray::{Array1, Array2, Axis, aview1, s};

use super::factor::Damped;
use super::objective::Objective;
use super::*;
use crate::solver::dense::{Cholesky, add_gram, mirror, product, square};

const MOST_STEPS: usize = 120;
/// The relative gap at which to stop. Rounding may end progress before it.
const AIM: f64 = 1e-12;

type Vector = Array1<f64>;

/// Values that must stay positive, as the two factors of each product; or a step in them.
#[derive(Clone)]
struct Products(Vector, Vector);

/// A point, or a step.
#[derive(Clone)]
struct Variables {
    u: Vector,
    y: Vector,
    /// The decision value at the origin.
    c: f64,
    /// α and z; then for an L1 term lasso − y and u⁺, and lasso + y and u⁻.
    products: Vec<Products>,
}

pub(super) struct Program<'a> {
    objective: &'a Objective,
    rows: Array2<f64>,
    weights: Vector,
    /// The ridge or the lasso of each of u.
    penalty: Vector,
    /// b = `normal`·θ.
    normal: Vector,
}

/// The linearised conditions at one point, reduced to θ and the multiplier of b.
struct Newton<'a> {
    program: &'a Program<'a>,
    at: &'a Variables,
    /// 1 − aᵢ·θ − αᵢ/2sᵢ.
    shortfall: Vector,
    /// The gradient of the Lagrangian.
    residual: Vector,
    /// How α follows the margins, and u follows y.
    stiffness: Vector,
    give: Vector,
    cholesky: Cholesky,
    /// The factor's answer to the normal.
    response: Vector,
}

/// Parameters in the layout of [`Objective`], their objective, and a bound on its relative excess.
pub(super) struct Found {
    pub theta: Vec<f64>,
    pub value: f64,
    pub gap: f64,
    pub steps: usize,
}

impl Variables {
    fn theta(&self) -> Vector {
        with_first(self.u.clone(), self.c)
    }

    fn moved(&self, step: &Self, length: f64) -> Self {
        let along = |from: &Vector, step: &Vector| from + &(step * length);
        let products = self.products.iter().zip(&step.products);
        Self {
            u: along(&self.u, &step.u),
            y: along(&self.y, &step.y),
            c: self.c + length * step.c,
            products: products.map(|(at, d)| Products(along(&at.0, &d.0), along(&at.1, &d.1))).collect(),
        }
    }

    /// The multiple of `step` at which a factor reaches zero.
    fn room(&self, step: &Self) -> f64 {
        let lines =
            self.products.iter().zip(&step.products).flat_map(|(at, d)| [(&at.0, &d.0), (&at.1, &d.1)]);
        1.0 / lines.flat_map(|(at, d)| at.iter().zip(d)).fold(0.0, |most: f64, (at, d)| most.max(-d / at))
    }

    fn complementarity(&self) -> f64 {
        self.products.iter().map(|Products(a, b)| a.dot(b)).sum()
    }
}

fn with_first(mut vector: Vector, first: f64) -> Vector {
    vector[0] = first;
    vector
}

impl<'a> Program<'a> {
    /// The objective must have a ridge or a lasso, not both, and no free intercept.
    pub fn new(objective: &'a Objective, rows: Array2<f64>, weights: Vector) -> Self {
        let all = if objective.is_smooth() { &objective.ridge } else { &objective.lasso };
        // An absent intercept is held at 0, so any penalty on it will do.
        let first = if objective.intercept == Intercept::Absent { 1.0 } else { all[objective.columns + 1] };
        let penalty = with_first(aview1(&all[..=objective.columns]).to_owned(), first);
        let normal = [1.0].into_iter().chain(objective.reach.iter().copied()).collect();
        Self { objective, rows, weights, penalty, normal }
    }

    fn margins(&self, theta: &Vector) -> Vector {
        product(self.rows.view(), theta.view().insert_axis(Axis(1))).remove_axis(Axis(1))
    }

    fn sum_of_rows(&self, factors: &Vector) -> Vector {
        product(factors.view().insert_axis(Axis(0)), self.rows.view()).remove_axis(Axis(0))
    }

    /// The c that goes with u = [b, w].
    fn centre(&self, u: &Vector) -> f64 {
        u[0] - self.normal.slice(s![1..]).dot(&u.slice(s![1..]))
    }

    fn ridge_term(&self, u: &Vector) -> f64 {
        if self.objective.is_smooth() { 0.5 * self.penalty.dot(&(u * u)) } else { 0.0 }
    }

    fn value(&self, u: &Vector, margins: &Vector) -> f64 {
        let lasso = if self.objective.is_smooth() { 0.0 } else { self.penalty.dot(&u.abs()) };
        self.weights.dot(&margins.mapv(|m| (1.0 - m).max(0.0).powi(2))) + self.ridge_term(u) + lasso
    }

    /// The best point that was met, if any was near the optimum.
    pub fn solve(&self) -> Option<Found> {
        let (count, side) = self.rows.dim();
        // Multipliers that start above their optimum fall by orders of magnitude in a step, but rise slowly.
        let start = self.weights.mean()?;
        let mut products = vec![Products(Vector::from_elem(count, start), Vector::ones(count))];
        if !self.objective.is_smooth() {
            products.resize(3, Products(self.penalty.clone(), start / &self.penalty));
        }
        let mut at = Variables { u: Vector::zeros(side), y: Vector::zeros(side), c: 0.0, products };
        let total = at.products.iter().map(|line| line.0.len() as f64).sum::<f64>();
        let mut best: Option<Found> = None;
        for steps in 1..=MOST_STEPS {
            let (margins, complementarity) = (self.margins(&at.theta()), at.complementarity());
            let value = self.value(&at.u, &margins);
            let Some(newton) = Newton::new(self, &at, &margins) else { break };
            if complementarity <= 1e-7 * value {
                let found = self.rounded(&newton, value, steps);
                best = best.filter(|best| best.gap <= found.gap).or(Some(found));
            }
            if best.as_ref().is_some_and(|best| best.gap <= AIM) || complementarity <= 1e-17 * value {
                break;
            }
            let zeros = at.products.iter().map(|line| Vector::zeros(line.0.len()));
            let bold = newton.step(zeros.collect());
            let left = at.moved(&bold, at.room(&bold).min(1.0)).complementarity();
            let target = (left / complementarity).powi(3) * complementarity / total;
            let step = newton.step(bold.products.iter().map(|Products(a, b)| target - a * b).collect());
            at = at.moved(&step, (0.99 * at.room(&step)).min(1.0));
        }
        best
    }

    /// The point with exact zeros, held against the dual objective.
    fn rounded(&self, newton: &Newton<'_>, value: f64, steps: usize) -> Found {
        let (at, mut u) = (newton.at, newton.at.u.clone());
        if let [_, above, below] = &at.products[..] {
            let mut curvature = Vector::zeros(u.len());
            for (row, weight) in self.rows.rows().into_iter().zip(&self.weights) {
                curvature.zip_mut_with(&row, |sum, a| *sum += weight * a * a);
            }
            // Of a coefficient and its multiplier's distance from the bound, the relatively smaller is zero.
            for (j, u) in u.iter_mut().enumerate() {
                let effect = u.abs() * (self.penalty[j] / value + (curvature[j] / value).sqrt());
                if effect < above.0[j].min(below.0[j]) / self.penalty[j] {
                    *u = 0.0;
                }
            }
        }
        let theta = with_first(u.clone(), at.c + self.centre(&(&u - &at.u)));
        let (value, alpha) = (self.value(&u, &self.margins(&theta)), &at.products[0].0);
        let dual = alpha.dot(&(1.0 - alpha / &self.weights / 4.0))
            - self.ridge_term(&at.u)
            - newton.residual.abs().dot(&theta.abs());
        let gap = ((value - dual) / value).abs();
        let theta = theta.into_iter().chain([u[0]]).collect();
        Found { theta, value, gap: if gap.is_nan() { f64::INFINITY } else { gap }, steps }
    }
}

impl<'a> Newton<'a> {
    fn new(program: &'a Program<'a>, at: &'a Variables, margins: &Vector) -> Option<Self> {
        let (Products(alpha, slack), softness) = (&at.products[0], 0.5 / &program.weights);
        let stiffness = 1.0 / (slack / alpha + &softness);
        let mut give = match &at.products[..] {
            [_, above, below] => &above.1 / &above.0 + &below.1 / &below.0,
            _ => 1.0 / &program.penalty,
        };
        if program.objective.intercept == Intercept::Absent {
            give[0] = 0.0;
        }
        let scaled: Array2<f64> = &program.rows * &stiffness.sqrt().insert_axis(Axis(1));
        let mut matrix = square(give.len());
        add_gram(matrix.view_mut(), scaled.t());
        mirror(matrix.view_mut());
        matrix.diag_mut().iter_mut().zip(&give).skip(1).for_each(|(entry, give)| *entry += 1.0 / give);
        let cholesky = Damped::new(matrix, 1e-15)?.cholesky;
        let mut response = program.normal.to_vec();
        cholesky.solve(&mut response);
        Some(Self {
            shortfall: 1.0 - margins - alpha * &softness,
            residual: with_first(at.y.clone(), 0.0) + &program.normal * at.y[0] - program.sum_of_rows(alpha),
            response: response.into(),
            program,
            at,
            stiffness,
            give,
            cholesky,
        })
    }

    /// The step that takes each product to its target.
    fn step(&self, targets: Vec<Vector>) -> Variables {
        let Self { program, at, stiffness, give, response, .. } = self;
        let pull = &targets[0] / &at.products[0].0 + &self.shortfall;
        // The step in u is `drift` + give × the step in y.
        let mut drift = match &at.products[..] {
            [_, above, below] => &targets[1] / &above.0 - &targets[2] / &below.0,
            _ => &at.y / &program.penalty,
        } - &at.u;
        if give[0] == 0.0 {
            drift[0] = 0.0;
        }
        let (mut theta, mut y) = (Vector::zeros(give.len()), Vector::zeros(give.len()));
        let mut alpha = stiffness * &pull;
        // The second round corrects the rounding of the first.
        for _ in 0..2 {
            y = with_first((&theta - &drift) / give, y[0]);
            let known = with_first(y.clone(), 0.0) + &program.normal * y[0] + &self.residual;
            let mut change = (program.sum_of_rows(&alpha) - known).to_vec();
            self.cholesky.solve(&mut change);
            theta += &aview1(&change);
            let more = (program.normal.dot(&theta) - drift[0] - give[0] * y[0])
                / (give[0] + program.normal.dot(response));
            theta.scaled_add(-more, response);
            y[0] += more;
            alpha = stiffness * &(&pull - &program.margins(&theta));
        }
        let y = with_first((&theta - &drift) / give, y[0]);
        let u = with_first(theta, drift[0] + give[0] * y[0]);
        let bound = if give[0] == 0.0 { with_first(y.clone(), 0.0) } else { y.clone() };
        let firsts = [alpha, -&bound, bound].into_iter().zip(&at.products).zip(targets);
        let products = firsts.map(|((first, Products(a, b)), target)| {
            let second = (target - b * &first) / a - b;
            Products(first, second)
        });
        Variables { c: program.centre(&u), products: products.collect(), u, y }
    }
}
