//! Block power iteration with Rayleigh–Ritz over all blocks so far: block Lanczos with thick restarts.
//!
//! Each step multiplies one block by the matrix S. The next block holds the residuals S·v − θ·v of the leading Ritz
//! pairs that have not converged. A pair's error is about ‖residual‖² / gap, and is compared with its own θ.
//!
//! Rounding in the products hides eigenvalues far below the largest, so the search runs in stages. A stage locks the
//! pairs that it can resolve, and the next works in their complement. What is locked is S·v, not v: that is a free
//! further step, and it makes the error left in the complement relative to each smaller eigenvalue.
//!
//! See Musco and Musco, "Randomized block Krylov methods" (2015), and Wu and Simon, "Thick-restart Lanczos" (2000).

use ndarray::{Array2, ArrayView2, Axis, s};

use super::orthogonal::{deepen, divide_rows, orthonormal, project_out, random_rows, sorted, squared_norms};
use super::{HOST_PRODUCT, Spectrum, Wanted, along, dense_cost};
use crate::error::{Error, Result};
use crate::solver::dense::{product, symmetric_eigen};

/// Steps that a spectrum falling as 1/i takes.
const USUAL_STEPS: f64 = 7.0;
/// That of a matrix of order 1,000, which stays in cache.
const CHEAP_PRODUCT: f64 = 3e6;
const ROUGH_STEPS: usize = 3;
const MOST_STEPS: usize = 5000;

/// Rows ↦ rows·S.
type Product<'a> = dyn Fn(ArrayView2<'_, f64>) -> Result<Array2<f64>> + 'a;

/// A positive semi-definite matrix S, known by its products.
pub(crate) struct Operator<'a> {
    pub apply: &'a Product<'a>,
    /// Of the product with one vector.
    pub cost: f64,
    /// Of the arithmetic of `apply`.
    pub epsilon: f64,
    pub trace: f64,
    /// Eigenvalues up to vᵀ·diag(floor)·v are not to be trusted. 0 marks a row and column of zeros.
    pub floor: &'a [f64],
}

/// A search for leading eigenpairs.
pub(crate) struct Krylov<'a> {
    pub operator: Operator<'a>,
    /// The relative error that rounding may cause in an eigenvalue.
    pub tolerance: f64,
    /// The estimated relative error at which a pair has converged.
    pub aim: f64,
    /// The cost of the best alternative.
    pub budget: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The wanted pairs were found, or all that there are.
    Found,
    /// The next eigenvalue lies below the floor.
    Floor,
    /// The alternative is cheaper.
    TooSlow,
}

/// The shape of a search for some number of pairs.
struct Blocks {
    /// At least that number, so that an eigenvalue of any multiplicity is found.
    size: usize,
    /// The most vectors in the basis.
    basis: usize,
    steps: f64,
}

impl Blocks {
    /// Where a `product` with one vector reads memory, more vectors come free. Where it is cheap, a large basis costs
    /// more than it saves.
    fn new(count: usize, product: f64) -> Self {
        if product < CHEAP_PRODUCT {
            let size = count.saturating_add(2).next_multiple_of(4);
            return Self { size, basis: (4 * size).max(32), steps: USUAL_STEPS + 4.0 };
        }
        let size = count.saturating_add(4).next_multiple_of(8).max(16);
        Self { size, basis: (4 * size).max(128), steps: USUAL_STEPS }
    }
}

fn step_cost(order: usize, count: usize, product: f64) -> f64 {
    let Blocks { size, basis, .. } = Blocks::new(count.min(order), product);
    let basis = basis * 5 / 8;
    size as f64 * (product + HOST_PRODUCT * (order * (5 * basis + 4 * size)) as f64) + dense_cost(basis)
}

pub(super) fn expected_cost(order: usize, count: usize, product: f64) -> f64 {
    Blocks::new(count.min(order), product).steps * step_cost(order, count, product)
}

/// An orthonormal basis V, its image W = V·S and the lower triangle of W·Vᵀ, in the first `len` rows.
struct Space {
    basis: Array2<f64>,
    images: Array2<f64>,
    projected: Array2<f64>,
    len: usize,
}

impl Space {
    fn new(capacity: usize, order: usize) -> Result<Self> {
        let zeros = |columns| crate::real::zeros(capacity, columns);
        Ok(Self { basis: zeros(order)?, images: zeros(order)?, projected: zeros(capacity)?, len: 0 })
    }

