//! Rows as points, marked by class: the scatter, the decision boundary and the sigmoid.

use std::fmt::Display;

use ndarray::{ArrayView1, ArrayView2, AsArray, Ix2};

use super::axis::{Axis, extent};
use super::style::{INK, Marker, Stroke, colour, tint};
use super::{Mark, Plot, Point, Swatch, expect_finite};
use crate::backend::rows::uniform;
use crate::error::{Error, Result, expect_count};
use crate::labels::Label;
use crate::real::Real;
use crate::split::{counts, encode_view};

/// About how many rows are drawn.
const MOST_POINTS: usize = 4000;
/// Rows kept of a rare class.
const FEWEST_POINTS: usize = 20;
/// More classes are named on the picture and not in the legend.
const MOST_IN_LEGEND: usize = 20;
const MOST_CLASSES: usize = 1000;

/// Labels as names, and each row's index among them.
struct Classes {
    names: Vec<String>,
    codes: Vec<u32>,
}

impl Classes {
    fn new<L: Label + Display>(labels: ArrayView1<'_, L>, rows: usize) -> Result<Self> {
        expect_count("number of labels", rows, labels.len())?;
        let (classes, codes) = encode_view(labels)?;
        if !(1..=MOST_CLASSES).contains(&classes.len()) {
            return Err(Error::shape("number of classes", format!("1 to {MOST_CLASSES}"), classes.len()));
        }
        Ok(Self { names: classes.iter().map(L::to_string).collect(), codes })
    }

