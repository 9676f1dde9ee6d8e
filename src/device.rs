//! Where passes run.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use crate::backend::cpu::Cpu;
use crate::backend::gpu::{Adapter, Context, Counters, Fault, Matrix, MatrixUnits, Settings, Tiles};
use crate::backend::{Backend, Host, Passes, Progress, RowData, SimdLevel};
pub use crate::choice::Work;
use crate::choice::{Card, cores, may_have_card};
use crate::error::{Error, Result};
use crate::real::Precision;
use crate::view::View;
use crate::watch::Watch;

const VARIABLE: &str = "EIGENFIT_DEVICE";

#[derive(Clone)]
enum Place {
    Cpu,
    Auto,
    /// The process's GPU, opened at first use.
    AnyGpu,
    Gpu(Arc<Context>),
    Invalid(Error),
}

/// A place to compute. Cheap to clone, and safe to share between threads.
#[derive(Clone)]
pub struct Device {
    place: Place,
    /// Whether a failure of the GPU moves the work to the CPU.
    may_move: bool,
    host: Host,
    settings: Settings,
}

impl Default for Device {
    fn default() -> Self {
        Self::auto()
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}

impl Device {
    fn at(place: Place) -> Self {
        Self {
            may_move: matches!(place, Place::Auto),
            place,
            host: Host::default(),
            settings: Settings::default(),
        }
    }

    /// For each call, the CPU or a hardware GPU, whichever should be faster with upload and start-up included.
    /// `f64` input keeps its accuracy: a GPU iterates, and the CPU finishes. If the GPU fails, the work moves to the CPU and the fit's report says why.
    ///
    /// `EIGENFIT_DEVICE=cpu` or `gpu` makes this that device instead; another value is an error at first use.
    pub fn auto() -> Self {
        Self::at(match &*std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy() {
            "" | "auto" => Place::Auto,
            "cpu" => Place::Cpu,
            "gpu" => Place::AnyGpu,
            other => Place::Invalid(unknown_name(VARIABLE, other)),
        })
    }

    /// The CPU.
    pub fn cpu() -> Self {
        Self::at(Place::Cpu)
    }

    /// The best GPU, or a software adapter if there is no other. It computes in `f32`, whatever the input, and its
    /// failures are errors. The first call in a process starts the driver; later ones share it.
    pub fn gpu() -> Result<Self> {
        Ok(Self::at(Place::Gpu(Context::shared()?)))
    }

    /// As [`Device::gpu`], on a wgpu device of your own. WebGPU's default limits are enough.
    #[cfg(feature = "gpu")]
    pub fn from_wgpu(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        Self::at(Place::Gpu(Arc::new(Context::lent(device, queue))))
    }

    /// What `EIGENFIT_DEVICE` names if it is set, else a hardware GPU if there is one, else the CPU.
    pub fn prefer_gpu() -> Self {
        if std::env::var_os(VARIABLE).is_some_and(|value| !value.is_empty()) {
            return Self::auto();
        }
        match may_have_card().then(Context::shared) {
            Some(Ok(context)) if !context.adapter().is_software() => {
                Self::at(Place::Gpu(context)).with_cpu_fallback()
            }
            _ => Self::cpu(),
        }
    }

    /// The device called `auto`, `cpu` or `gpu`.
    pub fn named(name: &str) -> Result<Self> {
        match name {
            "auto" => Ok(Self::auto()),
            "cpu" => Ok(Self::cpu()),
            "gpu" => Self::gpu(),
            other => Err(unknown_name("device", other)),
        }
    }

    /// Every adapter that wgpu finds.
    pub fn adapters() -> Vec<Adapter> {
        Context::adapters()
    }

    /// `auto`, `cpu`, or `gpu` and the adapter's name.
    pub fn name(&self) -> String {
        match self.place {
            Place::Cpu => "cpu".into(),
            Place::Auto | Place::Invalid(_) => "auto".into(),
            Place::AnyGpu | Place::Gpu(_) => {
                self.adapter().map_or("gpu".into(), |adapter| adapter.device_name())
            }
        }
    }

