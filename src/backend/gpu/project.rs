//! Passes with a result for every row: decision values, or what a classifier makes of them.

use std::borrow::Cow;
use std::ops::Range;

use ndarray::Array2;
use rayon::prelude::*;

use super::basis::gains;
use super::buffer::Region;
use super::decide::Decide;
use super::failure::NOT_FINITE;
use super::gather::{Gather, Rows};
use super::job::{Call, Job, Reading};
use super::kernel::Output;
use super::packed::Framed;
use super::scratch::Role;
use super::walk::Source;
use crate::backend::frame::Frame;
use crate::backend::{Affine, Loss, Prediction};
use crate::error::Result;
use crate::parts::steps;
use crate::real::{Real, flat_mut, zeros};

/// The most bytes in a piece of results, so that the host copies one while the device makes the next.
const PIECE: usize = 16 << 20;

/// What makes the results of a piece.
struct Results {
    decide: Decide,
    /// Values kept of each row.
    width: usize,
}

impl Results {
    fn new(
        job: &mut Job<'_>,
        source: &Source<'_>,
        map: Framed<'_>,
        prediction: Option<Prediction>,
    ) -> Result<Self> {
        let (softmax, outputs) = (Loss::Softmax(map.outputs()), map.outputs());
        let (loss, output, width) = match prediction {
            None => (Loss::Squares, Output::Decisions, outputs),
            Some(Prediction::Probabilities) => (softmax, Output::Probabilities, outputs),
            Some(Prediction::LogProbabilities) => (softmax, Output::LogProbabilities, outputs),
            Some(Prediction::Classes) => (softmax, Output::Classes, 1),
        };
        Ok(Self { decide: Decide::new(job, map, &source.shapes, loss, output)?, width })
    }

    fn run(&self, job: &mut Job<'_>, call: &Call) -> Result<Rows> {
        Ok(Rows { window: self.decide.run(job, call)?, pitch: 4 * self.decide.map.quads })
    }
}

/// A prediction takes one output per class, so a model of two classes gets a first output of 0.
pub fn by_class(map: &Affine, prediction: Option<Prediction>) -> Cow<'_, Affine> {
    if prediction.is_none() || map.outputs() > 1 {
        return Cow::Borrowed(map);
    }
    let coef = Array2::from_shape_fn((2, map.origin.len()), |(k, j)| k as f64 * map.coef[[0, j]]);
    Cow::Owned(Affine { origin: map.origin.clone(), coef, bias: vec![0.0, map.bias[0]] })
}

pub fn project<T: Real>(
    job: &mut Job<'_>,
    source: &Source<'_>,
    map: &Affine,
    prediction: Option<Prediction>,
) -> Result<Array2<T>> {
    let (mut framed, none) = (Framed::new(map, source.frame), vec![0.0; map.outputs()]);
    let mut biases = none.clone();
    if prediction.is_none() {
        // The host adds the biases, in `f64`, and undoes a scaling that keeps any units within `f32`.
        (biases, framed.gains) =
            (std::mem::replace(&mut framed.biases, biases), gains(map, &source.frame.scale, &none));
    }
    let units: Vec<f64> = framed.gains.iter().map(|gain| 1.0 / gain).collect();
    let results = Results::new(job, source, framed, prediction)?;
    let (width, pitch) = (results.width, 4 * results.decide.map.quads);
    let narrowing = (2 * width <= pitch).then(|| Gather::new(job, (width, width), (&[], &[]), None));
    let (pitch, mut out) =
        (if narrowing.is_some() { width } else { pitch }, zeros::<T>(source.matrix.rows, width)?);
    let widen = |(out, row): (&mut [T], &[f32])| {
        out.iter_mut().zip(row).zip(units.iter().zip(&biases)).fold(
            true,
            |finite, ((o, &v), (unit, bias))| {
                *o = T::of(f64::from(v) * unit + bias);
                finite & o.f64().is_finite()
            },
        )
    };
    let mut collect = |job: &Job<'_>, (rows, reading): (Range<usize>, Reading)| {
        let out = &mut flat_mut(&mut out)[rows.start * width..rows.end * width];
        job.read(reading, |words| {
            let rows = out.par_chunks_mut(width).zip(words.par_chunks(pitch));
            if rows.with_min_len(1 + (1 << 14) / width).all(widen) { Ok(()) } else { Err(NOT_FINITE) }
        })
    };
    let (mut roles, mut pending) = ([Role::ReadA, Role::ReadB], None);
    let row_bytes = results.decide.map.row_bytes().max(4 * pitch * (job.space.work / PIECE).max(4));
    source.walk(job, row_bytes, &mut |job, rows, call| {
        let mut values = results.run(job, &call)?;
        if let Some(gather) = &narrowing {
            let narrow = Rows { window: job.window(Role::View, 4 * width * rows.len())?, pitch };
            gather.run(job, &values, &narrow, 0, rows.len())?;
            values = narrow;
        }
        let reading = job.request(&values.window, roles[0])?;
        roles.reverse();
        pending.replace((rows, reading)).map_or(Ok(()), |earlier| collect(job, earlier))
    })?;
    pending.map_or(Ok(()), |last| collect(job, last))?;
    Ok(out)
}

/// Leaves the results in a buffer: classes as `u32`, and the others as `f32`.
pub fn project_into(
    job: &mut Job<'_>,
    source: &Source<'_>,
    map: &Affine,
    prediction: Option<Prediction>,
    out: &Region,
) -> Result<()> {
    let results = Results::new(job, source, Framed::new(map, source.frame), prediction)?;
    // A frame that changes nothing has the copy check that every value is finite.
    let same = Frame { shift: vec![0.0; results.width], scale: vec![1.0; results.width], weight_unit: 1.0 };
    let mut gather = Gather::new(job, (results.width, results.width), (&[], &[]), Some(&same));
    gather.params.as_integers = (prediction == Some(Prediction::Classes)).into();
    source.walk(job, results.decide.map.row_bytes(), &mut |job, rows, call| {
        let Rows { window, pitch } = results.run(job, &call)?;
        steps(rows.clone(), out.rows_within(job.space.context.binding_limit())).try_for_each(|part| {
            let from = Rows {
                window: window.part(4 * pitch * (part.start - rows.start), 4 * pitch * part.len()),
                pitch,
            };
            gather.run(
                job,
                &from,
                &Rows { window: out.window(part.clone()), pitch: out.pitch / 4 },
                0,
                part.len(),
            )
        })
    })?;
    job.finish(|_| Ok(()))
}