    /// A fair sample, with some of every class and the outermost rows, mixed so that no class covers another.
    fn sample(&self, point: &impl Fn(usize) -> Point) -> Vec<usize> {
        let rows = 0..self.codes.len();
        let rate =
            |&size: &usize| (MOST_POINTS as f64 / rows.len() as f64).max(FEWEST_POINTS as f64 / size as f64);
        let rates: Vec<f64> = counts(&self.codes, self.names.len()).iter().map(rate).collect();
        let drawn = |&row: &usize| uniform(row as u64) < rates[self.codes[row] as usize];
        let mut sample: Vec<usize> = rows.clone().filter(drawn).collect();
        for (dx, dy) in [(1.0, 0.0), (-1.0, 0.0), (0.0, 1.0), (0.0, -1.0)] {
            let reach = rows.clone().map(|row| (point(row), row)).map(|((x, y), row)| (dx * x + dy * y, row));
            sample.extend(reach.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, row)| row));
        }
        sample.sort_by_key(|&row| (uniform((rows.len() + row) as u64).to_bits(), row));
        sample.dedup();
        sample
    }

    fn draw(&self, plot: &mut Plot, point: impl Fn(usize) -> Point) {
        let (sample, mut notes) = (self.sample(&point), Vec::new());
        let mut members = vec![Vec::new(); self.names.len()];
        for &row in &sample {
            members[self.codes[row] as usize].push(point(row));
            plot.marks.push(Mark::Dot(point(row), Marker::of(self.codes[row] as usize)));
        }
        if sample.len() < self.codes.len() {
            notes.push(format!("{} of {} rows shown", sample.len(), self.codes.len()));
        }
        if self.names.len() <= MOST_IN_LEGEND {
            plot.legend.extend(
                self.names.iter().zip(0..).map(|(name, k)| (Swatch::Dot(Marker::of(k)), name.clone())),
            );
        } else {
            notes.push(format!("{} classes, named at their medians where there is room", self.names.len()));
            let medians = members.iter().zip(&self.names).filter_map(|(points, name)| {
                let at = (median(points.iter().map(|p| p.0))?, median(points.iter().map(|p| p.1))?);
                Some(Mark::Text(at, name.clone(), INK, true))
            });
            plot.marks.extend(medians);
        }
        plot.note = notes.join("; ");
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// Axes around the first two columns.
fn plane<T: Real>(title: &str, column: &str, x: ArrayView2<'_, T>) -> Result<Plot> {
    let axis = |j: usize| {
        let values = x.column(j).into_iter().map(|value| value.f64());
        if let Some(row) = values.clone().position(|value| !value.is_finite()) {
            return Err(Error::NonFinite { row, column: j });
        }
        Ok(Axis::around(&format!("{column} {}", j + 1), extent(values)))
    };
    Ok(Plot { size: (520, 420), ..Plot::new(title, axis(0)?, axis(1)?) })
}

/// The part of a convex polygon where `height`, which is linear, is not negative (Sutherland and Hodgman, 1974).
fn clip(polygon: &[Point], height: impl Fn(Point) -> f64) -> Vec<Point> {
    let mut kept = Vec::new();
    for (&a, &b) in polygon.iter().zip(polygon.iter().cycle().skip(1)) {
        let (at_a, at_b) = (height(a), height(b));
        if at_a >= 0.0 {
            kept.push(a);
        }
        if (at_a >= 0.0) != (at_b >= 0.0) {
            let share = at_a / (at_a - at_b);
            kept.push((a.0 + share * (b.0 - a.0), a.1 + share * (b.1 - a.1)));
        }
    }
    kept
}

impl Plot {
    /// The first two columns of `scores`, by class. Of more than 4,000 rows, a sample is drawn.
    pub fn scatter<'a, 'b, T: Real, L: Label + Display + 'b>(
        scores: impl AsArray<'a, T, Ix2>,
        labels: impl AsArray<'b, L>,
    ) -> Result<Self> {
        let scores = scores.into();
        if scores.ncols() < 2 {
            return Err(Error::shape("columns of a scatter plot", "at least 2", scores.ncols()));
        }
        let classes = Classes::new(labels.into(), scores.nrows())?;
        let mut plot = plane("Principal components", "Component", scores)?;
        classes.draw(&mut plot, |row| (scores[[row, 0]].f64(), scores[[row, 1]].f64()));
        Ok(plot)
    }

    /// Rows of two columns over the regions in which a linear model predicts each class.
    ///
    /// `coef` and `intercept` have one row for two classes, and otherwise one for each of the sorted labels.
    pub fn decision_boundary<'a, 'b, 'c, 'd, T: Real, L: Label + Display + 'b>(
        x: impl AsArray<'a, T, Ix2>,
        labels: impl AsArray<'b, L>,
        coef: impl AsArray<'c, f64, Ix2>,
        intercept: impl AsArray<'d, f64>,
    ) -> Result<Self> {
        let (x, coef, intercept) = (x.into(), coef.into(), intercept.into());
        expect_count("columns of X", 2, x.ncols())?;
        expect_count("columns of coefficients", 2, coef.ncols())?;
        expect_count("number of intercepts", coef.nrows(), intercept.len())?;
        expect_finite("coefficient", coef.iter().chain(intercept).copied())?;
        let classes = Classes::new(labels.into(), x.nrows())?;
        expect_count("classes among the labels", coef.nrows().max(2), classes.names.len())?;
        let mut plot = plane("Decision boundary", "Feature", x)?;

        let value =
            |class: usize, (x, y): Point| match (class + coef.nrows()).checked_sub(classes.names.len()) {
                Some(row) => coef[[row, 0]] * x + coef[[row, 1]] * y + intercept[row],
                None => 0.0,
            };
        let (across, up) = (plot.x.range.clone(), plot.y.range.clone());
        let frame =
            [(across.start, up.start), (across.end, up.start), (across.end, up.end), (across.start, up.end)];
        let mut borders = Vec::new();
        for class in 0..classes.names.len() {
            let region = (0..classes.names.len()).fold(frame.to_vec(), |region, rival| {
                // A tie goes to the earlier class.
                let tie = if rival < class { f64::MIN_POSITIVE } else { 0.0 };
                clip(&region, |point| value(class, point) - value(rival, point) - tie)
            });
            for (&a, &b) in region.iter().zip(region.iter().cycle().skip(1)) {
                let on_frame = frame.iter().any(|c| a.0 == c.0 && b.0 == c.0 || a.1 == c.1 && b.1 == c.1);
                borders.extend((!on_frame).then(|| Mark::Line(vec![a, b], Stroke::THIN)));
            }
            plot.marks.push(Mark::Area(region, tint(colour(class), 0.13)));
        }
        classes.draw(&mut plot, |row| (x[[row, 0]].f64(), x[[row, 1]].f64()));
        plot.marks.extend(borders);
        let name = if coef.nrows() == 1 { "Decision value 0" } else { "Boundary" };
        plot.legend.push((Swatch::Line(Stroke::THIN), name.into()));
        Ok(plot)
    }

    /// The curve p = 1 / (1 + e⁻ᶻ), and each row at its decision value z: the first class at 0, the last at 1.
    pub fn sigmoid<'a, 'b, T: Real, L: Label + Display + 'b>(
        decision_values: impl AsArray<'a, T>,
        labels: impl AsArray<'b, L>,
    ) -> Result<Self> {
        let z = decision_values.into();
        expect_finite("decision value", z.iter().map(|z| z.f64()))?;
        let classes = Classes::new(labels.into(), z.len())?;
        expect_count("classes among the labels", 2, classes.names.len())?;
        let x = Axis::around("Decision value z", extent(z.iter().map(|z| z.f64()).chain([-6.0, 6.0])));
        let (first, last) = (x.range.start, x.range.end);
        let mut plot =
            Self::new("Logistic curve", x, Axis::unit(&format!("Probability of {}", classes.names[1])));
        let bend = (-60..=60).map(|i| f64::from(i) / 5.0).filter(|z| (first..last).contains(z));
        let curve = [first].into_iter().chain(bend).chain([last]).map(|z| (z, 1.0 / (1.0 + (-z).exp())));
        plot.add_line(curve.collect(), Stroke::solid(INK), "1 / (1 + exp(−z))");
        plot.add_line(vec![(first, 0.5), (last, 0.5)], Stroke::GUIDE, "Threshold 0.5");
        classes.draw(&mut plot, |row| (z[row].f64(), classes.codes[row].into()));
        Ok(plot)
    }
}
