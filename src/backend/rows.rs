//! What travels with a block of rows, and the two passes that need little else: census and sample.

use std::ops::Range;
use std::sync::Arc;

use ndarray::Array2;
use rayon::prelude::*;

use super::reply::{Census, Sample};
use super::request::{Loss, Pass, Weighting};
use crate::error::{Error, Result, expect_count};
use crate::parts::{reduce_tree, split_evenly};
use crate::real::{Number, Real};
use crate::view::{Values, View, either};

/// Labels, weights and groups of a block of rows. A missing one reads as class 0, weight 1, group 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowData<'a> {
    /// Each row's class, below `n_classes`.
    pub labels: Option<&'a [u32]>,
    /// The number of classes in the whole matrix.
    pub n_classes: usize,
    /// Each row's weight.
    pub weights: Option<&'a [f64]>,
    /// Each row's group, below `n_groups`. Rows of a group belong to the same folds.
    pub groups: Option<&'a [u32]>,
    /// The number of groups in the whole matrix.
    pub n_groups: usize,
    /// Where the block starts in the whole matrix.
    pub first_row: usize,
}

pub(crate) fn check_weights(weights: &[f64], rows: usize) -> Result<()> {
    expect_count("number of sample weights", rows, weights.len())?;
    match weights.par_iter().with_min_len(1 << 16).position_first(|w| !(w.is_finite() && *w >= 0.0)) {
        Some(row) => Err(Error::Weight { row, value: weights[row] }),
        None => Ok(()),
    }
}

impl<'a> RowData<'a> {
    /// Class numbers, each below `n_classes`.
    pub fn labelled(labels: &'a [u32], n_classes: usize) -> Self {
        Self { labels: Some(labels), n_classes, ..Self::default() }
    }

    /// Whether every row has class 0, weight 1 and group 0, for lack of any data.
    pub(crate) fn is_plain(&self) -> bool {
        self.labels.is_none() && self.weights.is_none() && self.groups.is_none()
    }

