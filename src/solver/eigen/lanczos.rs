//! One stage of a [`Krylov`] search: block Lanczos with thick restarts (Wu and Simon, 2000).
//!
//! Each step multiplies one block by the matrix S, and what that adds to the basis is the next block. Every Ritz pair's
//! residual S·v − θ·v lies in the next block. A pair's error is about ‖residual‖² / gap, and is compared with its own θ.
//!
//! A narrow block needs the fewest products with one vector, and a wide one the fewest steps.

use ndarray::{Array2, ArrayView2, s};

use super::krylov::Krylov;
use super::orthogonal::{divide_rows, orthonormal, project_out, squared_norms};
use super::{HOST_PRODUCT, Spectrum, along, dense_cost};
use crate::error::{Error, Result};
use crate::solver::dense::{add_product, product, symmetric_eigen};

const MOST_STEPS: usize = 5000;
/// Steps after which values that have not moved count as found.
const PATIENCE: usize = 100;

/// What a product of S with a block costs: once, and for each vector.
#[derive(Clone, Copy)]
pub(crate) struct Cost {
    pub step: f64,
    pub vector: f64,
    /// Whether steps matter more than these figures say, as on a GPU or a stream.
    pub few_steps: bool,
}

/// The shape of a search for some number of pairs.
#[derive(Clone, Copy)]
pub(super) struct Blocks {
    pub size: usize,
    count: usize,
    /// The most vectors in the basis.
    capacity: usize,
    order: usize,
    cost: Cost,
}

impl Blocks {
    /// The cheapest blocks of at least `least` vectors.
    pub fn new(order: usize, count: usize, cost: Cost, least: usize) -> Self {
        let count = count.min(order);
        let sized = |size: usize| {
            let capacity = (5 * count / 2 + 4 * size).max(64);
            Self { size, count, capacity, order, cost }
        };
        let least = if cost.few_steps { least.max(count + 4).max(16).next_multiple_of(8) } else { least };
        let sizes = [4, 8, 16, 32, 64, count + 4].map(|size| size.max(least).next_multiple_of(4));
        let cheapest =
            sizes.map(sized).into_iter().min_by(|a, b| a.expected_cost().total_cmp(&b.expected_cost()));
        cheapest.expect("there are sizes")
    }

    fn step_cost(&self, len: usize) -> f64 {
        let host = HOST_PRODUCT * self.order as f64 * (3 * len + 12 * self.size + 200) as f64;
        self.cost.step + self.size as f64 * (self.cost.vector + host) + 3e6
    }

    /// For a spectrum that falls as 1/i.
    pub fn expected_cost(&self) -> f64 {
        let steps = 2.7 * self.count as f64 / self.size as f64 + 6.0;
        steps * self.step_cost(self.capacity / 2) + 2.5 * dense_cost(self.capacity.min(self.order))
    }
}

/// An orthonormal basis V, its image W = V·S and the lower triangle of W·Vᵀ, in the first `len` rows.
struct Space {
    basis: Array2<f64>,
    images: Array2<f64>,
    projected: Array2<f64>,
    len: usize,
    /// The first row that the image of the next block has a part along, apart from rounding.
    coupled: usize,
}

impl Space {
    fn new(capacity: usize, order: usize) -> Result<Self> {
        let zeros = |columns| crate::real::zeros(capacity, columns);
        Ok(Self {
            basis: zeros(order)?,
            images: zeros(order)?,
            projected: zeros(capacity)?,
            len: 0,
            coupled: 0,
        })
    }

