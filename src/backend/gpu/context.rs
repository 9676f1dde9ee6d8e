//! A wgpu device with its pipelines, and the rule that whatever goes wrong on it becomes an [`Error::Gpu`].

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

use pollster::block_on;
use wgpu::{BufferUsages, ErrorFilter, Features};

use super::failure::{failure, lock, lost, unwound};
use super::kernel::{Kernel, Link, Units};
use super::scratch::{Mapping, Scratch};
use super::settings::{Adapter, Settings};
use super::shapes::Shapes;
use crate::error::{Error, Result};

/// What the kernels on matrix units need.
const UNITS: Features =
    Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SHADER_F16).union(Features::SUBGROUP);

/// Beyond this percentage of the memory that a driver offers, allocations fail. Some drivers would swap instead.
const MEMORY_THRESHOLD: u8 = 90;

/// Waking from a wait takes as long as a short pass, so the host polls for this long first.
const POLLING: Duration = Duration::from_micros(2500);

/// The bindings of `shaders/`: two of parameters, the proof of finishing, four to read and two to write.
pub(super) const BINDINGS: usize = 9;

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
    /// The smallest subgroup, or 1 without the feature.
    pub(super) subgroup: usize,
    /// Set once subgroups have turned out not to be full.
    pub(super) distrusts_subgroups: AtomicBool,
    /// The shapes that the matrix units may have, and the one that has passed its trial: for rough products, and
    /// for exact ones.
    pub(super) claimed_units: Vec<Units>,
    pub(super) tried_units: [OnceLock<Option<Units>>; 2],
    /// The memory that a call may use where none is set.
    pub(super) budget: Option<usize>,
    /// Scratch space that finished calls left behind.
    pub(super) idle: Mutex<Vec<Scratch>>,
    adapter: Adapter,
    is_lent: bool,
    process: u32,
    lost: Arc<OnceLock<String>>,
    layout: OnceLock<wgpu::BindGroupLayout>,
    pipelines: Mutex<HashMap<Kernel, wgpu::ComputePipeline>>,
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
    INSTANCE.get_or_init(|| wgpu::Instance::new(instance_descriptor()))
}

fn instance_descriptor() -> wgpu::InstanceDescriptor {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
    descriptor.memory_budget_thresholds.for_resource_creation = Some(MEMORY_THRESHOLD);
    descriptor
}

fn all_adapters() -> Vec<wgpu::Adapter> {
    let list = || Ok(block_on(instance().enumerate_adapters(wgpu::Backends::all())));
    claim_driver().and_then(|()| unwound(list)).unwrap_or_default()
}

/// Square products of `f16` with `f32` sums, in each size of subgroup that a driver may choose.
///
/// Only on Vulkan: Metal's take `f32`, and DX12 has none.
fn units_of(adapter: &wgpu::Adapter) -> Vec<Units> {
    use wgpu::CooperativeScalarType::{F16, F32};
    let info = adapter.get_info();
    if info.backend != wgpu::Backend::Vulkan || !adapter.features().contains(UNITS) {
        return Vec::new();
    }
    let shapes = adapter.cooperative_matrix_properties();
    let has = |side: &u32| {
        shapes
            .iter()
            .any(|s| [s.m_size, s.n_size, s.k_size] == [*side; 3] && (s.ab_type, s.cr_type) == (F16, F32))
    };
    let Some(side) = [16, 8].into_iter().find(has) else { return Vec::new() };
    let sizes = [64, 32, 16, 8].into_iter().filter(|size| {
        (info.subgroup_min_size..=info.subgroup_max_size).contains(size)
            && (side..=side * side / 4).contains(size)
    });
    sizes.map(|subgroup| Units { side: side as usize, subgroup: subgroup as usize, exact: true }).collect()
}

/// Metal neither refuses an allocation nor keeps to a threshold. Its largest buffer is a safe share of the memory.
fn default_budget(backend: wgpu::Backend, largest_buffer: u64) -> Option<usize> {
    (backend == wgpu::Backend::Metal).then_some(largest_buffer as usize)
}

fn describe(info: wgpu::AdapterInfo, has_matrix_units: bool) -> Adapter {
    let kind = match info.device_type {
        wgpu::DeviceType::DiscreteGpu => "discrete",
        wgpu::DeviceType::IntegratedGpu => "integrated",
        wgpu::DeviceType::VirtualGpu => "virtual",
        wgpu::DeviceType::Cpu => "software",
        wgpu::DeviceType::Other => "other",
    };
    let driver = format!("{} {}", info.driver, info.driver_info).trim().into();
    Adapter { name: info.name, kind, backend: info.backend.to_str(), driver, has_matrix_units }
}

impl Context {
    /// On a host program's device. A device does not say what its adapter can do, so that is looked up if it matters.
    pub fn lent(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let info = device.adapter_info();
        let matters = device.features().contains(UNITS) || info.backend == wgpu::Backend::Metal;
        let adapters = if matters { all_adapters() } else { Vec::new() };
        Self {
            is_lent: true,
            ..Self::new(device, queue, adapters.iter().find(|adapter| adapter.get_info() == info))
        }
    }

    pub fn is_lent(&self) -> bool {
        self.is_lent
    }

