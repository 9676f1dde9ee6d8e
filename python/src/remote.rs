//! Passes over partitions that live in other processes. Python carries the bytes; both ends are here.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use eigenfit::backend::{Backend, Census, Info, Pass, Rates, Reply, Report, Request};
use eigenfit::{Error, Precision, Result, Work};
use ndarray::array;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use crate::call::{Caller, brief};
use crate::error::raise;
use crate::rows::Rows;
use crate::settings::Place;

/// What one partition sends back.
type Answer = Result<(Reply, Report)>;

/// `Partitions` of `_dask.py`.
#[derive(FromPyObject)]
pub struct Partitions {
    pub shape: (usize, usize),
    /// Whether the values are `f32`.
    pub single: bool,
    /// Whether passes compute in `f32` whatever the values are.
    on_gpu: bool,
    /// The share of the values that are stored, if the blocks are sparse.
    density: Option<f64>,
    /// Whether the rows have no labels, weights or groups.
    bare: bool,
    #[pyo3(from_py_with = shared)]
    run: Arc<Py<PyAny>>,
}

fn shared(object: &Bound<'_, PyAny>) -> PyResult<Arc<Py<PyAny>>> {
    Ok(Arc::new(object.clone().unbind()))
}

fn garbled(error: postcard::Error) -> Error {
    Error::Backend(format!("{error}; the client and every worker need the same version of eigenfit"))
}

pub struct Remote<'a> {
    partitions: &'a Partitions,
    caller: &'a Caller,
    census: OnceLock<Reply>,
    /// The device of each worker so far, and why it left the GPU.
    places: Mutex<BTreeSet<(String, Option<String>)>>,
}

impl<'a> Remote<'a> {
    pub fn new(partitions: &'a Partitions, caller: Option<&'a Caller>) -> Result<Self> {
        let (census, rows) = (OnceLock::new(), partitions.shape.0);
        if partitions.bare {
            census.get_or_init(|| {
                Reply::Census(Census { rows: array![[rows as u64]], weight: array![[rows as f64]] })
            });
        }
        Ok(Self { partitions, caller: caller.ok_or_else(Self::misuse)?, census, places: Mutex::default() })
    }

    pub fn misuse() -> Error {
        Error::Backend("partitions are transformed one by one, where they live".into())
    }

    fn send(&self, request: &Request) -> Result<Reply> {
        let (run, request) = (self.partitions.run.clone(), postcard::to_stdvec(request).map_err(garbled)?);
        let answers: Vec<PyBackedBytes> =
            self.caller.ask(move |py| run.bind(py).call1((PyBytes::new(py, &request),))?.extract())?;
        Reply::merge_all(answers.iter().map(|bytes| {
            let (reply, report) = postcard::from_bytes::<Answer>(bytes).map_err(garbled)??;
            self.places
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert((report.device, report.moved_to_cpu));
            Ok(reply)
        }))
    }
}

impl Backend for Remote<'_> {
    fn info(&self) -> Info {
        let Partitions { shape: (rows, columns), single, on_gpu, .. } = *self.partitions;
        let places = self.places.lock().unwrap_or_else(PoisonError::into_inner);
        Info {
            rows,
            columns,
            precision: if single || on_gpu { Precision::Single } else { Precision::Double },
            device: Vec::from_iter(BTreeSet::from_iter(places.iter().map(|place| &*place.0))).join(", "),
            moved_to_cpu: places.iter().find_map(|place| place.1.clone()),
        }
    }

    fn rates(&self) -> Rates {
        self.partitions.density.map_or(Rates::HOST, |density| Rates::HOST.sparse(density))
    }

    fn run(&self, request: &Request) -> Result<Reply> {
        match (&request.pass, self.census.get()) {
            (Pass::Census, Some(census)) => Ok(census.clone()),
            (Pass::Census, None) => {
                self.send(request).map(|census| self.census.get_or_init(|| census).clone())
            }
            _ => self.send(request),
        }
    }
}

/// One pass's share of [`Work`], by which a worker on `auto` weighs an upload.
fn work(pass: &Pass, columns: usize) -> Work {
    Work::once(match pass {
        Pass::Scatter(_) => columns / 2,
        Pass::Curvature { batch, pairs, .. } => batch.targets.len() * pairs.len() * columns / 2,
        Pass::Gradient(batch) => 2 * batch.map.outputs(),
        _ => 1,
    })
}

#[pyfunction]
pub fn run_pass<'py>(
    py: Python<'py>,
    rows: Rows<'py>,
    place: Place,
    request: &[u8],
) -> PyResult<Bound<'py, PyBytes>> {
    let x = rows.borrow()?;
    let answer = brief(py, &place, |device| {
        let request: Request = postcard::from_bytes(request).map_err(garbled)?;
        let passes = x.passes(device, work(&request.pass, x.columns()));
        Ok::<Answer, _>(passes.and_then(|passes| Ok((passes.run(&request)?, passes.report()))))
    })?;
    Ok(PyBytes::new(py, &postcard::to_stdvec(&answer).map_err(|error| raise(garbled(error)))?))
}
