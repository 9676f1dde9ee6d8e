//! An axis: its range, and where its labels go.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

use super::text::{LINE, SMALL, fit, width};

/// Pixels for the name of a row or a column.
const NAME_ROOM: u32 = 280;

#[derive(Clone, Debug)]
pub(super) struct Axis {
    pub name: String,
    /// From left to right, or from bottom to top.
    pub range: Range<f64>,
    pub ticks: Vec<(f64, String)>,
    /// Whether grid lines start at the ticks.
    pub grid: bool,
}

/// The least and the greatest value.
pub(super) fn extent(values: impl IntoIterator<Item = f64>) -> Range<f64> {
    values.into_iter().fold(f64::INFINITY..f64::NEG_INFINITY, |range, v| range.start.min(v)..range.end.max(v))
}

/// The least of 1, 2, 5, 10, 20, … (or 0.1, 0.2, …) that reaches `least`.
fn round_step(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|&step| step >= least).unwrap_or(10.0 * power)
}

impl Axis {
    /// Covers `values` with a margin, and has round ticks.
    pub fn around(name: &str, values: Range<f64>) -> Self {
        let half = values.end / 2.0 - values.start / 2.0;
        let largest = values.start.abs().max(values.end.abs());
        let margin = match half > (largest * 1e-13).max(1e-300) {
            true => half * 0.08,
            false if largest > 1e-300 => largest * 0.1,
            false => 1.0,
        };
        Self::exact(name, (values.start - margin).max(f64::MIN)..(values.end + margin).min(f64::MAX))
    }

    /// Covers exactly `range`, which is not empty, and has round ticks.
    pub fn exact(name: &str, range: Range<f64>) -> Self {
        let (half, largest) = (range.end / 2.0 - range.start / 2.0, range.start.abs().max(range.end.abs()));
        // Long labels, such as timestamps, need more room.
        let step = round_step(half / if largest > 1e4 * half { 2.0 } else { 4.0 });
        let last_digit = (step.log10() + 1e-9).floor();
        let label = |value: f64| match value {
            0.0 => "0".into(),
            _ if (-5.0..6.0).contains(&last_digit) => format!("{value:.*}", (-last_digit).max(0.0) as usize),
            _ => format!("{value:.*e}", (largest.log10().floor() - last_digit).max(0.0) as usize),
        };
        let steps = (range.start / step).ceil() as i64..=(range.end / step).floor() as i64;
        let ticks = steps.map(|i| i as f64 * step).map(|at| (at, label(at).replace('-', "−"))).collect();
        Self { name: name.into(), range, ticks, grid: true }
    }

    /// From 0 to 1, with a margin.
    pub fn unit(name: &str) -> Self {
        Self::around(name, 0.0..1.0)
    }

    /// From 1 to `last`, with ticks at whole numbers.
    pub fn counting(name: &str, last: usize) -> Self {
        let step = round_step((last as f64 / 12.0).max(1.0)) as usize;
        let ticks = (0..=last).step_by(step).skip(usize::from(step == 1)).map(|i| i.max(1));
        let ticks = ticks.map(|i| (i as f64, i.to_string())).collect();
        Self { name: name.into(), range: 0.3..last as f64 + 0.7, ticks, grid: false }
    }

    /// Item i at position i. As many are named as fit into `pixels`.
    pub fn items(name: &str, count: usize, pixels: u32, name_of: impl Fn(usize) -> String) -> Self {
        let stride = (count * (LINE as usize - 4)).div_ceil(pixels as usize);
        let ticks = (0..count).step_by(stride).map(|i| (i as f64, fit(&name_of(i), SMALL, NAME_ROOM)));
        Self { name: name.into(), range: -0.5..count as f64 - 0.5, ticks: ticks.collect(), grid: false }
    }

    /// The same from the other end, so that a vertical axis reads downwards.
    pub fn reversed(self) -> Self {
        Self { range: self.range.end..self.range.start, ..self }
    }

    /// How far along the axis `value` lies, from 0 to 1. Halves keep the differences finite.
    pub fn share(&self, value: f64) -> f64 {
        (value / 2.0 - self.range.start / 2.0) / (self.range.end / 2.0 - self.range.start / 2.0)
    }

    pub fn widest_label(&self) -> u32 {
        self.ticks.iter().map(|(_, label)| width(label, SMALL)).max().unwrap_or(0)
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (first, last): (i32, i32)) -> i32 {
        first + (self.share(*value).clamp(0.0, 1.0) * f64::from(last - first)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        self.ticks.iter().filter(|_| !hint.weight().allow_light_points()).map(|(at, _)| *at).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks.iter().find(|(at, _)| at == value).map(|(_, label)| label.clone()).unwrap_or_default()
    }
}
