//! Principal component analysis: the leading eigenpairs of the scatter matrix S = Σ s·(x − mean)(x − mean)ᵀ.
//!
//! There are three routes to them. `tall` forms S, p × p; `wide` forms the n × n products of the rows; `power` only
//! multiplies by S, one pass each time. Each checks what rounding may have done to the eigenvalues that it keeps, and
//! does more work where that exceeds the tolerance. `cost` chooses among them.

mod batches;
mod cost;
mod fitted;
mod power;
mod problem;
mod tall;
mod wide;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

pub use batches::RowSummary;
pub use fitted::FittedPca;

use self::cost::{Costs, Place};
use self::problem::Problem;
use crate::backend::{Passes, RowData, Scatter, Weighting};
use crate::data::Data;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::real::{Precision, Real};
use crate::solver::dense::reserve_buffers;
use crate::solver::eigen::Wanted;

/// How the components are computed. Every choice keeps the same promise of accuracy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PcaSolver {
    /// The cheaper of the two, changing to the covariance if power iteration turns out slow.
    #[default]
    Auto,
    /// From the products of all pairs of columns, or of rows where those are fewer.
    Covariance,
    /// Block power iteration on X, one pass a step. It suits few components of many columns.
    Power,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Keep {
    Count(usize),
    Fraction(f64),
    All,
}

/// The settings of a principal component analysis.
///
/// ```
/// use eigenfit::prelude::*;
///
/// let x = eigenfit::synthetic::Synthetic::new(1000, 20).matrix::<f32>();
/// let device = Device::cpu();
/// let pca = Pca::new(2).fit(&device, &x)?;
/// assert_eq!(pca.transform(&device, &x)?.dim(), (1000, 2));
/// # Ok::<(), eigenfit::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pca {
    keep: Keep,
    whiten: bool,
    solver: PcaSolver,
}

impl Pca {
    fn keeping(keep: Keep) -> Self {
        Self { keep, whiten: false, solver: PcaSolver::Auto }
    }

    /// Keeps this many components: at least 1, and at most as many as there are rows or columns.
    pub fn new(components: usize) -> Self {
        Self::keeping(Keep::Count(components))
    }

    /// Keeps the fewest components that explain more than this share of the variance, between 0 and 1.
    pub fn fraction(fraction: f64) -> Self {
        Self::keeping(Keep::Fraction(fraction))
    }

    /// Keeps as many components as there are rows or columns, whichever are fewer.
    pub fn all() -> Self {
        Self::keeping(Keep::All)
    }

    /// Whether the transform scales each score to unit variance. Default false.
    pub fn whiten(self, whiten: bool) -> Self {
        Self { whiten, ..self }
    }

    /// Default [`PcaSolver::Auto`].
    pub fn solver(self, solver: PcaSolver) -> Self {
        Self { solver, ..self }
    }

    /// The number of components, if it was given as one.
    pub fn n_components(&self) -> Option<usize> {
        if let Keep::Count(count) = self.keep { Some(count) } else { None }
    }

    /// Finds the components of `x`.
    pub fn fit(&self, device: &Device, x: &(impl Data + ?Sized)) -> Result<FittedPca> {
        self.fit_passes(&self.prepare(device, x)?)
    }

    /// Finds the components of the standardised columns of `x`, without copying them. The model takes rows in their
    /// original units; its components and variances are those of the standardised ones.
    pub fn fit_scaled(&self, device: &Device, x: &(impl Data + ?Sized)) -> Result<FittedPca> {
        let passes = self.prepare(device, x)?;
        let scaler = crate::StandardScaler::new().fit_passes(&passes)?;
        let mut fitted =
            Self::fit_many(&[*self], &passes, &Weighting::default(), Some(&scaler.scale()), None)?;
        Ok(fitted.swap_remove(0).after(&scaler))
    }

    /// Finds the components of `x` and its scores on them, with one upload for both.
    pub fn fit_transform<D: Data + ?Sized>(
        &self,
        device: &Device,
        x: &D,
    ) -> Result<(FittedPca, Array2<D::Element>)> {
        let passes = self.prepare(device, x)?;
        let fitted = self.fit_passes(&passes)?;
        let scores = Real::unwrap(fitted.transform_passes(&passes)?);
        Ok((fitted, scores))
    }

    /// Finds the components of rows that are already on a device or behind a backend.
    pub fn fit_passes(&self, passes: &Passes<'_>) -> Result<FittedPca> {
        Ok(Self::fit_many(&[*self], passes, &Weighting::default(), None, None)?.swap_remove(0))
    }

