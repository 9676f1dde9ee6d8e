//! A wgpu device with its pipelines, and the rule that whatever goes wrong on it becomes an [`Error::Gpu`].

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::{Duration, Instant};

use pollster::block_on;
use wgpu::{BufferUsages, ErrorFilter};

use super::kernel::Kernel;
use super::scratch::Scratch;
use super::{Adapter, Settings};
use crate::error::{Error, Result};

/// The process that first loaded a driver. A forked child inherits the driver's locks but none of its threads.
static STARTED_BY: AtomicU32 = AtomicU32::new(0);

const NO_ADAPTER: &str = "no adapter found; install your card's Vulkan driver, or a software one \
    (Debian and Ubuntu: apt install mesa-vulkan-drivers)";
const FORKED: &str = "this process was forked after its parent started the GPU; use the CPU here, \
    or start workers by spawning";

pub(crate) struct Context {
    pub(super) device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    pub(super) limits: wgpu::Limits,
    /// The smallest subgroup, or 0 without the feature.
    pub(super) subgroup: usize,
    /// Scratch space that finished calls left behind.
    pub(super) idle: Mutex<Vec<Scratch>>,
    adapter: Adapter,
    process: u32,
    lost: Arc<OnceLock<String>>,
    layout: OnceLock<wgpu::BindGroupLayout>,
    pipelines: Mutex<HashMap<(Kernel, usize), wgpu::ComputePipeline>>,
}

/// A buffer on its way to being mapped.
pub(super) struct Mapping {
    submission: wgpu::SubmissionIndex,
    result: mpsc::Receiver<std::result::Result<(), wgpu::BufferAsyncError>>,
}

impl Mapping {
    pub fn after(
        submission: wgpu::SubmissionIndex,
        slice: wgpu::BufferSlice<'_>,
        mode: wgpu::MapMode,
    ) -> Self {
        let (sender, result) = mpsc::channel();
        slice.map_async(mode, move |outcome| _ = sender.send(outcome));
        Self { submission, result }
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn failure(error: impl ToString) -> Error {
    Error::Gpu(error.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
}

pub(super) fn lost() -> Error {
    failure("the device was lost")
}

/// wgpu panics on some driver failures.
fn unwound<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(failure(text.unwrap_or("the driver failed")))
    })
}

fn claim_driver() -> Result<()> {
    let process = std::process::id();
    match STARTED_BY.compare_exchange(0, process, Ordering::SeqCst, Ordering::SeqCst) {
        Err(first) if first != process => Err(failure(FORKED)),
        _ => Ok(()),
    }
}

fn instance() -> &'static wgpu::Instance {
    static INSTANCE: OnceLock<wgpu::Instance> = OnceLock::new();
    INSTANCE
        .get_or_init(|| wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env()))
}

fn describe(info: wgpu::AdapterInfo) -> Adapter {
    let kind = match info.device_type {
        wgpu::DeviceType::DiscreteGpu => "discrete",
        wgpu::DeviceType::IntegratedGpu => "integrated",
        wgpu::DeviceType::VirtualGpu => "virtual",
        wgpu::DeviceType::Cpu => "software",
        wgpu::DeviceType::Other => "other",
    };
    let driver = format!("{} {}", info.driver, info.driver_info).trim().into();
    Adapter { name: info.name, kind, backend: info.backend.to_str(), driver }
}