    fn new(device: wgpu::Device, queue: wgpu::Queue, adapter: Option<&wgpu::Adapter>) -> Self {
        let (info, features) = (device.adapter_info(), device.features());
        let mut claimed_units =
            adapter.filter(|_| features.contains(UNITS)).map(units_of).unwrap_or_default();
        claimed_units.retain(|&units| {
            Shapes::can_use(units, device.limits().max_compute_workgroup_storage_size as usize)
        });
        Self {
            limits: device.limits(),
            subgroup: if features.contains(Features::SUBGROUP) { info.subgroup_min_size as usize } else { 1 },
            distrusts_subgroups: AtomicBool::new(false),
            tried_units: Default::default(),
            budget: adapter
                .and_then(|adapter| default_budget(info.backend, adapter.limits().max_buffer_size)),
            adapter: describe(info, !claimed_units.is_empty()),
            claimed_units,
            is_lent: false,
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
        let units = if units_of(&adapter).is_empty() { Features::empty() } else { UNITS };
        let request = adapter.request_device(&wgpu::DeviceDescriptor {
            label: Some("eigenfit"),
            required_features: adapter.features()
                & (Features::SUBGROUP | Features::COMPUTE_PIPELINE_SUBGROUP_SIZE)
                | units,
            // SAFETY: matrix units are the one experimental feature, and get a trial before they are used.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            required_limits: adapter.limits(),
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        });
        let (device, queue) = block_on(request).map_err(failure)?;
        let context = Self::new(device, queue, Some(&adapter));
        let lost = context.lost.clone();
        context.device.set_device_lost_callback(move |_, why| _ = lost.set(why));
        Ok(context)
    }

    pub fn adapters() -> Vec<Adapter> {
        all_adapters().iter().map(|one| describe(one.get_info(), !units_of(one).is_empty())).collect()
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

    /// The most bytes in a buffer that is planned.
    pub(super) fn buffer_limit(&self, settings: &Settings) -> usize {
        self.binding_limit().min(settings.buffer_limit.unwrap_or(usize::MAX))
    }

    pub(super) fn wait(&self, mapping: Mapping) -> Result<()> {
        let start = Instant::now();
        while !self.adapter.is_software() && start.elapsed() < POLLING {
            _ = self.device.poll(wgpu::PollType::Poll);
            match mapping.result.try_recv() {
                Err(mpsc::TryRecvError::Empty) => std::hint::spin_loop(),
                outcome => return outcome.map_err(|_| lost())?.map_err(|_| lost()),
            }
        }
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

    pub(super) fn layout(&self) -> &wgpu::BindGroupLayout {
        self.layout.get_or_init(|| {
            let entry = |binding: usize| {
                let storage = wgpu::BufferBindingType::Storage { read_only: (3..=6).contains(&binding) };
                let ty = if binding < 2 { wgpu::BufferBindingType::Uniform } else { storage };
                wgpu::BindGroupLayoutEntry {
                    binding: binding as u32,
                    visibility: wgpu::ShaderStages::COMPUTE,
                    ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
                    count: None,
                }
            };
            let entries: [_; BINDINGS] = std::array::from_fn(entry);
            self.device
                .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
        })
    }

    pub(super) fn is_compiled(&self, kernel: Kernel) -> bool {
        lock(&self.pipelines).contains_key(&kernel)
    }

    /// Several threads can compile at once.
    pub(super) fn pipeline(&self, kernel: Kernel, settings: &Settings) -> Result<wgpu::ComputePipeline> {
        if let Some(pipeline) = lock(&self.pipelines).get(&kernel) {
            return Ok(pipeline.clone());
        }
        let pipeline = self.guard(|| Ok(self.compile(kernel)))?;
        settings.count(|counters| counters.pipelines += 1);
        Ok(lock(&self.pipelines).entry(kernel).or_insert(pipeline).clone())
    }

    /// The subgroups that the gradient kernel can count on. Metal says 4 of the adapter, and the truth of a pipeline.
    pub(super) fn pipeline_subgroup(&self, settings: &Settings) -> Result<usize> {
        if !self.device.features().contains(Features::COMPUTE_PIPELINE_SUBGROUP_SIZE) {
            return Ok(self.subgroup);
        }
        let kernel =
            Kernel::Gradient { threads: 128, team: 32, models: 4, subgroup: 2, link: Link::Logistic };
        Ok(self.pipeline(kernel, settings)?.get_subgroup_size().map_or(self.subgroup, |size| size as usize))
    }

    fn compile(&self, kernel: Kernel) -> wgpu::ComputePipeline {
        let (label, source) = (Some(kernel.name()), wgpu::ShaderSource::Wgsl(kernel.source().into()));
        let module = wgpu::ShaderModuleDescriptor { label, source };
        // SAFETY: every loop in `shaders/` counts up to a bound by a step of at least 1, every divisor is positive, and
        // every index is held below the sizes that the host states, which are those of the bindings. What dense rows and
        // a caller's buffers hold is never an index, and the host has used those of sparse rows with checks.
        let module = unsafe {
            self.device.create_shader_module_trusted(module, wgpu::ShaderRuntimeChecks::unchecked())
        };
        let layout = wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(self.layout())],
            ..Default::default()
        };
        self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&self.device.create_pipeline_layout(&layout)),
            module: &module,
            entry_point: Some(kernel.entry()),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_backend_has_a_bound_on_memory() {
        assert_eq!(instance_descriptor().memory_budget_thresholds.for_resource_creation, Some(90));
        let budgets =
            [wgpu::Backend::Metal, wgpu::Backend::Vulkan].map(|backend| default_budget(backend, 1 << 30));
        assert_eq!(budgets, [Some(1 << 30), None]);
    }
}
