//! What a caller can set on a GPU and read from it. These types exist with or without the `gpu` feature.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::{Error, Result};

/// The shapes that the kernels work in. They change speed and rounding, and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiles {
    /// Invocations per workgroup: 64, 128 or 256. The default is 128.
    pub threads: usize,
    /// The longest side of a tile of XᵀX, in columns: 32, 64 or (with 256 threads) 128. The default is 64.
    pub edge: usize,
    /// Use subgroup operations where the adapter has them. The default is true.
    pub subgroups: bool,
}

impl Default for Tiles {
    fn default() -> Self {
        Self { threads: 128, edge: 64, subgroups: true }
    }
}

impl Tiles {
    /// The settings worth timing on a new card, the default first.
    pub fn sweep() -> Vec<Self> {
        let shapes = [(128, 64), (128, 32), (64, 64), (64, 32), (256, 64), (256, 128)];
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

/// What a [`Device`](crate::Device) and its clones have asked of the GPU so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Times that rows of X were sent: once for a matrix that fits, once per pass for one that is streamed.
    pub uploads: u64,
    /// The bytes of X in those uploads.
    pub upload_bytes: u64,
    /// Dispatches, by the name of the shader's entry point.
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
}

impl Adapter {
    /// Whether it runs on the CPU. Its timings say nothing about GPUs.
    pub fn is_software(&self) -> bool {
        self.kind == "software"
    }

    pub(crate) fn device_name(&self) -> String {
        format!("gpu ({})", self.name)
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}, {}, {}", self.name, self.kind, self.backend, self.driver)
    }
}

/// Below this, scratch space would leave no room for rows.
const LEAST_BUDGET: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub tiles: Tiles,
    /// Bytes, as are the next two.
    pub buffer_limit: Option<usize>,
    pub budget: Option<usize>,
    /// Allocations beyond this fail, unforeseen.
    pub capacity: Option<usize>,
    pub counters: Arc<Mutex<Counters>>,
}

impl Settings {
    pub fn count<R>(&self, update: impl FnOnce(&mut Counters) -> R) -> R {
        update(&mut self.counters.lock().unwrap_or_else(PoisonError::into_inner))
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
