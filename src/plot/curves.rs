//! ROC curves.

use std::fmt::Display;

use super::axis::Axis;
use super::style::{Stroke, colour};
use super::{Plot, Point, expect_finite};
use crate::error::{Error, Result, expect_count};
use crate::metrics::RocCurve;

/// Seven colours, each with three kinds of dash.
const MOST_CURVES: usize = 21;
/// Closer points fall within a few pixels, where rounding would only roughen the line.
const LEAST_STEP: f64 = 0.004;

impl Plot {
    /// Up to 21 named ROC curves with their areas, and the diagonal of guessing.
    pub fn roc(curves: &[(impl Display, &RocCurve)]) -> Result<Self> {
        if !(1..=MOST_CURVES).contains(&curves.len()) {
            return Err(Error::shape("number of curves", format!("1 to {MOST_CURVES}"), curves.len()));
        }
        let (x, y) = (Axis::unit("False positive rate"), Axis::unit("True positive rate"));
        let mut plot = Self { size: (400, 400), ..Self::new("ROC curve", x, y) };
        plot.add_line(vec![(0.0, 0.0), (1.0, 1.0)], Stroke::GUIDE, "Guessing");
        for (series, (name, curve)) in curves.iter().enumerate() {
            let (x, y) = (&curve.false_positive_rate, &curve.true_positive_rate);
            expect_count("number of true positive rates", x.len(), y.len())?;
            expect_finite("rate", x.iter().chain(y).copied())?;
            let area: f64 = (1..x.len()).map(|i| (x[i] - x[i - 1]) * y[i].midpoint(y[i - 1])).sum();
            let mut points: Vec<Point> = Vec::new();
            for (i, point) in x.iter().copied().zip(y.iter().copied()).enumerate() {
                let moved = |last: &Point| (point.0 - last.0).abs() + (point.1 - last.1).abs() >= LEAST_STEP;
                if i + 1 == x.len() || points.last().is_none_or(moved) {
                    points.push(point);
                }
            }
            let stroke = Stroke { dash: [0, 9, 3][series % 3], ..Stroke::solid(colour(series)) };
            plot.add_line(points, stroke, format!("{name} (AUC {area:.3})"));
        }
        Ok(plot)
    }
}
