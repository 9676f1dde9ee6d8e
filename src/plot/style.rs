//! Colours that stay apart under colour blindness (Okabe and Ito's), each backed by a shape or a dash.

use plotters::style::RGBColor;

pub(super) const INK: RGBColor = RGBColor(34, 34, 34);
pub(super) const GREY: RGBColor = RGBColor(102, 102, 102);
pub(super) const GRID: RGBColor = RGBColor(228, 228, 228);
pub(super) const BLUE: RGBColor = RGBColor(0, 114, 178);
pub(super) const ORANGE: RGBColor = RGBColor(230, 159, 0);
pub(super) const SKY: RGBColor = RGBColor(86, 180, 233);
pub(super) const VERMILION: RGBColor = RGBColor(213, 94, 0);

/// Without yellow, which is faint on white.
const COLOURS: [RGBColor; 7] =
    [BLUE, ORANGE, RGBColor(0, 158, 115), RGBColor(204, 121, 167), INK, SKY, VERMILION];

/// Outlines in pixels; the empty one is a circle. Five shapes and seven colours give 35 pairs.
const SHAPES: [&[(i32, i32)]; 5] = [
    &[],
    &[(0, -4), (4, 3), (-4, 3)],
    &[(-3, -3), (3, -3), (3, 3), (-3, 3)],
    &[(0, -4), (4, 0), (0, 4), (-4, 0)],
    &[(0, 4), (4, -3), (-4, -3)],
];

pub(super) fn colour(series: usize) -> RGBColor {
    COLOURS[series % COLOURS.len()]
}

/// The colour `share` of the way from white to `full`.
pub(super) fn tint(full: RGBColor, share: f64) -> RGBColor {
    let mix = |channel: u8| (255.0 - share * f64::from(255 - channel)).round() as u8;
    RGBColor(mix(full.0), mix(full.1), mix(full.2))
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Marker {
    pub colour: RGBColor,
    pub outline: &'static [(i32, i32)],
}

impl Marker {
    pub fn of(series: usize) -> Self {
        Self { colour: colour(series), outline: SHAPES[series % SHAPES.len()] }
    }
}

/// Lengths are in pixels.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stroke {
    pub colour: RGBColor,
    pub width: u32,
    /// 0 for a solid line.
    pub dash: u32,
}

impl Stroke {
    pub const THIN: Self = Self { colour: INK, width: 1, dash: 0 };
    pub const GUIDE: Self = Self { colour: GREY, width: 1, dash: 5 };

    pub fn solid(colour: RGBColor) -> Self {
        Self { colour, width: 2, dash: 0 }
    }
}
