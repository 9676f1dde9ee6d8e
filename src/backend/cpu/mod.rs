//! The CPU backend.

mod level;

pub use level::SimdLevel;

use super::*;
use crate::real::{View, either};

pub(crate) struct Cpu<'a> {
    x: View<'a>,
    data: RowData<'a>,
}

impl<'a> Cpu<'a> {
    pub fn new(x: View<'a>, data: RowData<'a>, _simd: SimdLevel) -> Self {
        Self { x, data }
    }
}

impl Backend for Cpu<'_> {
    fn info(&self) -> Info {
        let (rows, columns) = self.x.dim();
        Info { rows, columns, precision: self.x.precision(), device: "cpu".into(), moved_to_cpu: None }
    }

    fn run(&self, request: &Request) -> Result<Reply> {
        either!(self.x, x => Reference::new(x, self.data).run(request))
    }
}
