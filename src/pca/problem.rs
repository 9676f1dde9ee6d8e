//! What the routes share: the question, the tolerance, and what counts as no variance.

use ndarray::{Array2, ArrayView2, aview1};

use super::{Pca, PcaSolver};
use crate::backend::{Affine, Census, Moments, Passes, Weighting};
use crate::error::{Result, expect_count};
use crate::real::Precision;
use crate::solver::eigen::{Spectrum, Wanted, along, coverage, orthogonalise};
use crate::spread::{divisor, is_constant, rounding};

/// Problems of up to this many multiply-adds go on to rounding level: it takes a millisecond or so.
const SMALL: f64 = (1 << 24) as f64;

/// Rows that show the median of each column's squares.
const PROBES: f64 = 128.0;
/// A column has outliers if its mean square is this many times the median one. For normal values it is 2.2 times.
const OUTLIER_RATIO: f64 = 10.0;

pub(super) struct Problem<'a> {
    pub passes: &'a Passes<'a>,
    pub weighting: &'a Weighting,
    pub census: Census,
    /// What each column is multiplied by.
    pub factor: Vec<f64>,
    /// Those of positive weight.
    pub rows: usize,
    /// Σ s.
    pub weight: f64,
    pub wanted: Wanted,
    /// The relative error allowed in an eigenvalue.
    pub tolerance: f64,
    pub small: bool,
}

/// The columns, after [`Problem::factor`].
pub(super) struct Columns {
    pub mean: Vec<f64>,
    /// The diagonal of S, with exactly 0 for a constant column.
    pub squares: Vec<f64>,
    /// A direction v is null if vᵀSv ≤ vᵀ·diag(null)·v: rounding the stored values could account for it.
    pub null: Vec<f64>,
}

pub(super) struct Decomposition {
    pub columns: Columns,
    /// The wanted pairs of S, short of any that are null.
    pub spectrum: Spectrum,
    pub solver: PcaSolver,
}

impl<'a> Problem<'a> {
    pub fn new(
        pcas: &[Pca],
        passes: &'a Passes<'a>,
        weighting: &'a Weighting,
        column_scale: Option<&[f64]>,
        has_scatter: bool,
    ) -> Result<Self> {
        let (census, p) = (passes.census()?, passes.columns());
        let (rows, weight) =
            (census.rows_kept(weighting) as usize, census.class_weights(weighting).iter().sum());
        divisor(weight, 1)?;
        let mut wanted = Wanted { count: 1, share: 0.0 };
        for pca in pcas {
            let one = pca.wanted(rows.min(p))?;
            wanted = Wanted { count: wanted.count.max(one.count), share: wanted.share.max(one.share) };
        }
        // Centring takes one dimension, so there is no need to search for the last.
        wanted.count = wanted.count.min((rows - 1).max(1));
        let factor = column_scale.map_or(vec![1.0; p], |scale| scale.iter().map(|v| v.recip()).collect());
        expect_count("length of the column scale", p, factor.len())?;
        let small = !has_scatter && passes.rows() as f64 * p as f64 * p.min(rows).max(32) as f64 <= SMALL;
        let tolerance = if small { 1e-11 } else { passes.precision().pick(1e-4, 1e-8) };
        Ok(Self { passes, weighting, census, factor, rows, weight, wanted, tolerance, small })
    }

    pub fn columns(&self, moments: &Moments) -> Columns {
        let stored = self.passes.stored();
        // The rounding errors of a wide matrix add up along its rows.
        let least = stored.pick(1e-6, 1e-12) * (self.factor.len() as f64 / self.rows as f64).max(1.0).sqrt();
        let mut out = Columns { mean: Vec::new(), squares: Vec::new(), null: Vec::new() };
        for ((&mean, &squares), factor) in moments.mean.iter().zip(&moments.squares).zip(&self.factor) {
            let variance = squares / self.weight;
            let squares = if is_constant(variance, mean, rounding(Precision::Double)) {
                0.0
            } else {
                squares * factor * factor
            };
            // An offset coarsens the stored values. The cap keeps coarse data, which may well be exact, in use.
            let offset = (stored.epsilon() * mean.abs() / variance.sqrt()).min(stored.epsilon().sqrt());
            out.mean.push(mean * factor);
            out.squares.push(squares);
            out.null.push(if squares > 0.0 {
                (squares * least.max(offset).powi(2)).max(f64::MIN_POSITIVE)
            } else {
                0.0
            });
        }
        out
    }

    /// The map from stored rows to their scores on these directions.
    pub fn scores_on(&self, directions: Array2<f64>, mean: &[f64]) -> Affine {
        Affine::linear(mean.to_vec(), directions * aview1(&self.factor))
    }

