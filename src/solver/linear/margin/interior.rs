//! The squared hinge on rows held on the host, by a primal-dual interior-point method (Mehrotra, 1992).
//!
//! With aᵢ = tᵢ·[1, xᵢ − origin] and θ = [c, w], each row has a multiplier αᵢ ≥ 0 and a slack
//! zᵢ = aᵢ·θ + αᵢ/2sᵢ − 1 ≥ 0. The penalty on u = [b, w] has multipliers y: ridge·u, or for an L1 term
//! −lasso ≤ y ≤ lasso with u = u⁺ − u⁻. Newton steps take the products α·z, (lasso − y)·u⁺ and (lasso + y)·u⁻ to zero
//! together. About twenty suffice however hard the margin is, and the dual objective proves the result.
//!
//! The plain hinge has zᵢ = aᵢ·θ + ξᵢ − 1 instead, and the further products (s − α)·ξ.

use ndarray::{Array2, ArrayView1, aview1, azip, s};

use super::saddle::{Saddle, Side, Vector, times, with};
use crate::backend::NearRow;
use crate::solver::linear::objective::Objective;
use crate::solver::linear::problem::Intercept;
use crate::solver::linear::stop::Excess;
use crate::solver::linear::survey::Survey;
use crate::watch::Watch;

const MOST_STEPS: usize = 120;
/// The relative gap at which to stop. Rounding may end progress before it.
const AIM: f64 = 1e-12;
/// An estimate allows for an optimum this many times as large as the parameters.
const FAR: f64 = 100.0;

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
    /// α and z; then for the plain hinge s − α and ξ, or for an L1 term lasso − y and u⁺, and lasso + y and u⁻.
    products: Vec<Products>,
}

pub(super) struct Program<'a> {
    objective: &'a Objective,
    is_plain: bool,
    /// The aᵢ, and then −[1, reach], whose product with θ is −b.
    rows: Array2<f64>,
    weights: Vector,
    /// How many times as long as a typical row each is, at least 1.
    sizes: Vector,
    /// The ridge or the lasso of each of u.
    penalty: Vector,
    /// The move in each of θ that changes typical margins by 1. The optimum may be that far away however small θ is.
    typical: Vector,
}

/// The linearised conditions at one point.
struct Newton<'a> {
    program: &'a Program<'a>,
    at: &'a Variables,
    /// 1 − aᵢ·θ, less αᵢ/2sᵢ for the squared hinge.
    shortfall: Vector,
    /// The gradient of the Lagrangian.
    residual: Vector,
    /// How u follows y.
    give: Vector,
    system: Saddle<'a>,
}

/// Parameters in the layout of [`Objective`], their objective, and a bound on its relative excess.
pub(super) struct Found {
    pub theta: Vec<f64>,
    pub value: f64,
    pub excess: Excess,
    pub steps: usize,
}