impl Context {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let info = device.adapter_info();
        let has_subgroups = device.features().contains(wgpu::Features::SUBGROUP);
        Self {
            limits: device.limits(),
            subgroup: if has_subgroups { info.subgroup_min_size as usize } else { 0 },
            adapter: describe(info),
            process: std::process::id(),
            device,
            queue,
            idle: Mutex::default(),
            lost: Arc::default(),
            layout: OnceLock::new(),
            pipelines: Mutex::default(),
        }
    }

    /// This process's context on its best adapter, opened on first use and again after a loss.
    pub fn shared() -> Result<Arc<Self>> {
        static SHARED: Mutex<Option<Arc<Context>>> = Mutex::new(None);
        claim_driver()?;
        let mut shared = lock(&SHARED);
        match &*shared {
            Some(context) if context.lost.get().is_none() => Ok(context.clone()),
            _ => Ok(shared.insert(Arc::new(unwound(Self::open)?)).clone()),
        }
    }

    fn open() -> Result<Self> {
        let power_preference =
            wgpu::PowerPreference::from_env().unwrap_or(wgpu::PowerPreference::HighPerformance);
        let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
        let adapter = block_on(instance().request_adapter(&options)).map_err(|_| failure(NO_ADAPTER))?;
        let request = adapter.request_device(&wgpu::DeviceDescriptor {
            label: Some("eigenfit"),
            required_features: adapter.features() & wgpu::Features::SUBGROUP,
            required_limits: adapter.limits(),
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        });
        let (device, queue) = block_on(request).map_err(failure)?;
        let context = Self::new(device, queue);
        let lost = context.lost.clone();
        context.device.set_device_lost_callback(move |_, why| _ = lost.set(why));
        Ok(context)
    }

    pub fn adapters() -> Vec<Adapter> {
        let list = || Ok(block_on(instance().enumerate_adapters(wgpu::Backends::all())));
        let found = claim_driver().and_then(|()| unwound(list)).unwrap_or_default();
        found.iter().map(|adapter| describe(adapter.get_info())).collect()
    }

    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    fn check(&self) -> Result<()> {
        if self.process != std::process::id() {
            return Err(failure(FORKED));
        }
        self.lost.get().map_or(Ok(()), |why| Err(failure(format!("the device was lost: {why}"))))
    }

    /// Runs wgpu calls. Their errors, which wgpu reports on the side, take precedence over the result.
    pub(super) fn guard<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        let filters = [ErrorFilter::OutOfMemory, ErrorFilter::Internal, ErrorFilter::Validation];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let mut result = unwound(work);
        // A lent device keeps its owner's callback, and wgpu blames a loss on whichever buffer it meets first.
        if matches!(result, Err(Error::Gpu(_))) && unwound(|| self.queue.submit([]).ok_or_else(lost)).is_err()
        {
            self.lost.get_or_init(|| "it takes no more work".into());
        }
        for scope in scopes.into_iter().rev() {
            if let Some(error) = block_on(scope.pop()) {
                result = Err(failure(error));
            }
        }
        self.check().and(result)
    }

    pub(super) fn buffer(&self, bytes: usize, usage: BufferUsages) -> Result<wgpu::Buffer> {
        let most = self.limits.max_buffer_size;
        if bytes as u64 > most {
            return Err(failure(format!(
                "this call needs a buffer of {bytes} bytes; the device allows {most}"
            )));
        }
        let mapped_at_creation = usage.contains(BufferUsages::MAP_WRITE);
        let descriptor =
            wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation };
        self.guard(|| Ok(self.device.create_buffer(&descriptor)))
    }

    /// The most bytes that one binding can hold.
    pub(super) fn binding_limit(&self) -> usize {
        self.limits.max_storage_buffer_binding_size.min(self.limits.max_buffer_size).min(1 << 31) as usize
    }

    pub(super) fn wait(&self, mapping: Mapping) -> Result<()> {
        // Another thread's poll may be the one that runs the callback, a moment after the work is done.
        let mut patience = 10_000;
        while patience > 0 {
            let (submission_index, timeout) =
                (Some(mapping.submission.clone()), Some(Duration::from_secs(1)));
            match self.device.poll(wgpu::PollType::Wait { submission_index, timeout }) {
                Ok(_) => patience -= 1,
                Err(wgpu::PollError::Timeout) => self.check()?,
                Err(_) => break,
            }
            match mapping.result.recv_timeout(Duration::from_millis(1)) {
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                outcome => return outcome.map_err(|_| lost())?.map_err(|_| lost()),
            }
        }
        Err(lost())
    }

    /// The bindings of `shaders/common.wgsl`.
    pub(super) fn layout(&self) -> &wgpu::BindGroupLayout {
        self.layout.get_or_init(|| {
            let entry = |binding: usize| {
                let storage = wgpu::BufferBindingType::Storage { read_only: (2..=5).contains(&binding) };
                let ty = if binding == 0 { wgpu::BufferBindingType::Uniform } else { storage };
                wgpu::BindGroupLayoutEntry {
                    binding: binding as u32,
                    visibility: wgpu::ShaderStages::COMPUTE,
                    ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
                    count: None,
                }
            };
            let entries: [_; 8] = std::array::from_fn(entry);
            self.device
                .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
        })
    }

    pub(super) fn pipeline(&self, kernel: Kernel, settings: &Settings) -> Result<wgpu::ComputePipeline> {
        let (key, mut pipelines) = ((kernel, settings.tiles.threads), lock(&self.pipelines));
        if let Some(pipeline) = pipelines.get(&key) {
            return Ok(pipeline.clone());
        }
        let pipeline = self.guard(|| Ok(self.compile(key.0, key.1)))?;
        settings.count(|counters| counters.pipelines += 1);
        Ok(pipelines.entry(key).or_insert(pipeline).clone())
    }

    fn compile(&self, kernel: Kernel, threads: usize) -> wgpu::ComputePipeline {
        let (name, source) = kernel.shader();
        let module = wgpu::ShaderModuleDescriptor {
            label: Some(name),
            source: wgpu::ShaderSource::Wgsl(source.into()),
        };
        let checks =
            wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
        // SAFETY: every loop in `shaders/` counts up to a bound by a step of at least 1. Bounds checks stay on.
        let module = unsafe { self.device.create_shader_module_trusted(module, checks) };
        let layout = wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(self.layout())],
            ..Default::default()
        };
        self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(name),
            layout: Some(&self.device.create_pipeline_layout(&layout)),
            module: &module,
            entry_point: Some(name),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[("THREADS", threads as f64)],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        })
    }

    /// Bytes read plus bytes written per second by copies between two buffers: the best of several rounds.
    pub fn copy_bandwidth(&self, bytes: usize) -> Result<f64> {
        const COPIES: usize = 8;
        let bytes = bytes.clamp(4, self.limits.max_buffer_size.min(1 << 31) as usize) / 4 * 4;
        self.guard(|| {
            let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
            let pair = [self.buffer(bytes, usage)?, self.buffer(bytes, usage)?];
            let mut best = f64::INFINITY;
            for _ in 0..4 {
                let mut encoder = self.device.create_command_encoder(&Default::default());
                (0..COPIES)
                    .for_each(|i| encoder.copy_buffer_to_buffer(&pair[i % 2], 0, &pair[1 - i % 2], 0, None));
                let (commands, start) = (encoder.finish(), Instant::now());
                let submission_index = Some(self.queue.submit([commands]).ok_or_else(lost)?);
                self.device
                    .poll(wgpu::PollType::Wait { submission_index, timeout: None })
                    .map_err(failure)?;
                best = best.min(start.elapsed().as_secs_f64());
            }
            Ok(2.0 * COPIES as f64 * bytes as f64 / best)
        })
    }
}
