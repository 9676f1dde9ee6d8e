//! From the host's rows to the device, through a ring of mapped buffers that all threads fill.
//!
//! While the device copies one buffer of the ring and computes on it, the host converts the next.

use std::ops::Range;

use bytemuck::Pod;
use ndarray::{ArrayView2, ArrayViewMut2, s};
use rayon::prelude::*;
use wgpu::BufferUsages;

use super::failure::{NOT_FINITE, failure};
use super::job::Job;
use super::layout::{ROW, STAGING};
use super::params::Row;
use super::scratch::{Mapping, Window};
use crate::backend::RowData;
use crate::backend::frame::Frame;
use crate::error::Result;
use crate::parts::steps;
use crate::real::Number;
use crate::simd::{SimdLevel, with_simd};
use crate::view::{View, either};

const RING: usize = 3;
/// Rows are converted in cache, this many bytes at a time, because mapped memory must be written in order.
const BLOCK: usize = 64 << 10;

/// Writes `convert`(x, shift, scale) into padded rows.
#[inline(always)]
fn narrow<T: Number, S: Copy>(
    x: ArrayView2<'_, T>,
    (shift, scale): (&[S], &[S]),
    convert: impl Fn(T, S, S) -> f32,
    out: &mut [f32],
) {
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
}

/// The values as `f32`, if that changes none of them.
fn exactly_single(values: &[f64]) -> Option<Vec<f32>> {
    values.iter().map(|&v| Some(v as f32).filter(|&single| f64::from(single) == v)).collect()
}

/// Sends all of `x`, in the coordinates of `frame`.
pub fn send_x(job: &mut Job<'_>, x: View<'_>, frame: &Frame, keeps_nan: bool, to: &Window) -> Result<()> {
    let (rows, row_bytes) = (x.dim().0, 4 * x.dim().1.next_multiple_of(4));
    job.space.settings.count(|counters| counters.upload_bytes += (rows * row_bytes) as u64);
    // The same result either way, with twice the lanes and no conversions in `f32`.
    let single = exactly_single(&frame.shift).zip(exactly_single(&frame.scale));
    let Frame { shift, scale, .. } = frame;
    let fill = |rows: Range<usize>, out: &mut [f32]| {
        with_simd!(SimdLevel::best(), _simd => {
            match (x.rows(rows), &single) {
                (View::F32(x), Some((shift, scale))) => narrow(x, (shift, scale), |v, a, b| (v - a) * b, out),
                (View::F32(x), _) => narrow(x, (shift, scale), |v, a, b| ((v.f64() - a) * b) as f32, out),
                (View::F64(x), _) => narrow(x, (shift, scale), |v, a, b| ((v - a) * b) as f32, out),
                _ => unreachable!("the other kinds are sent as they are stored"),
            }
            out.iter().fold(true, |good, v| good & (v.is_finite() | (keeps_nan & v.is_nan())))
        })
    };
    send(job, rows, row_bytes, to, &fill)
}

/// Sends all of a dense `x` as it is stored, each row padded to this many words.
pub fn send_raw(job: &mut Job<'_>, x: View<'_>, words: usize, to: &Window) -> Result<()> {
    fn copy<T: Pod>(x: ArrayView2<'_, T>, out: &mut [f32]) {
        let out: &mut [T] = bytemuck::cast_slice_mut(out);
        let out =
            ArrayViewMut2::from_shape((x.nrows(), out.len() / x.nrows()), out).expect("the rows are whole");
        out.slice_move(s![.., ..x.ncols()]).assign(&x);
    }
    job.space.settings.count(|counters| counters.upload_bytes += (4 * words * x.dim().0) as u64);
    send(job, x.dim().0, 4 * words, to, &|rows, out| {
        either!(x.rows(rows), x => copy(x, out));
        true
    })
}

pub fn send_words(job: &mut Job<'_>, words: &[u32], to: &Window) -> Result<()> {
    job.space.settings.count(|counters| counters.upload_bytes += 4 * words.len() as u64);
    send(job, words.len(), 4, to, &|range, out| {
        out.copy_from_slice(bytemuck::cast_slice(&words[range]));
        true
    })
}

