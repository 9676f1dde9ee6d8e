//! What every pass needs from the calling process: threads, an instruction set and someone to report to.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::SimdLevel;
use crate::error::{Error, Result};
use crate::watch::Watch;

#[derive(Clone)]
pub(crate) struct Host {
    /// 0 leaves the count to rayon.
    pub threads: usize,
    pub simd: SimdLevel,
    pub watch: Arc<Watch>,
}

impl Default for Host {
    fn default() -> Self {
        Self { threads: 0, simd: SimdLevel::best(), watch: Arc::default() }
    }
}

impl Host {
    /// The same for one call, which counts its own passes and is cancelled alone.
    pub fn for_call(&self) -> Self {
        Self { watch: self.watch.renewed(), ..*self }
    }

    /// Runs `work` on this host's threads. Without a limit of its own, those of a rayon pool that calls it.
    pub fn install<R: Send>(&self, work: impl FnOnce() -> Result<R> + Send) -> Result<R> {
        let is_here = match self.threads {
            0 => rayon::current_thread_index().is_some(),
            threads => OWN_POOL.get() == Some(threads),
        };
        if is_here { work() } else { pool(self.threads, false)?.install(work) }
    }

    /// Runs `work` on the calling thread if it is `brief`, in which case it must not use rayon.
    pub fn install_unless<R: Send>(&self, brief: bool, work: impl FnOnce() -> Result<R> + Send) -> Result<R> {
        if brief { work() } else { self.install(work) }
    }
}

/// Runs `work`, which may use rayon, while holding `mutex`.
///
/// On the caller's pool it could steal a task that waits for the same mutex. So it runs on a second pool of the same
/// size, and the caller sleeps instead of stealing. `work` must not call this again.
#[cfg(feature = "gpu")]
pub(crate) fn exclusively<T: Default + Send, R: Send>(
    mutex: &Mutex<T>,
    work: impl FnOnce(&mut T) -> R + Send,
) -> Result<R> {
    let pool = pool(rayon::current_num_threads(), true)?;
    let result = pool.in_place_scope(|scope| {
        let mut guard = mutex.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut value, (sender, receiver)) = (std::mem::take(&mut *guard), std::sync::mpsc::channel());
        scope.spawn(move |_| _ = sender.send((work(&mut value), value)));
        let (result, value) = receiver.recv().ok()?;
        *guard = value;
        Some(result)
    });
    Ok(result.expect("the scope has resumed any panic"))
}

thread_local! {
    /// The thread count that this thread's pool was asked for, which spares calls inside it the look-up.
    static OWN_POOL: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Pools are kept by process, because a forked child inherits a pool but none of its threads.
fn pool(threads: usize, aside: bool) -> Result<Arc<ThreadPool>> {
    type Pools = HashMap<(u32, usize, bool), Arc<ThreadPool>>;
    static POOLS: Mutex<Option<Pools>> = Mutex::new(None);
    let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    let (pools, key) = (pools.get_or_insert_default(), (std::process::id(), threads, aside));
    if let Some(pool) = pools.get(&key) {
        return Ok(pool.clone());
    }
    let pool = ThreadPoolBuilder::new().num_threads(threads).thread_name(|i| format!("eigenfit-{i}"));
    let pool = pool.start_handler(move |_| OWN_POOL.set(Some(threads))).build();
    let pool = pool.map_err(Error::no_threads)?;
    Ok(pools.entry(key).or_insert(Arc::new(pool)).clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_stays_in_the_callers_pool_unless_the_device_has_a_limit() {
        let callers = ThreadPoolBuilder::new().num_threads(5).build().unwrap();
        let threads_of = |threads| {
            callers
                .install(|| Host { threads, ..Host::default() }.install(|| Ok(rayon::current_num_threads())))
        };
        assert_eq!((threads_of(0).unwrap(), threads_of(3).unwrap()), (5, 3));
    }
}
