//! One cell: its form in memory, and how text reads as a number.
//!
//! Every cell is an `f64`: a finite number, NaN for a missing value, or a NaN whose payload numbers a word of its
//! column. A table is therefore one matrix, which can become the feature matrix where it lies.

use std::borrow::Cow;
use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

pub(super) const MISSING: f64 = f64::NAN;
const WORD_TAG: u64 = 0x7ffc_0000;
/// 2⁵³, from where `f64` skips integers.
pub(super) const INEXACT: f64 = (1u64 << 53) as f64;

pub(super) fn word_cell(code: usize) -> f64 {
    f64::from_bits(WORD_TAG << 32 | code as u64)
}

#[inline]
pub(super) fn word_of(cell: f64) -> Option<usize> {
    (cell.to_bits() >> 32 == WORD_TAG).then_some(cell.to_bits() as u32 as usize)
}

/// A cell as a number, given the value of each word.
#[inline]
pub(super) fn number_of(cell: f64, values: &[f64]) -> f64 {
    word_of(cell).map_or(cell, |word| values[word])
}

/// The distinct words of a column, numbered as they come.
#[derive(Default)]
pub(super) struct Words(HashMap<String, usize>);

impl Words {
    /// The cell for a word that is already [`tidy`]. Only an empty one is missing.
    pub fn cell(&mut self, word: &str) -> f64 {
        if word.is_empty() {
            return MISSING;
        }
        word_cell(self.0.get(word).copied().unwrap_or_else(|| self.code(word.into())))
    }

    pub fn code(&mut self, word: String) -> usize {
        let next = self.0.len();
        *self.0.entry(word).or_insert(next)
    }

    pub fn into_list(self) -> Vec<String> {
        let mut list = vec![String::new(); self.0.len()];
        self.0.into_iter().for_each(|(word, code)| list[code] = word);
        list
    }
}

/// Without padding, and with accents composed, so that text that looks the same is the same.
pub(super) fn tidy(text: &str) -> Cow<'_, str> {
    let text = text.trim_matches(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}');
    if text.is_ascii() { text.into() } else { text.nfc().collect::<String>().into() }
}

/// What remains of a name or a word when case, width and spacing do not count.
pub(super) fn loose(text: &str) -> String {
    let kept = |c: &char| !(c.is_whitespace() || *c == '_');
    text.trim_end_matches('.').nfkc().filter(kept).flat_map(char::to_lowercase).collect()
}

pub(super) fn is_missing(word: &str) -> bool {
    let marks = ["", "?", "NA", "N/A", "NaN", "-NaN", "null", "#N/A", "<NA>", "\\N"];
    // "Na" is sodium.
    word != "Na" && marks.iter().any(|mark| mark.eq_ignore_ascii_case(word))
}

/// Missing among numbers, but a possible category among text.
pub(super) fn is_gap(word: &str) -> bool {
    matches!(word, "-" | "--" | "–" | "—" | "." | "None")
}

/// Whether these are digits that the number would not give back: a leading zero, or too many for `f64`.
#[inline]
pub(super) fn loses_digits(text: &[u8], value: f64) -> bool {
    let padded = matches!(text, [b'0', b'0'..=b'9', ..]);
    (padded || value.abs() >= INEXACT) && text.iter().all(|&byte| byte.is_ascii_digit() || byte == b'-')
}

/// How a column writes its numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Notation {
    pub decimal_comma: bool,
    /// Whether the file or the caller has shown which mark is the decimal one.
    pub known: bool,
    /// Whether numbers other than plain digits stay words, so that an identifier such as `1.10` keeps its spelling.
    pub as_typed: bool,
}

impl Notation {
    /// The finite number that `text` spells. With an unknown notation, `1,234` may have two readings and gets none.
    pub fn parse(self, text: &str) -> Option<f64> {
        let own = parse_with(text, self.decimal_comma);
        let has_mark = text.contains(',') || self.decimal_comma && text.contains('.');
        if self.known || !has_mark { own } else { own.xor(parse_with(text, !self.decimal_comma)) }
    }

    /// Whether a cell can be `value`, and forget the `text` that spelt it.
    #[inline]
    pub fn can_forget(self, text: &[u8], value: f64) -> bool {
        !loses_digits(text, value) && (!self.as_typed || text.iter().all(u8::is_ascii_digit))
    }
}

/// Takes a sign, a currency sign, a percent sign (which divides by 100) and marks between groups of digits.
pub(super) fn parse_with(text: &str, decimal_comma: bool) -> Option<f64> {
    let (mark, grouping) = if decimal_comma { (',', '.') } else { ('.', ',') };
    let (text, sign) = text.strip_prefix(['-', '−']).map_or((text, 1.0), |rest| (rest, -1.0));
    let (text, unit) = text.strip_suffix('%').map_or((text, 1.0), |rest| (rest, 100.0));
    let text = text.trim_matches(['$', '€', '£', '¥']).trim();
    let first = text.bytes().next()?;
    if !(first.is_ascii_digit() || first == mark as u8 || sign > 0.0 && matches!(first, b'-' | b'+')) {
        return None;
    }
    let (whole, fraction) = text.split_once(mark).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
    let groups: Vec<&str> = whole.split([grouping, ' ', '\u{a0}', '\u{202f}', '\'', '’']).collect();
    let three_digits = |group: &&str| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit());
    let leads = (1..=3).contains(&groups[0].len()) && !groups[0].starts_with('0');
    if groups.len() > 1 && !(leads && groups[1..].iter().all(three_digits)) {
        return None;
    }
    let plain = groups.concat() + &fraction.map_or(String::new(), |fraction| format!(".{fraction}"));
    plain.parse::<f64>().ok().filter(|value| value.is_finite()).map(|value| sign * value / unit)
}
