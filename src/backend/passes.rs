//! The typed front of a backend: checks requests, counts passes and reports progress.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cpu::Cpu;
use super::rows::HeldRows;
use super::*;
use crate::error::Error;
use crate::real::{Real, expect_room};
use crate::view::{Values, View};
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
    /// Passes by where they ran, `cpu` or `gpu`: those over all rows, and those over a sample or some of the columns.
    #[serde(default)]
    pub passes_by_device: BTreeMap<String, usize>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} pass{} on {}", self.passes, if self.passes == 1 { "" } else { "es" }, self.device)?;
        let [on_gpu, on_cpu] =
            ["gpu", "cpu"].map(|name| self.passes_by_device.get(name).copied().unwrap_or(0));
        if on_cpu > 0 && (on_gpu > 0 || self.device.starts_with("gpu")) {
            write!(f, " (with samples, {on_gpu} on the GPU and {on_cpu} on the CPU)")?;
        }
        self.moved_to_cpu.iter().try_for_each(|why| write!(f, " (moved to the CPU: {why})"))
    }
}

/// A matrix ready for passes. Made by [`Device::prepare`](crate::Device::prepare) or
/// [`Device::attach`](crate::Device::attach).
pub struct Passes<'a> {
    backend: Box<dyn Backend + 'a>,
    view: Option<Arc<Affine>>,
    precise: bool,
    rough: bool,
    host: Host,
    /// False for a sample, whose passes are not passes over X.
    counted: bool,
    rows: usize,
    columns: usize,
    precision: Precision,
    /// The type that the values came in, whatever the arithmetic.
    stored: Precision,
    draft: Option<Box<Passes<'a>>>,
}

