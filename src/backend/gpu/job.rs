//! One pass in the making: its inputs, its dispatches, and the totals that come back.

use wgpu::Buffer;

use super::backend::Gpu;
use super::context::{Mapping, failure, lost};
use super::kernel::{Kernel, Params};
use super::layout::VEC;
use super::scratch::{ALIGN, DISPATCHES, Role, Scratch};
use crate::error::Result;
use crate::parts::steps;

/// Workgroups along one side of a dispatch; WebGPU allows 65,535.
pub const GRID: usize = 1 << 15;
/// Enough workgroups to fill a large card twice.
const WORKGROUPS: usize = 2048;

/// Part of a buffer, in bytes.
#[derive(Clone)]
pub struct Window {
    pub buffer: Buffer,
    pub offset: usize,
    pub size: usize,
}

impl Window {
    pub fn whole(buffer: &Buffer) -> Self {
        Self { buffer: buffer.clone(), offset: 0, size: buffer.size() as usize }
    }

    pub fn part(&self, offset: usize, size: usize) -> Self {
        Self { buffer: self.buffer.clone(), offset: self.offset + offset, size }
    }
}

/// Where [`Job::input`] put something.
#[derive(Clone, Copy)]
pub struct Input {
    offset: usize,
    size: usize,
}

/// The arguments of a kernel, named as in `shaders/common.wgsl`.
#[derive(Clone, Default)]
pub struct Call {
    pub params: Params,
    pub x: Option<Window>,
    pub rows: Option<Window>,
    pub tables: Option<Window>,
    pub aux: Option<Window>,
    pub out: Option<Window>,
    pub values: Option<Window>,
}

/// Running sums over all rows: `items` results of `size` vec4s, each kept in `slots` pairs.
#[derive(Clone, Copy)]
pub struct Total {
    offset: usize,
    items: usize,
    size: usize,
    slots: usize,
}

/// A result on its way to the host.
pub struct Reading {
    buffer: Buffer,
    bytes: usize,
    workgroups: u32,
    mapping: Mapping,
}

pub struct Job<'j, 'a> {
    pub gpu: &'j Gpu<'a>,
    pub scratch: &'j mut Scratch,
    inputs: Vec<u8>,
    total_bytes: usize,
    encoder: Option<wgpu::CommandEncoder>,
    /// Dispatches that are not in the encoder yet, and the parameters of all since the last submission.
    dispatches: Vec<(wgpu::ComputePipeline, wgpu::BindGroup, [u32; 2])>,
    params: Vec<u8>,
    workgroups: u32,
}

impl<'j, 'a> Job<'j, 'a> {
    pub fn new(gpu: &'j Gpu<'a>, scratch: &'j mut Scratch) -> Self {
        let (inputs, dispatches, params) = (vec![0; ALIGN], Vec::new(), Vec::new());
        Self { gpu, scratch, inputs, total_bytes: 0, encoder: None, dispatches, params, workgroups: 0 }
    }

    pub fn threads(&self) -> usize {
        self.gpu.settings.tiles.threads
    }

    pub fn work(&self) -> usize {
        self.gpu.matrix.layout.work
    }

    /// Adds to what [`Job::start`] sends, and returns its place and its zeroed words.
    pub fn input(&mut self, words: usize) -> (Input, &mut [[u8; 4]]) {
        let input = Input { offset: self.inputs.len(), size: (4 * words).max(VEC) };
        self.inputs.resize((input.offset + input.size).next_multiple_of(ALIGN), 0);
        (input, &mut self.inputs[input.offset..].as_chunks_mut().0[..words])
    }

    /// Adds to what [`Job::start`] clears and [`Job::finish`] reads.
    pub fn total(&mut self, items: usize, size: usize) -> Total {
        // Small results get more slots, up to 64 KiB of them.
        let slots = ((self.work() / 4).min(64 << 10) / (items * size * 2 * VEC).max(1)).clamp(1, 16);
        let total = Total { offset: self.total_bytes, items, size, slots };
        self.total_bytes += items * size * total.slots * 2 * VEC;
        total
    }

    pub fn start(&mut self) -> Result<()> {
        let inputs = self.window(Role::Inputs, self.inputs.len())?;
        self.gpu.context.queue.write_buffer(&inputs.buffer, 0, &std::mem::take(&mut self.inputs));
        for (role, bytes) in [(Role::Done, VEC), (Role::Totals, self.total_bytes.max(VEC))] {
            let window = self.window(role, bytes)?;
            self.encoder().clear_buffer(&window.buffer, 0, Some(bytes as u64));
        }
        Ok(())
    }