    fn prepare<'a, D: Data + ?Sized>(&self, device: &Device, x: &'a D) -> Result<Passes<'a>> {
        let (rows, columns) = x.size();
        if rows.min(columns) > 0 {
            self.wanted(rows.min(columns))?;
        }
        let work = self.costs((rows, columns), D::Element::PRECISION, Place::host(None)).work(self.solver);
        Ok(x.passes(device, RowData::default(), work)?.stored_as(D::Element::PRECISION))
    }

    /// What to look for in a matrix that has `most` components.
    fn wanted(&self, most: usize) -> Result<Wanted> {
        match self.keep {
            Keep::All => Ok(Wanted { count: most, share: 0.0 }),
            Keep::Count(count) if (1..=most).contains(&count) => Ok(Wanted { count, share: 0.0 }),
            Keep::Fraction(share) if share > 0.0 && share < 1.0 => Ok(Wanted { count: 1, share }),
            Keep::Count(count) => Err(Error::parameter(
                "n_components",
                count,
                format!("it must be from 1 to {most}, the smaller of the numbers of rows and columns"),
            )),
            Keep::Fraction(share) => {
                Err(Error::parameter("n_components", share, "a fraction must be above 0 and below 1"))
            }
        }
    }

    fn costs(&self, (rows, columns): (usize, usize), precision: Precision, place: Place) -> Costs {
        let wanted = self.wanted(rows.min(columns)).unwrap_or(Wanted { count: 1, share: 0.0 });
        Costs::new(rows, columns, wanted, precision, place)
    }

    /// Whether a fit on the host would start from the scatter matrix.
    pub(crate) fn wants_scatter(&self, passes: &Passes<'_>) -> bool {
        let (rows, columns, place) = (passes.rows(), passes.columns(), Place::host(passes.rates().density));
        rows >= columns
            && !self.costs((rows, columns), Precision::Single, place).starts_with_power(self.solver)
    }

    /// Fits each of `pcas` from one decomposition, on the rows that `weighting` keeps, each column divided by its
    /// `column_scale`. A given `scatter` is that of the undivided rows, computed in the precision of `passes`.
    pub(crate) fn fit_many(
        pcas: &[Pca],
        passes: &Passes<'_>,
        weighting: &Weighting,
        column_scale: Option<&[f64]>,
        scatter: Option<&Scatter>,
    ) -> Result<Vec<FittedPca>> {
        let Some(first) = pcas.first() else { return Ok(Vec::new()) };
        let solver =
            if pcas.iter().all(|pca| pca.solver == first.solver) { first.solver } else { PcaSolver::Auto };
        passes.install(|| {
            reserve_buffers()?;
            let problem = Problem::new(pcas, passes, weighting, column_scale, scatter.is_some())?;
            let costs = Costs::new(
                problem.rows,
                passes.columns(),
                problem.wanted,
                passes.precision(),
                Place::of(passes),
            );
            let iterated = match scatter.is_none() && costs.starts_with_power(solver) {
                true => power::decompose(&problem, costs.power_budget(solver))?,
                false => None,
            };
            let found = match iterated {
                Some(found) => found,
                None if scatter.is_none() && problem.rows < passes.columns() => wide::decompose(&problem)?,
                None => tall::decompose(&problem, scatter)?,
            };
            pcas.iter().map(|pca| FittedPca::new(pca, &problem, &found)).collect()
        })
    }
}

impl std::fmt::Display for Pca {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.keep {
            Keep::Count(count) => write!(f, "PCA {count}")?,
            Keep::Fraction(share) => write!(f, "PCA {share}")?,
            Keep::All => f.write_str("PCA all")?,
        }
        f.write_str(if self.whiten { " whitened" } else { "" })
    }
}

impl Passes<'_> {
    /// The `count` leading eigenpairs of the covariance, by block power iteration on these rows.
    pub fn power_iteration(&self, count: usize) -> Result<FittedPca> {
        Pca::new(count).solver(PcaSolver::Power).fit_passes(self)
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Axis, aview1};

    use super::*;
    use crate::synthetic::Synthetic;

    #[test]
    fn a_fold_with_scaled_columns_equals_a_fit_on_a_copy() {
        for (rows, columns, solver) in
            [(300, 9, PcaSolver::Covariance), (300, 9, PcaSolver::Power), (24, 60, PcaSolver::Covariance)]
        {
            let (mut x, device) = (Synthetic::new(rows, columns).raw(true).matrix::<f64>(), Device::cpu());
            x[[1, 2]] = 1e12;
            let groups: Vec<u32> = (0..rows as u32).map(|row| row % 3).collect();
            let fold = Weighting { by_group: vec![1.0, 0.0, 1.0], ..Weighting::default() };
            let training = x.select(Axis(0), &(0..rows).filter(|row| row % 3 != 1).collect::<Vec<_>>());
            let scale = training.std_axis(Axis(0), 0.0).to_vec();
            let copy = training / aview1(&scale);

            let data = RowData { groups: Some(&groups), n_groups: 3, ..RowData::default() };
            let passes = device.prepare(&x, data).unwrap();
            let scatter = passes.scatter_of(&fold).unwrap();
            let pcas =
                [Pca::new(2), Pca::new(5).whiten(true), Pca::fraction(0.9)].map(|pca| pca.solver(solver));
            assert_eq!(pcas[0].wants_scatter(&passes), rows > columns && solver != PcaSolver::Power);
            for given in [Some(&scatter), None] {
                let fitted = Pca::fit_many(&pcas, &passes, &fold, Some(&scale), given).unwrap();
                assert!(given.is_none() || passes.report().passes == 1);
                for (pca, fitted) in pcas.iter().zip(fitted) {
                    let (found, expected) = (fitted.affine(), pca.fit(&device, &copy).unwrap().affine());
                    assert!((found.coef - expected.coef).iter().all(|v| v.abs() < 1e-8));
                    assert!(found.origin.iter().zip(expected.origin).all(|(a, b)| (a - b).abs() < 1e-10));
                }
            }
        }
    }
}
