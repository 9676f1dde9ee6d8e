//! A Cholesky factor of a matrix whose entries are only known to some relative noise.

use ndarray::Array2;

use super::dense::Cholesky;

/// A pivot is lost in the noise if it is below this many times the damping's share of its diagonal entry.
pub(crate) const RESOLVED: f64 = 30.0;

pub(crate) struct Damped {
    pub cholesky: Cholesky,
    /// For each variable whose pivot is lost in the noise, its index and the curvature it was given.
    pub unresolved: Vec<(usize, f64)>,
}

impl Damped {
    /// Grows the diagonal by the noise, and by more until the matrix is positive definite.
    pub fn new(mut matrix: Array2<f64>, noise: f64) -> Option<Self> {
        Self::in_place(&mut matrix, noise)
    }

    /// [`Damped::new`], leaving in `matrix` what was factored.
    pub fn in_place(matrix: &mut Array2<f64>, noise: f64) -> Option<Self> {
        let diagonal = matrix.diag().to_owned();
        let dampings = std::iter::successors(Some(noise), |damping| Some(damping * 10.0));
        dampings.take_while(|&damping| damping < 10.0).find_map(|damping| {
            matrix.diag_mut().assign(&(&diagonal * (1.0 + damping)));
            let cholesky = Cholesky::new(matrix.view())?;
            let pivots = cholesky.pivots().into_iter().enumerate();
            let unresolved = pivots.filter(|&(i, pivot)| pivot < RESOLVED * damping * diagonal[i]).collect();
            Some(Self { cholesky, unresolved })
        })
    }

    /// How many times too curved an unresolved direction may be, given the least curvature of each variable.
    pub fn overstatement(&self, least: impl Fn(usize) -> f64) -> f64 {
        self.unresolved.iter().map(|&(i, pivot)| pivot / least(i)).fold(1.0, f64::max)
    }
}
