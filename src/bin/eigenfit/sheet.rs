//! A model's results for every row, as CSV. Rows are computed and written block by block.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::{IsTerminal, Write};
use std::path::Path;

use eigenfit::{Data, Device, Model, View};
use ndarray::Array2;
use rayon::prelude::*;

use crate::console::{Progress, printable};
use crate::matrix::{Rows, explain};
use crate::{Outcome, outputs};

/// Values computed at a time, and formatted by one thread at a time.
const BLOCK: usize = 1 << 20;
const TASK: usize = 1 << 12;

/// A column of the input that is copied to the output.
pub struct Carried {
    pub name: String,
    /// The rows that are next: all of a table's, or what is left of one part of a file.
    cells: VecDeque<Option<String>>,
    next_part: usize,
}

impl Carried {
    pub fn new(cells: Vec<Option<String>>, name: String) -> Self {
        Self { name, cells: cells.into(), next_part: 0 }
    }

    fn take(&mut self, count: usize, rows: Rows<'_>) -> Outcome<Vec<Option<String>>> {
        while let (true, Rows::File(file)) = (self.cells.len() < count, rows) {
            self.cells.extend(file.source().text(&self.name, self.next_part)?);
            self.next_part += 1;
        }
        Ok(self.cells.drain(..count).collect())
    }
}

/// `text`, behind an apostrophe if a spreadsheet would run it as a formula. Numbers and bare signs are not formulas.
fn inert(text: &str, terminal: bool) -> Cow<'_, str> {
    let start = text.trim_start();
    let formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        && !matches!(start, "+" | "-")
        && !start.parse().is_ok_and(f64::is_finite);
    let text: Cow<'_, str> = if terminal { printable(text).into() } else { text.into() };
    if formula { format!("'{text}").into() } else { text }
}

pub struct Sheet<'a> {
    pub model: &'a Model,
    /// The names of the columns of X.
    pub features: &'a [String],
    pub carried: Vec<Carried>,
}

impl Sheet<'_> {
    fn header(&self) -> Outcome<Vec<String>> {
        Ok(match self.model {
            Model::Classifier(model) => {
                let kind = if model.has_probabilities() { "probability" } else { "decision" };
                let skipped = usize::from(!model.has_probabilities() && model.classes().len() == 2);
                let classes = model.classes()[skipped..].iter().map(|class| format!("{kind}_{class}"));
                ["prediction".into()].into_iter().chain(classes).collect()
            }
            Model::Pca(model) => (1..=model.n_components()).map(|k| format!("PC{k}")).collect(),
            Model::Scaler(_) => self.features.to_vec(),
            Model::Covariance(_) => {
                return Err("the model is a covariance, which has nothing to predict".into());
            }
        })
    }

    /// The predicted classes, if any, and the numbers.
    fn compute(&self, device: &Device, x: View<'_>) -> eigenfit::Result<(Vec<u32>, Array2<f64>)> {
        let x = Rows::Memory(x);
        Ok(match self.model {
            Model::Classifier(model) if model.has_probabilities() => {
                (model.predict_indices(device, &x)?, model.probabilities(device, &x)?)
            }
            Model::Classifier(model) => {
                (model.predict_indices(device, &x)?, model.decision_values(device, &x)?)
            }
            Model::Pca(model) => (Vec::new(), model.transform(device, &x)?),
            Model::Scaler(model) => (Vec::new(), model.transform(device, &x)?),
            Model::Covariance(_) => unreachable!("it has no header"),
        })
    }

    /// Writes to a file, or without one to standard output.
    pub fn write(
        mut self,
        path: Option<&Path>,
        device: &Device,
        rows: Rows<'_>,
        progress: &Progress,
    ) -> Outcome {
        let terminal = path.is_none() && std::io::stdout().is_terminal();
        if terminal {
            progress.finish()
        } else {
            progress.rows("Writing", rows.size().0)
        }
        let own = self.header()?;
        let step = (BLOCK / own.len()).max(1);
        let header = self.carried.iter().map(|column| &column.name).chain(&own);
        let mut header = Some(format(1, |_, line| {
            header.clone().try_for_each(|name| line.write_field(&*inert(name, terminal)))
        })?);
        let labels: Vec<String> = match self.model {
            Model::Classifier(model) => {
                model.classes().iter().map(|c| inert(&c.to_string(), terminal).into()).collect()
            }
            _ => Vec::new(),
        };
        let mut block = |out: &mut dyn Write, first: usize, x: View<'_>| -> Outcome {
            let (classes, values) =
                self.compute(device, x).map_err(|error| explain(error, self.features, first))?;
            let texts = self.carried.iter_mut().map(|column| column.take(values.nrows(), rows));
            let texts = texts.collect::<Outcome<Vec<_>>>()?;
            let task = TASK.div_ceil(own.len());
            let tasks = (0..values.nrows()).into_par_iter().step_by(task).map(|start| {
                let mut digits = ryu::Buffer::new();
                format(task.min(values.nrows() - start), |offset, line| {
                    let row = start + offset;
                    let mut cells = texts.iter().map(|column| column[row].as_deref().unwrap_or_default());
                    cells.try_for_each(|cell| line.write_field(&*inert(cell, terminal)))?;
                    classes.get(row).map_or(Ok(()), |&class| line.write_field(&labels[class as usize]))?;
                    values
                        .row(row)
                        .iter()
                        .try_for_each(|&v| line.write_field(if v.is_nan() { "" } else { digits.format(v) }))
                })
            });
            // The header waits for the first rows, so that most failures write nothing.
            header
                .take()
                .iter()
                .chain(&tasks.collect::<Outcome<Vec<_>>>()?)
                .try_for_each(|bytes| out.write_all(bytes))?;
            progress.reach(first + values.nrows());
            Ok(())
        };
        outputs::write(path, |out| {
            rows.visit(device, |first, x| {
                let (count, mut starts) = (x.dim().0, (0..x.dim().0).step_by(step));
                starts.try_for_each(|start| block(out, first + start, x.rows(start..count.min(start + step))))
            })
        })
    }
}

/// The bytes of `count` lines, whose fields `fill` writes.
fn format(
    count: usize,
    mut fill: impl FnMut(usize, &mut csv::Writer<Vec<u8>>) -> csv::Result<()>,
) -> Outcome<Vec<u8>> {
    let mut lines = csv::Writer::from_writer(Vec::new());
    for line in 0..count {
        fill(line, &mut lines)?;
        lines.write_record(None::<&[u8]>)?;
    }
    Ok(lines.into_inner().map_err(|error| error.into_error())?)
}
