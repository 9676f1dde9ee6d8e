//! The typed front of a backend: checks requests, counts passes and reports progress.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cpu::Cpu;
use super::*;
use crate::error::Error;
use crate::real::{Values, View, expect_room};
use crate::watch::Watch;

/// Where a fit ran and what it cost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// `cpu`, or `gpu` and the adapter's name.
    pub device: String,
    /// Why work meant for the GPU ran on the CPU, if any did.
    pub moved_to_cpu: Option<String>,
    /// Passes over all rows.
    pub passes: usize,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} pass{} on {}", self.passes, if self.passes == 1 { "" } else { "es" }, self.device)?;
        self.moved_to_cpu.iter().try_for_each(|why| write!(f, " (moved to the CPU: {why})"))
    }
}

/// A matrix ready for passes. Made by [`Device::prepare`](crate::Device::prepare) or
/// [`Device::attach`](crate::Device::attach).
pub struct Passes<'a> {
    backend: Box<dyn Backend + 'a>,
    view: Option<Arc<Affine>>,
    precise: bool,
    host: Host,
    /// False for a sample, whose passes are not passes over X.
    counted: bool,
    rows: usize,
    columns: usize,
    precision: Precision,
    /// The type that the values came in, whatever the arithmetic.
    stored: Precision,
}

macro_rules! expect_reply {
    ($reply:expr, $kind:ident) => {
        match $reply? {
            Reply::$kind(result) => Ok(result),
            _ => Err(Error::Backend("the reply belongs to another pass".into())),
        }
    };
}

impl<'a> Passes<'a> {
    pub(crate) fn new(backend: Box<dyn Backend + 'a>, host: Host) -> Self {
        let Info { rows, columns, precision, .. } = backend.info();
        Self {
            backend,
            view: None,
            precise: false,
            host,
            counted: true,
            rows,
            columns,
            precision,
            stored: precision,
        }
    }

    /// Records that the values came in this type, which decides what counts as their rounding error.
    pub(crate) fn stored_as(self, stored: Precision) -> Self {
        Self { stored, ..self }
    }

    pub(crate) fn stored(&self) -> Precision {
        self.stored
    }

