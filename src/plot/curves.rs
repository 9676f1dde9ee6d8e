//! How well scores tell two classes apart: ROC, precision against recall, and calibration.

use std::fmt::Display;

use super::axis::Axis;
use super::style::{Marker, Stroke, colour};
use super::{Mark, Plot, Point, expect_finite};
use crate::error::{Error, Result, expect_count};
use crate::metrics::RocCurve;

/// Seven colours, each with three kinds of dash.
const MOST_CURVES: usize = 21;
/// Closer points fall within a few pixels, where rounding would only roughen the line.
const LEAST_STEP: f64 = 0.004;

/// Groups of rows in a calibration plot.
const BINS: usize = 10;

fn thinned(all: impl Iterator<Item = Point>) -> Vec<Point> {
    let (mut points, mut all) = (Vec::<Point>::new(), all.peekable());
    while let Some(point) = all.next() {
        let moved = |last: &Point| (point.0 - last.0).abs() + (point.1 - last.1).abs() >= LEAST_STEP;
        if all.peek().is_none() || points.last().is_none_or(moved) {
            points.push(point);
        }
    }
    points
}

impl Plot {
    /// Precision against recall along a ROC curve, where `positive_share` of the weight is positive.
    pub fn precision_recall(name: impl Display, curve: &RocCurve, positive_share: f64) -> Result<Self> {
        if !(positive_share > 0.0 && positive_share < 1.0) {
            return Err(Error::parameter("positive_share", positive_share, "it must lie between 0 and 1"));
        }
        let (wrong, recall) = (&curve.false_positive_rate, &curve.true_positive_rate);
        expect_count("number of true positive rates", wrong.len(), recall.len())?;
        expect_finite("rate", wrong.iter().chain(recall).copied())?;
        let precision =
            |i: usize| 1.0 / (1.0 + wrong[i] * (1.0 - positive_share) / (recall[i] * positive_share));
        let steps = (1..recall.len()).filter(|&i| recall[i] > 0.0);
        let average: f64 = steps.clone().map(|i| (recall[i] - recall[i - 1]) * precision(i)).sum();
        let mut plot = Self {
            size: (400, 400),
            ..Self::new("Precision and recall", Axis::unit("Recall"), Axis::unit("Precision"))
        };
        plot.add_line(vec![(0.0, positive_share), (1.0, positive_share)], Stroke::GUIDE, "Guessing");
        let points =
            thinned(steps.flat_map(|i| [recall[i - 1], recall[i]].map(|recall| (recall, precision(i)))));
        plot.add_line(points, Stroke::solid(colour(0)), format!("{name} (average precision {average:.3})"));
        Ok(plot)
    }

    /// The share of positive rows against their mean probability, in ten groups of about equal weight.
    ///
    /// Each row is its probability, whether it is positive, and its weight.
    pub fn calibration(name: impl Display, rows: impl IntoIterator<Item = (f64, bool, f64)>) -> Result<Self> {
        let mut rows = Vec::from_iter(rows.into_iter().filter(|row| row.2 != 0.0));
        if let Some(row) =
            rows.iter().find(|row| !((0.0..=1.0).contains(&row.0) && row.2 > 0.0 && row.2.is_finite()))
        {
            return Err(Error::parameter(
                "row",
                format!("{row:?}"),
                "it needs a probability and a positive weight",
            ));
        }
        rows.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let (total, mut passed, mut bins) =
            (rows.iter().map(|row| row.2).sum::<f64>(), 0.0, [[0.0; 3]; BINS]);
        for tied in rows.chunk_by(|a, b| a.0 == b.0) {
            let bin = &mut bins[((passed / total * BINS as f64) as usize).min(BINS - 1)];
            for &(probability, is_positive, weight) in tied {
                *bin = [
                    bin[0] + weight * probability,
                    bin[1] + weight * f64::from(is_positive),
                    bin[2] + weight,
                ];
                passed += weight;
            }
        }
        let points = Vec::from_iter(
            bins.iter().filter(|bin| bin[2] > 0.0).map(|bin| (bin[0] / bin[2], bin[1] / bin[2])),
        );
        let top = points.iter().fold(0.01, |top: f64, point| top.max(point.0).max(point.1));
        let [x, y] = ["Predicted probability", "Observed share"].map(|name| Axis::around(name, 0.0..top));
        let mut plot = Self { size: (400, 400), ..Self::new("Calibration", x, y) };
        plot.add_line(vec![(0.0, 0.0), (top, top)], Stroke::GUIDE, "Perfect");
        plot.add_line(points.clone(), Stroke::solid(colour(0)), name.to_string());
        plot.marks.extend(points.into_iter().map(|point| Mark::Dot(point, Marker::of(0))));
        Ok(plot)
    }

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
            let points = thinned(x.iter().copied().zip(y.iter().copied()));
            let stroke = Stroke { dash: [0, 9, 3][series % 3], ..Stroke::solid(colour(series)) };
            plot.add_line(points, stroke, format!("{name} (AUC {area:.3})"));
        }
        Ok(plot)
    }
}
