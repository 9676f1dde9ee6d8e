//! The built-in font, and making names and numbers fit.

use resvg::usvg::{Font, FontData, FontKey, FontResolver};
use skrifa::instance::{LocationRef, Size};
use skrifa::{FontRef, MetadataProvider};

/// What a viewer of the SVG should use: the font that was measured, then one of nearly the same widths.
pub(super) const FAMILY: &str = "DejaVu Sans, Verdana, sans-serif";
/// Pixels to the em.
pub(super) const SMALL: f64 = 12.0;
/// Pixels from one line of small text to the next.
pub(super) const LINE: u32 = 18;
/// No name of more characters fits anywhere.
const LONGEST: usize = 200;

pub(super) struct BuiltIn;

impl FontResolver for BuiltIn {
    fn select_font(&self, _: &Font) -> Option<FontKey> {
        Some(FontKey(0))
    }

    fn select_fallback(&self, _: char, _: &Font, _: &[FontKey]) -> Option<FontKey> {
        None
    }

    fn load(&self, _: FontKey) -> Option<FontData> {
        Some(FontData::new(dejavu::sans::regular(), 0))
    }
}

/// In pixels. A character that the font lacks counts as an em, which is right for Chinese and Japanese.
pub(super) fn width(text: &str, size: f64) -> u32 {
    let font = FontRef::new(dejavu::sans::regular()).expect("the built-in font is valid");
    let (map, metrics) = (font.charmap(), font.glyph_metrics(Size::new(size as f32), LocationRef::default()));
    let advance = |c: char| map.map(c).and_then(|glyph| metrics.advance_width(glyph)).map_or(size, f64::from);
    text.chars().map(advance).sum::<f64>().ceil() as u32
}

/// One line that XML allows, at most `room` pixels wide. It loses its middle, as names often differ only at an end.
pub(super) fn fit(text: &str, size: f64, room: u32) -> String {
    let printable = |c: char| if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') { ' ' } else { c };
    let chars: Vec<char> = text.chars().map(printable).collect();
    let keeping = |kept: usize| -> String {
        let gap = (kept < chars.len()).then_some(&'…');
        chars[..kept.div_ceil(2)].iter().chain(gap).chain(&chars[chars.len() - kept / 2..]).collect()
    };
    let mut shorter = (0..=chars.len().min(LONGEST)).rev().map(keeping);
    shorter.find(|text| width(text, size) <= room).unwrap_or_default()
}

/// About four significant digits.
pub(super) fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        1e-3..1e7 => format!("{value:.*}", (3.0 - value.abs().log10().floor()).max(0.0) as usize),
        _ => format!("{value:.2e}"),
    }
    .replace('-', "−")
}