    /// Passes on another backend that report to the same callback and counter.
    fn sibling<'b>(&self, backend: Box<dyn Backend + 'b>) -> Passes<'b> {
        Passes { counted: self.counted, ..Passes::new(backend, self.host.clone()) }
    }

    fn reborrow(&self) -> Passes<'_> {
        let (view, precise, columns, precision) =
            (self.view.clone(), self.precise, self.columns, self.precision);
        Passes { view, precise, columns, precision, ..self.sibling(Box::new(&*self.backend)) }
            .stored_as(self.stored)
    }

    /// The same rows, with every pass in `f64`.
    pub(crate) fn in_double(&self) -> Passes<'_> {
        Passes {
            precise: self.precise || self.precision == Precision::Single,
            precision: Precision::Double,
            ..self.reborrow()
        }
    }

    /// The rows as mapped by `map`, computed anew in every pass.
    pub(crate) fn viewed(&self, map: Affine) -> Passes<'_> {
        let map = self.view.as_ref().map(|first| map.after(first)).unwrap_or(map);
        Passes { columns: map.outputs(), view: Some(Arc::new(map)), ..self.reborrow() }
    }

    /// The rows as mapped by `map`, computed once where the backend can keep them.
    pub fn materialised(&self, map: Affine) -> Result<Passes<'_>> {
        if self.view.is_none() && !self.precise {
            self.announce("project", true)?;
            if let Some(backend) = self.backend.materialise(&map)? {
                return Ok(self.sibling(backend));
            }
        }
        Ok(self.viewed(map))
    }

    /// Passes over a copy of some columns, where the backend can keep one. They do not count as passes over X.
    pub(crate) fn selected(&self, columns: &[usize]) -> Result<Option<Passes<'_>>> {
        let backend = if self.view.is_none() { self.backend.select(columns)? } else { None };
        let (precise, precision) = (self.precise, self.precision);
        Ok(backend.map(|backend| Passes { counted: false, precise, precision, ..self.sibling(backend) }))
    }

    /// See [`Backend::borrow_rows`].
    pub(crate) fn borrow_rows(&self) -> Option<(View<'_>, RowData<'_>)> {
        self.backend.borrow_rows().filter(|_| self.view.is_none())
    }

    /// Passes over a sample of these rows, on the host.
    pub(crate) fn over_sample<'b>(&self, sample: &'b Sample, census: &Census) -> Passes<'b> {
        let backend = Cpu::new(sample.x.view(), sample.row_data(census), &self.host);
        Passes { counted: false, ..self.sibling(Box::new(backend)) }
    }

    /// Runs `work` on the device's threads. Parallel host code belongs inside this.
    pub(crate) fn install<R: Send>(&self, work: impl FnOnce() -> Result<R> + Send) -> Result<R> {
        self.host.install(|| self.host.watch.enter(work))
    }

    pub(crate) fn watch(&self) -> &Arc<Watch> {
        &self.host.watch
    }

    /// What the passes cost.
    pub fn rates(&self) -> Rates {
        self.backend.rates()
    }

    /// Rows of X.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Columns of X.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The arithmetic of the passes.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// Where the passes so far ran, and how many there were.
    pub fn report(&self) -> Report {
        let Info { device, moved_to_cpu, .. } = self.backend.info();
        Report { device, moved_to_cpu, passes: self.host.watch.passes() }
    }

    fn announce(&self, pass: &'static str, reads_all_rows: bool) -> Result<()> {
        self.host.watch.announce(pass, reads_all_rows && self.counted)
    }

    /// Runs a request as it stands, such as one forwarded from another process.
    pub fn run(&self, request: &Request) -> Result<Reply> {
        request.check(self.backend.info().columns)?;
        self.announce(request.pass.name(), request.pass.reads_all_rows())?;
        expect_room(request.pass.bytes(self.columns))?;
        self.host.install_unless(self.backend.is_brief(request), || self.backend.run(request))
    }

    fn pass(&self, pass: Pass) -> Result<Reply> {
        self.run(&Request { pass, view: self.view.clone(), precise: self.precise })
    }

    /// Runs [`Pass::Census`].
    pub fn census(&self) -> Result<Census> {
        expect_reply!(self.pass(Pass::Census), Census)
    }

    /// Runs [`Pass::Sample`].
    pub fn sample(&self, rates: Vec<f64>) -> Result<Sample> {
        expect_reply!(self.pass(Pass::Sample { rates }), Sample)
    }

    /// Runs [`Pass::Moments`].
    pub fn moments(&self, weightings: Vec<Weighting>, skip_nan: bool) -> Result<Vec<Moments>> {
        expect_reply!(self.pass(Pass::Moments { weightings, skip_nan }), Moments)
    }

    /// Runs [`Pass::Scatter`].
    pub fn scatter(&self, weightings: Vec<Weighting>) -> Result<Vec<Scatter>> {
        expect_reply!(self.pass(Pass::Scatter(weightings)), Scatter)
    }

    /// Runs [`Pass::Curvature`].
    pub fn curvature(&self, batch: Batch, pairs: Vec<(usize, usize)>) -> Result<Vec<Scatter>> {
        expect_reply!(self.pass(Pass::Curvature { batch, pairs, rough: false }), Scatter)
    }

    /// Runs [`Pass::Curvature`], allowing rounded rows.
    pub fn rough_curvature(&self, batch: Batch, pairs: Vec<(usize, usize)>) -> Result<Vec<Scatter>> {
        expect_reply!(self.pass(Pass::Curvature { batch, pairs, rough: true }), Scatter)
    }

    /// Runs [`Pass::Nearest`].
    pub fn nearest(&self, batch: Batch, count: usize) -> Result<Nearest> {
        expect_reply!(self.pass(Pass::Nearest { batch, count }), Nearest)
    }

    /// Runs [`Pass::Gradient`].
    pub fn gradient(&self, batch: Batch) -> Result<Gradient> {
        expect_reply!(self.pass(Pass::Gradient(batch)), Gradient)
    }

    /// Runs [`Pass::Project`].
    pub fn project(&self, map: Affine) -> Result<Values> {
        expect_reply!(self.pass(Pass::Project(map)), Project)
    }

    /// Runs [`Pass::Evaluate`].
    pub fn evaluate(&self, batch: Batch, keep_scores: bool) -> Result<Vec<Evaluation>> {
        expect_reply!(self.pass(Pass::Evaluate { batch, keep_scores }), Evaluate)
    }

    /// [`Passes::moments`] for one weighting.
    pub(crate) fn moments_of(&self, weighting: &Weighting, skip_nan: bool) -> Result<Moments> {
        only(self.moments(vec![weighting.clone()], skip_nan)?)
    }

    /// [`Passes::scatter`] for one weighting.
    pub(crate) fn scatter_of(&self, weighting: &Weighting) -> Result<Scatter> {
        only(self.scatter(vec![weighting.clone()])?)
    }
}

fn only<T>(mut results: Vec<T>) -> Result<T> {
    results.pop().ok_or_else(|| Error::Backend("the reply is empty".into()))
}
