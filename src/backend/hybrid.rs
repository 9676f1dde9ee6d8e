//! A GPU with the CPU beside it: which of the two runs a request, and what happens when the GPU fails.
//!
//! Passes in `f64` need the rows on the host. Where those are a copy that the device made, or lie in a buffer, the
//! host's twin of them is made when a pass first needs it.

use std::sync::{Arc, OnceLock};

use ndarray::{ArrayView2, s};

use super::cpu::Cpu;
use super::gpu::{Context, Feed, Gpu, Matrix, Region, Settings};
use super::*;
use crate::error::Error;
use crate::parts::steps;
use crate::real::{Real, zeros};
use crate::view::View;

/// Rows fetched from a buffer at a time. Their list must fit the least memory budget.
const FETCHED_ROWS: usize = 1 << 14;

/// What the rows of a call and all its copies share.
struct Call {
    name: String,
    rates: Rates,
    host: Host,
    /// The type of X, and so of results.
    stored: Precision,
    first_row: usize,
    /// Whether a failure of the GPU moves the work to the CPU, or is an error.
    may_move: bool,
    moved: OnceLock<String>,
}

/// Where some rows came from.
enum Lineage<'a> {
    Fed(Feed<'a>),
    Mapped(&'a dyn Parent, Arc<Affine>),
    Selected(&'a dyn Parent, Vec<usize>),
    Sampled(&'a dyn Parent, Vec<f64>),
}

trait Parent: Sync {
    /// The same rows on the host.
    fn twin(&self) -> Result<&dyn Backend>;

    /// Names the value of X that is to blame for a result that is not finite.
    fn blame(&self, allows_nan: bool) -> Error;
}

struct Hybrid<'a> {
    gpu: Gpu<'a>,
    call: Arc<Call>,
    lineage: Lineage<'a>,
    twin: OnceLock<Box<dyn Backend + 'a>>,
}

/// A backend's rows as mapped by a view, anew in every pass.
struct Viewed<'a>(&'a dyn Backend, Arc<Affine>);

impl Backend for Viewed<'_> {
    fn info(&self) -> Info {
        Info { columns: self.1.outputs(), ..self.0.info() }
    }

    fn run(&self, request: &Request) -> Result<Reply> {
        let view = request.view.as_ref().map_or(self.1.clone(), |view| Arc::new(view.after(&self.1)));
        self.0.run(&Request { view: Some(view), ..request.clone() })
    }
}

impl Context {
    pub fn upload(self: &Arc<Self>, settings: &Settings, x: View<'_>) -> Result<Arc<Matrix>> {
        let uploaded = Gpu::new(self, settings, (Feed::Host(x), RowData::default()), None)?.upload();
        uploaded.map_err(|error| if matches!(error, Error::Overflow { .. }) { x.blame(false) } else { error })
    }

    pub fn passes<'a>(
        self: &Arc<Self>,
        settings: (&Settings, &Host),
        (x, rows): (View<'a>, RowData<'a>),
        resident: Option<&Arc<Matrix>>,
        may_move: bool,
    ) -> Result<Passes<'a>> {
        let hybrid = self.hybrid(settings, (Feed::Host(x), rows), resident, may_move)?;
        Ok(Passes::new(Box::new(hybrid), settings.1.clone()))
    }

    pub fn buffer_passes<'a>(
        self: &Arc<Self>,
        settings: (&Settings, &Host),
        x: Region,
        rows: RowData<'a>,
    ) -> Result<Passes<'a>> {
        Ok(Passes::new(
            Box::new(self.hybrid(settings, (Feed::Buffer(x), rows), None, false)?),
            settings.1.clone(),
        ))
    }

    /// Maps the rows of one buffer into another.
    pub fn project_into(
        self: &Arc<Self>,
        settings: (&Settings, &Host),
        (x, out): (Region, &Region),
        (map, prediction): (&Affine, Option<Prediction>),
    ) -> Result<()> {
        let hybrid = self.hybrid(settings, (Feed::Buffer(x), RowData::default()), None, false)?;
        hybrid.attempt(false, || hybrid.gpu.project_into(map, prediction, out).map(Some)).map(drop)
    }

    /// The same from rows on the host.
    pub fn copy_into(
        self: &Arc<Self>,
        settings: &Settings,
        x: ArrayView2<'_, f32>,
        map: &Affine,
        out: &Region,
    ) -> Result<()> {
        Gpu::new(self, settings, (Feed::Host(View::F32(x)), RowData::default()), None)?
            .project_into(map, None, out)
    }

    fn hybrid<'a>(
        self: &Arc<Self>,
        (settings, host): (&Settings, &Host),
        (feed, rows): (Feed<'a>, RowData<'a>),
        resident: Option<&Arc<Matrix>>,
        may_move: bool,
    ) -> Result<Hybrid<'a>> {
        let call = Call {
            name: self.adapter().device_name(),
            rates: if self.adapter().is_for_data_centres() { Rates::DATA_CENTRE } else { Rates::CARD },
            host: host.clone(),
            stored: if let Feed::Host(x) = feed { x.precision() } else { Precision::Single },
            first_row: rows.first_row,
            may_move,
            moved: OnceLock::new(),
        };
        let gpu = Gpu::new(self, settings, (feed.clone(), rows), resident)?;
        Ok(Hybrid { gpu, call: Arc::new(call), lineage: Lineage::Fed(feed), twin: OnceLock::new() })
    }
}