    fn basis(&self) -> ArrayView2<'_, f64> {
        self.basis.slice(s![..self.len, ..])
    }

    fn images(&self) -> ArrayView2<'_, f64> {
        self.images.slice(s![..self.len, ..])
    }

    /// Adds a block, and returns what its images have outside the basis.
    fn push(&mut self, block: &Array2<f64>, mut images: Array2<f64>) -> Array2<f64> {
        let rows = self.len..self.len + block.nrows();
        self.len = rows.end;
        self.basis.slice_mut(s![rows.clone(), ..]).assign(block);
        self.images.slice_mut(s![rows.clone(), ..]).assign(&images);
        self.projected.slice_mut(s![rows.clone(), ..]).fill(0.0);
        let mut remove = |first: usize, images: &mut Array2<f64>| {
            let basis = self.basis.slice(s![first..self.len, ..]);
            let parts = product(images.view(), basis.t());
            add_product(images.view_mut(), -1.0, parts.view(), basis);
            self.projected.slice_mut(s![rows.clone(), first..self.len]).scaled_add(1.0, &parts);
        };
        remove(std::mem::replace(&mut self.coupled, rows.start), &mut images);
        let before = squared_norms(images.view());
        remove(0, &mut images);
        if squared_norms(images.view()).iter().zip(before).any(|(after, before)| 16.0 * after < before) {
            project_out(images.view_mut(), self.basis(), None);
        }
        images
    }

    /// Shrinks to the first `len` of these Ritz pairs.
    fn restart(&mut self, len: usize, values: &[f64], coordinates: ArrayView2<'_, f64>) {
        let coordinates = coordinates.slice(s![..len, ..]);
        let (basis, images) = (product(coordinates, self.basis()), product(coordinates, self.images()));
        self.basis.slice_mut(s![..len, ..]).assign(&basis);
        self.images.slice_mut(s![..len, ..]).assign(&images);
        self.projected.fill(0.0);
        self.projected.diag_mut().iter_mut().zip(&values[..len]).for_each(|(entry, value)| *entry = *value);
        (self.len, self.coupled) = (len, 0);
    }
}

pub(super) enum Stage {
    Done(Spectrum),
    /// As many eigenvalues coincide as a block has vectors, so more may hide among them. These were found.
    Crowded(Array2<f64>),
    TooSlow,
}

impl Krylov<'_> {
    /// Leading pairs in the complement of `locked`, which has `room` dimensions.
    pub(super) fn stage(
        &self,
        (locked, room): (ArrayView2<'_, f64>, usize),
        start: Array2<f64>,
        blocks: Blocks,
        spent: &mut f64,
    ) -> Result<Stage> {
        let Blocks { count, order, .. } = blocks;
        let (size, capacity, epsilon) =
            (blocks.size.min(room), blocks.capacity.min(room), self.operator.epsilon);
        let mut space = Space::new(capacity, order)?;
        let mut block = self.first_block(locked, start, size)?;
        let (mut unit, mut checked, mut earlier) = (0.0, *spent, None);
        let mut long_ago = (0, Vec::new());
        for step in 1..=MOST_STEPS {
            let mut images = (self.operator.apply)(block.view())?;
            self.deflate(&mut images, locked);
            if step == 1 {
                // So that squares stay in range.
                unit = images.fold(f64::MIN_POSITIVE, |unit, v| unit.max(v.abs())).log2().floor().exp2();
            }
            let mut outside = space.push(&block, images * unit.recip());
            let last = space.len - block.nrows()..space.len;
            block = Array2::zeros((0, order));
            if space.len < room {
                project_out(outside.view_mut(), locked, None);
                block = orthonormal(outside.clone(), &[space.basis(), locked])?;
                block.slice_collapse(s![..block.nrows().min(room - space.len), ..]);
                self.deflate(&mut block, locked);
            }
            *spent += blocks.step_cost(space.len);
            let (exhausted, full) = (block.is_empty(), space.len + block.nrows() > capacity);
            // One step from noise shows too little of a lone eigenvalue above a flat spectrum.
            let due = step > 1 && *spent - checked >= 3.0 * dense_cost(space.len);
            if !(exhausted || full || due) {
                continue;
            }
            *spent += dense_cost(space.len);
            checked = *spent;

            let (values, coordinates) = symmetric_eigen(space.projected.slice(s![..space.len, ..space.len]))?;
            let first = product(coordinates.slice(s![..1, ..]), space.basis());
            if values[0] * unit <= along(self.operator.floor, first.row(0)) {
                return Ok(Stage::Done(Spectrum::empty(order)));
            }
            let reach = (4.0 * epsilon / self.tolerance).max(1e-6) * values[0];
            let resolved = values.iter().take(count).take_while(|&&value| value > reach).count();
            let coupling = product(outside.view(), block.t());
            let residuals = product(coordinates.slice(s![.., last]), coupling.view());
            let residuals: Vec<f64> = squared_norms(residuals.view()).into_iter().map(f64::sqrt).collect();
            let mut worst = self.excess(&values, &residuals, resolved, size);
            let mut crowded = false;
            if size < count && space.len < room {
                for (near, residuals) in values[..resolved].windows(size).zip(residuals.windows(size)) {
                    match near[0] - near[size - 1] {
                        width if hiding(width, &vec![self.least_residual(values[0]); size]) >= 1.0 => {
                            crowded = true
                        }
                        width => worst = worst.max(hiding(width, residuals)),
                    }
                }
            }
            // Among equal values, the pairs mix with unfinished ones, and their residuals stay at the root of rounding.
            if step >= long_ago.0 + PATIENCE {
                let (_, old) = std::mem::replace(&mut long_ago, (step, values[..resolved].to_vec()));
                let stands = |(old, new): (&f64, &f64)| new - old <= 1e-2 * self.tolerance * new;
                if old.len() == resolved && old.iter().zip(&values).all(stands) {
                    worst = 0.0;
                }
            }
            // A basis that is still too short has no pair below the reach.
            if worst <= 1.0 && (exhausted || resolved < space.len) {
                let mut images = product(coordinates.slice(s![..resolved, ..]), space.images());
                divide_rows(&mut images, values.iter().map(|value| (value / unit).sqrt()));
                if crowded {
                    return Ok(Stage::Crowded(orthonormal(images, &[])?));
                }
                return Spectrum::of_factor(images).map(Stage::Done);
            }
            if step * size >= 2 * count + 3 * size && space.len >= resolved + size {
                let (now, gap) =
                    ((step, worst.ln()), 1.0 - values[resolved - 1 + size] / values[resolved - 1]);
                let left = earlier.replace(now).map_or(0.0, |earlier| steps_left(&blocks, earlier, now, gap));
                // What is spent is gone, but it counts against an estimate that keeps proving too hopeful.
                if left * blocks.step_cost(space.len) + *spent / 2.0 > self.budget {
                    return Ok(Stage::TooSlow);
                }
            }
            if full {
                space.restart(((capacity + count) / 2).min(capacity - size), &values, coordinates.view());
                *spent += 2.0 * HOST_PRODUCT * (space.len * capacity) as f64 * order as f64;
                checked = *spent;
            }
        }
        Err(Error::NotConverged(format!(
            "power iteration took {MOST_STEPS} steps; the spectrum is too flat for it, so use the covariance solver"
        )))
    }

    /// The residual that rounding leaves, given the `largest` eigenvalue.
    fn least_residual(&self, largest: f64) -> f64 {
        self.operator.epsilon.max(8.0 * f64::EPSILON) * largest
    }

    /// The largest estimated error of the first `count` pairs, over its aim, with blocks of this `size`.
    fn excess(&self, values: &[f64], residuals: &[f64], count: usize, size: usize) -> f64 {
        // Residuals are orthogonal to the space, so they consist of eigenvectors that it lacks. Those may lie as high
        // as the error bar of a pair just past the wanted ones, and among any block's worth of pairs.
        let last = values.len() - 1;
        let past = (count + 2).min(last);
        let excess = |i: usize| {
            let beyond = (values[past] + residuals[past]).max(values[(i + size - 1).min(last)]);
            let (value, residual) = (values[i], residuals[i]);
            let error = residual * residual / (value - beyond).max(residual);
            match residual <= self.least_residual(values[0]) {
                true => 0.0,
                // Without a gap the error is the residual, and no aim below the tolerance is within reach.
                false => (error / self.aim).min(100.0 * residual / self.tolerance) / value,
            }
        };
        (0..count).map(excess).fold(0.0, f64::max)
    }
}

