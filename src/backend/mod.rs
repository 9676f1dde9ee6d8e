//! The seam between solvers and rows.
//!
//! Solvers see a matrix only through [`Backend::run`]: a serialisable [`Request`] goes in, a small [`Reply`] comes
//! out, and the replies of two blocks of rows [merge](Reply::merge). A backend that forwards requests to files or to
//! other machines therefore needs no numerics of its own.

pub(crate) mod cpu;
mod frame;
#[cfg_attr(not(feature = "gpu"), path = "gpu/absent.rs")]
pub(crate) mod gpu;
mod host;
#[cfg(feature = "gpu")]
mod hybrid;
mod nearest;
mod passes;
pub(crate) mod probes;
mod rates;
mod reference;
mod reply;
mod request;
pub(crate) mod rows;

use serde::{Deserialize, Serialize};

pub(crate) use host::Host;
#[cfg(feature = "gpu")]
use host::exclusively;
pub use nearest::{NearRow, Nearest};
pub(crate) use passes::Sampled;
pub use passes::{Passes, Report};
pub use rates::Rates;
pub use reference::Reference;
pub use reply::{Census, Evaluation, Gradient, Moments, Reply, Sample, Scatter};
pub use request::{Affine, Batch, Loss, Pass, Prediction, Request, Target, Weighting};
pub use rows::RowData;

use crate::error::Result;
use crate::real::Precision;
pub use crate::simd::SimdLevel;
use crate::view::{Values, View};
pub use crate::watch::{Progress, Standing};

/// What a backend holds, and where.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Info {
    /// Rows of X.
    pub rows: usize,
    /// Columns of X.
    pub columns: usize,
    /// The arithmetic of its passes, unless a request asks for more.
    pub precision: Precision,
    /// `cpu`, or `gpu` and the adapter's name.
    pub device: String,
    /// Why work meant for the GPU ran on the CPU, if any did.
    pub moved_to_cpu: Option<String>,
}

/// A matrix, with its labels, weights and groups, that can run passes.
pub trait Backend: Send + Sync {
    /// Its shape and place.
    fn info(&self) -> Info;

    /// Runs one pass over all its rows.
    fn run(&self, request: &Request) -> Result<Reply>;

    /// What its passes cost. Solvers choose their methods by this.
    fn rates(&self) -> Rates {
        Rates::HOST
    }

    /// Whether a request takes less time than waking another thread, and uses none. It then runs on the caller's.
    fn is_brief(&self, _request: &Request) -> bool {
        false
    }

    /// Whether a request runs on the CPU even if the others run on a GPU.
    fn needs_host(&self, request: &Request) -> bool {
        request.needs_host(self.rates().density.is_some())
    }

    /// The rows as mapped by `view`, computed once and kept. `None` leaves it to [`Request::view`].
    fn materialise(&self, _view: &Affine) -> Result<Option<Box<dyn Backend + '_>>> {
        Ok(None)
    }

    /// The rows themselves, if they lie in this process's memory.
    fn borrow_rows(&self) -> Option<(View<'_>, RowData<'_>)> {
        None
    }

    /// A copy of some columns, if the backend can keep one.
    fn select(&self, _columns: &[usize]) -> Result<Option<Box<dyn Backend + '_>>> {
        Ok(None)
    }

    /// The rows that [`Pass::Sample`] would return, kept where these are, with their [`Sample::inflation`]. `None`
    /// has them fetched to the host.
    fn sample(&self, _rates: &[f64]) -> Result<Option<(Box<dyn Backend + '_>, f64)>> {
        Ok(None)
    }

    /// What a classifier with these decision values makes of each row. `None` leaves that step to the host.
    fn predict(&self, _map: &Affine, _prediction: Prediction) -> Result<Option<Values>> {
        Ok(None)
    }
}

impl<B: Backend + ?Sized> Backend for &B {
    fn info(&self) -> Info {
        (**self).info()
    }

    fn run(&self, request: &Request) -> Result<Reply> {
        (**self).run(request)
    }

    fn rates(&self) -> Rates {
        (**self).rates()
    }

    fn is_brief(&self, request: &Request) -> bool {
        (**self).is_brief(request)
    }

    fn needs_host(&self, request: &Request) -> bool {
        (**self).needs_host(request)
    }

    fn materialise(&self, view: &Affine) -> Result<Option<Box<dyn Backend + '_>>> {
        (**self).materialise(view)
    }

    fn select(&self, columns: &[usize]) -> Result<Option<Box<dyn Backend + '_>>> {
        (**self).select(columns)
    }

    fn borrow_rows(&self) -> Option<(View<'_>, RowData<'_>)> {
        (**self).borrow_rows()
    }

    fn sample(&self, rates: &[f64]) -> Result<Option<(Box<dyn Backend + '_>, f64)>> {
        (**self).sample(rates)
    }

    fn predict(&self, map: &Affine, prediction: Prediction) -> Result<Option<Values>> {
        (**self).predict(map, prediction)
    }
}
