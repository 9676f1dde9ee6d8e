//! Where passes run.

use std::ops::ControlFlow;
use std::sync::Arc;

use crate::backend::cpu::Cpu;
use crate::backend::{Backend, Host, Passes, Progress, RowData, SimdLevel};
use crate::data::{Data, Work};
use crate::error::{Error, Result};
use crate::real::View;

/// A place to compute. Cheap to clone, and safe to share between threads.
#[derive(Clone)]
pub struct Device {
    host: Host,
}

impl Device {
    /// The CPU.
    pub fn cpu() -> Self {
        Self { host: Host::default() }
    }

    /// Uses at most this many CPU threads. The default, 0, is one per core or `RAYON_NUM_THREADS`.
    pub fn with_threads(mut self, threads: usize) -> Self {
        self.host.threads = threads;
        self
    }

    /// Uses this instruction set on the CPU. The default is [`SimdLevel::best`].
    pub fn with_simd(mut self, level: SimdLevel) -> Self {
        self.host.simd = level;
        self
    }

    /// Calls `callback` before each pass, on any thread. `Break` ends the call with [`Error::Cancelled`].
    pub fn with_progress(
        mut self,
        callback: impl Fn(&Progress) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        self.host.callback = Some(Arc::new(callback));
        self
    }

    /// Readies `x` for any number of passes.
    pub fn prepare<'a>(&self, x: &'a (impl Data + ?Sized), rows: RowData<'a>) -> Result<Passes<'a>> {
        x.passes(self, rows, Work { passes: 100.0, products: 1000.0 })
    }

    /// Runs passes on a backend of your own, with this device's threads and callback.
    pub fn attach<'a>(&self, backend: impl Backend + 'a) -> Passes<'a> {
        Passes::new(Box::new(backend), self.host.clone())
    }

    pub(crate) fn host(&self) -> &Host {
        &self.host
    }

    pub(crate) fn prepare_for<'a>(&self, x: View<'a>, rows: RowData<'a>, _work: Work) -> Result<Passes<'a>> {
        let (n, p) = x.dim();
        if n == 0 || p == 0 {
            return Err(Error::shape(if n == 0 { "rows of X" } else { "columns of X" }, "at least 1", 0));
        }
        self.host.install(|| rows.check(n))?;
        Ok(self.attach(Cpu::new(x, rows, self.host.simd)))
    }
}
