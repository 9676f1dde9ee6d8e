//! The confusion matrix as a heat map.

use std::fmt::Display;

use ndarray::s;
use plotters::style::{RGBColor, WHITE};

use super::axis::Axis;
use super::style::{INK, tint};
use super::text::{SMALL, number, width};
use super::{Mark, Plot, Swatch};
use crate::error::Result;
use crate::labels::Label;
use crate::metrics::Confusion;

const NAVY: RGBColor = RGBColor(0, 62, 120);
/// Beyond this many a side, neighbouring classes share a cell.
const MOST_CELLS: usize = 128;

/// The square root lets small shares, which are the mistakes, show.
fn shade(share: f64) -> RGBColor {
    tint(NAVY, share.sqrt())
}

impl Plot {
    /// A confusion matrix, shaded by the share of each true class, with the counts where they fit.
    pub fn confusion<L: Label + Display>(confusion: &Confusion<L>) -> Result<Self> {
        let (matrix, classes) = (confusion.matrix(), confusion.classes().len());
        let pixels = (classes as u32 * 44).clamp(240, 640);
        let axis = |name| Axis::items(name, classes, pixels, |k| confusion.classes()[k].to_string());
        let (x, y) = (axis("Predicted class"), axis("True class").reversed());
        let mut plot = Self { size: (pixels, pixels), ..Self::new("Confusion matrix", x, y) };
        let count = |weight: f64| if weight.fract() == 0.0 { weight.to_string() } else { number(weight) };
        let room = pixels / classes as u32;
        let counts_fit = room >= 16 && matrix.iter().all(|&weight| width(&count(weight), SMALL) + 4 <= room);
        let pooled = classes.div_ceil(MOST_CELLS);
        let runs = || crate::parts::steps(0..classes, pooled);
        for rows in runs() {
            let total = matrix.slice(s![rows.clone(), ..]).sum();
            for columns in runs() {
                let weight = matrix.slice(s![rows.clone(), columns.clone()]).sum();
                let corner = |column: usize, row: usize| (column as f64 - 0.5, row as f64 - 0.5);
                if weight > 0.0 {
                    let corners = [corner(columns.start, rows.start), corner(columns.end, rows.end)];
                    plot.marks.push(Mark::Box(corners, shade(weight / total)));
                }
                if counts_fit {
                    let colour = if weight > 0.42 * total { WHITE } else { INK };
                    plot.marks.push(Mark::Text(
                        (columns.start as f64, rows.start as f64),
                        count(weight),
                        colour,
                        false,
                    ));
                }
            }
        }
        plot.note = "Shade: share of the true class".into();
        if pooled > 1 {
            plot.note += &format!("; {pooled} classes to a cell");
        }
        plot.legend =
            [100, 50, 20, 5, 1].map(|p| (Swatch::Box(shade(f64::from(p) / 100.0)), format!("{p}%"))).into();
        Ok(plot)
    }
}