impl Variables {
    fn theta(&self) -> Vector {
        with(self.u.clone(), 0, self.c)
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

impl<'a> Program<'a> {
    /// The objective must have a ridge or a lasso, not both, and no free intercept. A plain hinge needs a ridge.
    pub fn new(objective: &'a Objective, near: &[&NearRow], survey: &Survey<'_>, is_plain: bool) -> Self {
        let all = if objective.is_smooth() { &objective.ridge } else { &objective.lasso };
        // An absent intercept is held at 0, so any penalty on it will do.
        let first = if objective.intercept == Intercept::Absent { 1.0 } else { all[objective.columns + 1] };
        let penalty = with(aview1(&all[..=objective.columns]).to_owned(), 0, first);
        let mut rows = Vec::with_capacity((near.len() + 1) * penalty.len());
        for NearRow { sign, x, .. } in near {
            rows.push(*sign);
            rows.extend(
                x[..objective.columns].iter().zip(&survey.origin).map(|(x, origin)| sign * (x - origin)),
            );
        }
        rows.extend([1.0].iter().chain(&objective.reach).map(|value| -value));
        let rows =
            Array2::from_shape_vec((near.len() + 1, penalty.len()), rows).expect("one value per column");
        let size = |row: ArrayView1<'_, f64>| {
            let squares: f64 =
                row.iter().skip(1).zip(&survey.spread).map(|(a, spread)| (a / spread).powi(2)).sum();
            (squares / objective.columns as f64).sqrt().max(1.0)
        };
        let sizes = rows.rows().into_iter().take(near.len()).map(size).collect();
        let typical =
            [1.0].iter().chain(&survey.spread).take(penalty.len()).map(|spread| 1.0 / spread).collect();
        Self {
            objective,
            is_plain,
            rows,
            sizes,
            typical,
            weights: near.iter().map(|row| row.weight).collect(),
            penalty,
        }
    }

    fn margins(&self, theta: &Vector) -> Vector {
        times(self.rows.slice(s![..-1, ..]), theta)
    }

    /// The c that goes with u = [b, w].
    fn centre(&self, u: &Vector) -> f64 {
        u[0] - aview1(&self.objective.reach).dot(&u.slice(s![1..]))
    }

    fn ridge_term(&self, u: &Vector) -> f64 {
        if self.objective.is_smooth() { 0.5 * self.penalty.dot(&(u * u)) } else { 0.0 }
    }

    fn value(&self, u: &Vector, margins: &Vector) -> f64 {
        let lasso = if self.objective.is_smooth() { 0.0 } else { self.penalty.dot(&u.abs()) };
        self.weights.dot(&margins.mapv(|m| (1.0 - m).max(0.0).powi(if self.is_plain { 1 } else { 2 })))
            + self.ridge_term(u)
            + lasso
    }

    /// The best point that was met, if any was near the optimum.
    pub fn solve(&self, side: Side, watch: &Watch) -> Option<Found> {
        let order = self.penalty.len();
        // Multipliers that start above their optimum fall by orders of magnitude in a step, but rise slowly.
        let start = self.weights.mean()?;
        let mut products = vec![Products(start / &self.sizes, self.sizes.clone())];
        if self.is_plain {
            products[0].0 = &self.weights / &self.sizes / 2.0;
            products.push(Products(&self.weights - &products[0].0, Vector::ones(self.weights.len())));
        } else if !self.objective.is_smooth() {
            products.resize(3, Products(self.penalty.clone(), start / &self.penalty));
        }
        let mut at = Variables { u: Vector::zeros(order), y: Vector::zeros(order), c: 0.0, products };
        let total = at.products.iter().map(|line| line.0.len() as f64).sum::<f64>();
        let mut best: Option<Found> = None;
        for steps in 1..=MOST_STEPS {
            watch.check().ok()?;
            let (margins, complementarity) = (self.margins(&at.theta()), at.complementarity());
            let value = self.value(&at.u, &margins);
            let sane = value <= 1e12 * start * self.sizes.dot(&self.sizes);
            let Some(newton) = sane.then(|| Newton::new(self, side, &at, &margins)).flatten() else { break };
            if complementarity <= 1e-7 * value {
                let found = self.rounded(&newton, value, steps);
                best = best.filter(|best| best.excess.share <= found.excess.share).or(Some(found));
            }
            if best.as_ref().is_some_and(|best| best.excess.share <= AIM) || complementarity <= 1e-17 * value
            {
                break;
            }
            let zeros = at.products.iter().map(|line| Vector::zeros(line.0.len()));
            let bold = newton.step(zeros.collect(), Saddle::solve);
            let left = at.moved(&bold, at.room(&bold).min(1.0)).complementarity();
            let target = (left / complementarity).powi(3) * complementarity / total;
            let step = newton.step(
                bold.products.iter().map(|Products(a, b)| target - a * b).collect(),
                Saddle::solve_closely,
            );
            at = at.moved(&step, (0.99 * at.room(&step)).min(1.0));
        }
        best
    }

    /// The point with exact zeros, held against the dual objective.
    fn rounded(&self, newton: &Newton<'_>, value: f64, steps: usize) -> Found {
        let (at, mut u) = (newton.at, newton.at.u.clone());
        if let [_, above, below] = &at.products[..] {
            // With b held, a coefficient moves the margins by its column's distance from the anchor.
            let (mut curvature, reach) =
                (Vector::zeros(u.len()), with(-&self.rows.row(self.weights.len()), 0, 0.0));
            for (row, weight) in self.rows.rows().into_iter().zip(&self.weights) {
                azip!((sum in &mut curvature, a in row, reach in &reach) *sum += weight * (a - row[0] * reach).powi(2));
            }
            // Of a coefficient and its multiplier's distance from the bound, the relatively smaller is zero.
            for (j, u) in u.iter_mut().enumerate() {
                let effect = u.abs() * (self.penalty[j] / value + (curvature[j] / value).sqrt());
                if effect < above.0[j].min(below.0[j]) / self.penalty[j] {
                    *u = 0.0;
                }
            }
        }
        let c = at.c + self.centre(&(&u - &at.u));
        let mut kept: Vec<f64> = with(u.clone(), 0, c).into_iter().chain([u[0]]).collect();
        self.objective.reconcile(&mut kept);
        let (theta, u) = (aview1(&kept[..u.len()]).to_owned(), with(u.clone(), 0, kept[u.len()]));
        let (value, alpha) = (self.value(&u, &self.margins(&theta)), &at.products[0].0);
        let gain = if self.is_plain { alpha.sum() } else { alpha.dot(&(1.0 - alpha / &self.weights / 4.0)) };
        let dual = gain - self.ridge_term(&at.u);
        // The multipliers miss their constraints by the residual, and the optimum may lie far along it.
        let (residual, gap) = (newton.residual.abs(), (value - dual).abs());
        let nearby = residual.dot(&(theta.abs() + &self.typical));
        let misses = (1..u.len()).map(|j| (residual[j], at.y[j].abs(), self.penalty[j]));
        let far = match self.objective.is_smooth() {
            true => misses.map(|(miss, _, ridge)| 0.5 * miss * miss / ridge).sum(),
            false => misses.map(|(miss, y, lasso)| value * ((y + miss) / lasso - 1.0)).fold(0.0, f64::max),
        };
        let proved = Excess::new(gap + nearby + far, value, true);
        let estimated = Excess::new(gap + FAR * nearby, value, false);
        let excess = if proved.share <= estimated.share.max(1e3 * AIM) { proved } else { estimated };
        Found { theta: kept, value, excess, steps }
    }
}

fn followed_by(vector: Vector, last: f64) -> Vector {
    vector.into_iter().chain([last]).collect()
}

impl<'a> Newton<'a> {
    fn new(program: &'a Program<'a>, side: Side, at: &'a Variables, margins: &Vector) -> Option<Self> {
        let Products(alpha, slack) = &at.products[0];
        let (softness, shortfall) = match &at.products[..] {
            [_, Products(room, loss)] => (loss / room, 1.0 - margins),
            _ => (0.5 / &program.weights, 1.0 - margins - alpha * (0.5 / &program.weights)),
        };
        let mut give = match &at.products[..] {
            [_, above, below] => &above.1 / &above.0 + &below.1 / &below.0,
            _ => 1.0 / &program.penalty,
        };
        if program.objective.intercept == Intercept::Absent {
            give[0] = 0.0;
        }
        Some(Self {
            shortfall,
            residual: with(at.y.clone(), 0, 0.0)
                - times(program.rows.t(), &followed_by(alpha.clone(), at.y[0])),
            system: Saddle::new(
                &program.rows,
                side,
                give.clone(),
                followed_by(slack / alpha + softness, give[0]),
            )?,
            program,
            at,
            give,
        })
    }