impl<'a> Hybrid<'a> {
    /// `None` leaves the work to the CPU.
    fn attempt<T>(&self, allows_nan: bool, work: impl FnOnce() -> Result<Option<T>>) -> Result<Option<T>> {
        if self.call.moved.get().is_some() {
            return Ok(None);
        }
        let named =
            |error| if matches!(error, Error::Overflow { .. }) { self.blame(allows_nan) } else { error };
        work().map_err(named).or_else(|error| match error {
            Error::Gpu(_) | Error::Overflow { .. } if self.call.may_move => {
                self.call.moved.get_or_init(|| error.to_string());
                Ok(None)
            }
            _ => Err(error.offset_rows(self.call.first_row)),
        })
    }

    fn make_twin(&self) -> Result<Box<dyn Backend + 'a>> {
        let (data, host) = (self.gpu.data().clone(), &self.call.host);
        let unavailable = || Error::Backend("the host cannot copy these rows".into());
        Ok(match &self.lineage {
            Lineage::Fed(Feed::Host(x)) => Box::new(Cpu::lent(*x, data, host)),
            Lineage::Fed(Feed::Buffer(_)) => {
                let (rows, columns) = self.gpu.dim();
                let mut x = zeros::<f32>(rows, columns)?;
                for block in steps(0..rows, FETCHED_ROWS) {
                    x.slice_mut(s![block.clone(), ..])
                        .assign(&f32::unwrap(self.gpu.fetch(&Vec::from_iter(block))?));
                }
                Box::new(Cpu::owning(Values::F32(x), data, host))
            }
            Lineage::Mapped(parent, view) => Box::new(Viewed(parent.twin()?, view.clone())),
            Lineage::Selected(parent, columns) => parent.twin()?.select(columns)?.ok_or_else(unavailable)?,
            Lineage::Sampled(parent, rates) => {
                match parent.twin()?.run(&Pass::Sample { rates: rates.clone() }.into())? {
                    Reply::Sample(sample) => Box::new(Cpu::owning(sample.x, data, host)),
                    _ => return Err(unavailable()),
                }
            }
        })
    }

    fn copy<'c>(&self, gpu: Gpu<'c>, lineage: Lineage<'c>) -> Box<dyn Backend + 'c> {
        Box::new(Hybrid { gpu, call: self.call.clone(), lineage, twin: OnceLock::new() })
    }

    fn project(&self, map: &Affine, prediction: Option<Prediction>) -> Result<Values> {
        match self.call.stored {
            Precision::Single => self.gpu.project(map, prediction).map(f32::wrap),
            Precision::Double => self.gpu.project(map, prediction).map(f64::wrap),
        }
    }

    fn on_gpu(&self, request @ Request { pass, view, .. }: &Request) -> Result<Option<Reply>> {
        let (data, view) = (self.gpu.data().get(), view.as_deref());
        Ok(Some(match pass {
            Pass::Sample { rates } if view.is_none() => {
                let draw = data.draw(self.gpu.dim().0, rates)?;
                let x = self.gpu.fetch(&draw.rows)?;
                Reply::Sample(draw.with(x).ok_or(Error::Overflow { column: 0 })?)
            }
            Pass::Census | Pass::Sample { .. } | Pass::Nearest { .. } => return Ok(None),
            Pass::Project(map) => {
                Reply::Project(self.project(view.map(|view| map.after(view)).as_ref().unwrap_or(map), None)?)
            }
            _ => {
                data.check_classes(pass)?;
                self.gpu.sum(request)?
            }
        }))
    }
}