    /// The adapter of a GPU device; `None` for `cpu` and `auto`.
    pub fn adapter(&self) -> Option<Adapter> {
        Some(self.demanded().ok()??.adapter().clone())
    }

    /// Uses at most this many CPU threads. The default, 0, takes those of the rayon pool that a call is made in, and
    /// outside any pool one per core or `RAYON_NUM_THREADS`.
    pub fn with_threads(mut self, threads: usize) -> Self {
        self.host.threads = threads;
        self
    }

    /// Uses this instruction set on the CPU. The default is [`SimdLevel::best`].
    pub fn with_simd(mut self, level: SimdLevel) -> Self {
        self.host.simd = level;
        self
    }

    /// Calls `callback` before each pass and during long steps, on any thread. `Break` ends the call with [`Error::Cancelled`].
    pub fn with_progress(
        mut self,
        callback: impl Fn(&Progress) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        self.host.watch = Watch::new(Some(Arc::new(callback)));
        self
    }

    /// Moves work to the CPU, and reports it, when the GPU fails, as `auto` does.
    pub fn with_cpu_fallback(mut self) -> Self {
        self.may_move = true;
        self
    }

    /// Holds each call to this much GPU memory, at least 1 MiB. Rows that do not fit are streamed in every pass.
    /// By default rows are kept until an allocation fails.
    pub fn with_memory_budget(mut self, bytes: usize) -> Self {
        self.settings.budget = Some(bytes);
        self
    }

    /// Cuts X and scratch space into GPU buffers of at most this size, or of one row or tile if that is larger.
    /// The default is the adapter's limit.
    pub fn with_buffer_limit(mut self, bytes: usize) -> Self {
        self.settings.buffer_limit = Some(bytes);
        self
    }

    /// Uses these shapes in the GPU's kernels.
    pub fn with_tiles(mut self, tiles: Tiles) -> Self {
        self.settings.tiles = tiles;
        self
    }

    /// Says which passes use the adapter's matrix units. The default is what `EIGENFIT_MATRIX_UNITS` names: `auto`,
    /// `on` or `off`.
    pub fn with_matrix_units(mut self, which: MatrixUnits) -> Self {
        self.settings.matrix_units = Some(which);
        self
    }

    /// For tests: makes the GPU fail in this way.
    #[doc(hidden)]
    pub fn with_fault(mut self, fault: Fault) -> Self {
        self.settings.fault = Some(fault);
        self
    }

    /// What this device and its clones have asked of the GPU so far.
    pub fn counters(&self) -> Counters {
        self.settings.count(|counters| counters.clone())
    }

    /// Measures bytes read plus bytes written per second, in copies between two GPU buffers of this size.
    pub fn copy_bandwidth(&self, bytes: usize) -> Result<f64> {
        let context =
            self.demanded()?.ok_or_else(|| Error::parameter("device", self.name(), "it must be a GPU"))?;
        context.copy_bandwidth(bytes)
    }

    /// The matrix on the GPU, or `None` where the CPU will do the work.
    pub(crate) fn upload_view(&self, x: View<'_>) -> Result<Option<Arc<Matrix>>> {
        self.check(x)?;
        let send = |context: Arc<Context>| self.host.install(|| context.upload(&self.settings, x));
        match self.context_for(x, Work::MANY_PASSES).and_then(|context| context.map(send).transpose()) {
            Err(Error::Gpu(_) | Error::Overflow { .. }) if self.may_move => Ok(None),
            matrix => matrix,
        }
    }

