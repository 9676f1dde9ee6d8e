//! The svmlight or libsvm format: `label [qid:n] index:value index:value … [# comment]` on each line.

use ndarray::Array1;
use rayon::prelude::*;

use super::Outcome;
use super::sparse::{MOST_COLUMNS, SparseFile};
use crate::sparse::Sparse;
use crate::table::{Cells, Table};

/// Lines that one task parses.
const LINES: usize = 4096;

/// The words of a line, without its comment.
fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split('#').next().unwrap_or_default().split_whitespace()
}

/// Whether a text that starts so is in this format. A time such as 12:30 also has a colon, but few tables hold nothing
/// else after their first column.
pub(super) fn starts(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    let is_pair = |word: &str| {
        word.split_once(':').is_some_and(|(index, _)| index == "qid" || index.parse::<i128>().is_ok())
    };
    let first = text.lines().find(|line| words(line).nth(1).is_some()).unwrap_or_default();
    // The start may end inside a word.
    let mut pairs = words(first).skip(1).take(3).peekable();
    pairs.peek().is_some() && pairs.all(|word| is_pair(word) && word.matches(':').count() == 1)
}

#[derive(Default)]
struct Rows<'a> {
    lines: Vec<usize>,
    labels: Vec<Option<&'a str>>,
    queries: Vec<Option<&'a str>>,
    lengths: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<f64>,
}

impl<'a> Rows<'a> {
    fn push(&mut self, number: usize, line: &'a str) -> Result<(), String> {
        let (mut words, start) = (words(line).peekable(), self.values.len());
        if words.peek().is_none() {
            return Ok(());
        }
        let label = words.next_if(|word| !word.contains(':'));
        if label.is_some_and(|label| label.contains(',')) {
            return Err("has several labels, and a row can have only one".into());
        }
        self.queries.push(words.next_if(|word| word.starts_with("qid:")).map(|word| &word[4..]));
        for word in words {
            let pair = word.split_once(':').and_then(|(index, value)| {
                Some((
                    index.parse::<u64>().ok()?,
                    fast_float2::parse::<f64, _>(value).ok().filter(|v| v.is_finite())?,
                ))
            });
            let shown = || String::from_iter(word.chars().take(60));
            let (index, value) = pair.ok_or_else(|| {
                format!("has {:?}, which is not an index, a colon and a finite number", shown())
            })?;
            if index > MOST_COLUMNS as u64 {
                return Err(format!("has the index {index}, and the largest allowed is {MOST_COLUMNS}"));
            }
            self.indices.push(index as u32);
            self.values.push(value);
        }
        self.lines.push(number);
        self.labels.push(label);
        self.lengths.push(self.values.len() - start);
        Ok(())
    }
}

/// Index j is column j.
pub(super) fn read(bytes: &[u8]) -> Outcome<SparseFile> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        format!("line {line} is not UTF-8; name the file's encoding (--encoding)")
    })?;
    let lines: Vec<&str> = text.split(if text.contains('\n') { '\n' } else { '\r' }).collect();
    let parse = |(task, lines): (usize, &[_])| {
        let mut rows = Rows::default();
        for (number, &line) in (1 + task * LINES..).zip(lines) {
            rows.push(number, line).map_err(|problem| format!("line {number} {problem}"))?;
        }
        Ok::<_, String>(rows)
    };
    let mut all = Rows::default();
    for rows in lines.par_chunks(LINES).enumerate().map(parse).collect::<Vec<_>>() {
        let Rows { lines, labels, queries, lengths, indices, values } = rows?;
        all.lines.extend(lines);
        all.labels.extend(labels);
        all.queries.extend(queries);
        all.lengths.extend(lengths);
        all.indices.extend(indices);
        all.values.extend(values);
    }
    let ends = all.lengths.iter().scan(0, |end, length| {
        *end += length;
        Some(*end)
    });
    let columns = all.indices.iter().max().map_or(0, |&last| last as usize + 1);
    let x = Sparse::new(columns, Vec::from_iter([0].into_iter().chain(ends)), all.indices, all.values)?;

    let number = |label: &Option<&str>| label.map_or(Some(f64::NAN), |label| label.parse().ok());
    let numbers: Option<Array1<f64>> = all.labels.iter().map(number).collect();
    let labels = numbers.as_ref().map_or(Cells::Text(all.labels), |numbers| Cells::Numbers(numbers.view()));
    let queries = all.queries.iter().any(Option::is_some).then_some(("qid", Cells::Text(all.queries)));
    let mut beside = Table::from_columns([(SparseFile::LABEL, labels)].into_iter().chain(queries))?;
    beside.lines = all.lines.into_iter().enumerate().collect();
    Ok(SparseFile { x, beside, is_svmlight: true })
}