    /// The data of some of the rows.
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self {
            labels: self.labels.map(|all| &all[range.clone()]),
            weights: self.weights.map(|all| &all[range.clone()]),
            groups: self.groups.map(|all| &all[range.clone()]),
            first_row: self.first_row + range.start,
            ..*self
        }
    }

    #[inline]
    pub(crate) fn label(&self, row: usize) -> u32 {
        self.labels.map_or(0, |labels| labels[row])
    }

    #[inline]
    pub(crate) fn group(&self, row: usize) -> u32 {
        self.groups.map_or(0, |groups| groups[row])
    }

    #[inline]
    pub(crate) fn weight(&self, row: usize) -> f64 {
        self.weights.map_or(1.0, |weights| weights[row])
    }

    #[inline]
    pub(crate) fn weighted(&self, row: usize, weighting: &Weighting) -> f64 {
        self.weight(row) * weighting.factor(self.group(row), self.label(row))
    }

    /// Writes the weights of rows `start..`, times `scale`.
    pub(crate) fn fill_weights<T: Real>(
        &self,
        start: usize,
        weighting: &Weighting,
        scale: f64,
        out: &mut [T],
    ) {
        let (rows, mut scale) = (start..start + out.len(), scale);
        let factor = |table: &[f64], code: u32| table.get(code as usize).copied().unwrap_or(1.0);
        // Rows that share a group or class, as those of an unshuffled fold do, need no look-ups.
        let mut varying = |table: &[f64], codes: Option<&'a [u32]>| {
            let codes = codes.filter(|_| !table.is_empty()).map_or(&[][..], |codes| &codes[rows.clone()]);
            let first = codes.first().copied().unwrap_or(0);
            let varies = codes.iter().fold(0, |differing, code| differing | (code ^ first)) != 0;
            scale *= if varies { 1.0 } else { factor(table, first) };
            varies.then_some(codes)
        };
        let Weighting { by_group, by_class } = weighting;
        let varying = [
            varying(by_group, self.groups).map(|codes| (by_group, codes)),
            varying(by_class, self.labels).map(|codes| (by_class, codes)),
        ];
        match (varying, self.weights.map(|weights| &weights[rows])) {
            ([None, None], None) => out.fill(T::of(scale)),
            ([None, None], Some(weights)) => {
                out.iter_mut().zip(weights).for_each(|(o, w)| *o = T::of(w * scale))
            }
            ([Some((table, codes)), None] | [None, Some((table, codes))], None) => {
                out.iter_mut().zip(codes).for_each(|(o, &code)| *o = T::of(factor(table, code) * scale))
            }
            ([Some((table, codes)), None] | [None, Some((table, codes))], Some(weights)) => {
                for (o, (&code, weight)) in out.iter_mut().zip(codes.iter().zip(weights)) {
                    *o = T::of(weight * factor(table, code) * scale);
                }
            }
            _ => out
                .iter_mut()
                .zip(start..)
                .for_each(|(o, row)| *o = T::of(self.weighted(row, weighting) * scale)),
        }
    }

    pub(crate) fn check(&self, rows: usize) -> Result<()> {
        for (what, codes, limit) in
            [("labels", self.labels, self.n_classes), ("groups", self.groups, self.n_groups)]
        {
            let Some(codes) = codes else { continue };
            expect_count(&format!("number of {what}"), rows, codes.len())?;
            let largest = codes.par_chunks(1 << 18).map(|part| part.iter().fold(0, |m, &c| m.max(c))).max();
            if let Some(code) = largest.filter(|&code| code as usize >= limit) {
                return Err(Error::parameter(what, code, format!("each must be below {limit}")));
            }
        }
        let checked = self.weights.map_or(Ok(()), |weights| check_weights(weights, rows));
        checked.map_err(|error| error.offset_rows(self.first_row))
    }

    /// Passes skip rows of weight 0, so those are checked for non-finite values here.
    pub(crate) fn check_skipped(&self, x: View<'_>, allow_nan: bool) -> Result<()> {
        const RUN: usize = 1 << 13;
        let Some(weights) = self.weights else { return Ok(()) };
        let is_bad = |v: f64| v.is_infinite() || (v.is_nan() && !allow_nan);
        let bad = weights.par_chunks(RUN).enumerate().any(|(run, weights)| {
            let mut skipped = (0..weights.len()).filter(|&row| weights[row] == 0.0);
            let x = x.rows(run * RUN..run * RUN + weights.len());
            // Where the columns lie apart, reading them whole is faster than picking many rows.
            let lie_apart = either!(x, x => x.strides()[0] == 1, _ => false);
            let is_clean = lie_apart && 32 * skipped.clone().count() > RUN && x.is_finite();
            !is_clean
                && skipped.any(|row| {
                    either!(x, x => x.row(row).iter().any(|v| is_bad(v.f64())), x => x.row(row).any(|entry| is_bad(entry.1)))
                })
        });
        if bad { Err(x.blame(allow_nan)) } else { Ok(()) }
    }

    pub(crate) fn census(&self, rows: usize) -> Census {
        let shape = (self.n_groups.max(1), self.n_classes.max(1));
        let tally = |range: Range<usize>| {
            let mut cells = vec![(0, 0.0); shape.0 * shape.1];
            if self.is_plain() {
                cells[0] = (range.len() as u64, range.len() as f64);
                return cells;
            }
            for row in range {
                let cell = &mut cells[self.group(row) as usize * shape.1 + self.label(row) as usize];
                *cell = (cell.0 + u64::from(self.weight(row) > 0.0), cell.1 + self.weight(row));
            }
            cells
        };
        let parts = split_evenly(rows, (1 << 15).max(shape.0 * shape.1), 1);
        let cells = reduce_tree(&parts, &tally, &|a, b| {
            a.iter_mut().zip(b).for_each(|(a, b)| *a = (a.0 + b.0, a.1 + b.1))
        });
        Census {
            rows: Array2::from_shape_fn(shape, |(g, c)| cells[g * shape.1 + c].0),
            weight: Array2::from_shape_fn(shape, |(g, c)| cells[g * shape.1 + c].1),
        }
    }

    /// Which of this many rows [`Pass::Sample`] keeps.
    pub(crate) fn draw(&self, rows: usize, rates: &[f64]) -> Result<Draw> {
        expect_count("number of sampling rates", self.n_classes.max(1), rates.len())?;
        let chance = |row: usize| (rates[self.label(row) as usize] * self.weight(row)).min(1.0);
        let some = |range: Range<usize>| {
            let mut draw =
                Draw { n_classes: self.n_classes.max(1), n_groups: self.n_groups.max(1), ..Draw::default() };
            // Most rows are ruled out by their hash alone.
            let most = if self.weights.is_some() {
                1.0
            } else {
                rates.iter().fold(0.0, |most: f64, &rate| most.max(rate))
            };
            let is_drawn = |&row: &usize| {
                let hash = uniform((self.first_row + row) as u64);
                hash < most && hash < chance(row)
            };
            for row in range.filter(is_drawn) {
                draw.rows.push(row);
                draw.labels.push(self.label(row));
                draw.groups.push(self.group(row));
                draw.weights.push(self.weight(row) / chance(row));
                draw.inflation = draw.inflation.max(1.0 / chance(row));
            }
            draw.inflation = draw.inflation.max(1.0);
            draw
        };
        Ok(reduce_tree(&split_evenly(rows, 1 << 15, 1), &some, &|a, b| {
            a.rows.extend(b.rows);
            a.labels.extend(b.labels);
            a.groups.extend(b.groups);
            a.weights.extend(b.weights);
            a.inflation = a.inflation.max(b.inflation);
        }))
    }

    pub(crate) fn sample(&self, x: View<'_>, rates: &[f64]) -> Result<Sample> {
        let draw = self.draw(x.dim().0, rates)?;
        let rows = x.select(&draw.rows)?;
        draw.with(rows).ok_or_else(|| x.blame(false))
    }

    /// Checks that a pass's models have an output for every class.
    pub(crate) fn check_classes(&self, pass: &Pass) -> Result<()> {
        let classes = match pass {
            Pass::Evaluate { batch, .. } => batch.loss.width().max(2),
            Pass::Gradient(batch) | Pass::Curvature { batch, .. }
                if matches!(batch.loss, Loss::Softmax(_)) =>
            {
                batch.loss.width()
            }
            _ => return Ok(()),
        };
        if self.labels.is_some() && self.n_classes > classes {
            return Err(Error::shape("classes of the labels", format!("at most {classes}"), self.n_classes));
        }
        Ok(())
    }
}

