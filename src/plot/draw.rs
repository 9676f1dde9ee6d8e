//! Lays a plot out and draws it. The picture grows around the axes to make room for its text.

use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use resvg::{tiny_skia, usvg};

use super::style::{GREY, GRID, INK, Marker, Stroke};
use super::text::{BuiltIn, FAMILY, LINE, SMALL, fit, width};
use super::{Mark, Plot, Point, Swatch};

type Pixel = (i32, i32);
type Drawn<T = ()> = Result<T, Box<dyn std::error::Error>>;

// Lengths in pixels.
const MARGIN: u32 = 14;
const TITLE: f64 = 16.0;
const AXIS_NAME: f64 = 13.0;
const TICK: u32 = 10;
const SWATCH: u32 = 22;
const LEGEND_ROOM: u32 = 240;
const PNG_SCALE: u32 = 2;

fn font(size: f64, colour: RGBColor, anchor: HPos) -> TextStyle<'static> {
    // plotters divides by this on the way to SVG.
    let font = FontDesc::new(FontFamily::Name(FAMILY), size * 1.24, FontStyle::Normal);
    font.color(&colour).pos(Pos::new(anchor, VPos::Center))
}

fn upright(style: TextStyle<'_>) -> TextStyle<'_> {
    style.transform(FontTransform::Rotate270)
}

struct Canvas<'a> {
    area: DrawingArea<SVGBackend<'a>, Shift>,
    /// The corners of the text among the marks so far.
    covered: Vec<[Pixel; 2]>,
}

impl Canvas<'_> {
    fn line(&self, points: Vec<Pixel>, Stroke { colour, width, dash }: Stroke) -> Drawn {
        let style = colour.stroke_width(width);
        Ok(match dash {
            0 => self.area.draw(&PathElement::new(points, style)),
            _ => self.area.draw(&DashedPathElement::new(points, dash, 4, style)),
        }?)
    }

    fn dot(&self, (x, y): Pixel, Marker { colour, outline }: Marker, opacity: f64) -> Drawn {
        let style = colour.mix(opacity).filled();
        let corners: Vec<Pixel> = outline.iter().map(|(dx, dy)| (x + dx, y + dy)).collect();
        Ok(match outline {
            [] => self.area.draw(&Circle::new((x, y), 3, style)),
            _ => self.area.draw(&Polygon::new(corners, style)),
        }?)
    }

    fn fill(&self, [a, b]: [Pixel; 2], colour: impl Color) -> Drawn {
        let corners = [(a.0.min(b.0), a.1.min(b.1)), (a.0.max(b.0), a.1.max(b.1))];
        Ok(self.area.draw(&Rectangle::new(corners, colour.filled()))?)
    }

    fn text(&self, text: &str, at: (u32, u32), style: TextStyle<'_>) -> Drawn {
        if !text.is_empty() {
            self.area.draw_text(text, &style, (at.0 as i32, at.1 as i32))?;
        }
        Ok(())
    }

    fn mark(&mut self, mark: &Mark, pixel: impl Fn(&Point) -> Pixel + Copy) -> Drawn {
        let path = |points: &[Point]| {
            let mut path: Vec<Pixel> = points.iter().map(pixel).collect();
            path.dedup();
            path
        };
        match mark {
            Mark::Line(points, stroke) => self.line(path(points), *stroke),
            Mark::Area(points, colour) => Ok(self.area.draw(&Polygon::new(path(points), colour.filled()))?),
            Mark::Box(corners, colour) => self.fill(corners.each_ref().map(pixel), *colour),
            Mark::Dot(at, marker) => self.dot(pixel(at), *marker, 0.75),
            Mark::Text(at, text, colour, on_white) => {
                let ((x, y), text) = (pixel(at), fit(text, SMALL, 110));
                let half = width(&text, SMALL) as i32 / 2 + 1;
                let [from, to] = [(x - half, y - 7), (x + half, y + 7)];
                if self.covered.iter().any(|[a, b]| a.0 < to.0 && from.0 < b.0 && a.1 < to.1 && from.1 < b.1)
                {
                    return Ok(());
                }
                self.covered.push([from, to]);
                if *on_white {
                    self.fill([from, to], WHITE.mix(0.8))?;
                }
                self.text(&text, (x as u32, y as u32), font(SMALL, *colour, HPos::Center))
            }
        }
    }

    fn legend_entry(&self, swatch: Swatch, name: &str, (left, y): (u32, u32)) -> Drawn {
        self.text(name, (left + SWATCH + 6, y), font(SMALL, INK, HPos::Left))?;
        let (left, right, y) = (left as i32, (left + SWATCH) as i32, y as i32);
        match swatch {
            Swatch::Line(stroke) => self.line(vec![(left, y), (right, y)], stroke),
            Swatch::Box(colour) => self.fill([(left + 3, y - 6), (right - 3, y + 6)], colour),
            Swatch::Dot(marker) => self.dot((left.midpoint(right), y), marker, 1.0),
        }
    }
}

