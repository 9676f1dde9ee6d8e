//! Rows that a host program already has on the GPU, and results that stay there.

use std::sync::Arc;

use crate::backend::gpu::{Context, Region};
use crate::backend::{Affine, Passes, Prediction, RowData};
use crate::data::Data;
use crate::device::{Device, Work};
use crate::error::{Error, Result, expect_count};
use crate::{FittedClassifier, FittedPca, FittedScaler, Label};

/// A row-major matrix of `f32` in a storage buffer of the device given to [`Device::from_wgpu`]. It is accepted
/// wherever X is, and the methods that end in `_into` write to one.
///
/// Work that writes the buffer must have been submitted to that device's queue. A call has finished with the buffer
/// when it returns.
#[derive(Clone, Debug)]
pub struct BufferMatrix(Region);

impl BufferMatrix {
    /// Rows that follow each other from the start of the buffer.
    pub fn new(buffer: &wgpu::Buffer, rows: usize, columns: usize) -> Self {
        Self(Region { buffer: buffer.clone(), offset: 0, pitch: columns.saturating_mul(4), rows, columns })
    }

    /// Bytes from one row to the next: a multiple of 4.
    pub fn pitch(self, bytes: usize) -> Self {
        Self(Region { pitch: bytes, ..self.0 })
    }

    /// Bytes before the first row: a multiple of 4.
    pub fn offset(self, bytes: usize) -> Self {
        Self(Region { offset: bytes, ..self.0 })
    }

    fn region(&self) -> Result<Region> {
        let Region { ref buffer, offset, pitch, rows, columns } = self.0;
        if rows == 0 || columns == 0 {
            return Err(Error::shape(if rows == 0 { "rows of X" } else { "columns of X" }, "at least 1", 0));
        }
        if pitch % 4 != 0 || pitch / 4 < columns {
            return Err(Error::parameter(
                "pitch",
                pitch,
                format!("it must be a multiple of 4 bytes that holds {columns} values"),
            ));
        }
        if offset % 4 != 0 {
            return Err(Error::parameter("offset", offset, "it must be a multiple of 4 bytes"));
        }
        let needed = offset as u128 + (rows as u128 - 1) * pitch as u128 + 4 * columns as u128;
        if needed > u128::from(buffer.size()) {
            return Err(Error::shape(
                "bytes in the buffer",
                format!("at least {needed}"),
                buffer.size() as usize,
            ));
        }
        if !buffer.usage().contains(wgpu::BufferUsages::STORAGE) {
            return Err(Error::parameter(
                "the buffer's usage",
                format!("{:?}", buffer.usage()),
                "it must include STORAGE",
            ));
        }
        Ok(self.0.clone())
    }

    fn map_into(
        &self,
        device: &Device,
        map: &Affine,
        prediction: Option<Prediction>,
        out: &Self,
    ) -> Result<()> {
        let (x, out, context) = (self.region()?, out.region()?, context_of(device)?);
        map.check(x.columns)?;
        let columns = prediction.map_or(map.outputs(), |kind| kind.width(map.outputs()));
        expect_count("rows of the output", x.rows, out.rows)?;
        expect_count("columns of the output", columns, out.columns)?;
        if x.is_overtaken_by(&out) {
            let problem =
                "where it overlaps X, it must have X's pitch and each of its rows must keep to that row of X";
            return Err(Error::parameter("the output's offset", out.offset, problem));
        }
        let host = device.host().for_call();
        host.watch.announce("project", true)?;
        host.install(|| context.project_into((device.settings(), &host), (x, &out), (map, prediction)))
    }
}

fn context_of(device: &Device) -> Result<Arc<Context>> {
    device.settings().check()?;
    let problem = "rows in a buffer need the device that `Device::from_wgpu` made of the buffer's";
    device
        .demanded()?
        .filter(|context| context.is_lent())
        .ok_or_else(|| Error::parameter("device", device.name(), problem))
}

impl Data for BufferMatrix {
    type Element = f32;

    fn passes<'a>(&'a self, device: &Device, rows: RowData<'a>, _: Work) -> Result<Passes<'a>> {
        let (x, context, host) = (self.region()?, context_of(device)?, device.host().for_call());
        host.install(|| {
            rows.check(x.rows)?;
            context.buffer_passes((device.settings(), &host), x, rows)
        })
    }

    fn size(&self) -> (usize, usize) {
        (self.0.rows, self.0.columns)
    }
}

impl FittedScaler {
    /// [`FittedScaler::transform`] from one buffer to another. NaN is an error.
    pub fn transform_into(&self, device: &Device, x: &BufferMatrix, out: &BufferMatrix) -> Result<()> {
        x.map_into(device, &self.affine(), None, out)
    }
}

impl FittedPca {
    /// [`FittedPca::transform`] from one buffer to another.
    pub fn transform_into(&self, device: &Device, x: &BufferMatrix, out: &BufferMatrix) -> Result<()> {
        if !self.needs_double_beside(crate::Precision::Single) {
            return x.map_into(device, &self.affine(), None, out);
        }
        // Scores that cancel beyond `f32` are made on the host.
        let (scores, out, context) = (self.transform(device, x)?, out.region()?, context_of(device)?);
        expect_count("rows of the output", scores.nrows(), out.rows)?;
        expect_count("columns of the output", scores.ncols(), out.columns)?;
        let identity = Affine::linear(vec![0.0; out.columns], ndarray::Array2::eye(out.columns));
        device.install(|| context.copy_into(device.settings(), scores.view(), &identity, &out))
    }
}

impl<L: Label> FittedClassifier<L> {
    /// [`FittedClassifier::decision_values`] from one buffer to another.
    pub fn decision_values_into(&self, device: &Device, x: &BufferMatrix, out: &BufferMatrix) -> Result<()> {
        x.map_into(device, self.affine(), None, out)
    }

    /// [`FittedClassifier::probabilities`] from one buffer to another, with a column for each class.
    pub fn probabilities_into(&self, device: &Device, x: &BufferMatrix, out: &BufferMatrix) -> Result<()> {
        self.expect_probabilities()?;
        x.map_into(device, self.affine(), Some(Prediction::Probabilities), out)
    }

    /// [`FittedClassifier::predict_indices`] from one buffer to another: one column, written as `u32`.
    pub fn predict_into(&self, device: &Device, x: &BufferMatrix, out: &BufferMatrix) -> Result<()> {
        x.map_into(device, self.affine(), Some(Prediction::Classes), out)
    }
}
