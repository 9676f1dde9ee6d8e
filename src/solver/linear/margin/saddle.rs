//! The linear system of an interior-point step, for a matrix B:
//!
//! θ/give − Bᵀβ = f and Bθ + softness·β = g.
//!
//! It is reduced to θ or to β. The first of θ has infinite give and the last of β may have no softness, so each
//! reduction keeps one of those as a border, solved for afterwards.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, concatenate, s};

use crate::solver::damped::Damped;
use crate::solver::dense::{Cholesky, add_gram, mirror, product, square};

pub(super) type Vector = Array1<f64>;

pub(super) fn times(matrix: ArrayView2<'_, f64>, vector: &Vector) -> Vector {
    product(matrix, vector.view().insert_axis(Axis(1))).remove_axis(Axis(1))
}

pub(super) fn with(mut vector: Vector, at: usize, value: f64) -> Vector {
    vector[at] = value;
    vector
}

/// What the system is reduced to: θ, with one value per column, or β, with one per row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Columns,
    /// The same at twice the cost, for columns that are collinear to more than half the digits.
    CollinearColumns,
    Rows,
}

pub(super) struct Saddle<'a> {
    matrix: &'a Array2<f64>,
    side: Side,
    /// With 0 for the first.
    give: Vector,
    softness: Vector,
    cholesky: Cholesky,
    /// The last row or the first column of B, as the factor answers it.
    response: Vector,
    /// The multiple of that column's square that the factor includes.
    padding: f64,
}

fn inverse(vector: &Vector, but: usize) -> Vector {
    with(1.0 / vector, but, 0.0)
}

fn solved(cholesky: &Cholesky, vector: ArrayView1<'_, f64>) -> Vector {
    let mut vector = vector.to_vec();
    cholesky.solve(&mut vector);
    vector.into()
}

impl<'a> Saddle<'a> {
    /// `None` if it is not finite.
    pub fn new(matrix: &'a Array2<f64>, side: Side, give: Vector, softness: Vector) -> Option<Self> {
        let (last, give) = (matrix.nrows() - 1, with(give, 0, 0.0));
        let (lines, weights, diagonal, border) = match side {
            Side::Columns | Side::CollinearColumns => {
                (matrix.t(), inverse(&softness, last), inverse(&give, 0), matrix.row(last))
            }
            Side::Rows => (matrix.view(), give.clone(), softness.clone(), matrix.column(0)),
        };
        let (roots, mut padding) = (&lines * &weights.sqrt(), 0.0);
        let cholesky = if side == Side::CollinearColumns {
            Cholesky::of_rows(concatenate![Axis(0), roots.t(), Array2::from_diag(&diagonal.sqrt())].view())?
        } else {
            let mut reduced = square(diagonal.len());
            add_gram(reduced.view_mut(), roots.view());
            mirror(reduced.view_mut());
            reduced.diag_mut().scaled_add(1.0, &diagonal);
            if side == Side::Rows {
                // The border fixes β along itself, so this changes no solution. It keeps the last row from vanishing.
                padding = reduced.diag().slice(s![..last]).fold(f64::MAX, |least, &entry| least.min(entry));
                let rows = reduced.rows_mut().into_iter().zip(border);
                rows.for_each(|(mut row, sign)| row.scaled_add(padding * sign, &border));
            }
            Damped::new(reduced, 1e-15)?.cholesky
        };
        Some(Self { response: solved(&cholesky, border), matrix, side, give, softness, cholesky, padding })
    }

    /// θ and β.
    pub fn solve(&self, f: &Vector, g: &Vector) -> (Vector, Vector) {
        let Self { matrix, side, give, softness, cholesky, response, padding } = self;
        let last = matrix.nrows() - 1;
        if *side != Side::Rows {
            let (stiffness, border) = (inverse(softness, last), matrix.row(last));
            let mut theta = solved(cholesky, (times(matrix.t(), &(&stiffness * g)) + f).view());
            let multiplier = (g[last] - border.dot(&theta)) / (softness[last] + border.dot(response));
            theta.scaled_add(multiplier, response);
            let beta = with((g - times(matrix.view(), &theta)) * stiffness, last, multiplier);
            (theta, beta)
        } else {
            let (mut beta, border) =
                (solved(cholesky, (g - times(matrix.view(), &(give * f))).view()), matrix.column(0));
            let first = (border.dot(&beta) + f[0]) / border.dot(response);
            beta.scaled_add(-first, response);
            (with((times(matrix.t(), &beta) + f) * give, 0, first - padding * f[0]), beta)
        }
    }

    /// The same, with one more round that corrects the rounding of the first.
    pub fn solve_closely(&self, f: &Vector, g: &Vector) -> (Vector, Vector) {
        let (theta, beta) = self.solve(f, g);
        let f = times(self.matrix.t(), &beta) - inverse(&self.give, 0) * &theta + f;
        let more = self.solve(&f, &(g - times(self.matrix.view(), &theta) - &self.softness * &beta));
        (theta + more.0, beta + more.1)
    }
}
