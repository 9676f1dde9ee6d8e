//! What a caller can set on a GPU and read from it. These types exist with or without the `gpu` feature.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::{Error, Result};

/// The shapes that the kernels of plain arithmetic work in. They change speed and rounding, and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiles {
    /// The most invocations per workgroup: 64, 128 or 256. The default is 256.
    pub threads: usize,
    /// The longest side of a tile of XᵀX, in columns: 32, 64 or (with 256 threads) 128. The default is 128.
    /// A device with less than 32 KiB of workgroup memory takes at most 128 threads and 64 columns.
    pub edge: usize,
    /// Use subgroup operations where the adapter has them. The default is true.
    pub subgroups: bool,
}

impl Default for Tiles {
    fn default() -> Self {
        Self { threads: 256, edge: 128, subgroups: true }
    }
}

impl Tiles {
    /// The settings worth timing on a new card, the default first.
    pub fn sweep() -> Vec<Self> {
        let shapes = [(256, 128), (128, 64), (128, 32), (64, 64)];
        let shapes = shapes.map(|(threads, edge)| Self { threads, edge, subgroups: true });
        shapes.into_iter().chain([Self { subgroups: false, ..Self::default() }]).collect()
    }
}

impl fmt::Display for Tiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subgroups = if self.subgroups { "" } else { ", no subgroups" };
        write!(f, "{} threads, edge {}{subgroups}", self.threads, self.edge)
    }
}

/// Which passes use an adapter's matrix units, where it has them and the data fits the range of `f16`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MatrixUnits {
    /// Those over a large matrix that only steer a solver, and the others too on cards where that is faster.
    #[default]
    Auto,
    /// All that can.
    On,
    /// None.
    Off,
}

impl MatrixUnits {
    const VARIABLE: &str = "EIGENFIT_MATRIX_UNITS";

    fn from_environment() -> Result<Self> {
        match &*std::env::var_os(Self::VARIABLE).unwrap_or_default().to_string_lossy() {
            "" | "auto" => Ok(Self::Auto),
            "on" => Ok(Self::On),
            "off" => Ok(Self::Off),
            other => {
                Err(Error::parameter(Self::VARIABLE, format!("{other:?}"), "it must be auto, on or off"))
            }
        }
    }
}

/// A failure of a driver, for tests to inject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// An allocation fails if it would take a call beyond this many bytes.
    Capacity(usize),
    /// The submission of this number, as the counters count, does not run.
    SkippedSubmission(u64),
    /// The parameters of that submission are not written.
    SkippedParameters(u64),
    /// Subgroups are smaller than the adapter says.
    SmallSubgroups,
    /// Products on matrix units are wrong.
    WrongProducts,
    /// `auto` takes a software adapter for a card.
    PosesAsCard,
}

/// What a [`Device`](crate::Device) and its clones have asked of the GPU so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Times that rows of X were sent: once for a matrix that fits, once per pass for one that is streamed.
    pub uploads: u64,
    /// The bytes of X in those uploads.
    pub upload_bytes: u64,
    /// Dispatches, by the name of the kernel.
    pub dispatches: BTreeMap<&'static str, u64>,
    /// Submissions to the queue.
    pub submissions: u64,
    /// Results that the host waited for.
    pub read_backs: u64,
    /// Their bytes.
    pub read_back_bytes: u64,
    /// Buffers created.
    pub buffers: u64,
    /// Pipelines compiled.
    pub pipelines: u64,
    /// The most device memory that any one call held.
    pub peak_bytes: u64,
}

/// A GPU, or a program that imitates one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adapter {
    /// The name that its driver gives.
    pub name: String,
    /// `discrete`, `integrated`, `virtual`, `software` or `other`.
    pub kind: &'static str,
    /// `vulkan`, `metal` or `dx12`.
    pub backend: &'static str,
    /// The driver and its version.
    pub driver: String,
    /// Whether it has matrix units that the kernels can use.
    pub has_matrix_units: bool,
}

impl Adapter {
    /// Whether it runs on the CPU. Its timings say nothing about GPUs.
    pub fn is_software(&self) -> bool {
        self.kind == "software"
    }

    /// Whether it is one of NVIDIA's cards for data centres, whose matrix units are some 15 times as fast as their
    /// plain arithmetic. Those of other cards are 2 to 4 times as fast.
    pub(crate) fn is_for_data_centres(&self) -> bool {
        let models = ["A100", "A800", "H100", "H200", "H800", "GH200", "B200", "GB200", "B300"];
        self.name.starts_with("NVIDIA") && self.name.split([' ', '-']).any(|word| models.contains(&word))
    }

    pub(crate) fn device_name(&self) -> String {
        format!("gpu ({})", self.name)
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = if self.has_matrix_units { "matrix units" } else { "no matrix units" };
        write!(f, "{}: {}, {}, {}, {units}", self.name, self.kind, self.backend, self.driver)
    }
}

/// Below this, scratch space would leave no room for rows.
const LEAST_BUDGET: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub tiles: Tiles,
    /// `None` leaves it to the environment.
    pub matrix_units: Option<MatrixUnits>,
    /// Bytes, as is the next.
    pub buffer_limit: Option<usize>,
    pub budget: Option<usize>,
    pub fault: Option<Fault>,
    /// Whether matrix units are on trial, so that nothing is learnt from a failure but that.
    pub is_trial: bool,
    pub counters: Arc<Mutex<Counters>>,
}

impl Settings {
    pub fn count<R>(&self, update: impl FnOnce(&mut Counters) -> R) -> R {
        update(&mut self.counters.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn matrix_units(&self) -> Result<MatrixUnits> {
        self.matrix_units.map_or_else(MatrixUnits::from_environment, Ok)
    }

    pub fn check(&self) -> Result<()> {
        let Tiles { threads, edge, .. } = self.tiles;
        if ![64, 128, 256].contains(&threads) || ![32, 64, 128].contains(&edge) || edge * edge > 64 * threads
        {
            let allowed = "threads must be 64, 128 or 256, and edge 32, 64 or (with 256 threads) 128";
            return Err(Error::parameter("tiles", self.tiles, allowed));
        }
        match self.budget {
            Some(bytes) if bytes < LEAST_BUDGET => Err(Error::parameter(
                "memory budget",
                bytes,
                format!("it must be at least {LEAST_BUDGET} bytes"),
            )),
            _ => Ok(()),
        }
    }
}
