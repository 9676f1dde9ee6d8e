//! From the host's rows to the device, through a ring of mapped buffers that all threads fill.
//!
//! While the device copies one buffer of the ring and computes on it, the host converts the next.

use std::ops::Range;

use ndarray::ArrayView2;
use rayon::prelude::*;
use wgpu::BufferUsages;

use super::context::{Mapping, failure};
use super::job::{Job, Window};
use super::kernel::Row;
use super::layout::{ROW, VEC};
use crate::backend::frame::Frame;
use crate::error::Result;
use crate::parts::steps;
use crate::real::{Real, View, either};

const RING: usize = 3;
/// Rows are converted in cache, this many bytes at a time, because mapped memory must be written in order.
const BLOCK: usize = 64 << 10;

/// Writes `convert`(x, shift, scale) into padded rows. False if a result is not finite.
fn narrow<T: Real, S: Copy>(
    x: ArrayView2<'_, T>,
    (shift, scale): (&[S], &[S]),
    convert: impl Fn(T, S, S) -> f32,
    out: &mut [f32],
) -> bool {
    let width = x.ncols().next_multiple_of(4);
    if x.ncols() > 1 && x.strides()[1] == 1 {
        for (row, out) in x.rows().into_iter().zip(out.chunks_exact_mut(width)) {
            let terms = row.to_slice().expect("the stride is 1").iter().zip(shift).zip(scale);
            out.iter_mut().zip(terms).for_each(|(o, ((&v, &shift), &scale))| *o = convert(v, shift, scale));
        }
    } else {
        for (j, column) in x.columns().into_iter().enumerate() {
            let out = out[j..].iter_mut().step_by(width);
            out.zip(column).for_each(|(o, &v)| *o = convert(v, shift[j], scale[j]));
        }
    }
    out.iter().fold(true, |finite, v| finite & v.is_finite())
}

/// The values as `f32`, if that changes none of them.
fn exactly_single(values: &[f64]) -> Option<Vec<f32>> {
    values.iter().map(|&v| Some(v as f32).filter(|&single| f64::from(single) == v)).collect()
}

impl Job<'_, '_> {
    pub fn send_x(&mut self, rows: Range<usize>, frame: &Frame, to: &Window) -> Result<()> {
        let (x, row_bytes) = (self.gpu.x, self.gpu.matrix.layout.stride * VEC);
        self.gpu.settings.count(|counters| counters.upload_bytes += (rows.len() * row_bytes) as u64);
        // The same result either way, with twice the lanes and no conversions in `f32`.
        let single = exactly_single(&frame.shift).zip(exactly_single(&frame.scale));
        let fill = |rows: Range<usize>, out: &mut [f32]| match (x.rows(rows), &single) {
            (View::F32(x), Some((shift, scale))) => narrow(x, (shift, scale), |v, a, b| (v - a) * b, out),
            (x, _) => {
                let frame = (&frame.shift[..], &frame.scale[..]);
                either!(x, x => narrow(x, frame, |v, a, b| ((v.f64() - a) * b) as f32, out))
            }
        };
        if self.send(rows, row_bytes, to, &fill)? { Ok(()) } else { Err(x.blame(false)) }
    }

    pub fn send_row_data(&mut self, rows: Range<usize>, to: &Window) -> Result<()> {
        let (data, bits, unit) = (self.gpu.data, self.gpu.label_bits, self.gpu.basis.frame.weight_unit);
        let fill = |rows: Range<usize>, out: &mut [f32]| {
            for (row, out) in rows.zip(bytemuck::cast_slice_mut(out)) {
                *out = Row {
                    weight: (data.weight(row) / unit) as f32,
                    cell: data.group(row) << bits | data.label(row),
                };
            }
            true
        };
        self.send(rows, ROW, to, &fill).map(drop)
    }

    /// False as soon as `fill` is.
    fn send(
        &mut self,
        rows: Range<usize>,
        row_bytes: usize,
        to: &Window,
        fill: &(dyn Fn(Range<usize>, &mut [f32]) -> bool + Sync),
    ) -> Result<bool> {
        let capacity = self.gpu.matrix.layout.staging().max(row_bytes);
        for batch in steps(rows.clone(), capacity / row_bytes) {
            let bytes = (batch.len() * row_bytes) as u64;
            let buffer = self.next_staging(capacity)?;
            let mut view = buffer.get_mapped_range_mut(..bytes).map_err(failure)?;
            let mut rest = view.slice(..);
            // At least a cache line of each column, for a column-major source.
            let blocks = steps(batch.clone(), (BLOCK / row_bytes).max(16));
            let blocks: Vec<_> =
                blocks.map_while(|block| Some((rest.split_off(..block.len() * row_bytes)?, block))).collect();
            let convert =
                |words: &mut Vec<f32>, (mut out, block): (wgpu::WriteOnly<'_, [u8]>, Range<usize>)| {
                    words.resize(out.len() / 4, 0.0);
                    let good = fill(block, words);
                    out.copy_from_slice(bytemuck::cast_slice(words));
                    good
                };
            if !blocks.into_par_iter().map_init(Vec::new, convert).all(|good| good) {
                return Ok(false);
            }
            drop(view);
            buffer.unmap();
            let offset = to.offset + (batch.start - rows.start) * row_bytes;
            self.encoder().copy_buffer_to_buffer(&buffer, 0, &to.buffer, offset as u64, bytes);
            let mapping = Mapping::after(self.submit()?, buffer.slice(..), wgpu::MapMode::Write);
            self.scratch.ring.push_back((buffer, Some(mapping)));
        }
        Ok(true)
    }

    fn next_staging(&mut self, capacity: usize) -> Result<wgpu::Buffer> {
        let ring = &mut self.scratch.ring;
        ring.retain(|(buffer, _)| buffer.size() >= capacity as u64);
        while ring.len() < RING {
            ring.push_front((
                self.gpu.host_buffer(capacity, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC)?,
                None,
            ));
        }
        let (buffer, mapping) = ring.pop_front().expect("the ring was just filled");
        mapping.map_or(Ok(()), |mapping| self.gpu.context.wait(mapping))?;
        Ok(buffer)
    }
}
