//! One call's line to the progress callback: what it reports, and how it learns that it is cancelled.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use rayon::ThreadPoolBuilder;

use crate::error::{Error, Result};

/// How often long work calls the callback again.
const POLL: Duration = Duration::from_millis(100);

/// Given to the progress callback before each pass, and again about ten times a second while a step lasts.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// The kind of pass that is about to run, or that ran last.
    pub pass: &'static str,
    /// Passes over all rows that this call has started before it.
    pub passes: usize,
    /// How far a classifier has come; in a batch, the model that is furthest from its optimum.
    pub standing: Option<Standing>,
}

/// A model on its way to the optimum.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Standing {
    /// Its objective.
    pub objective: f64,
    /// At most this share of the objective can still be gained. It is 1 while nothing better is known.
    pub bound: f64,
}

pub(crate) type Callback = Arc<dyn Fn(&Progress) -> ControlFlow<()> + Send + Sync>;

/// Shared by all the threads and backends of one call.
#[derive(Default)]
pub(crate) struct Watch {
    callback: Option<Callback>,
    state: Mutex<State>,
    cancelled: AtomicBool,
}

#[derive(Default)]
struct State {
    progress: Progress,
    passes: usize,
    called: Option<Instant>,
    by_device: BTreeMap<&'static str, usize>,
}

thread_local! {
    /// The call that this thread is running the host's part of.
    static CURRENT: RefCell<Option<Arc<Watch>>> = const { RefCell::new(None) };
}

impl Watch {
    pub fn new(callback: Option<Callback>) -> Arc<Self> {
        Arc::new(Self { callback, ..Self::default() })
    }

    /// A watch for another call, with the same callback.
    pub fn renewed(&self) -> Arc<Self> {
        Self::new(self.callback.clone())
    }

    /// The watch of the [`Watch::enter`] that this thread is in. Tasks on other threads must be handed it.
    pub fn current() -> Arc<Self> {
        CURRENT.with_borrow(Clone::clone).unwrap_or_default()
    }

    pub fn enter<R>(self: &Arc<Self>, work: impl FnOnce() -> R) -> R {
        let outer = CURRENT.replace(Some(self.clone()));
        let result = work();
        CURRENT.set(outer);
        result
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Passes over all rows so far.
    pub fn passes(&self) -> (usize, BTreeMap<&'static str, usize>) {
        let state = self.state();
        (state.passes, state.by_device.clone())
    }

    /// Counts a pass of any size that has run on this device.
    pub fn count(&self, device: &'static str) {
        *self.state().by_device.entry(device).or_default() += 1;
    }

    /// Sets what the next calls of the callback show.
    pub fn note(&self, standing: Option<Standing>) {
        self.state().progress.standing = standing;
    }

    /// Reports a pass that is about to run.
    pub fn announce(&self, pass: &'static str, over_all_rows: bool) -> Result<()> {
        let mut state = self.state();
        (state.progress.pass, state.progress.passes) = (pass, state.passes);
        state.passes += usize::from(over_all_rows);
        self.call(state)
    }

    /// A point in long work at which it can be cancelled. Once it fails, it always does.
    pub fn check(&self) -> Result<()> {
        match self.callback.as_ref().map(|_| self.state()) {
            Some(state) if state.called.is_none_or(|called| called.elapsed() >= POLL) => self.call(state),
            _ => self.outcome(),
        }
    }

    fn call(&self, mut state: MutexGuard<'_, State>) -> Result<()> {
        if let Some(callback) = &self.callback {
            state.called = Some(Instant::now());
            let progress = state.progress;
            drop(state);
            self.cancelled.fetch_or(callback(&progress).is_break(), Ordering::Relaxed);
        }
        self.outcome()
    }

    /// Fails if a check has.
    pub fn outcome(&self) -> Result<()> {
        if self.cancelled.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Runs long `work` that has no point at which to stop. A cancelled call leaves it to end unseen, on its own threads.
    pub fn beside<R: Send + 'static>(&self, work: impl FnOnce() -> Result<R> + Send + 'static) -> Result<R> {
        if self.callback.is_none() {
            return work();
        }
        let pool = ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).build();
        let (sender, receiver) = mpsc::channel();
        pool.map_err(Error::no_threads)?.spawn(move || {
            _ = sender.send(std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)));
        });
        loop {
            match receiver.recv_timeout(POLL) {
                Ok(result) => return result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                Err(_) => self.check()?,
            }
        }
    }
}
