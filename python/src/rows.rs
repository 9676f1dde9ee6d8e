//! X with its labels, weights and groups, borrowed from Python.

use eigenfit::backend::{Passes, RowData};
use eigenfit::source::{RowFile, Streamed};
use eigenfit::{BlockVisitor, Data, Device, Label, Real, Result, Sparse, Values, View, Work};
use numpy::{Element, IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::call::{Caller, brief};
use crate::file::{File, Opened};
use crate::remote::{Partitions, Remote};
use crate::settings::Place;
use crate::sparse::{Checked, Compressed};

#[derive(FromPyObject)]
pub enum Matrix<'py> {
    F64(PyReadonlyArray2<'py, f64>),
    F32(PyReadonlyArray2<'py, f32>),
    U8(PyReadonlyArray2<'py, u8>),
    I8(PyReadonlyArray2<'py, i8>),
    File(Bound<'py, File>),
    Halves(Halves<'py>),
    Compressed(Compressed<'py>),
    Partitions(Partitions),
}

/// `Halves` of `_storage.py`.
#[derive(FromPyObject)]
pub struct Halves<'py> {
    bits: PyReadonlyArray2<'py, u16>,
    is_brain: bool,
}

impl Halves<'_> {
    fn view(&self) -> View<'_> {
        let bits = self.bits.as_array().raw_view();
        // SAFETY: both types are a transparent `u16`, and the array stays borrowed for as long as `self` is.
        unsafe {
            match self.is_brain {
                true => View::Bf16(bits.cast().deref_into_view()),
                false => View::F16(bits.cast().deref_into_view()),
            }
        }
    }
}

/// `Rows` of `_rows.py`.
#[derive(FromPyObject)]
pub struct Rows<'py> {
    x: Matrix<'py>,
    labels: Option<PyReadonlyArray1<'py, u32>>,
    pub class_names: Vec<String>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    groups: Option<PyReadonlyArray1<'py, u32>>,
    n_groups: usize,
    first_row: usize,
}

enum Source<'a, T: Real> {
    Array(View<'a>),
    Sparse(Sparse<'a, T>),
    File(&'a Streamed<RowFile, T>),
    Remote(&'a Partitions, Option<Caller>),
}

/// Rows that bring their own [`RowData`].
pub struct Input<'a, T: Real> {
    source: Source<'a, T>,
    data: RowData<'a>,
}

/// An [`Input`] of either element type.
pub enum Either<'a> {
    F32(Input<'a, f32>),
    F64(Input<'a, f64>),
}

/// Evaluates one generic expression on the [`Input`] of an [`Either`].
macro_rules! either {
    ($either:expr, $x:ident => $body:expr) => {
        match $either {
            $crate::rows::Either::F32($x) => $body,
            $crate::rows::Either::F64($x) => $body,
        }
    };
}
pub(crate) use either;

impl Matrix<'_> {
    /// What a thread without the GIL may read.
    pub fn borrow<'a>(&'a self, data: RowData<'a>) -> PyResult<Either<'a>> {
        let single = |x| Either::F32(Input { source: Source::Array(x), data });
        Ok(match self {
            Self::F64(x) => Either::F64(Input { source: Source::Array(View::F64(x.as_array())), data }),
            Self::F32(x) => single(View::F32(x.as_array())),
            Self::U8(x) => single(View::U8(x.as_array())),
            Self::I8(x) => single(View::I8(x.as_array())),
            Self::Halves(x) => single(x.view()),
            Self::Compressed(x) => match x.borrow()? {
                Checked::F32(x) => Either::F32(Input { source: Source::Sparse(x), data }),
                Checked::F64(x) => Either::F64(Input { source: Source::Sparse(x), data }),
            },
            Self::File(file) => match &file.get().0 {
                Opened::F32(x) => Either::F32(Input { source: Source::File(x), data }),
                Opened::F64(x) => Either::F64(Input { source: Source::File(x), data }),
            },
            Self::Partitions(x) if x.single => Either::F32(Input { source: Source::Remote(x, None), data }),
            Self::Partitions(x) => Either::F64(Input { source: Source::Remote(x, None), data }),
        })
    }
}

impl Rows<'_> {
    pub fn borrow(&self) -> PyResult<Either<'_>> {
        self.x.borrow(RowData {
            labels: self.labels.as_ref().map(|labels| labels.as_slice()).transpose()?,
            n_classes: self.class_names.len(),
            weights: self.weights.as_ref().map(|weights| weights.as_slice()).transpose()?,
            groups: self.groups.as_ref().map(|groups| groups.as_slice()).transpose()?,
            n_groups: self.n_groups,
            first_row: self.first_row,
        })
    }
}

impl Either<'_> {
    /// Lets passes over partitions reach Python.
    pub fn through(mut self, caller: &Caller) -> Self {
        either!(&mut self, x => if let Source::Remote(_, way) = &mut x.source {
            *way = Some(caller.clone());
        });
        self
    }

    pub fn is_in_memory(&self) -> bool {
        either!(self, x => matches!(x.source, Source::Array(_) | Source::Sparse(_)))
    }

    pub fn columns(&self) -> usize {
        either!(self, x => x.size().1)
    }

    pub fn passes(&self, device: &Device, work: Work) -> Result<Passes<'_>> {
        either!(self, x => x.passes(device, RowData::default(), work))
    }
}

impl<T: Real> Data for Input<'_, T> {
    type Element = T;

    fn passes<'a>(&'a self, device: &Device, _: RowData<'a>, work: Work) -> Result<Passes<'a>> {
        match &self.source {
            Source::Array(x) => x.passes(device, self.data, work),
            Source::Sparse(x) => x.passes(device, self.data, work),
            Source::File(x) => x.passes(device, self.data, work),
            Source::Remote(x, caller) => Ok(device.attach(Remote::new(x, caller.as_ref())?)),
        }
    }

    fn size(&self) -> (usize, usize) {
        match &self.source {
            Source::Array(x) => x.dim(),
            Source::Sparse(x) => x.dim(),
            Source::File(x) => x.size(),
            Source::Remote(x, _) => x.shape,
        }
    }

    fn for_each_block(&self, device: &Device, visit: &mut BlockVisitor<'_, T>) -> Result<()> {
        match &self.source {
            Source::Array(x) => x.blocks(device, visit),
            Source::Sparse(x) => x.for_each_block(device, visit),
            Source::File(x) => x.for_each_block(device, visit),
            Source::Remote(..) => Err(Remote::misuse()),
        }
    }
}