pub(super) fn svg(plot: &Plot) -> Drawn<String> {
    let (inner_width, inner_height) = plot.size;
    let name_room = |name: &str| if name.is_empty() { 0 } else { LINE + 6 };
    let names: Vec<String> = plot.legend.iter().map(|(_, name)| fit(name, SMALL, LEGEND_ROOM)).collect();
    let legend_width = names.iter().map(|name| SWATCH + 6 + MARGIN + width(name, SMALL)).max().unwrap_or(0);
    let x_label = plot.x.widest_label();
    let crowded = (x_label + 6) * plot.x.ticks.len() as u32 > inner_width;

    let left = MARGIN + name_room(&plot.y.name) + plot.y.widest_label() + TICK;
    let top = MARGIN + 30 + if plot.note.is_empty() { 0 } else { LINE };
    let below = TICK + if crowded { x_label } else { LINE - 4 };
    let (right, bottom) = (left + inner_width, top + inner_height);
    let overhang = if crowded { 0 } else { x_label / 2 };
    let heading = width(&plot.title, TITLE).max(width(&plot.note, SMALL)).min(640);
    let size = (
        (right + legend_width.max(overhang)).max(MARGIN + heading) + MARGIN,
        (bottom + below + name_room(&plot.x.name)).max(top + LINE * names.len() as u32) + MARGIN,
    );

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    area.fill(&WHITE)?;
    let frame = area.margin(top, size.1 - bottom - below, MARGIN, size.0 - right);
    let mut chart = ChartBuilder::on(&frame)
        .x_label_area_size(below)
        .y_label_area_size(left - MARGIN)
        .build_cartesian_2d(plot.x.clone(), plot.y.clone())?;
    let (mut mesh, blank) = (chart.configure_mesh(), |_: &f64| String::new());
    mesh.bold_line_style(GRID).axis_style(GREY).label_style(font(SMALL, INK, HPos::Center));
    if !plot.x.grid {
        mesh.disable_x_mesh();
    }
    if !plot.y.grid {
        mesh.disable_y_mesh();
    }
    if crowded {
        mesh.x_label_formatter(&blank);
    }
    mesh.draw()?;

    let mut canvas = Canvas { area, covered: Vec::new() };
    for mark in &plot.marks {
        canvas.mark(mark, |point| chart.backend_coord(point))?;
    }
    for (at, label) in plot.x.ticks.iter().filter(|_| crowded) {
        let x = chart.backend_coord(&(*at, plot.y.range.start)).0 as u32;
        canvas.text(label, (x, bottom + TICK), upright(font(SMALL, INK, HPos::Right)))?;
    }
    let room = size.0 - 2 * MARGIN;
    canvas.text(&fit(&plot.title, TITLE, room), (MARGIN, MARGIN + 8), font(TITLE, INK, HPos::Left))?;
    canvas.text(&fit(&plot.note, SMALL, room), (MARGIN, MARGIN + 29), font(SMALL, GREY, HPos::Left))?;
    let axis_font = || font(AXIS_NAME, INK, HPos::Center);
    let (x_name, y_name) =
        (fit(&plot.x.name, AXIS_NAME, inner_width), fit(&plot.y.name, AXIS_NAME, inner_height));
    canvas.text(&x_name, (left.midpoint(right), bottom + below + LINE - 2), axis_font())?;
    canvas.text(&y_name, (MARGIN + 7, top.midpoint(bottom)), upright(axis_font()))?;
    for (((swatch, _), name), line) in plot.legend.iter().zip(&names).zip(0..) {
        canvas.legend_entry(*swatch, name, (right + MARGIN, top + 8 + line * LINE))?;
    }
    canvas.area.present()?;
    drop((chart, canvas));
    drop(frame);
    Ok(svg)
}

pub(super) fn png(svg: &str) -> Drawn<Vec<u8>> {
    let resolvers = usvg::Resolvers { font: &BuiltIn, ..Default::default() };
    let tree = usvg::Tree::from_str(svg, &usvg::Options::default(), &resolvers)?;
    let size = tree.size().to_int_size();
    let mut pixels =
        tiny_skia::Pixmap::new(size.width() * PNG_SCALE, size.height() * PNG_SCALE).ok_or("no area")?;
    pixels.fill(tiny_skia::Color::WHITE);
    let scale = tiny_skia::Transform::from_scale(PNG_SCALE as f32, PNG_SCALE as f32);
    resvg::render(&tree, scale, &mut pixels.as_mut());
    Ok(pixels.encode_png()?)
}