    /// The first `size` bytes of a scratch buffer.
    pub fn window(&mut self, role: Role, size: usize) -> Result<Window> {
        Ok(Window { buffer: self.scratch.reserve(self.gpu, role, size)?, offset: 0, size })
    }

    pub fn bind(&mut self, input: Input) -> Result<Option<Window>> {
        Ok(Some(self.window(Role::Inputs, 0)?.part(input.offset, input.size)))
    }

    pub fn dispatch(&mut self, kernel: Kernel, call: &Call, grid: [usize; 2]) -> Result<()> {
        if self.params.len() == DISPATCHES * ALIGN {
            self.submit()?;
        }
        let (context, at) = (&self.gpu.context, self.params.len());
        let pipeline = context.pipeline(kernel, &self.gpu.settings)?;
        self.params.extend(bytemuck::bytes_of(&call.params));
        self.params.resize(at + ALIGN, 0);
        let (params, done) = (self.window(Role::Params, 0)?.part(at, ALIGN), self.window(Role::Done, VEC)?);
        let (unread, unwritten) = (self.window(Role::Inputs, VEC)?, self.window(Role::Spare, VEC)?);
        let [x, rows, tables, aux] =
            [&call.x, &call.rows, &call.tables, &call.aux].map(|window| window.as_ref().unwrap_or(&unread));
        let [out, values] = [&call.out, &call.values].map(|window| window.as_ref().unwrap_or(&unwritten));
        let windows = [&params, &done, x, rows, tables, aux, out, values];
        let (most, largest) =
            (context.binding_limit(), windows.iter().fold(0, |m, window| window.size.max(m)));
        if largest > most {
            return Err(failure(format!(
                "this call needs a binding of {largest} bytes; the device allows {most}"
            )));
        }
        let entries: [_; 8] = std::array::from_fn(|i| {
            let (offset, size) = (windows[i].offset as u64, wgpu::BufferSize::new(windows[i].size as u64));
            let binding = wgpu::BufferBinding { buffer: &windows[i].buffer, offset, size };
            wgpu::BindGroupEntry { binding: i as u32, resource: wgpu::BindingResource::Buffer(binding) }
        });
        let bindings = wgpu::BindGroupDescriptor { label: None, layout: context.layout(), entries: &entries };
        self.dispatches.push((
            pipeline,
            context.device.create_bind_group(&bindings),
            grid.map(|side| side as u32),
        ));
        self.workgroups = self.workgroups.wrapping_add((grid[0] * grid[1]) as u32);
        self.gpu.settings.count(|counters| *counters.dispatches.entry(kernel.shader().0).or_default() += 1);
        Ok(())
    }

    /// Runs a kernel that sums each item over runs of rows, and adds its results to `total`.
    /// A run is a multiple of `step` rows, and at most `most_steps` of them.
    pub fn sum(
        &mut self,
        kernel: Kernel,
        call: &Call,
        total: Total,
        step: usize,
        most_steps: usize,
    ) -> Result<()> {
        let rows = call.params.end_row as usize;
        let run = step * (rows / step * total.items / WORKGROUPS).clamp(most_steps.div_ceil(4), most_steps);
        // Items are taken a few at a time if four parts of all of them would not fit.
        let room = (self.work() / (total.size * VEC)).max(1);
        for items in steps(0..total.items, (room / 4).clamp(1, GRID).min((GRID * 16 / total.size).max(1))) {
            for span in steps(0..rows, run * (room / items.len()).min(GRID / 2)) {
                let (parts, width) = (span.len().div_ceil(run), items.len() * total.size);
                let mut call =
                    Call { out: Some(self.window(Role::Parts, parts * width * VEC)?), ..call.clone() };
                let params = &mut call.params;
                (params.first_row, params.end_row) = (span.start as u32, span.end as u32);
                (params.run, params.first_item) = (run as u32, items.start as u32);
                self.dispatch(kernel, &call, [items.len(), parts])?;
                let offset = total.offset + items.start * total.size * total.slots * 2 * VEC;
                self.reduce(call.out, parts, Total { offset, items: items.len(), ..total })?;
            }
        }
        Ok(())
    }