impl Parent for Hybrid<'_> {
    fn twin(&self) -> Result<&dyn Backend> {
        // Made outside the lock: a thread that waits for parallel work may start another pass on these rows.
        if self.twin.get().is_none() {
            _ = self.twin.set(self.make_twin()?);
        }
        Ok(&**self.twin.get().expect("it was just set"))
    }

    fn blame(&self, allows_nan: bool) -> Error {
        match (&self.lineage, self.lineage.parent()) {
            (Lineage::Fed(Feed::Host(x)), _) => x.blame(allows_nan),
            (_, Some(parent)) => parent.blame(allows_nan),
            (_, None) => match self.twin().map(|twin| twin.borrow_rows()) {
                Ok(rows) => rows.map_or(Error::Overflow { column: 0 }, |(x, _)| x.blame(allows_nan)),
                Err(error) => error,
            },
        }
    }
}

impl Lineage<'_> {
    fn parent(&self) -> Option<&dyn Parent> {
        match self {
            Self::Fed(_) => None,
            Self::Mapped(parent, _) | Self::Selected(parent, _) | Self::Sampled(parent, _) => Some(*parent),
        }
    }
}

impl Backend for Hybrid<'_> {
    fn info(&self) -> Info {
        let ((rows, columns), moved_to_cpu) = (self.gpu.dim(), self.call.moved.get().cloned());
        let device = if moved_to_cpu.is_some() { "cpu".into() } else { self.call.name.clone() };
        Info { rows, columns, precision: Precision::Single, device, moved_to_cpu }
    }

    fn run(&self, request: &Request) -> Result<Reply> {
        if request.pass == Pass::Census {
            return Ok(Reply::Census(self.gpu.data().get().census(self.gpu.dim().0)));
        }
        let allows_nan = matches!(request.pass, Pass::Moments { skip_nan: true, .. });
        match self
            .attempt(allows_nan, || if self.needs_host(request) { Ok(None) } else { self.on_gpu(request) })?
        {
            Some(reply) => Ok(reply),
            None => self.twin()?.run(request),
        }
    }

    fn rates(&self) -> Rates {
        let rates = match self.call.moved.get() {
            Some(_) => Rates::HOST,
            None => Rates { rough_outputs: self.gpu.rough_outputs(), ..self.call.rates },
        };
        self.gpu.sparse().map_or(rates, |x| rates.of(View::Sparse(x)))
    }

    fn needs_host(&self, request @ Request { pass, view, .. }: &Request) -> bool {
        let is_taken = self.gpu.sparse().is_none()
            || match (pass, view) {
                (Pass::Project(map), Some(view)) => self.gpu.maps(&map.after(view)),
                (Pass::Project(map), None) => self.gpu.maps(map),
                (_, Some(view)) => self.gpu.takes(view),
                (Pass::Gradient(batch) | Pass::Evaluate { batch, .. }, None) => self.gpu.takes(&batch.map),
                _ => true,
            };
        !is_taken || request.needs_host(self.gpu.sparse().is_some())
    }

    fn predict(&self, map: &Affine, prediction: Prediction) -> Result<Option<Values>> {
        // Probabilities in `f64` reach far below the least `f32`.
        if (self.call.stored == Precision::Double && prediction != Prediction::Classes) || !self.gpu.maps(map)
        {
            return Ok(None);
        }
        self.attempt(false, || match self.project(map, Some(prediction)) {
            Err(Error::Overflow { .. }) => Ok(None),
            found => found.map(Some),
        })
    }

    fn borrow_rows(&self) -> Option<(View<'_>, RowData<'_>)> {
        let Lineage::Fed(Feed::Host(x)) = &self.lineage else { return None };
        Some((x.reborrow(), self.gpu.data().get()))
    }

    fn materialise(&self, view: &Affine) -> Result<Option<Box<dyn Backend + '_>>> {
        view.check(self.gpu.dim().1)?;
        match self.attempt(false, || self.gpu.mapped(view))? {
            Some(gpu) => Ok(Some(self.copy(gpu, Lineage::Mapped(self, Arc::new(view.clone()))))),
            None if self.call.moved.get().is_some() => self.twin()?.materialise(view),
            None => Ok(None),
        }
    }

    fn select(&self, columns: &[usize]) -> Result<Option<Box<dyn Backend + '_>>> {
        if matches!(self.lineage, Lineage::Mapped(..)) {
            return Ok(None);
        }
        match self.attempt(false, || self.gpu.selected(columns))? {
            Some(gpu) => Ok(Some(self.copy(gpu, Lineage::Selected(self, columns.to_vec())))),
            None => self.twin()?.select(columns),
        }
    }

    fn sample(&self, rates: &[f64]) -> Result<Option<(Box<dyn Backend + '_>, f64)>> {
        let draw = Arc::new(self.gpu.data().get().draw(self.gpu.dim().0, rates)?);
        let gpu = self.attempt(false, || self.gpu.sampled(&draw))?;
        Ok(gpu.map(|gpu| (self.copy(gpu, Lineage::Sampled(self, rates.to_vec())), draw.inflation)))
    }
}
