//! Block power iteration with Rayleigh–Ritz over all blocks so far; [`lanczos`](super::lanczos) takes the steps.
//!
//! Rounding in the products hides eigenvalues far below the largest, so the search runs in stages. A stage locks the
//! pairs that it can resolve, and the next works in their complement. What is locked is S·v, not v: that is a free
//! further step, and it makes the error left in the complement relative to each smaller eigenvalue.
//!
//! See Musco and Musco, "Randomized block Krylov methods" (2015).

use ndarray::{Array2, ArrayView2, Axis, s};

use super::lanczos::{Blocks, Cost, Stage};
use super::orthogonal::{deepen, divide_rows, orthonormal, project_out, random_rows, sorted, squared_norms};
use super::{Spectrum, Wanted, along};
use crate::error::Result;

/// Rows ↦ rows·S.
type Product<'a> = dyn Fn(ArrayView2<'_, f64>) -> Result<Array2<f64>> + 'a;

/// A positive semi-definite matrix S, known by its products.
pub(crate) struct Operator<'a> {
    pub apply: &'a Product<'a>,
    pub cost: Cost,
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
            // A given start is worth a block that holds it all.
            let blocks = Blocks::new(floor.len(), count, cost, start.nrows());
            if spent + blocks.expected_cost() > self.budget {
                break Ending::TooSlow;
            }
            let stage =
                match self.stage((found.vectors.view(), dimension - have), start, blocks, &mut spent)? {
                    Stage::Done(stage) => stage,
                    Stage::TooSlow => break Ending::TooSlow,
                    Stage::Crowded(vectors) => {
                        start = Array2::zeros((count, floor.len()));
                        start.slice_mut(s![..vectors.nrows(), ..]).assign(&vectors);
                        continue;
                    }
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
    pub(super) fn deflate(&self, rows: &mut Array2<f64>, locked: ArrayView2<'_, f64>) {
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
    pub(super) fn first_block(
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
        orthonormal(block, &[locked])
    }
}
