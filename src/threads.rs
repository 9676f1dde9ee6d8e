//! Threads for work that is given no device.

use crate::backend::Host;
use crate::error::Result;

/// Runs `work` on the caller's rayon pool, whose thread limit then holds, or else on the default one.
pub(crate) fn on_threads<R: Send>(work: impl FnOnce() -> Result<R> + Send) -> Result<R> {
    Host::default().install(work)
}
