//! How `auto` chooses between the CPU and a GPU.
//!
//! It compares rough times from the shape, the work and the machine. It ignores the thread count and whether the driver
//! has started, so that equal calls always run in the same place and give the same bits.

use crate::backend::gpu::Adapter;
use crate::real::Precision;

/// Seconds to start a driver and compile the kernels. Only a process's first call takes them, but no call may know
/// whether it is the first, so each is charged a share: a process has gained by its tenth such call at the latest.
const START_UP: f64 = 0.5;
const START_UP_SHARE: f64 = 0.1;
/// Seconds that a pass takes on a GPU whatever its size.
const ROUND_TRIP: f64 = 3e-4;
/// Passes in `f64` that finish an iteration on `f64` rows.
const FINISHING_PASSES: f64 = 2.0;

/// About how much a call will compute, so that [`Device::auto`] can weigh an upload against it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Work {
    /// Reads of X.
    pub passes: f64,
    /// Multiply-adds for each element of X, over all passes.
    pub products: f64,
}

impl Work {
    /// What is assumed of a matrix that is readied for calls unknown.
    pub(crate) const MANY_PASSES: Self = Self { passes: 100.0, products: 1000.0 };

    /// One pass with this many multiply-adds for each element.
    pub fn once(products: usize) -> Self {
        Self { passes: 1.0, products: products as f64 }
    }
}

/// Bytes read and multiply-adds per second.
#[derive(Clone, Copy)]
pub(crate) struct Card {
    bytes: f64,
    products: f64,
}

pub(crate) fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// On Linux a card shows as a file in `/dev`. Without one, loading the drivers would only cost time and let a software
/// one print its complaints.
pub(crate) fn may_have_card() -> bool {
    static FOUND: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        let starts = ["dri", "nvidia", "nvgpu", "nvhost", "dxg", "kgsl", "mali", "galcore", "pvr"];
        let is_card = |file: std::fs::DirEntry| {
            starts.iter().any(|start| file.file_name().to_string_lossy().starts_with(start))
        };
        !cfg!(target_os = "linux")
            || std::fs::read_dir("/dev").map_or(true, |files| files.flatten().any(is_card))
    });
    *FOUND
}

impl Card {
    pub const FASTEST: Self = Self { bytes: 2.5e12, products: 4e13 };

    /// `None` for an adapter that `auto` never takes.
    pub fn of(adapter: &Adapter) -> Option<Self> {
        match adapter.kind {
            _ if adapter.is_for_data_centres() => Some(Self::FASTEST),
            "discrete" => Some(Self { bytes: 300e9, products: 3e12 }),
            "integrated" => Some(Self { bytes: 60e9, products: 5e11 }),
            _ => None,
        }
    }

    fn seconds(self, elements: f64, work: Work) -> f64 {
        elements * (work.passes * 4.0 / self.bytes).max(work.products / self.products)
    }

    pub fn wins(
        self,
        (rows, columns): (usize, usize),
        precision: Precision,
        work: Work,
        cores: usize,
    ) -> bool {
        let (elements, cores, width) = (rows as f64 * columns as f64, cores as f64, precision.pick(1.0, 2.0));
        let host = Self { bytes: (10e9 * cores).min(80e9), products: 40e9 * cores };
        let on_cpu = width * host.seconds(elements, work);
        // The host reads every value and writes it again before it crosses the bus.
        let upload = 4.0 * elements * ((width + 1.0) / host.bytes).max(1.0 / 12e9);
        let finish = precision.pick(0.0, on_cpu * (FINISHING_PASSES / work.passes).min(1.0));
        START_UP * START_UP_SHARE + work.passes * ROUND_TRIP + upload + self.seconds(elements, work) + finish
            < on_cpu
    }
}

#[cfg(test)]
mod tests {
    use super::Precision::{Double, Single};
    use super::*;

    #[test]
    fn a_gpu_takes_only_work_that_repays_the_upload() {
        let (large, search, card) =
            ((4_000_000, 128), Work { passes: 30.0, products: 6000.0 }, Card::FASTEST);
        assert!(card.wins(large, Single, search, 16) && card.wins(large, Double, search, 16));
        assert!(!Card { bytes: 60e9, products: 5e11 }.wins(large, Single, search, 16));
        assert!(!card.wins(large, Single, Work::once(10), 2));
        assert!(!card.wins((569, 30), Single, search, 1));
        // One pass in `f64` is all finish.
        assert!(
            card.wins(large, Single, Work::once(9000), 16) && !card.wins(large, Double, Work::once(9000), 16)
        );
    }
}