    fn reduce(&mut self, x: Option<Window>, parts: usize, total: Total) -> Result<()> {
        let (width, skip) = (total.items * total.size, total.offset % ALIGN);
        let lanes = (parts / 4).next_power_of_two().min(self.threads() / 16);
        let across = self.threads() / lanes;
        let out =
            self.window(Role::Totals, 0)?.part(total.offset - skip, skip + width * total.slots * 2 * VEC);
        let [stride, count, tiles, offset] = [width, parts, total.slots, skip / VEC].map(|v| v as u32);
        let params = Params { stride, count, tiles, offset, across: across as u32, ..Params::default() };
        let grid = [width.div_ceil(across), parts.div_ceil(lanes).min(total.slots)];
        self.dispatch(Kernel::Reduce, &Call { params, x, out: Some(out), ..Call::default() }, grid)
    }

    /// The encoder, with every dispatch so far in it.
    pub fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        let device = &self.gpu.context.device;
        let encoder = self.encoder.get_or_insert_with(|| device.create_command_encoder(&Default::default()));
        if !self.dispatches.is_empty() {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for (pipeline, bindings, [x, y]) in self.dispatches.drain(..) {
                pass.set_pipeline(&pipeline);
                pass.set_bind_group(0, &bindings, &[]);
                pass.dispatch_workgroups(x, y, 1);
            }
        }
        encoder
    }

    pub fn submit(&mut self) -> Result<wgpu::SubmissionIndex> {
        let queue = &self.gpu.context.queue;
        if !self.params.is_empty() {
            queue.write_buffer(&self.window(Role::Params, 0)?.buffer, 0, &self.params);
            self.params.clear();
        }
        self.encoder();
        self.gpu.settings.count(|counters| counters.submissions += 1);
        queue.submit(self.encoder.take().map(wgpu::CommandEncoder::finish)).ok_or_else(lost)
    }

    /// Submits everything so far, and starts to bring `source` to the host through the buffer of `role`.
    pub fn request(&mut self, source: &Window, role: Role) -> Result<Reading> {
        let (buffer, done) = (self.window(role, VEC + source.size)?.buffer, self.window(Role::Done, VEC)?);
        let encoder = self.encoder();
        encoder.copy_buffer_to_buffer(&done.buffer, 0, &buffer, 0, VEC as u64);
        encoder.copy_buffer_to_buffer(
            &source.buffer,
            source.offset as u64,
            &buffer,
            VEC as u64,
            source.size as u64,
        );
        let bytes = VEC + source.size;
        let mapping = Mapping::after(self.submit()?, buffer.slice(..bytes as u64), wgpu::MapMode::Read);
        Ok(Reading { buffer, bytes, workgroups: self.workgroups, mapping })
    }

    pub fn read<T>(&self, reading: Reading, take: impl FnOnce(&[f32]) -> Result<T>) -> Result<T> {
        let Reading { buffer, bytes, workgroups, mapping } = reading;
        self.gpu.context.wait(mapping)?;
        self.gpu.settings.count(|counters| {
            counters.read_backs += 1;
            counters.read_back_bytes += bytes as u64;
        });
        let view = buffer.get_mapped_range(..bytes as u64).map_err(failure)?;
        let finished: u32 = bytemuck::pod_read_unaligned(&view[..4]);
        if finished != workgroups {
            return Err(failure(format!("the driver finished only {finished} of {workgroups} workgroups")));
        }
        let result = take(bytemuck::cast_slice(&view[VEC..]));
        drop(view);
        buffer.unmap();
        result
    }

    /// Runs the pass to its end and hands over the totals.
    pub fn finish<T>(&mut self, take: impl FnOnce(Totals<'_>) -> Result<T>) -> Result<T> {
        let totals = self.window(Role::Totals, self.total_bytes.max(VEC))?;
        let reading = self.request(&totals, Role::ReadA)?;
        self.read(reading, |words| take(Totals(words)))
    }
}

#[derive(Clone, Copy)]
pub struct Totals<'r>(&'r [f32]);

impl Totals<'_> {
    /// Scalar `index` of an item.
    #[inline]
    pub fn get(&self, total: Total, item: usize, index: usize) -> f64 {
        let start = total.offset / 4 + (item * total.size + index / 4) * total.slots * 8;
        self.0[start..start + total.slots * 8]
            .as_chunks::<4>()
            .0
            .iter()
            .map(|vec| f64::from(vec[index % 4]))
            .sum()
    }
}