/// Above 1 if the residuals of a block's worth of pairs are too large to show that no other pair lies among them.
///
/// A block sees as many random directions of a cluster as it has vectors. If the cluster has more, the residuals are
/// about its `width`, and each is only by chance much smaller.
fn hiding(width: f64, residuals: &[f64]) -> f64 {
    let largest = residuals.iter().fold(0.0, |largest: f64, &residual| largest.max(residual));
    (largest / width * 1e7f64.powf(1.0 / residuals.len() as f64)).powi(2)
}

/// A hopeful estimate of the steps to come, from the step and the logarithm of the excess at the last two checks.
///
/// A relative `gap` below the wanted pairs lets that logarithm fall by 4√gap in a step, once the Ritz values that show it
/// have settled.
fn steps_left(blocks: &Blocks, earlier: (usize, f64), last: (usize, f64), gap: f64) -> f64 {
    // Convergence speeds up as the space grows, hence twice the recent rate.
    let rate = 2.0 * (earlier.1 - last.1) / (last.0 - earlier.0) as f64;
    let (slow, fast) = (rate.max(2.5 * gap.sqrt()).max(0.2), rate.max(6.0 * gap.sqrt()).max(0.7));
    // On a flat spectrum it hardly falls until near the end, when giving up would waste the most.
    let if_flat = 30.0 + 8.0 * blocks.count as f64 / blocks.size as f64 - last.0 as f64;
    if_flat.min(last.1 / slow).max(last.1 / fast)
}