/// A [`Sample`] without its values.
#[derive(Default)]
pub(crate) struct Draw {
    /// Their places, rising, unless the sample came from elsewhere.
    pub rows: Vec<usize>,
    labels: Vec<u32>,
    groups: Vec<u32>,
    weights: Vec<f64>,
    pub inflation: f64,
    n_classes: usize,
    n_groups: usize,
}

impl Draw {
    /// `None` if a value is not finite, as a pass over the sample could not say which row of X it came from.
    pub fn with(self, x: Values) -> Option<Sample> {
        let Self { labels, groups, weights, inflation, .. } = self;
        x.view().is_finite().then_some(Sample { x, labels, groups, weights, inflation })
    }
}

/// The data of a backend's rows.
#[derive(Clone)]
pub(crate) enum HeldRows<'a> {
    Lent(RowData<'a>),
    Drawn(Arc<Draw>),
}

impl HeldRows<'_> {
    /// Takes a sample apart.
    pub fn of(Sample { x, labels, groups, weights, inflation }: Sample, census: &Census) -> (Values, Self) {
        let (n_groups, n_classes) = census.rows.dim();
        (
            x,
            Self::Drawn(Arc::new(Draw {
                rows: Vec::new(),
                labels,
                groups,
                weights,
                inflation,
                n_classes,
                n_groups,
            })),
        )
    }

    pub fn get(&self) -> RowData<'_> {
        match self {
            Self::Lent(data) => *data,
            Self::Drawn(draw) => RowData {
                labels: Some(&draw.labels),
                weights: Some(&draw.weights),
                groups: Some(&draw.groups),
                n_classes: draw.n_classes,
                n_groups: draw.n_groups,
                first_row: 0,
            },
        }
    }
}

/// A number in [0, 1) that depends only on `index`: the SplitMix64 generator, entered at that step.
#[inline]
pub(crate) fn uniform(index: u64) -> f64 {
    let mut z = index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (((z ^ (z >> 31)) >> 11) as i64) as f64 / (1u64 << 53) as f64
}
