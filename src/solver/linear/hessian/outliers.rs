//! The exact Hessian over the few columns that hold huge cells, for a model that has no dense one.
//!
//! A huge cell's row gives its column anything from none to 1e16 times the usual curvature, depending on which side of
//! the boundary it lies. No variance can stand for that, and L-BFGS takes thousands of steps to learn it.

use ndarray::{Array2, s};

use super::blocks;
use crate::backend::{Affine, Passes};
use crate::error::Result;
use crate::solver::damped::Damped;
use crate::solver::dense::Cholesky;
use crate::solver::linear::context::Context;
use crate::solver::linear::cost::Form;
use crate::solver::linear::objective::Objective;

pub(in crate::solver::linear) struct Outliers {
    /// The parameters of those columns.
    pub indices: Vec<usize>,
    pub factor: Cholesky,
}

impl Outliers {
    /// By a curvature pass over a view that has the decision values at `theta`, and then the `columns`.
    pub fn new(
        context: &Context<'_>,
        passes: &Passes<'_>,
        (objective, theta): (&Objective, &[f64]),
        columns: &[usize],
    ) -> Result<Option<Self>> {
        let (outputs, mut request) = (objective.outputs(), context.batch(&[(objective, theta)]));
        let width = outputs + columns.len();
        let mut view = Affine::linear(request.map.origin.clone(), Array2::zeros((width, passes.columns())));
        view.coef.slice_mut(s![..outputs, ..]).assign(&request.map.coef);
        columns.iter().enumerate().for_each(|(a, &j)| view.coef[[outputs + a, j]] = 1.0);
        request.map.origin = vec![0.0; width];
        request.map.coef = Array2::eye(width).slice_move(s![..outputs, ..]);
        let scatters = passes.viewed(view).curvature(request, blocks::pairs(Form::Joint, outputs))?;
        let parts = scatters.iter().map(|scatter| {
            blocks::about_origin(scatter, &vec![0.0; width], width)
                .slice_move(s![1 + outputs.., 1 + outputs..])
        });
        let mut matrix = blocks::joint(parts, outputs, columns.len());
        let indices = Vec::from_iter(
            (0..outputs).flat_map(|k| columns.iter().map(move |j| k * objective.stride() + 1 + j)),
        );
        for (a, index) in indices.iter().enumerate() {
            let j = index % objective.stride();
            // Along the classes' common shift only the ridge curves, which may be none.
            matrix[[a, a]] +=
                objective.ridge[j].max(1e-12 * objective.weight * context.survey.spread[j - 1].powi(2));
        }
        Ok(Damped::new(matrix, 1e-15).map(|damped| Self { indices, factor: damped.cholesky }))
    }
}