    /// The step that takes each product to its target.
    fn step(
        &self,
        targets: Vec<Vector>,
        solve: fn(&Saddle<'a>, &Vector, &Vector) -> (Vector, Vector),
    ) -> Variables {
        let Self { program, at, give, .. } = self;
        // The step in u is `drift` + give × the step in y.
        let mut drift = match &at.products[..] {
            [_, above, below] => &targets[1] / &above.0 - &targets[2] / &below.0,
            _ => &at.y / &program.penalty,
        } - &at.u;
        if give[0] == 0.0 {
            drift[0] = 0.0;
        }
        let mut pull = &targets[0] / &at.products[0].0 + &self.shortfall;
        if let [_, Products(room, _)] = &at.products[..] {
            pull -= &(&targets[1] / room);
        }
        let pull = followed_by(pull, at.c - program.centre(&at.u) - drift[0]);
        let (theta, beta) = solve(&self.system, &(with(&drift / give, 0, 0.0) - &self.residual), &pull);
        let (c, y) = (theta[0], with((&theta - &drift) / give, 0, beta[beta.len() - 1]));
        let (u, alpha) = (with(theta, 0, drift[0] + give[0] * y[0]), beta.slice(s![..-1]).to_owned());
        let bound = if give[0] == 0.0 { with(y.clone(), 0, 0.0) } else { y.clone() };
        let second = if program.is_plain { -&alpha } else { -&bound };
        let firsts = [alpha, second, bound].into_iter().zip(&at.products).zip(targets);
        let products = firsts.map(|((first, Products(a, b)), target)| {
            let second = (target - b * &first) / a - b;
            Products(first, second)
        });
        Variables { c, products: products.collect(), u, y }
    }
}