    /// For each column, whether a few rows hold most of its squares.
    pub fn has_outliers(&self, moments: &Moments) -> Result<Vec<bool>> {
        let drawn = self.passes.sample(vec![PROBES / self.weight; self.census.rows.ncols()])?;
        let is_kept = |&row: &usize| self.weighting.factor(drawn.groups[row], drawn.labels[row]) > 0.0;
        let (x, kept): (_, Vec<usize>) = (drawn.x.view(), (0..drawn.labels.len()).filter(is_kept).collect());
        let column = |(j, variance): (usize, f64)| {
            let is_typical =
                |&&row: &&usize| OUTLIER_RATIO * (x.get(row, j) - moments.mean[j]).powi(2) >= variance;
            2 * kept.iter().filter(is_typical).count() <= kept.len()
        };
        Ok(moments.variance().into_iter().enumerate().map(column).collect())
    }

    /// The error in an entry of a scatter matrix whose diagonal is 1, as it shows in an eigenvalue.
    pub fn scatter_noise(&self, precision: Precision) -> f64 {
        // Errors add up over the columns, and average out over the short sums.
        precision.epsilon() * (4.0 + (self.factor.len() as f64 * 64.0 / self.rows.max(64) as f64).sqrt())
    }
}

impl Columns {
    /// The columns that are not constant.
    pub fn varying(&self) -> impl Iterator<Item = usize> {
        (0..self.squares.len()).filter(|&j| self.squares[j] > 0.0)
    }

    /// √squares, or 1 for a constant column.
    pub fn norms(&self) -> Vec<f64> {
        self.squares.iter().map(|&squares| if squares > 0.0 { squares.sqrt() } else { 1.0 }).collect()
    }

    /// [`Columns::null`] for columns of norm 1.
    pub fn scaled_null(&self) -> Vec<f64> {
        self.null.iter().zip(self.norms()).map(|(null, norm)| null / (norm * norm)).collect()
    }

    /// The floor that is `share` of each column's squares, or more where that would be null.
    pub fn floor(&self, share: f64) -> Vec<f64> {
        self.squares.iter().zip(&self.null).map(|(squares, null)| null.max(share * squares)).collect()
    }

    /// Whether rounding the stored values accounts for `rest`, the squares outside these directions.
    pub fn is_rounding(&self, rest: f64, directions: ArrayView2<'_, f64>) -> bool {
        // One large column's rounding must not hide all that a small one holds.
        self.varying().all(|j| rest < 1e-6 * self.squares[j])
            && rest
                <= self.null.iter().zip(coverage(directions)).map(|(null, part)| null * (1.0 - part)).sum()
    }

    /// Whether an `error` in the trace spoils `rest`, the sum behind the noise variance, as one huge column can.
    pub fn swamps(&self, error: f64, rest: f64) -> bool {
        let smallest = self.varying().map(|j| self.squares[j]).fold(f64::MAX, f64::min);
        error > 1e-3 * rest.max(smallest)
    }

    /// The squares outside these leading pairs, where huge columns [swamp](Self::swamps) the trace. What the pairs leave
    /// of a column is at most the last eigenvalue times its share outside them, and that is nearly 0 for a huge one.
    pub fn rest_by_column(&self, leading: &Spectrum, epsilon: f64) -> Option<f64> {
        let (last, mut rest, mut error) = (*leading.values.last()?, 0.0, 0.0);
        for (squares, loadings) in self.squares.iter().zip(leading.vectors.columns()) {
            let most = last * ((1.0 - loadings.dot(&loadings)).max(0.0) + epsilon);
            error += most.min(epsilon * squares);
            if most > epsilon * squares {
                rest += squares - along(&leading.values, loadings);
            }
        }
        (!self.swamps(error, rest)).then_some(rest.max(0.0))
    }

    /// Given any A such that AᵀA is S with its columns scaled to norm 1, a factor F of S = FᵀF without null directions.
    pub fn factor(&self, scaled: Array2<f64>) -> Result<Array2<f64>> {
        let null = self.scaled_null();
        let least = null.iter().filter(|&&null| null > 0.0).fold(1.0, |least: f64, &null| least.min(null));
        let (values, rows) = orthogonalise(scaled, least)?;
        Ok(self.unscale(&values, rows))
    }

    /// The same where the rows of A are orthogonal and have these squared norms.
    pub fn unscale(&self, values: &[f64], rows: Array2<f64>) -> Array2<f64> {
        let null = self.scaled_null();
        let real: Vec<usize> =
            (0..values.len()).filter(|&i| values[i].powi(2) > along(&null, rows.row(i))).collect();
        rows.select(ndarray::Axis(0), &real) * aview1(&self.squares).sqrt()
    }
}
