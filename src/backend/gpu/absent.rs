//! The GPU of a build without the `gpu` feature: it cannot be opened, so nothing else can be reached.

#[allow(dead_code, reason = "settings are accepted, and unused, without a GPU")]
mod settings;

use std::sync::Arc;

pub(crate) use settings::Settings;
pub use settings::{Adapter, Counters, Fault, MatrixUnits, Tiles};

use crate::backend::{Host, Passes, RowData};
use crate::error::{Error, Result};
use crate::view::View;

pub(crate) enum Context {}

pub(crate) enum Matrix {}

impl Context {
    pub fn shared() -> Result<Arc<Self>> {
        Err(Error::Gpu("this build has no GPU support; enable the `gpu` feature".into()))
    }

    pub fn adapters() -> Vec<Adapter> {
        Vec::new()
    }

    pub fn adapter(&self) -> &Adapter {
        match *self {}
    }

    pub fn copy_bandwidth(&self, _: usize) -> Result<f64> {
        match *self {}
    }

    pub fn upload(&self, _: &Settings, _: View<'_>) -> Result<Arc<Matrix>> {
        match *self {}
    }

    pub fn passes<'a>(
        &self,
        _: (&Settings, &Host),
        _: (View<'a>, RowData<'a>),
        _: Option<&Arc<Matrix>>,
        _: bool,
    ) -> Result<Passes<'a>> {
        match *self {}
    }
}
