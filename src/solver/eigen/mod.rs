//! Leading eigenpairs of positive semi-definite matrices, each accurate relative to its own eigenvalue.
//!
//! Vectors are rows throughout. Costs are in units of one `f32` multiply-add of a tuned pass.

mod krylov;
mod lanczos;
mod orthogonal;

use ndarray::{Array2, ArrayView1, ArrayView2, s};
use rayon::prelude::*;

pub(crate) use krylov::{Ending, Krylov, Operator};
use lanczos::Blocks;
pub(crate) use lanczos::Cost;
pub(crate) use orthogonal::{complete, orthogonalise};

use super::dense;
use crate::error::Result;
use crate::watch::Watch;

/// The cost of an `f64` multiply-add in a product on the host.
pub(crate) const HOST_PRODUCT: f64 = 3.0;

/// The error of a dense eigenvalue, as a share of the largest.
pub(crate) const DENSE_ERROR: f64 = 4.0 * f64::EPSILON;

/// Some leading eigenpairs.
#[derive(Clone, Debug)]
pub(crate) struct Spectrum {
    /// Falling.
    pub values: Vec<f64>,
    /// One unit row per value.
    pub vectors: Array2<f64>,
    /// The sum of the other eigenvalues.
    pub rest: f64,
}

impl Spectrum {
    pub fn empty(order: usize) -> Self {
        Self { values: Vec::new(), vectors: Array2::zeros((0, order)), rest: 0.0 }
    }

    /// The eigenpairs of FᵀF, leaving out those of eigenvalue 0.
    pub fn of_factor(factor: Array2<f64>) -> Result<Self> {
        let (values, mut vectors) = orthogonalise(factor, 0.0)?;
        orthogonal::divide_rows(&mut vectors, values.iter().map(|value| value.sqrt()));
        Ok(Self { values, vectors, rest: 0.0 })
    }

    /// Keeps at most `count` pairs.
    pub fn truncate(&mut self, count: usize) {
        if count < self.values.len() {
            self.rest += self.values.drain(count..).sum::<f64>();
            self.vectors.slice_collapse(s![..count, ..]);
        }
    }

    /// How many pairs, from the first on, have an eigenvalue above the floor of their direction.
    pub fn above(&self, floor: &[f64]) -> usize {
        let pairs = self.values.par_iter().enumerate().with_min_len((1 << 16) / floor.len().max(1) + 1);
        pairs
            .position_first(|(i, &value)| value <= along(floor, self.vectors.row(i)))
            .unwrap_or(self.values.len())
    }
}

/// vᵀ·diag(`diagonal`)·v.
pub(crate) fn along(diagonal: &[f64], vector: ArrayView1<'_, f64>) -> f64 {
    vector.iter().zip(diagonal).map(|(v, d)| v * v * d).sum()
}

/// The share of each axis that lies in the span of these orthonormal rows.
pub(crate) fn coverage(vectors: ArrayView2<'_, f64>) -> Vec<f64> {
    vectors.fold_axis(ndarray::Axis(0), 0.0, |sum, v| sum + v * v).to_vec()
}

/// How many leading eigenpairs are needed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Wanted {
    /// At least this many.
    pub count: usize,
    /// And enough to exceed this share of the trace; 0 asks for nothing more.
    pub share: f64,
}

impl Wanted {
    /// How many of these leading `values` are needed; if they are too few, a lower bound above their number.
    pub fn among(&self, values: &[f64], trace: f64) -> usize {
        let mut sum = 0.0;
        let exceeded = values.iter().position(|value| {
            sum += value / trace;
            sum > self.share
        });
        let missing = values.last().map_or(1.0, |last| (self.share - sum) * trace / last);
        self.count.max(exceeded.map_or(values.len().saturating_add((missing as usize).max(1)), |at| at + 1))
    }
}

/// The cost of all eigenpairs of a dense matrix.
pub(crate) fn dense_cost(order: usize) -> f64 {
    let order = order as f64;
    order * order * (16.0 * order + 8000.0)
}

/// The cost of one step of [`Krylov`] on a matrix.
fn product_cost(order: usize) -> Cost {
    let entries = (order as f64).powi(2);
    Cost { step: 5.0 * entries, vector: HOST_PRODUCT * entries, few_steps: false }
}

/// The expected cost of [`leading`].
pub(crate) fn leading_cost(order: usize, wanted: Wanted) -> f64 {
    let iterative = Krylov::expected_cost(order, wanted.count, product_cost(order));
    if wanted.share > 0.0 { dense_cost(order) } else { dense_cost(order).min(iterative) }
}

/// What [`leading`] found.
pub(crate) struct Leading {
    /// At least the wanted pairs, or all that there are.
    pub spectrum: Spectrum,
    /// How far the method may have moved an eigenvalue beyond the tolerance; 0 if it is relatively accurate.
    pub error: f64,
}

/// The wanted eigenpairs of `matrix`, by iteration where that is cheaper and stays above `floor`.
pub(crate) fn leading(
    matrix: ArrayView2<'_, f64>,
    wanted: Wanted,
    floor: &[f64],
    tolerance: f64,
) -> Result<Leading> {
    let (order, watch) = (matrix.nrows(), Watch::current());
    let operator = Operator {
        // A large matrix streams best by rows.
        apply: &|rows| {
            watch.check().map(|()| match order {
                ..1280 => dense::product(rows, matrix),
                _ => dense::product(matrix, rows.t()).t().as_standard_layout().into_owned(),
            })
        },
        cost: product_cost(order),
        epsilon: f64::EPSILON,
        trace: matrix.diag().sum(),
        floor,
    };
    // Products are cheap here, so the vectors, whose error is the root of the values', get the tolerance too.
    let krylov =
        Krylov { operator, tolerance, aim: (tolerance / 10.0).powi(2), budget: 0.7 * dense_cost(order) };
    if let (spectrum, Ending::Found) = krylov.run(wanted, Spectrum::empty(order).vectors)? {
        return Ok(Leading { spectrum, error: 0.0 });
    }
    let (values, vectors) = dense::symmetric_eigen(matrix)?;
    Ok(Leading { error: DENSE_ERROR * values[0], spectrum: Spectrum { values, vectors, rest: 0.0 } })
}

impl Krylov<'_> {
    /// The expected cost of finding `count` pairs.
    pub fn expected_cost(order: usize, count: usize, product: Cost) -> f64 {
        Blocks::new(order, count, product, 0).expected_cost()
    }
}