    fn basis(&self) -> ArrayView2<'_, f64> {
        self.basis.slice(s![..self.len, ..])
    }

    fn images(&self) -> ArrayView2<'_, f64> {
        self.images.slice(s![..self.len, ..])
    }

    fn push(&mut self, block: &Array2<f64>, images: &Array2<f64>) {
        let rows = self.len..self.len + block.nrows();
        self.len = rows.end;
        self.basis.slice_mut(s![rows.clone(), ..]).assign(block);
        self.images.slice_mut(s![rows.clone(), ..]).assign(images);
        let projected = product(images.view(), self.basis().t());
        self.projected.slice_mut(s![rows, ..self.len]).assign(&projected);
    }

    /// Shrinks to the span of the Ritz vectors with these coordinates.
    fn restart(&mut self, coordinates: ArrayView2<'_, f64>) {
        let (basis, images) = (product(coordinates, self.basis()), product(coordinates, self.images()));
        self.len = 0;
        self.push(&basis, &images);
    }
}

impl Krylov<'_> {
    /// Searches from the rows of `start`, of which there may be none, and from seeded noise.
    pub fn run(&self, wanted: Wanted, mut start: Array2<f64>) -> Result<(Spectrum, Ending)> {
        let Operator { trace, floor, cost, .. } = self.operator;
        let dimension = floor.iter().filter(|&&floor| floor > 0.0).count();
        let (mut found, mut spent) = (Spectrum::empty(floor.len()), 0.0);
        let ending = loop {
            let have = found.values.len();
            let mut count = wanted.among(&found.values, trace);
            if count <= have || have == dimension {
                break Ending::Found;
            }
            if count > wanted.count || (have == 0 && wanted.share > 0.0) {
                // The count is only a lower bound, and every stage starts afresh.
                count = count.saturating_mul(2).max(have + 12);
            }
            let count = count.min(dimension) - have;
            if spent + expected_cost(floor.len(), count, cost) > self.budget {
                break Ending::TooSlow;
            }
            let Some(stage) = self.stage(found.vectors.view(), start, count, dimension - have, &mut spent)?
            else {
                break Ending::TooSlow;
            };
            let trusted = stage.above(floor);
            found.values.extend(&stage.values[..trusted]);
            found.vectors.append(Axis(0), stage.vectors.slice(s![..trusted, ..])).expect("one order");
            (found.values, found.vectors) = sorted(found.values, found.vectors);
            if trusted < stage.values.len().max(1) && wanted.among(&found.values, trace) > found.values.len()
            {
                break Ending::Floor;
            }
            start = Array2::zeros((0, floor.len()));
        };
        found.rest = if found.values.len() < dimension {
            (trace - found.values.iter().sum::<f64>()).max(0.0)
        } else {
            0.0
        };
        Ok((found, ending))
    }

    /// A start for finding `count` pairs of a matrix that this one approximates: a few plain power steps.
    pub fn rough_start(&self, count: usize) -> Result<Array2<f64>> {
        let none = Array2::zeros((0, self.operator.floor.len()));
        let mut block =
            self.first_block(none.view(), none.clone(), Blocks::new(count, self.operator.cost).size)?;
        for _ in 0..ROUGH_STEPS {
            block = orthonormal((self.operator.apply)(block.view())?, none.view())?;
        }
        Ok(block)
    }

    /// Whether S is below its floor in every direction orthogonal to the rows of `found`.
    pub fn is_exhausted(&self, found: ArrayView2<'_, f64>) -> Result<bool> {
        let floor = self.operator.floor;
        let mut probes = random_rows(8, floor.len(), found.nrows());
        // Every column takes an equal part in a probe, whatever its units.
        probes *= &floor
            .iter()
            .map(|&v| if v > 0.0 { v.sqrt().recip() } else { 0.0 })
            .collect::<ndarray::Array1<_>>();
        self.deflate(&mut probes, found);
        let norms = squared_norms(probes.view());
        divide_rows(&mut probes, norms.into_iter().map(f64::sqrt));
        let images = (self.operator.apply)(probes.view())?;
        Ok(probes.rows().into_iter().zip(images.rows()).all(|(v, image)| v.dot(&image) <= along(floor, v)))
    }

    /// Makes `rows` orthogonal to `locked`, closely enough for columns of any scale.
    fn deflate(&self, rows: &mut Array2<f64>, locked: ArrayView2<'_, f64>) {
        if locked.nrows() > 0 {
            let floors = || self.operator.floor.iter().copied().filter(|&floor| floor > 0.0);
            project_out(rows.view_mut(), locked, None);
            deepen(
                rows.view_mut(),
                locked,
                None,
                floors().fold(0.0, f64::max) / floors().fold(f64::MAX, f64::min),
            );
        }
    }

    /// The first block of a stage.
    fn first_block(
        &self,
        locked: ArrayView2<'_, f64>,
        start: Array2<f64>,
        size: usize,
    ) -> Result<Array2<f64>> {
        let floor = self.operator.floor;
        let mut block = random_rows(size, floor.len(), locked.nrows());
        block *= &floor.iter().map(|&floor| f64::from(floor > 0.0)).collect::<ndarray::Array1<_>>();
        let given = s![..start.nrows().min(size), ..];
        // Some noise stays, since the start may lack a direction altogether.
        let share = 0.3 / (floor.len() as f64).sqrt();
        block.slice_mut(given).zip_mut_with(&start.slice(given), |v, start| *v = start + share * *v);
        self.deflate(&mut block, locked);
        orthonormal(block, locked)
    }

    /// Up to `count` leading pairs in the complement of `locked`, which has `room` dimensions. `None` if too slow.
    fn stage(
        &self,
        locked: ArrayView2<'_, f64>,
        start: Array2<f64>,
        count: usize,
        room: usize,
        spent: &mut f64,
    ) -> Result<Option<Spectrum>> {
        let Operator { apply, epsilon, floor, cost, .. } = self.operator;
        let (order, blocks) = (floor.len(), Blocks::new(count, cost));
        let (size, capacity) = (blocks.size.min(room), blocks.basis.min(room));
        let mut space = Space::new(capacity, order)?;
        let mut block = self.first_block(locked, start, size)?;
        let (step_cost, mut history) = (step_cost(order, count, cost), Vec::new());
        for step in 1..=MOST_STEPS {
            let mut images = apply(block.view())?;
            self.deflate(&mut images, locked);
            space.push(&block, &images);
            *spent += step_cost;

            let (values, coordinates) = symmetric_eigen(space.projected.slice(s![..space.len, ..space.len]))?;
            let top = coordinates.slice(s![..size.min(space.len), ..]);
            let (vectors, mut images) = (product(top, space.basis()), product(top, space.images()));
            if values[0] <= 0.0 || (step > 1 && values[0] <= along(floor, vectors.row(0))) {
                return Ok(Some(Spectrum::empty(order)));
            }
            let mut residuals = vectors;
            for ((mut residual, image), value) in
                residuals.rows_mut().into_iter().zip(images.rows()).zip(&values)
            {
                // In units of the largest value, so that squares stay in range.
                residual.zip_mut_with(&image, |v, image| *v = (image - value * *v) / values[0]);
            }
            project_out(residuals.view_mut(), space.basis(), None);
            project_out(residuals.view_mut(), locked, None);

            let reach = (4.0 * epsilon / self.tolerance).max(1e-6) * values[0];
            let resolved = values.iter().take(count).take_while(|&&value| value > reach).count();
            let excess = self.excess(&values, &squared_norms(residuals.view()), step);
            let worst = excess.iter().take(resolved).fold(0.0, |worst: f64, &v| worst.max(v));
            let open: Vec<usize> =
                (0..excess.len()).filter(|&i| excess[i] > 1.0).take(room - space.len).collect();
            if worst <= 1.0 || open.is_empty() {
                images.slice_collapse(s![..resolved, ..]);
                divide_rows(&mut images, values.iter().map(|value| value.sqrt()));
                return Spectrum::of_factor(images).map(Some);
            }
            history.push(worst.ln());
            // What is spent is gone, but it counts against an estimate that keeps proving too hopeful.
            if steps_left(&history) * step_cost + *spent / 2.0 > self.budget {
                return Ok(None);
            }
            block = orthonormal(residuals.select(Axis(0), &open), space.basis())?;
            self.deflate(&mut block, locked);
            if space.len + block.nrows() > capacity {
                space.restart(coordinates.slice(s![..(capacity / 2).min(capacity - size), ..]));
            }
        }
        Err(Error::NotConverged(format!(
            "power iteration took {MOST_STEPS} steps; the spectrum is too flat for it, so use the covariance solver"
        )))
    }

    /// Each pair's estimated error over its aim, from the squared residuals in units of the largest value.
    fn excess(&self, values: &[f64], residuals: &[f64], step: usize) -> Vec<f64> {
        // Residuals are orthogonal to the space, so they consist of eigenvectors beyond the block. Those may lie as
        // high as its last pair, whatever the next Ritz value is.
        let beyond = values[residuals.len() - 1] / values[0];
        let excess = |(&value, &square): (&f64, &f64)| {
            let (value, residual) = (value / values[0], square.sqrt());
            let error = square / (value - beyond).max(residual);
            match step {
                _ if residual <= self.operator.epsilon.max(8.0 * f64::EPSILON) => 0.0,
                // One step from noise shows too little of a lone eigenvalue above a flat spectrum.
                1 => f64::MAX,
                // Without a gap the error is the residual, and no aim below the tolerance is within reach.
                _ => ((error / self.aim).min(100.0 * residual / self.tolerance) / value.abs()).min(f64::MAX),
            }
        };
        values.iter().zip(residuals).map(excess).collect()
    }
}

/// A hopeful estimate of the steps to come, from the logarithm of the excess after each step so far.
fn steps_left(history: &[f64]) -> f64 {
    match *history {
        // Convergence speeds up as the space grows, hence twice the recent rate.
        [_, .., earlier, _, last] => last / (earlier - last).max(0.25),
        _ => 0.0,
    }
}
