//! A `.npy` matrix of `f32` or `f64`, in either order, read in place.

use ndarray::{ArrayView2, Axis, s};
use ndarray_npy::{ViewNpyError, ViewNpyExt};

use super::Format;
use super::mapping::Mapping;
use crate::files::file_error;
use crate::parts::steps;
use crate::real::either;
use crate::source::{Block, block_rows};
use crate::{AnyLabel, Precision, Real, Result, View};

pub(super) struct Npy {
    mapping: Mapping,
    size: (usize, usize),
    precision: Precision,
}

fn view(mapping: &Mapping) -> Result<View<'_>> {
    let found = match ArrayView2::<f32>::view_npy(mapping.as_ref()) {
        Err(ViewNpyError::WrongDescriptor(_)) => ArrayView2::<f64>::view_npy(mapping.as_ref()).map(View::F64),
        single => single.map(View::F32),
    };
    found.map_err(|error| {
        file_error(&mapping.path, format!("not a complete matrix of float32 or float64: {error}"))
    })
}

impl Npy {
    pub fn new(mapping: Mapping) -> Result<Self> {
        let (size, precision) = mapping.read(|| view(&mapping).map(|x| (x.dim(), x.precision())))?;
        if size.0 == 0 || size.1 == 0 {
            return Err(file_error(&mapping.path, format!("the matrix is empty: its shape is {size:?}")));
        }
        Ok(Self { mapping, size, precision })
    }

    fn with_part(&self, part: usize, work: impl FnOnce(View<'_>) -> Result<()>) -> Result<()> {
        let step = block_rows(self.size.1, self.precision);
        self.mapping
            .read(|| work(view(&self.mapping)?.rows(part * step..((part + 1) * step).min(self.size.0))))
    }
}

impl Format for Npy {
    fn names(&self) -> Vec<String> {
        (1..=self.size.1).map(|at| format!("column_{at}")).collect()
    }

    fn parts(&self) -> Vec<usize> {
        steps(0..self.size.0, block_rows(self.size.1, self.precision)).map(|part| part.len()).collect()
    }

    fn precision(&self, _column: usize) -> Option<Precision> {
        Some(self.precision)
    }

    fn read(
        &self,
        part: usize,
        columns: &[usize],
        _: Precision,
        visit: &mut (dyn FnMut(Block<'_>) -> Result<()> + Send),
    ) -> Result<()> {
        let first = columns.first().copied().unwrap_or(0);
        let run = first..first + columns.len();
        self.with_part(part, |x| {
            either!(x, x => match columns.iter().copied().eq(run.clone()) {
                true => visit(x.slice(s![.., run]).into()),
                false => visit(x.select(Axis(1), columns).view().into()),
            })
        })
    }

    fn cells(&self, part: usize, column: usize, visit: &mut dyn FnMut(Option<AnyLabel>)) -> Result<()> {
        self.with_part(part, |x| {
            either!(x, x => x.column(column).iter().for_each(|v| visit(Some(AnyLabel::Float(v.f64())))));
            Ok(())
        })
    }
}