/// A sample of some rows, where those are.
pub(crate) struct Sampled<'a> {
    pub passes: Passes<'a>,
    /// See [`Sample::inflation`].
    pub inflation: f64,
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
            rough: false,
            host,
            counted: true,
            rows,
            columns,
            precision,
            stored: precision,
            draft: None,
        }
    }

    /// Records that the values came in this type, which decides what counts as their rounding error.
    pub(crate) fn stored_as(self, stored: Precision) -> Self {
        Self { stored, ..self }
    }

    pub(crate) fn stored(&self) -> Precision {
        self.stored
    }

    /// Gives `f64` rows on the host a copy on a GPU, for the steps that only lead towards the answer.
    pub(crate) fn with_draft(self, draft: Self) -> Self {
        Self { draft: Some(Box::new(draft)), ..self }
    }

    /// The passes that an iteration should start on: in `f32`, unless these rows have no such form.
    pub(crate) fn draft(&self) -> &Self {
        self.draft.as_deref().unwrap_or(self)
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

    /// The same rows, with passes that are [rough](Request::rough) or not.
    pub fn roughly(&self, rough: bool) -> Passes<'_> {
        Passes { rough, ..self.reborrow() }
    }

    /// The same rows, with every pass in `f64`.
    pub(crate) fn in_double(&self) -> Passes<'_> {
        Passes {
            precise: self.precise || self.precision == Precision::Single,
            precision: Precision::Double,
            ..self.reborrow()
        }
    }

    /// The same rows, but on the host if a pass with this many outputs would not repay a trip to the device.
    pub(crate) fn unless_brief(&self, outputs: usize) -> Passes<'_> {
        let on_host = self.stored_values() as f64 * (Rates::HOST.read + 2.0 * outputs as f64);
        let saved = self.rates().round_trip - Rates::HOST.round_trip;
        if on_host < saved && self.backend.borrow_rows().is_some() {
            self.in_double()
        } else {
            self.reborrow()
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
                self.host.watch.count(place(&self.backend.info()));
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

    /// The rows of [`Pass::Sample`], where the backend can keep them and else on the host.
    pub(crate) fn sampled(&self, rates: Vec<f64>, census: &Census) -> Result<Sampled<'_>> {
        let kept = if self.view.is_none() && !self.precise { self.backend.sample(&rates)? } else { None };
        if let Some((backend, inflation)) = kept {
            return Ok(Sampled { passes: Passes { counted: false, ..self.sibling(backend) }, inflation });
        }
        let sample = self.sample(rates)?;
        Ok(Sampled { inflation: sample.inflation, passes: self.on_host(sample, census) })
    }

    /// Passes over rows that stand for these. They do not count as passes over X.
    pub(crate) fn on_host(&self, sample: Sample, census: &Census) -> Passes<'static> {
        let (x, data) = HeldRows::of(sample, census);
        Passes { counted: false, ..self.sibling(Box::new(Cpu::owning(x, data, &self.host))) }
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
        let rates = self.backend.rates();
        Rates { density: rates.density.filter(|_| self.view.is_none()), ..rates }
    }

    /// The number of values that X stores.
    pub(crate) fn stored_values(&self) -> usize {
        self.rates().stored(self.rows as f64 * self.columns as f64) as usize
    }

    /// Reports and counts a pass that a solver makes by itself, over the rows that it borrows.
    pub(crate) fn note_sweep(&self) -> Result<()> {
        self.host.watch.count("cpu");
        self.announce("sweep", true)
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
        let (passes, by_device) = self.host.watch.passes();
        let draft = self.draft().backend.info();
        let Info { device, .. } =
            if by_device.contains_key("gpu") { draft.clone() } else { self.backend.info() };
        let passes_by_device = by_device.into_iter().map(|(name, count)| (name.into(), count)).collect();
        Report { device, moved_to_cpu: draft.moved_to_cpu, passes, passes_by_device }
    }

    fn announce(&self, pass: &'static str, reads_all_rows: bool) -> Result<()> {
        self.host.watch.announce(pass, reads_all_rows && self.counted)
    }

    /// Runs a request as it stands, such as one forwarded from another process.
    pub fn run(&self, request: &Request) -> Result<Reply> {
        request.check(self.backend.info().columns)?;
        self.announce(request.pass.name(), request.pass.reads_all_rows())?;
        expect_room(request.pass.bytes(self.columns))?;
        let reply = self.host.install_unless(self.backend.is_brief(request), || self.backend.run(request))?;
        if request.pass.reads_all_rows() {
            self.host.watch.count(if self.backend.needs_host(request) {
                "cpu"
            } else {
                place(&self.backend.info())
            });
        }
        Ok(reply)
    }

    /// What a classifier with these decision values makes of each row.
    pub(crate) fn predict(&self, map: &Affine, prediction: Prediction) -> Result<Values> {
        if self.view.is_none() && !self.precise && place(&self.backend.info()) != "cpu" {
            map.check(self.columns)?;
            self.announce("project", true)?;
            if let Some(found) = self.host.install(|| self.backend.predict(map, prediction))? {
                return Ok(found);
            }
        }
        self.apply_to(map, Some(prediction))
    }

    fn pass(&self, pass: Pass) -> Result<Reply> {
        self.run(&Request { pass, view: self.view.clone(), precise: self.precise, rough: self.rough })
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
        expect_reply!(self.pass(Pass::Curvature { batch, pairs }), Scatter)
    }

    /// Runs [`Pass::Nearest`].
    pub fn nearest(&self, batch: Batch, count: usize) -> Result<Nearest> {
        expect_reply!(self.pass(Pass::Nearest { batch, count, at_kink: false }), Nearest)
    }

    pub(crate) fn near_kink(&self, batch: Batch, count: usize) -> Result<Nearest> {
        expect_reply!(self.pass(Pass::Nearest { batch, count, at_kink: true }), Nearest)
    }

    /// Runs [`Pass::Gradient`].
    pub fn gradient(&self, batch: Batch) -> Result<Gradient> {
        expect_reply!(self.pass(Pass::Gradient(batch)), Gradient)
    }

    /// Runs [`Pass::Project`].
    pub fn project(&self, map: Affine) -> Result<Values> {
        expect_reply!(self.pass(Pass::Project(map)), Project)
    }

    /// [`Passes::project`] for the map of a fitted model. It is checked already, and may be far larger than the rows,
    /// so those on the host take it without a copy.
    pub(crate) fn apply(&self, map: &Affine) -> Result<Values> {
        self.apply_to(map, None)
    }

    fn apply_to(&self, map: &Affine, prediction: Option<Prediction>) -> Result<Values> {
        let on_host = self.borrow_rows().filter(|_| place(&self.backend.info()) == "cpu");
        let Some((x, data)) = on_host.filter(|_| map.origin.len() == self.columns) else {
            return match (self.project(map.clone())?, prediction) {
                (z, None) => Ok(z),
                (Values::F32(z), Some(kind)) => self.host.link(z, kind).map(Values::F32),
                (z, Some(kind)) => self.host.link(f64::unwrap(z), kind).map(Values::F64),
            };
        };
        self.announce("project", true)?;
        self.host.watch.count("cpu");
        let cpu = Cpu::new(x, data, &self.host);
        let project = || {
            cpu.project_to(x, (map, prediction), self.precision)
                .map_err(|error| error.offset_rows(data.first_row))
        };
        self.host.install_unless(cpu.projects_briefly(map), project)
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

/// Where a backend runs the passes that are not in `f64`.
fn place(info: &Info) -> &'static str {
    if info.device.starts_with("gpu") && info.moved_to_cpu.is_none() { "gpu" } else { "cpu" }
}

fn only<T>(mut results: Vec<T>) -> Result<T> {
    results.pop().ok_or_else(|| Error::Backend("the reply is empty".into()))
}
