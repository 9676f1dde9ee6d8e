//! A small problem with a known answer, for a device's matrix units.

use ndarray::Array2;

use crate::backend::rows::uniform;
use crate::backend::{Affine, Backend, Batch, Loss, Pass, Reference, Reply, RowData, Weighting};
use crate::view::View;

/// Several steps of rows, the last ragged.
const ROWS: usize = 75;
/// Far below what one product of `f16` gives, and far above the errors of `f32`.
const EXACT_TOLERANCE: f64 = 1e-5;
const ROUGH_TOLERANCE: f64 = 3e-3;

pub struct Trial {
    x: Array2<f32>,
    labels: Vec<u32>,
}

fn noise(rows: usize, columns: usize) -> Array2<f64> {
    Array2::from_shape_fn((rows, columns), |(i, j)| uniform((rows + i * columns + j) as u64) - 0.5)
}

impl Trial {
    /// With the columns and outputs of the largest tile.
    pub fn new(edge: usize) -> Self {
        Self {
            x: noise(ROWS, edge).mapv(|v| v as f32),
            labels: (0..ROWS as u32).map(|row| row % 2).collect(),
        }
    }

    pub fn x(&self) -> View<'_> {
        View::F32(self.x.view())
    }

    pub fn data(&self) -> RowData<'_> {
        RowData::labelled(&self.labels, 2)
    }

    /// Between them they run every kernel that uses matrix units.
    pub fn passes(&self) -> Vec<Pass> {
        let edge = self.x.ncols();
        let gradient =
            |loss| Pass::Gradient(Batch::new(loss, Affine::linear(vec![0.0; edge], noise(edge, edge))));
        vec![
            Pass::Scatter(vec![Weighting::default()]),
            gradient(Loss::Logistic),
            gradient(Loss::Softmax(edge)),
        ]
    }

    pub fn accepts(&self, pass: Pass, reply: Option<Reply>, exact: bool) -> bool {
        let values = |reply: Option<Reply>| match reply {
            Some(Reply::Scatter(mut all)) => all.pop().map(|scatter| scatter.matrix),
            Some(Reply::Gradient(gradient)) => Some(gradient.coef),
            _ => None,
        };
        let expected = Reference::new(self.x.view(), self.data()).run(&pass.into()).ok();
        values(reply).zip(values(expected)).is_some_and(|(found, expected)| {
            let limit = if exact { EXACT_TOLERANCE } else { ROUGH_TOLERANCE }
                * expected.fold(0.0, |most: f64, v| most.max(v.abs()));
            found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= limit)
        })
    }
}