/// Hands the memory to NumPy.
pub fn to_numpy(py: Python<'_>, values: Values) -> Bound<'_, PyAny> {
    match values {
        Values::F32(x) => x.into_pyarray(py).into_any(),
        other => f64::unwrap(other).into_pyarray(py).into_any(),
    }
}

#[derive(FromPyObject)]
pub enum Bits<'py> {
    Eight(PyReadonlyArray1<'py, i64>),
    Four(PyReadonlyArray1<'py, i32>),
    Two(PyReadonlyArray1<'py, i16>),
    One(PyReadonlyArray1<'py, i8>),
}

type Encoded<'py> = (Bound<'py, PyAny>, Bound<'py, PyArray1<u32>>);

#[pyfunction]
pub fn encode_labels<'py>(labels: Bits<'py>, place: Place) -> PyResult<Encoded<'py>> {
    fn encode<'py, L: Label + Element>(
        labels: PyReadonlyArray1<'py, L>,
        place: &Place,
    ) -> PyResult<Encoded<'py>> {
        let (py, view) = (labels.py(), labels.as_array());
        let (classes, codes) = brief(py, place, |device| device.install(|| eigenfit::encode_labels(view)))?;
        Ok((classes.into_pyarray(py).into_any(), codes.into_pyarray(py)))
    }
    match labels {
        Bits::Eight(labels) => encode(labels, &place),
        Bits::Four(labels) => encode(labels, &place),
        Bits::Two(labels) => encode(labels, &place),
        Bits::One(labels) => encode(labels, &place),
    }
}
