//! A GPU with the CPU beside it: which of the two runs a request, and what happens when the GPU fails.

use std::sync::{Arc, OnceLock};

use super::cpu::Cpu;
use super::gpu::{Context, Gpu, Kept, Matrix, Settings};
use super::*;
use crate::error::Error;
use crate::real::View;

struct Hybrid<'a> {
    gpu: Gpu<'a>,
    cpu: Cpu<'a>,
    name: String,
    rates: Rates,
    first_row: usize,
    /// Whether a failure of the GPU moves the work to the CPU, or is an error.
    may_move: bool,
    moved: OnceLock<String>,
}

/// The rows of a [`Hybrid`] as mapped by `view`. The CPU's passes map the host's rows anew.
struct Mapped<'h, 'a> {
    parent: &'h Hybrid<'a>,
    view: Arc<Affine>,
    kept: Kept<'h>,
}

impl Context {
    pub fn upload(self: &Arc<Self>, settings: &Settings, x: View<'_>) -> Result<Arc<Matrix>> {
        Gpu::new(self, settings, (x, RowData::default()), None)?.upload()
    }

    pub fn passes<'a>(
        self: &Arc<Self>,
        (settings, host): (&Settings, &Host),
        (x, rows): (View<'a>, RowData<'a>),
        resident: Option<&Arc<Matrix>>,
        may_move: bool,
    ) -> Result<Passes<'a>> {
        let (gpu, cpu) = (Gpu::new(self, settings, (x, rows), resident)?, Cpu::new(x, rows, host));
        let hybrid = Hybrid {
            gpu,
            cpu,
            name: self.adapter().device_name(),
            // A software adapter computes on the host's cores.
            rates: if self.adapter().is_software() { Rates::HOST } else { Rates::CARD },
            first_row: rows.first_row,
            may_move,
            moved: OnceLock::new(),
        };
        Ok(Passes::new(Box::new(hybrid), host.clone()))
    }
}

impl Hybrid<'_> {
    /// `None` leaves the work to the CPU.
    fn attempt<T>(&self, work: impl FnOnce() -> Result<Option<T>>) -> Result<Option<T>> {
        if self.moved.get().is_some() {
            return Ok(None);
        }
        work().or_else(|error| match error {
            Error::Gpu(_) | Error::Overflow { .. } if self.may_move => {
                self.moved.get_or_init(|| error.to_string());
                Ok(None)
            }
            _ => Err(error.offset_rows(self.first_row)),
        })
    }

    fn route(&self, request: &Request, mapped: Option<&Mapped<'_, '_>>) -> Result<Reply> {
        let from_x = || match (mapped, &request.view) {
            (Some(mapped), Some(view)) => Some(Arc::new(view.after(&mapped.view))),
            (Some(mapped), None) => Some(mapped.view.clone()),
            (None, view) => view.clone(),
        };
        let reply = self.attempt(|| match &request.pass {
            _ if request.precise => Ok(None),
            Pass::Project(map) => {
                let composed = from_x().map(|view| map.after(&view));
                Ok(Some(Reply::Project(self.gpu.project(composed.as_ref().unwrap_or(map))?)))
            }
            pass => self.gpu.sum(pass, request.view.as_deref(), mapped.map(|mapped| &mapped.kept)),
        })?;
        match (reply, mapped) {
            (Some(reply), _) => Ok(reply),
            (None, None) => self.cpu.run(request),
            (None, Some(_)) => self.cpu.run(&Request { view: from_x(), ..request.clone() }),
        }
    }
}

impl Backend for Hybrid<'_> {
    fn info(&self) -> Info {
        let moved_to_cpu = self.moved.get().cloned();
        let device = if moved_to_cpu.is_some() { "cpu".into() } else { self.name.clone() };
        Info { precision: Precision::Single, device, moved_to_cpu, ..self.cpu.info() }
    }

    fn run(&self, request: &Request) -> Result<Reply> {
        self.route(request, None)
    }

    fn rates(&self) -> Rates {
        if self.moved.get().is_some() { Rates::HOST } else { self.rates }
    }

    fn select(&self, columns: &[usize]) -> Result<Option<Box<dyn Backend + '_>>> {
        self.cpu.select(columns)
    }

    fn borrow_rows(&self) -> Option<(View<'_>, RowData<'_>)> {
        self.cpu.borrow_rows()
    }

    fn materialise(&self, view: &Affine) -> Result<Option<Box<dyn Backend + '_>>> {
        view.check(self.cpu.info().columns)?;
        match self.attempt(|| self.gpu.keep(view))? {
            Some(kept) => Ok(Some(Box::new(Mapped { parent: self, view: Arc::new(view.clone()), kept }))),
            None if self.moved.get().is_some() => self.cpu.materialise(view),
            None => Ok(None),
        }
    }
}

impl Backend for Mapped<'_, '_> {
    fn info(&self) -> Info {
        Info { columns: self.view.outputs(), ..self.parent.info() }
    }

    fn run(&self, request: &Request) -> Result<Reply> {
        self.parent.route(request, Some(self))
    }

    fn rates(&self) -> Rates {
        self.parent.rates()
    }
}