    /// Runs passes on a backend of your own, with this device's threads and callback.
    pub fn attach<'a>(&self, backend: impl Backend + 'a) -> Passes<'a> {
        Passes::new(Box::new(backend), self.host.for_call())
    }

    /// The CPU, with this device's threads and callback.
    pub(crate) fn on_cpu(&self) -> Self {
        Self { place: Place::Cpu, ..self.clone() }
    }

    /// The same device without the callback, for passes that are parts of a larger one.
    pub(crate) fn quiet(&self) -> Self {
        Self { host: Host { watch: Arc::default(), ..self.host }, ..self.clone() }
    }

    /// Runs `work` on one of this device's threads. Calls inside it that take no device keep to its thread limit.
    pub fn install<R: Send>(&self, work: impl FnOnce() -> Result<R> + Send) -> Result<R> {
        self.host.install(work)
    }

    pub(crate) fn host(&self) -> &Host {
        &self.host
    }

    #[cfg(feature = "gpu")]
    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn prepare_for<'a>(&self, x: View<'a>, rows: RowData<'a>, work: Work) -> Result<Passes<'a>> {
        self.prepare_resident(x, rows, work, None)
    }

    pub(crate) fn prepare_resident<'a>(
        &self,
        x: View<'a>,
        rows: RowData<'a>,
        work: Work,
        resident: Option<&Arc<Matrix>>,
    ) -> Result<Passes<'a>> {
        self.check(x)?;
        let host = self.host.for_call();
        let on_cpu = |cpu| Passes::new(Box::new(cpu), host.clone());
        if rows.is_plain() && matches!(self.place, Place::Cpu | Place::Auto) && x.stored() <= 1 << 16 {
            // Too small for any GPU, and not worth waking a thread to find that out.
            return Ok(on_cpu(Cpu::new(x, rows, &host)));
        }
        self.host.install(|| {
            rows.check(x.dim().0)?;
            let context = self.context_for(x, if resident.is_some() { Work::MANY_PASSES } else { work });
            let on_gpu =
                |gpu: Arc<Context>| gpu.passes((&self.settings, &host), (x, rows), resident, self.may_move);
            let cpu = || Cpu::new(x, rows, &host);
            match context.and_then(|context| context.map(on_gpu).transpose()) {
                Err(why @ Error::Gpu(_)) if self.may_move => {
                    Ok(on_cpu(cpu().instead_of_gpu(why.to_string())))
                }
                Ok(Some(draft)) if self.drafts(x) => Ok(on_cpu(cpu()).with_draft(draft)),
                passes => Ok(passes?.unwrap_or_else(|| on_cpu(cpu())).stored_as(x.precision())),
            }
        })
    }

    /// Whether a GPU only leads the way, as the answer must have the accuracy of `f64`.
    fn drafts(&self, x: View<'_>) -> bool {
        matches!(self.place, Place::Auto) && x.precision() == Precision::Double
    }

    fn check(&self, x: View<'_>) -> Result<()> {
        match x.dim() {
            (0, _) => Err(Error::shape("rows of X", "at least 1", 0)),
            (_, 0) => Err(Error::shape("columns of X", "at least 1", 0)),
            _ => self.settings.check(),
        }
    }

    /// The GPU that every call must use, if there is such a one.
    pub(crate) fn demanded(&self) -> Result<Option<Arc<Context>>> {
        match &self.place {
            Place::Cpu | Place::Auto => Ok(None),
            Place::AnyGpu => Context::shared().map(Some),
            Place::Gpu(context) => Ok(Some(context.clone())),
            Place::Invalid(error) => Err(error.clone()),
        }
    }

    /// The GPU for this call, if any. An error is a GPU that was wanted and cannot be had.
    fn context_for(&self, x: View<'_>, work: Work) -> Result<Option<Arc<Context>>> {
        let Place::Auto = self.place else { return self.demanded() };
        // The CPU's methods for sparse rows take far fewer passes than a GPU's.
        if x.sparse().is_some() {
            return Ok(None);
        }
        let wins = |card: Card| card.wins(x.dim(), x.precision(), work, cores());
        let pretends = self.settings.fault == Some(Fault::PosesAsCard);
        if !(cfg!(feature = "gpu") && wins(Card::FASTEST) && (pretends || may_have_card())) {
            return Ok(None);
        }
        let card = |context: &Context| Card::of(context.adapter()).or(pretends.then_some(Card::FASTEST));
        Ok(Some(Context::shared()?).filter(|context| card(context).is_some_and(wins)))
    }
}

fn unknown_name(what: &str, name: &str) -> Error {
    Error::parameter(what, format!("{name:?}"), "it must be auto, cpu or gpu")
}
