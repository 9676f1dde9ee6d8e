//! Bar charts: variance shares, the candidates of a search, coefficients.

use std::fmt::Display;

use ndarray::AsArray;

use super::axis::{Axis, extent};
use super::style::{BLUE, INK, Marker, ORANGE, SKY, Stroke, VERMILION};
use super::text::number;
use super::{Mark, Plot, Swatch, expect_finite};
use crate::error::{Error, Result, expect_count};

const MOST_COMPONENT_BARS: usize = 260;
const MOST_CANDIDATES: usize = 50;
const MOST_COEFFICIENTS: usize = 30;

/// One bar of [`Plot::scores`].
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    /// What sets it apart, such as `10 components`.
    pub name: String,
    /// Its mean score over the folds.
    pub mean: f64,
    /// The standard deviation of those scores.
    pub deviation: f64,
}

impl Plot {
    /// Each component's share of the variance, from 0 to 1, as a bar, with the cumulative share as a line.
    pub fn variance<'a>(ratios: impl AsArray<'a, f64>) -> Result<Self> {
        let ratios = ratios.into().to_vec();
        expect_finite("variance ratio", ratios.iter().copied())?;
        let total: f64 = ratios.iter().sum();
        if total > 1.001 || ratios.iter().any(|ratio| *ratio < -0.001) {
            let allowed = "shares may not be negative or add up to more than 1";
            return Err(Error::parameter("the sum of the variance ratios", total, allowed));
        }
        let (x, y) =
            (Axis::counting("Component", ratios.len()), Axis::exact("Share of variance (%)", 0.0..104.0));
        let mut plot = Self::new("Variance explained", x, y);
        let pooled = ratios.len().div_ceil(MOST_COMPONENT_BARS);
        let half = if ratios.len() > 80 { 0.5 } else { 0.4 };
        for (bar, run) in ratios.chunks(pooled).enumerate() {
            let (first, tallest) = ((bar * pooled + 1) as f64, extent(run.iter().copied()).end);
            let corners = [(first - half, 0.0), (first + (run.len() - 1) as f64 + half, 100.0 * tallest)];
            plot.marks.push(Mark::Box(corners, BLUE));
        }
        plot.legend.push((Swatch::Box(BLUE), "Each component".into()));
        let cumulative = ratios.iter().zip(1..).scan(0.0, |sum, (ratio, component)| {
            *sum += 100.0 * ratio;
            Some((f64::from(component), *sum))
        });
        let cumulative: Vec<_> = cumulative.collect();
        if cumulative.len() <= 40 {
            plot.marks.extend(
                cumulative.iter().map(|&at| Mark::Dot(at, Marker { colour: VERMILION, outline: &[] })),
            );
        }
        plot.add_line(cumulative, Stroke::solid(VERMILION), format!("Cumulative, to {:.1}%", 100.0 * total));
        Ok(plot)
    }

    /// A bar for each candidate of a search, with lines at the best score and at the `bound` of the choice rule.
    ///
    /// `best` and `chosen` index `candidates`. Of more than 50, the chosen one and those nearest the best are shown.
    pub fn scores(
        metric: impl Display,
        candidates: &[Candidate],
        best: usize,
        chosen: usize,
        bound: Option<f64>,
    ) -> Result<Self> {
        expect_finite("mean score", candidates.iter().map(|candidate| candidate.mean))?;
        expect_finite("deviation", candidates.iter().map(|candidate| candidate.deviation))?;
        expect_finite("bound", [bound.unwrap_or(0.0)])?;
        if best.max(chosen) >= candidates.len() {
            let allowed = format!("there are only {} candidates", candidates.len());
            return Err(Error::parameter("the best or chosen candidate", best.max(chosen), allowed));
        }
        let top = candidates[best].mean;
        let gap = |i: usize| if i == best || i == chosen { -1.0 } else { (candidates[i].mean - top).abs() };
        let mut shown = least(candidates.len(), MOST_CANDIDATES, gap);
        shown.sort_unstable();
        let whisker =
            |&i: &usize| [-1.0, 1.0].map(|side| candidates[i].mean + side * candidates[i].deviation);
        let span = extent(shown.iter().flat_map(whisker).chain(bound).chain([0.0]));
        let mut x = Axis::around(&format!("Mean {metric} over the folds"), span.clone());
        if span.start == 0.0 {
            x.range.start = 0.0;
        }
        let name =
            |row: usize| format!("{}: {}", candidates[shown[row]].name, number(candidates[shown[row]].mean));
        let mut plot = Self::rows("Cross-validated scores", x, shown.len(), name);
        if shown.len() < candidates.len() {
            plot.note = format!("The {} leading candidates of {}", shown.len(), candidates.len());
        }
        for (row, i) in shown.iter().enumerate() {
            plot.marks.push(bar(row, candidates[*i].mean, if *i == chosen { ORANGE } else { SKY }));
            plot.marks.push(Mark::Line(whisker(i).map(|x| (x, row as f64)).into(), Stroke::THIN));
        }
        plot.legend.push((Swatch::Box(ORANGE), "Chosen".into()));
        plot.legend.push((Swatch::Line(Stroke::THIN), "± 1 deviation".into()));
        let across = |x: f64| vec![(x, -0.5), (x, shown.len() as f64 - 0.5)];
        plot.add_line(across(top), Stroke::solid(BLUE), format!("Best {}", number(top)));
        if let Some(bound) = bound {
            plot.add_line(
                across(bound),
                Stroke { dash: 5, ..Stroke::solid(INK) },
                format!("Bound {}", number(bound)),
            );
        }
        Ok(plot)
    }

    /// Coefficients or loadings by name, largest in size first; at most 30.
    pub fn coefficients<'a>(names: &[impl Display], values: impl AsArray<'a, f64>) -> Result<Self> {
        let values = values.into();
        expect_count("number of names", values.len(), names.len())?;
        expect_finite("coefficient", values.iter().copied())?;
        let shown = least(values.len(), MOST_COEFFICIENTS, |i| -values[i].abs());
        let x = Axis::around("Coefficient", extent(shown.iter().map(|&i| values[i]).chain([0.0])));
        let mut plot = Self::rows("Coefficients", x, shown.len(), |row| names[shown[row]].to_string());
        if shown.len() < values.len() {
            plot.note = format!("The {} largest of {}", shown.len(), values.len());
        }
        let bars = shown.iter().enumerate();
        plot.marks
            .extend(bars.map(|(row, &i)| bar(row, values[i], if values[i] < 0.0 { BLUE } else { ORANGE })));
        plot.marks.push(Mark::Line(vec![(0.0, -0.5), (0.0, shown.len() as f64 - 0.5)], Stroke::THIN));
        Ok(plot)
    }

    /// Room for horizontal bars, which leave long names readable.
    fn rows(title: &str, x: Axis, rows: usize, name: impl Fn(usize) -> String) -> Self {
        let height = (rows as u32 * 36).min(360).max(rows as u32 * 18);
        Self { size: (480, height), ..Self::new(title, x, Axis::items("", rows, height, name).reversed()) }
    }
}

fn bar(row: usize, value: f64, colour: plotters::style::RGBColor) -> Mark {
    Mark::Box([(0.0, row as f64 - 0.36), (value, row as f64 + 0.36)], colour)
}

/// The `most` numbers below `count` of least key, in that order.
fn least(count: usize, most: usize, key: impl Fn(usize) -> f64) -> Vec<usize> {
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by(|&a, &b| key(a).total_cmp(&key(b)));
    order.truncate(most);
    order
}