/// Sends the weights, in this `unit`, and the classes and groups of `rows` rows.
pub fn send_row_data(
    job: &mut Job<'_>,
    data: &RowData<'_>,
    rows: usize,
    unit: f64,
    to: &Window,
) -> Result<()> {
    let bits = label_bits(data);
    let fill = |rows: Range<usize>, out: &mut [f32]| {
        for (row, out) in rows.zip(bytemuck::cast_slice_mut(out)) {
            let weight = data.weights.map_or(1.0, |weights| (weights[row] / unit) as f32);
            *out = Row { weight, cell: data.group(row) << bits | data.label(row) };
        }
        true
    };
    send(job, rows, ROW, to, &fill)
}

pub fn label_bits(data: &RowData<'_>) -> u32 {
    data.n_classes.max(1).next_power_of_two().ilog2()
}

/// The host never reads these bytes again, so it need not fetch their cache lines first.
fn write_past_cache(out: &mut wgpu::WriteOnly<'_, [u8]>, words: &[f32]) {
    #[cfg(target_arch = "x86_64")]
    if let (to, (quads, [])) = (out.as_raw_element_ptr().cast::<f32>(), words.as_chunks::<4>())
        && to.addr().get() % 16 == 0
        && out.len() == 4 * words.len()
    {
        use std::arch::x86_64::{_mm_loadu_ps, _mm_sfence, _mm_stream_ps};
        // SAFETY: every x86-64 has SSE, `to` is aligned and as long as `words`, and the fence completes the stores.
        return unsafe {
            quads
                .iter()
                .enumerate()
                .for_each(|(i, quad)| _mm_stream_ps(to.as_ptr().add(4 * i), _mm_loadu_ps(quad.as_ptr())));
            _mm_sfence()
        };
    }
    out.copy_from_slice(bytemuck::cast_slice(words));
}

/// `fill` says whether its values are finite.
fn send(
    job: &mut Job<'_>,
    rows: usize,
    row_bytes: usize,
    to: &Window,
    fill: &(dyn Fn(Range<usize>, &mut [f32]) -> bool + Sync),
) -> Result<()> {
    let capacity = job.space.work.min(STAGING).max(row_bytes);
    for batch in steps(0..rows, capacity / row_bytes) {
        let bytes = (batch.len() * row_bytes) as u64;
        let buffer = next_staging(job, capacity)?;
        let mut view = buffer.get_mapped_range_mut(..bytes).map_err(failure)?;
        let mut rest = view.slice(..);
        // At least a cache line of each column, for a column-major source.
        let blocks = steps(batch.clone(), (BLOCK / row_bytes).max(16));
        let blocks: Vec<_> =
            blocks.map_while(|block| Some((rest.split_off(..block.len() * row_bytes)?, block))).collect();
        let convert = |words: &mut Vec<f32>, (mut out, block): (wgpu::WriteOnly<'_, [u8]>, Range<usize>)| {
            words.resize(out.len() / 4, 0.0);
            let good = fill(block, words);
            write_past_cache(&mut out, words);
            good
        };
        if !blocks.into_par_iter().map_init(Vec::new, convert).all(|good| good) {
            return Err(NOT_FINITE);
        }
        drop(view);
        buffer.unmap();
        let offset = to.offset + batch.start * row_bytes;
        job.encoder().copy_buffer_to_buffer(&buffer, 0, &to.buffer, offset as u64, bytes);
        let mapping = Mapping::after(job.submit()?, buffer.slice(..), wgpu::MapMode::Write);
        job.scratch.ring.push_back((buffer, Some(mapping)));
    }
    Ok(())
}

fn next_staging(job: &mut Job<'_>, capacity: usize) -> Result<wgpu::Buffer> {
    let ring = &mut job.scratch.ring;
    ring.retain(|(buffer, _)| buffer.size() >= capacity as u64);
    while ring.len() < RING {
        ring.push_front((
            job.space.host_buffer(capacity, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC)?,
            None,
        ));
    }
    let (buffer, mapping) = ring.pop_front().expect("the ring was just filled");
    mapping.map_or(Ok(()), |mapping| job.space.context.wait(mapping))?;
    Ok(buffer)
}
