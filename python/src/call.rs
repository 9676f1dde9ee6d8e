//! Runs a long call beside the Python thread that made it.
//!
//! Python sees signals only on its main thread, and the library's callbacks come on any. So the work gets a thread of
//! its own, while the caller's waits without the GIL, polls for Ctrl-C and runs whatever Python the work asks for.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use eigenfit::{Device, Error, Result};
use pyo3::prelude::*;

use crate::error::raise;
use crate::settings::Place;

const POLL: Duration = Duration::from_millis(50);

type Errand = Box<dyn FnOnce(Python<'_>) -> PyResult<()> + Send>;

/// The way back to the waiting Python thread.
#[derive(Clone)]
pub struct Caller {
    errands: Sender<Errand>,
    failed: Arc<AtomicBool>,
}

impl Caller {
    /// Runs `errand` there. An exception cancels the call, which then raises it.
    pub fn ask<R: Send + 'static>(
        &self,
        errand: impl FnOnce(Python<'_>) -> PyResult<R> + Send + 'static,
    ) -> Result<R> {
        let (answer, answered) = mpsc::channel();
        let errand = move |py: Python<'_>| errand(py).map(|result| _ = answer.send(result));
        self.errands.send(Box::new(errand)).map_err(|_| Error::Cancelled)?;
        answered.recv().map_err(|_| Error::Cancelled)
    }

    fn watch(&self, device: Device, report: Option<Arc<Py<PyAny>>>) -> Device {
        let caller = self.clone();
        device.with_progress(move |progress| {
            let arguments =
                (progress.pass, progress.passes, progress.standing.map(|at| (at.objective, at.bound)));
            let reported =
                report.clone().map(|report| caller.ask(move |py| report.call1(py, arguments).map(drop)));
            match caller.failed.load(Ordering::Relaxed) || matches!(reported, Some(Err(_))) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        })
    }
}

/// Runs `work` until it ends or is interrupted. It starts outside the device's pool, which an errand may need.
pub fn interruptible<R: Send>(
    py: Python<'_>,
    place: Place,
    work: impl FnOnce(&Device, &Caller) -> Result<R> + Send,
) -> PyResult<R> {
    let (errands, asked) = mpsc::channel::<Errand>();
    let failed = Arc::new(AtomicBool::new(false));
    let caller = Caller { errands, failed: failed.clone() };
    py.detach(move || {
        std::thread::scope(|scope| {
            let worker = std::thread::Builder::new().spawn_scoped(scope, move || {
                let device = caller.watch(place.device()?, place.report.map(Arc::new));
                work(&device, &caller)
            })?;
            let mut outcome = Ok(());
            loop {
                let errand: Errand = match asked.recv_timeout(POLL) {
                    Ok(errand) => errand,
                    Err(RecvTimeoutError::Timeout) => Box::new(|py| py.check_signals()),
                    Err(RecvTimeoutError::Disconnected) => break,
                };
                outcome = outcome.and_then(|()| Python::attach(errand));
                failed.store(outcome.is_err(), Ordering::Relaxed);
            }
            let result = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            outcome.and_then(|()| result.map_err(raise))
        })
    })
}

/// Runs `work`, which is one pass at most and so has no point at which to stop, without the GIL.
pub fn brief<R: Send>(
    py: Python<'_>,
    place: &Place,
    work: impl FnOnce(&Device) -> Result<R> + Send,
) -> PyResult<R> {
    py.detach(|| place.device().and_then(|device| work(&device))).map_err(raise)
}
