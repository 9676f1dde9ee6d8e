//! Pictures of data and results, as SVG and PNG. They take plain arrays, so they serve any model.
//!
//! A [`Plot`] is a list of marks. plotters draws it as SVG, and resvg turns that into PNG with a font that is built in.

mod axis;
mod bars;
mod curves;
mod draw;
mod matrix;
mod points;
mod search;
mod style;
mod text;

use std::path::Path;

use plotters::style::RGBColor;

pub use bars::Candidate;

use crate::error::{Error, Result};
use crate::files::{file_error, write_atomically};
use axis::Axis;
use style::{Marker, Stroke};

type Point = (f64, f64);

/// Something drawn, in the units of the axes.
#[derive(Clone, Debug)]
enum Mark {
    Line(Vec<Point>, Stroke),
    Area(Vec<Point>, RGBColor),
    Box([Point; 2], RGBColor),
    Dot(Point, Marker),
    /// Centred, and left out if it would cover an earlier one. With `true` it lies on a white ground.
    Text(Point, String, RGBColor, bool),
}

/// The sample beside a name in the legend.
#[derive(Clone, Copy, Debug)]
enum Swatch {
    Line(Stroke),
    Box(RGBColor),
    Dot(Marker),
}

/// One picture.
///
/// ```
/// let plot = eigenfit::plot::Plot::variance(&[0.6, 0.3, 0.1])?.title("Iris");
/// assert!(plot.svg()?.contains("Iris"));
/// # Ok::<(), eigenfit::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Plot {
    title: String,
    /// A line under the title, which says what was left out.
    note: String,
    x: Axis,
    y: Axis,
    /// Of the area between the axes, in pixels.
    size: (u32, u32),
    marks: Vec<Mark>,
    legend: Vec<(Swatch, String)>,
}

impl Plot {
    fn new(title: &str, x: Axis, y: Axis) -> Self {
        let (marks, legend) = (Vec::new(), Vec::new());
        Self { title: title.into(), note: String::new(), x, y, size: (520, 360), marks, legend }
    }

    fn add_line(&mut self, points: Vec<Point>, stroke: Stroke, name: impl Into<String>) {
        self.marks.push(Mark::Line(points, stroke));
        self.legend.push((Swatch::Line(stroke), name.into()));
    }

    /// Replaces the title.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.title = title.into();
        self
    }

    /// Replaces the names of the horizontal and vertical axes.
    pub fn axes(mut self, x: impl Into<String>, y: impl Into<String>) -> Self {
        (self.x.name, self.y.name) = (x.into(), y.into());
        self
    }

    /// An `<svg>` element, which can stand alone or inside an HTML page. Names are escaped and stay text.
    pub fn svg(&self) -> Result<String> {
        draw::svg(self).map_err(failed)
    }

    /// The bytes of a PNG file, at twice the SVG's size.
    pub fn png(&self) -> Result<Vec<u8>> {
        draw::png(&self.svg()?).map_err(failed)
    }

    /// Writes an SVG or a PNG file, as the extension says.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let bytes = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("svg") => self.svg()?.into_bytes(),
            Some("png") => self.png()?,
            _ => return Err(file_error(path, "the name of a picture must end in .svg or .png")),
        };
        write_atomically(path, |writer| writer.write_all(&bytes))
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Backend(format!("could not draw the plot: {error}"))
}

/// Checks that there is a value, and that all are finite.
fn expect_finite(what: &str, values: impl IntoIterator<Item = f64>) -> Result<()> {
    let mut values = values.into_iter().enumerate().peekable();
    if values.peek().is_none() {
        return Err(Error::shape(&format!("number of {what}s"), "at least 1", 0));
    }
    match values.find(|(_, value)| !value.is_finite()) {
        Some((at, value)) => Err(Error::parameter(&format!("{what} {at}"), value, "it must be finite")),
        None => Ok(()),
    }
}
